#include "cuda/fill_helper.h"

#include "base/clock.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

static const char program_name[] = "tutti-fill";
/* All ranks may be making contexts at once, which the driver does one after another. */
static const int64_t answer_limit = 10 * TUTTI_SECOND;
static const int64_t exit_limit = 2 * TUTTI_SECOND;

/* `path` has room for PATH_MAX and the name. */
static tutti_status find_program(char *path, tutti_error *err)
{
    Dl_info library;
    if (!realpath(dladdr(program_name, &library) ? library.dli_fname : "", path))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "find the library's folder");
    memcpy(strrchr(path, '/') + 1, program_name, sizeof(program_name));
    return TUTTI_OK;
}

/* If it has gone, that shows when its answer is awaited. */
static void fill_helper_request(const struct tutti_gpu_helper *fill_helper,
                                const struct tutti_fill_request *what)
{
    send(fill_helper->socket, what, sizeof(*what), MSG_NOSIGNAL);
}

tutti_status tutti_fill_helper_start(struct tutti_gpu_helper *fill_helper, const cu_uuid *gpu,
                                     tutti_error *err)
{
    char path[PATH_MAX + sizeof(program_name)];
    if (fill_helper->pid)
        return TUTTI_OK;
    if (find_program(path, err) || tutti_gpu_helper_start(fill_helper, path, path, -1, err))
        return TUTTI_E_SYSTEM;
    fill_helper_request(fill_helper, &(struct tutti_fill_request){TUTTI_VERSION, .gpu = *gpu});
    return TUTTI_OK;
}

static tutti_status await_answer(const struct tutti_gpu_helper *fill_helper, tutti_error *err)
{
    if (poll(&(struct pollfd){fill_helper->socket, .events = POLLIN}, 1, answer_limit / TUTTI_MS) <
        1)
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, "%s does not answer", program_name);
    if (recv(fill_helper->socket, err, sizeof(*err), 0) != sizeof(*err))
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, "%s has ended", program_name);
    tutti_text_make_printable(err->text, sizeof(err->text));
    return err->status;
}

tutti_status tutti_fill_helper_fill(struct tutti_gpu_helper *fill_helper, const cu_uuid *gpu,
                                    const cu_ipc_handle *handle, size_t offset, size_t bytes,
                                    tutti_error *err)
{
    if (tutti_fill_helper_start(fill_helper, gpu, err))
        return TUTTI_E_SYSTEM;
    fill_helper_request(fill_helper,
                        &(struct tutti_fill_request){TUTTI_VERSION, *gpu, *handle, offset, bytes});
    tutti_status status = await_answer(fill_helper, err);
    if (status)
        tutti_fill_helper_stop(fill_helper);
    return status;
}

void tutti_fill_helper_stop(struct tutti_gpu_helper *fill_helper)
{
    tutti_gpu_helper_stop(fill_helper, exit_limit);
}
