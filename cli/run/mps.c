#include "run/mps.h"

#include "base/clock.h"
#include "base/message.h"
#include "base/process.h"

#include <errno.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CONTROL "nvidia-cuda-mps-control"
#define CONTROL_TIME (20 * TUTTI_SECOND)

enum {
    LONGEST_PARENT = 56 /* the daemon's sockets have paths of at most 107 bytes */
};

struct answer {
    char text[2048];
};

static tutti_status export_folder(const struct run_mps *mps, const char *variable, const char *name,
                                  tutti_error *err)
{
    char path[sizeof(mps->folder) + 8];
    snprintf(path, sizeof(path), "%s/%s", mps->folder, name);
    if (mkdir(path, 0700) || setenv(variable, path, 1))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "make %s", path);
    return TUTTI_OK;
}

tutti_status run_mps_create(struct run_mps *mps, tutti_error *err)
{
    const char *parent = getenv("TMPDIR");
    if (!parent || *parent != '/' || strlen(parent) > LONGEST_PARENT)
        parent = "/tmp";
    snprintf(mps->folder, sizeof(mps->folder), "%s/tutti-mps-XXXXXX", parent);
    if (!mkdtemp(mps->folder)) {
        *mps->folder = '\0';
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "make a folder for MPS in %s", parent);
    }
    if (export_folder(mps, "CUDA_MPS_PIPE_DIRECTORY", "pipe", err))
        return err->status;
    return export_folder(mps, "CUDA_MPS_LOG_DIRECTORY", "log", err);
}

static int remove_entry(const char *path, const struct stat *stat, int kind, struct FTW *place)
{
    (void)stat, (void)kind, (void)place;
    return remove(path);
}

void run_mps_remove(struct run_mps *mps)
{
    if (*mps->folder && nftw(mps->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) && errno != ENOENT)
        tutti_say("remove %s: %s", mps->folder, strerror(errno));
    *mps->folder = '\0';
}

/* Its streams are files in memory: the daemon inherits them, and would hold a pipe open. */
static tutti_status control_run(const char *flag, int in, int out, tutti_error *err)
{
    sigset_t none;
    const struct tutti_process process = {
        .argv = (const char *[]){CONTROL, flag, NULL},
        .streams = (const int[]){in, out, out},
        .mask = &none,
        .has_own_session = true,
        .outlives_parent = true,
    };
    pid_t pid;

    sigemptyset(&none);
    if (tutti_process_start(&process, &pid, err))
        return err->status;

    if (tutti_process_wait(pid, tutti_now() + CONTROL_TIME, NULL) == TUTTI_PROCESS_TIMED_OUT) {
        kill(pid, SIGKILL);
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, CONTROL " does not answer");
    }
    if (tutti_process_reap(pid))
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, CONTROL " failed");
    return TUTTI_OK;
}

static tutti_status control_ask(const char *flag, const char *command, struct answer *answer,
                                tutti_error *err)
{
    const int in = tutti_memory_file("command"), out = tutti_memory_file("answer");
    tutti_status status;

    *answer = (struct answer){0};
    if (in < 0 || out < 0 || dprintf(in, "%s\n", command) < 0 || lseek(in, 0, SEEK_SET))
        status = tutti_fail(err, TUTTI_E_SYSTEM, errno, "talk to " CONTROL);
    else
        status = control_run(flag, in, out, err);

    if (pread(out, answer->text, sizeof(answer->text) - 1, 0) > 0 && status)
        tutti_error_append(err, ": %.*s", (int)strcspn(answer->text, "\n"), answer->text);
    close(in);
    close(out);
    return status;
}

tutti_status run_mps_start(struct run_mps *mps, tutti_error *err)
{
    struct answer answer;
    if (control_ask("-d", "", &answer, err))
        return tutti_error_prefix(err, "--mps");
    mps->running = true;
    run_list_children(&mps->daemons);
    return TUTTI_OK;
}

/* Takes the next of the process ids in an answer, or gives 0. */
static long next_pid(char **text)
{
    return strtol(*text, text, 10);
}

/* Failures are passed over: the clients are about to be killed either way. */
void run_mps_drain(const struct run_mps *mps)
{
    struct answer servers, clients, ignored;
    char command[64], *next_server = servers.text;
    tutti_error err;
    if (!mps->running || control_ask(NULL, "get_server_list", &servers, &err))
        return;

    for (long server, client; (server = next_pid(&next_server)) > 0;) {
        snprintf(command, sizeof(command), "get_client_list %ld", server);
        if (control_ask(NULL, command, &clients, &err))
            return;
        for (char *next_client = clients.text; (client = next_pid(&next_client)) > 0;) {
            snprintf(command, sizeof(command), "terminate_client %ld %ld", server, client);
            control_ask(NULL, command, &ignored, &err);
        }
    }
}

void run_mps_stop(struct run_mps *mps)
{
    struct answer answer;
    tutti_error err;
    if (mps->running && control_ask(NULL, "quit", &answer, &err))
        tutti_say("stop the MPS daemon: %s", err.text);
    mps->running = false;
}
