/* How a job ends early. Whoever ends it says why and writes that to the world's communicator, where
 * the other PEs find it: in the call that they are waiting in, or else through their monitor. The
 * monitor makes no driver call, so it works whatever the program is stuck in. */
#include "shmem/job.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define GLOBAL_EXIT "nvshmem_global_exit with status "

static const int64_t monitor_period = 25 * TUTTI_MS;
/* PEs that all leave without nvshmem_finalize get this long to do so. It is shorter than an engine
 * holds a failed stream for. */
static const int64_t grace = TUTTI_SECOND;
/* For kernels to see the alarm, and for peers to flush before a launcher stops them. */
static const int64_t last_words = 200 * TUTTI_MS;

static struct shmem_job *const job = &tutti_shmem_job;

static struct {
    pthread_t thread;
    _Atomic uint32_t stopping; /* guards no data */
    pid_t process;
} monitor;

static _Thread_local bool is_the_monitor;
static atomic_bool ending; /* guards no data */
static char device_error_room[2 * SHMEM_DEVICE_ERROR_BYTES];

struct tutti_shmem_device_error *shmem_device_error(void)
{
    return (void *)(device_error_room + -(uintptr_t)device_error_room % SHMEM_DEVICE_ERROR_BYTES);
}

static void failure_print(const char *call, const char *text)
{
    char who[32] = "";
    if (job->view.pes)
        snprintf(who, sizeof(who), "PE %d: ", job->view.pe);
    fprintf(stderr, "tutti: %s%s%s%s\n", who, call, *call ? ": " : "", text);
}

void tutti_shmem_complain(const char *call, const char *format, ...)
{
    char text[TUTTI_ERROR_TEXT];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    failure_print(call, text);
}

static _Noreturn void stand_by(void)
{
    for (;;)
        pause();
}

/* One thread ends the process, and any other that gets here leaves it to that one. */
static void claim_the_end(void)
{
    if (atomic_exchange(&ending, true))
        stand_by();
}

/* Exit handlers don't run: CUDA's and MPI's would wait for the GPU and for the other PEs. */
static _Noreturn void process_end(const char *message, int status, bool is_global_exit)
{
    const bool in_job = shmem_first_comm();
    tutti_error err;
    if (in_job) {
        tutti_error_set(&err, TUTTI_E_USAGE, 0, "%s", message);
        tutti_node_end(shmem_world_node(), &err);
    }
    __atomic_store_n(&shmem_device_error()->alarm, 1, __ATOMIC_RELAXED);
    /* Another stream may be locked for good, by a thread that reads it. */
    fflush(is_the_monitor ? stdout : NULL);
    if (in_job && (job->view.pes > 1 || shmem_on_gpu()))
        tutti_sys_sleep(last_words);
    if (is_global_exit && job->has_launcher)
        tutti_launcher_abort(&job->launcher, status);
    _exit(status);
}

void tutti_shmem_fail(const char *call, const char *format, ...)
{
    char text[TUTTI_ERROR_TEXT], message[TUTTI_ERROR_TEXT];
    va_list args;
    claim_the_end();
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    failure_print(call, text);
    snprintf(message, sizeof(message), "PE %d ended the job%s%s: %.400s", job->view.pe,
             *call ? " in " : "", call, text);
    process_end(message, EXIT_FAILURE, false);
}

void tutti_shmem_global_exit(struct tutti_shmem_caller here, int status)
{
    char message[64];
    (void)here;
    claim_the_end();
    snprintf(message, sizeof(message), GLOBAL_EXIT "%d", status);
    process_end(message, status, true);
}

/* The core speaks of ranks. */
static void speak_of_pes(char *text)
{
    while ((text = strstr(text, "rank"))) {
        memmove(text + 2, text + 4, strlen(text + 4) + 1);
        *text++ = 'P';
        *text++ = 'E';
    }
}

void shmem_fail_with_team(const char *call, nvshmem_team_t team, const tutti_error *err)
{
    tutti_error cause = *err;
    /* A smaller team may hear of a PE's end first, but only the world knows why it ended. */
    for (int rank = 0; shmem_first_comm() && rank < shmem_world_node()->size; rank++)
        tutti_node_probe(shmem_world_node(), rank);
    bool is_the_worlds = shmem_first_comm() && tutti_node_status(shmem_world_node(), &cause);
    if (!strncmp(cause.text, GLOBAL_EXIT, strlen(GLOBAL_EXIT)))
        tutti_shmem_global_exit(shmem_from_host(""),
                                (int)strtol(cause.text + strlen(GLOBAL_EXIT), NULL, 10));
    speak_of_pes(cause.text);
    if (!is_the_worlds && team != NVSHMEM_TEAM_WORLD)
        tutti_error_prefix(&cause, "in team %d, as it numbers its PEs", team);
    if (strstr(cause.text, "called all_gather"))
        tutti_error_append(&cause, " (a barrier, an allocation and finalize count as all_gather)");
    tutti_shmem_fail(call, "%s", cause.text);
}

