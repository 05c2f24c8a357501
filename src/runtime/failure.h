/* Why a communicator has failed, or how a rank has departed.
 * Code decides by the cause, and only people read the text. */
#ifndef TUTTI_RUNTIME_FAILURE_H
#define TUTTI_RUNTIME_FAILURE_H

#include "base/error.h"
#include "runtime/timing.h"

typedef enum {
    TUTTI_CAUSE_ERROR,       /* a mistake, or an error of the system or of CUDA */
    TUTTI_CAUSE_BROKEN_LINK, /* a connection to the rank has failed, for no known reason */
    /* The rest are ends: a rank has gone or has stopped the communicator. That need not be
     * anybody's mistake. */
    TUTTI_CAUSE_DIED,        /* its process has ended, and not by exit(0) */
    TUTTI_CAUSE_EXITED,      /* by exit(0) */
    TUTTI_CAUSE_CUT_OFF,     /* its host does not answer */
    TUTTI_CAUSE_ABORTED,     /* it has aborted or revoked the communicator */
    TUTTI_CAUSE_JOB_FAILED,  /* it has printed an error, and ends the whole job */
    TUTTI_CAUSE_GLOBAL_EXIT, /* it asks every process to exit with `exit_status` */
} tutti_cause;

/* It lies in shared memory and travels between hosts as it is. */
struct tutti_failure {
    uint32_t cause; /* a tutti_cause */
    int32_t rank;   /* that the cause speaks of; for an error, the rank that found it */
    int32_t exit_status;
    tutti_error error; /* its status is TUTTI_OK while there is no failure */
};

static inline bool tutti_failure_is_an_end(const struct tutti_failure *failure)
{
    return failure->cause >= TUTTI_CAUSE_DIED;
}

/* How long a cause that a connection suggests waits for a better one. A rank that has hung up may
 * have exited right after its last operation, whose data has yet to be read, or because of another
 * rank's failure. A link also breaks when its peer dies, so that cause waits until a death has been
 * confirmed and announced. */
static inline int64_t tutti_failure_delay(const struct tutti_failure *failure)
{
    return (failure->cause == TUTTI_CAUSE_BROKEN_LINK ? 2 : 1) * TUTTI_DELAY(PROVISIONAL);
}

#endif
