/* A private daemon of NVIDIA's Multi-Process Service, under which the kernels of several processes
 * run on a GPU at the same time. */
#ifndef TUTTI_CLI_RUN_MPS_H
#define TUTTI_CLI_RUN_MPS_H

#include "base/error.h"
#include "run/children.h"

/* With all members zero, the calls that return nothing do nothing. */
struct run_mps {
    char folder[96];
    bool running;
    struct run_pids daemons;
};

/* Makes the daemon's folders, and points this process's environment at them. */
tutti_status run_mps_create(struct run_mps *mps, tutti_error *err);
void run_mps_remove(struct run_mps *mps);

/* The caller is a subreaper with no child yet. */
tutti_status run_mps_start(struct run_mps *mps, tutti_error *err);

/* Ends the GPU work of all clients. One that is killed with work in flight can wedge the server. */
void run_mps_drain(const struct run_mps *mps);

/* Asks the daemon to quit, which it does once it has no client. */
void run_mps_stop(struct run_mps *mps);

#endif
