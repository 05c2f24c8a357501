#include "shmem/porter.h"

#include "base/clock.h"
#include "base/sys.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* porter_main.c as an executable, from porter_image.S. */
extern const char tutti_shmem_porter[];
extern const uint64_t tutti_shmem_porter_size;

static const int64_t exit_limit = 10 * TUTTI_SECOND;

static struct {
    struct tutti_helper helper;
    struct shmem_porter_desk *desk;
} porter;

static tutti_status run_program(int program, int desk, tutti_error *err)
{
    char path[32];
    if (write(program, tutti_shmem_porter, tutti_shmem_porter_size) !=
        (ssize_t)tutti_shmem_porter_size)
        return tutti_fail(err, TUTTI_E_SYSTEM, ENOSPC, "start tutti-porter");
    snprintf(path, sizeof(path), "/proc/self/fd/%d", program);
    return tutti_helper_start(&porter.helper, path, "tutti-porter", desk, err);
}

tutti_status shmem_porter_start(const cu_uuid *gpu, tutti_error *err)
{
    tutti_status status = TUTTI_E_SYSTEM;
    int desk = -1, program = -1;
    void *mapping;
    if (tutti_sys_memfd("tutti-desk", &desk, err) ||
        tutti_sys_resize(desk, sizeof(*porter.desk), err) ||
        tutti_sys_memfd("tutti-porter", &program, err) ||
        tutti_sys_map(desk, 0, sizeof(*porter.desk), &mapping, err))
        goto done;
    porter.desk = mapping;
    porter.desk->gpu = *gpu;
    status = run_program(program, desk, err);
done:
    if (desk >= 0)
        close(desk);
    if (program >= 0)
        close(program);
    return status;
}

/* If the job fails meanwhile, the monitor ends the process. */
static tutti_status hand_over(tutti_error *err)
{
    char byte = 0;
    ssize_t received;
    send(porter.helper.socket, &byte, 1, MSG_NOSIGNAL);
    while ((received = recv(porter.helper.socket, &byte, 1, 0)) < 0 && errno == EINTR)
        continue;
    if (received != 1)
        return tutti_fail(err, TUTTI_E_SYSTEM, 0,
                          "tutti-porter, which serves the GPU's heap to other hosts, has ended");
    if (!porter.desk->outcome.status)
        return TUTTI_OK;
    *err = porter.desk->outcome;
    return tutti_error_prefix(err, "tutti-porter");
}

tutti_status shmem_porter_map(const cu_ipc_handle *handle, char **address, tutti_error *err)
{
    porter.desk->maps = true;
    porter.desk->handle = *handle;
    tutti_status status = hand_over(err);
    *address = porter.desk->at;
    return status;
}

tutti_status shmem_porter_serve(const struct shmem_order *order, char *at, char *data,
                                tutti_error *err)
{
    struct shmem_porter_desk *desk = porter.desk;
    desk->maps = false;
    desk->at = at;
    desk->order = *order;
    if (order->verb == SHMEM_PUT)
        memcpy(desk->data, data, shmem_order_bytes(order));
    tutti_status status = hand_over(err);
    if (order->verb != SHMEM_PUT)
        memcpy(data, desk->data, shmem_order_bytes(order));
    return status;
}

void shmem_porter_stop(void)
{
    if (!porter.helper.pid)
        return;
    tutti_helper_stop(&porter.helper, exit_limit);
    munmap(porter.desk, sizeof(*porter.desk));
}
