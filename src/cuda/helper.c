#include "cuda/helper.h"

#include "base/clock.h"
#include "base/sys.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* It gets the very driver that this process has loaded. */
static int helper_spawn(pid_t *pid, const char *path, const char *name, int input, int file)
{
    Dl_info driver;
    posix_spawn_file_actions_t actions;
    if (!dladdr((const void *)tutti_cu.init, &driver))
        return ENOENT;
    char *arguments[] = {(char *)name, (char *)driver.dli_fname, NULL};
    int errnum = posix_spawn_file_actions_init(&actions);
    if (errnum)
        return errnum;
    errnum = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    if (!errnum && file >= 0)
        errnum = posix_spawn_file_actions_adddup2(&actions, file, TUTTI_GPU_HELPER_FILE_FD);
    if (!errnum)
        errnum = posix_spawn(pid, path, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return errnum;
}

tutti_status tutti_gpu_helper_start(struct tutti_gpu_helper *helper, const char *path,
                                    const char *name, int file, tutti_error *err)
{
    int ends[2];
    pid_t pid = 0;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "start %s", name);
    int errnum = helper_spawn(&pid, path, name, ends[1], file);
    close(ends[1]);
    if (errnum) {
        close(ends[0]);
        return tutti_fail(err, TUTTI_E_SYSTEM, errnum, "start %s", name);
    }
    *helper = (struct tutti_gpu_helper){pid, ends[0]};
    return TUTTI_OK;
}

/* The program may have reaped it, and then its id is not ours to signal. */
void tutti_gpu_helper_stop(struct tutti_gpu_helper *helper, int64_t timeout)
{
    if (!helper->pid)
        return;
    shutdown(helper->socket, SHUT_RDWR); /* a child of fork() may hold a copy */
    close(helper->socket);
    for (int64_t limit = tutti_now() + timeout; !waitpid(helper->pid, NULL, WNOHANG);) {
        if (tutti_now() >= limit)
            kill(helper->pid, SIGKILL);
        tutti_sys_sleep(TUTTI_MS);
    }
    helper->pid = 0;
}