void shmem_refuse(const char *call, enum tutti_shmem_event mistake, uint64_t number)
{
    static const char *const missing[] = {
        [TUTTI_SHMEM_BAD_TEAM] = "this PE is in no team",
        [TUTTI_SHMEM_BAD_ROOT] = "the root is not in the team, which has no PE",
        [TUTTI_SHMEM_BAD_COMPARISON] = "there is no comparison",
        [TUTTI_SHMEM_BAD_SIGNAL_OP] = "there is no signal operation",
    };
    shmem_require_init(call);
    if (mistake == TUTTI_SHMEM_BAD_PE)
        tutti_shmem_fail(call, "PE %d is not in 0 to %d", (int)number, job->view.pes - 1);
    if (mistake == TUTTI_SHMEM_REMOTE_PE || mistake == TUTTI_SHMEM_REMOTE_TEAM)
        tutti_shmem_fail(call,
                         "%s %d %s on another host, which Tutti's kernels can't reach: make the "
                         "call from the host or on a stream, or use NVIDIA's NVSHMEM",
                         mistake == TUTTI_SHMEM_REMOTE_PE ? "PE" : "team", (int)number,
                         mistake == TUTTI_SHMEM_REMOTE_PE ? "is" : "has a PE");
    if (mistake == TUTTI_SHMEM_BAD_ADDRESS)
        tutti_shmem_fail(call,
                         "the data at %#" PRIx64 " lies outside the symmetric heap, or runs past "
                         "its end: it must come from nvshmem_malloc",
                         number);
    tutti_shmem_fail(call, "%s %d", missing[mistake], (int)number);
}

void shmem_check_device_error(void)
{
    const struct tutti_shmem_device_error *device_error = shmem_device_error();
    char call[sizeof(device_error->call) + 16];
    uint32_t event = __atomic_load_n(&device_error->event, __ATOMIC_ACQUIRE);
    if (!event)
        return;
    if (event == TUTTI_SHMEM_GLOBAL_EXIT)
        tutti_shmem_global_exit(shmem_from_host(""), (int)device_error->number);
    snprintf(call, sizeof(call), "%s in a kernel", device_error->call);
    shmem_refuse(call, event, device_error->number);
}

/* A PE that has merely gone is no reason to end yet, unless `overdue`. */
static bool watch_teams(bool overdue)
{
    bool someone_has_gone = false;
    tutti_error err;
    pthread_mutex_lock(&job->comms_lock);
    for (nvshmem_team_t team = 0; team < TUTTI_SHMEM_MAX_TEAMS; team++) {
        for (int memory = 0; memory < TUTTI_MEMORY_COUNT; memory++) {
            const struct tutti_comm *comm = job->comms[team][memory];
            tutti_status status = comm ? tutti_node_status(&comm->node, &err) : TUTTI_OK;
            if (status && (overdue || status != TUTTI_E_REMOTE))
                shmem_fail_with_team("", team, &err);
            someone_has_gone |= status;
        }
    }
    pthread_mutex_unlock(&job->comms_lock);
    return someone_has_gone;
}

static void *run_monitor(void *unused)
{
    is_the_monitor = true;
    for (int64_t since = tutti_now(); !monitor.stopping;) {
        shmem_check_device_error();
        if (!watch_teams(tutti_now() - since >= grace + monitor_period))
            since = tutti_now();
        tutti_sys_futex_wait(&monitor.stopping, false, monitor_period);
    }
    return unused;
}

/* A program whose kernel was cut short must not get to exit as if all were well. */
static void hold_exit(void)
{
    if (monitor.process != getpid())
        return;
    shmem_check_device_error();
    if (ending)
        stand_by();
}

void shmem_monitor_start(const char *call)
{
    tutti_error err;
    if (!monitor.process)
        atexit(hold_exit);
    monitor.process = getpid();
    monitor.stopping = false;
    tutti_shmem_check(
        call, tutti_sys_thread(&monitor.thread, "tutti-monitor", run_monitor, NULL, &err), &err);
}

void shmem_monitor_stop(void)
{
    monitor.stopping = true;
    tutti_sys_futex_wake(&monitor.stopping);
    pthread_join(monitor.thread, NULL);
}
