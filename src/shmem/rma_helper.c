#include "shmem/rma_helper.h"

#include "base/clock.h"
#include "base/sys.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* rma_helper_main.c as an executable, from rma_helper_image.S. */
extern const char tutti_shmem_rma_helper[];
extern const uint64_t tutti_shmem_rma_helper_size;

static const int64_t exit_limit = 10 * TUTTI_SECOND;

static struct {
    struct tutti_gpu_helper helper;
    struct shmem_rma_helper_control *control;
} rma_helper;

static tutti_status run_program(int program, int control, tutti_error *err)
{
    char path[32];
    if (write(program, tutti_shmem_rma_helper, tutti_shmem_rma_helper_size) !=
        (ssize_t)tutti_shmem_rma_helper_size)
        return tutti_fail(err, TUTTI_E_SYSTEM, ENOSPC, "start tutti-porter");
    snprintf(path, sizeof(path), "/proc/self/fd/%d", program);
    return tutti_gpu_helper_start(&rma_helper.helper, path, "tutti-porter", control, err);
}

tutti_status shmem_rma_helper_start(const cu_uuid *gpu, tutti_error *err)
{
    tutti_status status = TUTTI_E_SYSTEM;
    int control = -1, program = -1;
    void *mapping;
    if (tutti_sys_memfd("tutti-rma-helper", &control, err) ||
        tutti_sys_resize(control, sizeof(*rma_helper.control), err) ||
        tutti_sys_memfd("tutti-porter", &program, err) ||
        tutti_sys_map(control, 0, sizeof(*rma_helper.control), &mapping, err))
        goto done;
    rma_helper.control = mapping;
    rma_helper.control->gpu = *gpu;
    status = run_program(program, control, err);
done:
    if (control >= 0)
        close(control);
    if (program >= 0)
        close(program);
    return status;
}

/* If the job fails meanwhile, the monitor ends the process. */
static tutti_status hand_over(tutti_error *err)
{
    char byte = 0;
    ssize_t received;
    send(rma_helper.helper.socket, &byte, 1, MSG_NOSIGNAL);
    while ((received = recv(rma_helper.helper.socket, &byte, 1, 0)) < 0 && errno == EINTR)
        continue;
    if (received != 1)
        return tutti_fail(err, TUTTI_E_SYSTEM, 0,
                          "tutti-porter, which serves the GPU's heap to other hosts, has ended");
    if (!rma_helper.control->outcome.status)
        return TUTTI_OK;
    *err = rma_helper.control->outcome;
    return tutti_error_prefix(err, "tutti-porter");
}

tutti_status shmem_rma_helper_map(const cu_ipc_handle *handle, char **address, tutti_error *err)
{
    rma_helper.control->maps = true;
    rma_helper.control->handle = *handle;
    tutti_status status = hand_over(err);
    *address = rma_helper.control->at;
    return status;
}

tutti_status shmem_rma_helper_serve(const struct shmem_rma_request *request, char *at, char *data,
                                    tutti_error *err)
{
    struct shmem_rma_helper_control *control = rma_helper.control;
    control->maps = false;
    control->at = at;
    control->request = *request;
    if (request->verb == SHMEM_PUT)
        memcpy(control->data, data, shmem_rma_request_bytes(request));
    tutti_status status = hand_over(err);
    if (request->verb != SHMEM_PUT)
        memcpy(data, control->data, shmem_rma_request_bytes(request));
    return status;
}

void shmem_rma_helper_stop(void)
{
    if (!rma_helper.helper.pid)
        return;
    tutti_gpu_helper_stop(&rma_helper.helper, exit_limit);
    munmap(rma_helper.control, sizeof(*rma_helper.control));
}
