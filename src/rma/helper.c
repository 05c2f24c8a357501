#include "rma/helper.h"

#include "base/clock.h"
#include "base/sys.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* helper_main.c as an executable, from helper_image.S. */
extern const char tutti_rma_helper_image[];
extern const uint64_t tutti_rma_helper_image_size;

static const int64_t exit_limit = 10 * TUTTI_SECOND;

static tutti_status helper_run_program(struct tutti_rma_helper *helper, int program, int control,
                                       tutti_error *err)
{
    char path[32];
    if (write(program, tutti_rma_helper_image, tutti_rma_helper_image_size) !=
        (ssize_t)tutti_rma_helper_image_size)
        return tutti_fail(err, TUTTI_E_SYSTEM, ENOSPC, "start tutti-porter");

    snprintf(path, sizeof(path), "/proc/self/fd/%d", program);
    return tutti_gpu_helper_start(&helper->process, path, "tutti-porter", control, err);
}

tutti_status tutti_rma_helper_start(struct tutti_rma_helper *helper, const cu_uuid *gpu,
                                    tutti_error *err)
{
    tutti_status status = TUTTI_E_SYSTEM;
    int control = -1, program = -1;
    void *mapping;
    if (tutti_sys_memfd("tutti-rma-helper", &control, err) ||
        tutti_sys_resize(control, sizeof(*helper->control), err) ||
        tutti_sys_memfd("tutti-porter", &program, err) ||
        tutti_sys_map(control, 0, sizeof(*helper->control), &mapping, err))
        goto done;

    helper->control = mapping;
    helper->control->gpu = *gpu;
    status = helper_run_program(helper, program, control, err);
done:
    if (control >= 0)
        close(control);
    if (program >= 0)
        close(program);
    return status;
}

void tutti_rma_helper_stop(struct tutti_rma_helper *helper)
{
    tutti_gpu_helper_stop(&helper->process, exit_limit);
    if (helper->control)
        munmap(helper->control, sizeof(*helper->control));
    helper->control = NULL;
}

static tutti_status helper_call(struct tutti_rma_helper *helper, tutti_error *err)
{
    char byte = 0;
    ssize_t received;
    send(helper->process.socket, &byte, 1, MSG_NOSIGNAL);
    while ((received = recv(helper->process.socket, &byte, 1, 0)) < 0 && errno == EINTR)
        continue;
    if (received != 1)
        return tutti_fail(err, TUTTI_E_SYSTEM, 0,
                          "tutti-porter, which serves the GPU's heap to other hosts, has ended");

    if (!helper->control->outcome.status)
        return TUTTI_OK;
    *err = helper->control->outcome;
    return tutti_error_prefix(err, "tutti-porter");
}

tutti_status tutti_rma_helper_map(struct tutti_rma_helper *helper, const cu_ipc_handle *handle,
                                  char **address, tutti_error *err)
{
    helper->control->request = TUTTI_RMA_HELPER_MAP;
    helper->control->handle = *handle;

    tutti_status status = helper_call(helper, err);
    *address = helper->control->at;
    return status;
}

tutti_status tutti_rma_helper_copy(struct tutti_rma_helper *helper, char *at, char *packed,
                                   bool puts, const struct tutti_copy_shape *shape,
                                   tutti_error *err)
{
    struct tutti_rma_helper_control *control = helper->control;
    const size_t bytes = shape->count * shape->size;
    control->request = puts ? TUTTI_RMA_HELPER_PUT : TUTTI_RMA_HELPER_GET;
    control->at = at;
    control->shape = *shape;
    if (puts)
        memcpy(control->data, packed, bytes);

    tutti_status status = helper_call(helper, err);
    if (!puts)
        memcpy(packed, control->data, bytes);
    return status;
}

tutti_status tutti_rma_helper_atomic(struct tutti_rma_helper *helper, char *at,
                                     const struct tutti_atomic *atomic, uint64_t *found,
                                     tutti_error *err)
{
    struct tutti_rma_helper_control *control = helper->control;
    control->request = TUTTI_RMA_HELPER_ATOMIC;
    control->at = at;
    control->atomic = *atomic;

    tutti_status status = helper_call(helper, err);
    memcpy(found, control->data, sizeof(*found));
    return status;
}
