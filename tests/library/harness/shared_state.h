/* The memory that the supervisor and its workers share. */
#ifndef TUTTI_TESTS_SHARED_STATE_H
#define TUTTI_TESTS_SHARED_STATE_H

#include "base/types.h"
#include "harness/world.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

struct shared_state {
    sem_t start[TUTTI_MAX_RANKS]; /* publishes `job` to a worker; no body means "exit" */
    sem_t finished;
    struct job job;
    pthread_barrier_t barrier, survivors;
    char mail[256];
    /* The first thread to set `claimed` writes the next two and exits. The supervisor reads them
     * after it has reaped that process, so the flag orders nothing. */
    atomic_bool claimed;
    enum verdict verdict;
    char why[1024];
    int fatal_signal[TUTTI_MAX_RANKS]; /* that a process has announced, PLAIN_EXIT, or 0 */
    char doing[TUTTI_MAX_RANKS][160];
};

extern struct shared_state *shared_state;

/* In a worker: runs this process's share of shared_state->job. */
void tester_run_all(int process);

#endif
