/* The monitor ends the process when the job has failed and the program is in no call that would
 * notice. It is a timer on the service thread, so it works whatever the program is stuck in. Ending
 * blocks, and so gets a thread of its own. */
#include "shmem/job.h"

#include "runtime/timing.h"

#include <stdlib.h>
#include <unistd.h>

static struct shmem_job *const job = &tutti_shmem_job;

static struct {
    struct tutti_timer timer;
    pid_t process;
    atomic_bool has_kernels; /* guards no data */
    /* The timer's. */
    int64_t healthy_at;
    bool is_ending;
    nvshmem_team_t team; /* that has `failure` */
    tutti_error failure;
} monitor;

/* A PE that exits with status 0 fails only those that need it. But nothing shows what a kernel
 * waits for, so in a program with kernels any PE counts as needed. */
static void monitor_check_departures(struct tutti_node *node)
{
    struct tutti_failure departure;

    tutti_node_fail_if_one_died(node);
    if (atomic_load(&monitor.has_kernels) && tutti_node_departure(node, &departure))
        tutti_node_record_failure(node, &departure);
}

/* Returns whether a team has a failure that ends the job. A PE that has merely gone is no reason
 * for that until the others have had time to leave too. */
static bool monitor_find_failure(void)
{
    const bool is_overdue = tutti_now() - monitor.healthy_at >=
                            TUTTI_DELAY(SHMEM_EXIT_GRACE) + TUTTI_DELAY(SHMEM_MONITOR);
    bool someone_has_gone = false, is_found = false;

    pthread_mutex_lock(&job->comms_lock);
    monitor_check_departures(shmem_world_node());
    for (int i = 0; i < TUTTI_SHMEM_MAX_TEAMS * TUTTI_MEMORY_COUNT && !is_found; i++) {
        monitor.team = i / TUTTI_MEMORY_COUNT;
        const struct tutti_comm *comm = job->comms[monitor.team][i % TUTTI_MEMORY_COUNT];
        const tutti_status status =
            comm ? tutti_node_status(&comm->node, &monitor.failure) : TUTTI_OK;

        someone_has_gone |= status;
        is_found = status && (is_overdue || status != TUTTI_E_REMOTE);
    }
    pthread_mutex_unlock(&job->comms_lock);

    if (!someone_has_gone)
        monitor.healthy_at = tutti_now();
    return is_found;
}

static void *monitor_end_process(void *unused)
{
    (void)unused;
    shmem_mark_background_thread();
    shmem_check_device_error();
    shmem_fail_with_team("", monitor.team, &monitor.failure);
}

static void monitor_poll(void *unused)
{
    tutti_error ignored;

    if (monitor.is_ending || !(shmem_device_error_is_set() || monitor_find_failure()))
        return;

    monitor.is_ending = true;
    if (tutti_sys_thread(NULL, "tutti-exit", monitor_end_process, NULL, &ignored))
        monitor_end_process(unused);
}

/* A program whose kernel was cut short must not get to exit as if all were well. */
static void monitor_hold_exit(void)
{
    if (monitor.process != getpid())
        return;

    shmem_check_device_error();
    shmem_wait_if_ending();
}

void shmem_monitor_start(const char *call)
{
    tutti_error err;

    if (!monitor.process)
        atexit(monitor_hold_exit);
    monitor.process = getpid();
    atomic_store(&monitor.has_kernels, false);
    monitor.healthy_at = tutti_now();

    tutti_shmem_check(call, tutti_timer_open(&monitor.timer, monitor_poll, NULL, &err), &err);
    tutti_timer_repeat(&monitor.timer, TUTTI_DELAY(SHMEM_MONITOR));
}

void shmem_monitor_note_kernels(void)
{
    atomic_store(&monitor.has_kernels, true);
}

void shmem_monitor_stop(void)
{
    tutti_timer_close(&monitor.timer);
    while (monitor.is_ending)
        pause(); /* the thread that ends the process still uses the job */
}
