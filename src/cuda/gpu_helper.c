#include "cuda/gpu_helper.h"

#include "base/clock.h"
#include "base/sys.h"
#include "cuda/helper_protocol.h"
#include "net/socket.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

/* The helper's executable, from helper_image.S. */
extern const char tutti_helper_program[];
extern const uint64_t tutti_helper_program_size;

/* How often a wait for an answer looks at its timeout and its stop word. */
static const struct timeval check_period = {.tv_usec = 100000};
/* A helper that is idle ends at once. One that is stuck in the driver is killed after this. */
static const int64_t exit_timeout = 2 * TUTTI_SECOND;

/* The descriptors from which a helper is started. Each is -1 until it is open. */
struct helper_files {
    int program, data;
    int own_socket, helper_socket;
};

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

/* Moves a descriptor out of the way of those that the helper is given under fixed numbers. */
static bool raise_descriptor(int *fd)
{
    if (*fd < 0 || *fd > TUTTI_HELPER_DATA_FD)
        return true;

    const int raised = fcntl(*fd, F_DUPFD_CLOEXEC, TUTTI_HELPER_DATA_FD + 1);
    if (raised < 0)
        return false;
    close(*fd);
    *fd = raised;
    return true;
}

static tutti_status write_program(int *file, tutti_error *err)
{
    if (tutti_sys_memfd(TUTTI_HELPER_NAME, file, err) ||
        tutti_sys_resize(*file, tutti_helper_program_size, err))
        return TUTTI_E_SYSTEM;

    const ssize_t written = write(*file, tutti_helper_program, tutti_helper_program_size);
    if (written != (ssize_t)tutti_helper_program_size)
        return tutti_fail(err, TUTTI_E_SYSTEM, written < 0 ? errno : ENOSPC, "write its program");
    return TUTTI_OK;
}

static tutti_status open_files(struct helper_files *files, size_t data_bytes, tutti_error *err)
{
    int ends[2];

    if (write_program(&files->program, err))
        return TUTTI_E_SYSTEM;
    if (data_bytes && (tutti_sys_memfd("tutti-helper-data", &files->data, err) ||
                       tutti_sys_resize(files->data, data_bytes, err)))
        return TUTTI_E_SYSTEM;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "create its socket");
    files->own_socket = ends[0];
    files->helper_socket = ends[1];
    if (setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &check_period, sizeof(check_period)))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "give its socket a timeout");

    if (!raise_descriptor(&files->program) || !raise_descriptor(&files->data) ||
        !raise_descriptor(&files->helper_socket))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "copy a descriptor");
    return TUTTI_OK;
}

/* The helper gets the very driver that this process has loaded. */
static tutti_status spawn_program(const struct helper_files *files, pid_t *pid, tutti_error *err)
{
    posix_spawn_file_actions_t actions;
    Dl_info driver;
    char path[32];

    if (!dladdr((const void *)tutti_cu.init, &driver))
        return tutti_fail(err, TUTTI_E_SYSTEM, ENOENT, "find the driver's file");
    char *arguments[] = {TUTTI_HELPER_NAME, (char *)driver.dli_fname, NULL};
    snprintf(path, sizeof(path), "/proc/self/fd/%d", files->program);

    int errnum = posix_spawn_file_actions_init(&actions);
    if (errnum)
        return tutti_fail(err, TUTTI_E_SYSTEM, errnum, "run its program");
    errnum = posix_spawn_file_actions_adddup2(&actions, files->helper_socket, STDIN_FILENO);
    if (!errnum && files->data >= 0)
        errnum = posix_spawn_file_actions_adddup2(&actions, files->data, TUTTI_HELPER_DATA_FD);
    if (!errnum)
        errnum = posix_spawn(pid, path, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);

    return errnum ? tutti_fail(err, TUTTI_E_SYSTEM, errnum, "run its program") : TUTTI_OK;
}

tutti_status tutti_gpu_helper_open(struct tutti_gpu_helper *helper,
                                   const struct tutti_gpu_helper_options *options, tutti_error *err)
{
    const struct tutti_helper_setup setup = {.gpu = options->gpu,
                                             .data_bytes = options->data_bytes};
    struct helper_files files = {.program = -1, .data = -1, .own_socket = -1, .helper_socket = -1};
    void *data = NULL;
    pid_t pid = 0;

    tutti_status status = open_files(&files, options->data_bytes, err);
    if (!status && options->data_bytes)
        status = tutti_sys_map(files.data, 0, options->data_bytes, &data, err);
    if (!status)
        status = spawn_program(&files, &pid, err);
    close_if_open(files.program);
    close_if_open(files.data);
    close_if_open(files.helper_socket);

    if (status) {
        close_if_open(files.own_socket);
        if (data)
            munmap(data, options->data_bytes);
        return tutti_error_prefix(err, "start " TUTTI_HELPER_NAME);
    }

    *helper = (struct tutti_gpu_helper){
        .options = *options, .pid = pid, .socket = files.own_socket, .data = data};
    /* If the helper has gone already, that shows when its first answer is awaited. */
    send(helper->socket, &setup, sizeof(setup), MSG_NOSIGNAL);
    return TUTTI_OK;
}

