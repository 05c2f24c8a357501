/* The program that started this process and its peers: `tutti run`, torchrun, mpirun, mpiexec or
 * srun. It says who we are, and carries a unique id from rank 0 to the rest.
 *
 * A process may open and close any number of times, but makes one call at a time. The connection
 * to the launcher is made once and ended when the process exits, since neither PMI nor PMIx can
 * start twice and an MPI may share it. */
#ifndef TUTTI_LAUNCHER_LAUNCHER_H
#define TUTTI_LAUNCHER_LAUNCHER_H

#include "base/error.h"

enum {
    TUTTI_LAUNCHER_MOST_BYTES = 128,
    TUTTI_LAUNCHER_DEFAULT_TIMEOUT = 600, /* seconds */
};

struct tutti_launcher {
    const char *name; /* such as "mpirun". With "none", this is rank 0 of 1. */
    int rank, size;
    /* Among the ranks that the launcher put on this host. The size is 0 if it doesn't say. */
    int local_rank, local_size;

    /* The rest is private. */
    const struct tutti_channel *channel; /* NULL for a single rank */
    const char *call;
    unsigned job; /* tells this job from others at the same endpoint; 0 if nothing does */
};

/* Waits for no other rank. Fails, rather than give rank 0 of 1, if a launcher started several
 * processes and left them no way to meet. No call waits for longer than TUTTI_TIMEOUT, or
 * without it TUTTI_LAUNCHER_DEFAULT_TIMEOUT. `call` is static, and names the waits in reports. */
tutti_status tutti_launcher_open(struct tutti_launcher *launcher, const char *call,
                                 tutti_error *err);

/* Gives every rank the bytes of rank 0. All ranks call it with one size, which may be 0, and none
 * returns before all have called. After a failure, only abort and close are of use. */
tutti_status tutti_launcher_broadcast(struct tutti_launcher *launcher, void *bytes, size_t size,
                                      tutti_error *err);

/* Asks the launcher to end all ranks, this one too, so flush first. If it returns, the caller exits
 * with `status`: that is all that the other launchers need. Any thread may call it at any time. */
void tutti_launcher_abort(const struct tutti_launcher *launcher, int status);

/* Waits for nobody. To mpirun and mpiexec, a process that exits without it has failed. */
void tutti_launcher_close(struct tutti_launcher *launcher);

#endif