void tutti_gpu_helper_close(struct tutti_gpu_helper *helper)
{
    if (!helper->pid)
        return;

    shutdown(helper->socket, SHUT_RDWR); /* a child of fork() may hold a copy */
    close(helper->socket);

    /* If the program has reaped the helper, waitpid() fails, and the id is not ours to signal. */
    const int64_t deadline = tutti_now() + exit_timeout;
    while (waitpid(helper->pid, NULL, WNOHANG) == 0) {
        if (tutti_now() >= deadline)
            kill(helper->pid, SIGKILL);
        tutti_sys_sleep(TUTTI_MS);
    }

    if (helper->data)
        munmap(helper->data, helper->options.data_bytes);
    *helper = (struct tutti_gpu_helper){0};
}

static tutti_status await_answer(const struct tutti_gpu_helper *helper,
                                 struct tutti_helper_answer *answer, tutti_error *err)
{
    const struct tutti_gpu_helper_options *options = &helper->options;
    const int64_t deadline = options->timeout ? tutti_now() + options->timeout : 0;

    for (;;) {
        const ssize_t received = recv(helper->socket, answer, sizeof(*answer), 0);
        if (received == sizeof(*answer))
            return TUTTI_OK;
        if (received >= 0 || (errno != EAGAIN && errno != EINTR))
            return tutti_fail(err, TUTTI_E_SYSTEM, 0,
                              TUTTI_HELPER_NAME
                              ", which works on this process's GPU memory, has ended");
        if (options->stop && atomic_load_explicit(options->stop, memory_order_relaxed))
            return tutti_fail(err, TUTTI_E_REMOTE, 0, "gave up waiting for " TUTTI_HELPER_NAME);
        if (deadline && tutti_now() >= deadline)
            return tutti_fail(err, TUTTI_E_SYSTEM, 0, TUTTI_HELPER_NAME " does not answer");
    }
}

static tutti_status helper_call(const struct tutti_gpu_helper *helper,
                                const struct tutti_helper_request *request, int file,
                                struct tutti_helper_answer *answer, tutti_error *err)
{
    tutti_socket_push_file(helper->socket, request, sizeof(*request), &(size_t){0}, file);
    const tutti_status status = await_answer(helper, answer, err);
    if (status) {
        shutdown(helper->socket, SHUT_RDWR); /* a late answer must not pass for the next one */
        return status;
    }

    if (!answer->outcome.status)
        return TUTTI_OK;
    *err = answer->outcome;
    return tutti_error_prefix(err, TUTTI_HELPER_NAME);
}

tutti_status tutti_gpu_helper_fill(struct tutti_gpu_helper *helper, int file, size_t mapping_bytes,
                                   size_t offset, size_t bytes, tutti_error *err)
{
    const struct tutti_helper_request request = {.kind = TUTTI_HELPER_FILL,
                                                 .mapping_bytes = mapping_bytes,
                                                 .offset = offset,
                                                 .bytes = bytes};
    struct tutti_helper_answer answer;

    return helper_call(helper, &request, file, &answer, err);
}

tutti_status tutti_gpu_helper_map(struct tutti_gpu_helper *helper, int file, size_t mapping_bytes,
                                  cu_address *base, tutti_error *err)
{
    const struct tutti_helper_request request = {.kind = TUTTI_HELPER_MAP,
                                                 .mapping_bytes = mapping_bytes};
    struct tutti_helper_answer answer;

    const tutti_status status = helper_call(helper, &request, file, &answer, err);
    if (!status)
        *base = answer.base;
    return status;
}

tutti_status tutti_gpu_helper_unmap(struct tutti_gpu_helper *helper, cu_address base,
                                    size_t mapping_bytes, tutti_error *err)
{
    const struct tutti_helper_request request = {
        .kind = TUTTI_HELPER_UNMAP, .mapping_bytes = mapping_bytes, .base = base};
    struct tutti_helper_answer answer;

    return helper_call(helper, &request, -1, &answer, err);
}

tutti_status tutti_gpu_helper_serve(struct tutti_gpu_helper *helper, tutti_error *err)
{
    const struct tutti_helper_request request = {.kind = TUTTI_HELPER_SERVE};
    struct tutti_helper_answer answer;

    return helper_call(helper, &request, -1, &answer, err);
}
