/* The faults that tests plant in the fake NCCL.
 *
 * FAKE_NCCL_FAULT is a list of words with spaces between. A word is a fault's name, or a number,
 * which is a factor on the time that each reduction adds to tests/verify/mock_clock.c. A word that
 * starts with NAME=VALUE> counts only where that variable has that value. */
#ifndef TUTTI_TESTS_SUPPORT_FAKE_FAULTS_H
#define TUTTI_TESTS_SUPPORT_FAKE_FAULTS_H

#include <stdbool.h>

#define FAKE_FAULTS(X)                                                      \
    X(hang)         /* the last rank never returns from a collective */     \
    X(crash)        /* the last rank is killed in one */                    \
    X(exit)         /* the last rank exits with 0 in one */                 \
    X(error)        /* the last rank's collectives fail */                  \
    X(late_error)   /* ncclCommGetAsyncError() reports a failure */         \
    X(flip_bit)     /* the last rank's last element is off by one bit */    \
    X(skip_last)    /* the last rank's last element is not written */       \
    X(repeat_block) /* the last rank gets one long run of elements twice */ \
    X(wrong_peer)   /* data comes from the next rank */                     \
    X(drop_rank)    /* reductions leave rank 0 out */                       \
    X(no_scalar)    /* a premultiplied sum is a plain one */                \
    X(old)          /* the release is 2.18.1, which has no 8-bit floats */  \
    X(new)          /* the release is 2.30.3, in which ranks may share one GPU */

struct fake_faults {
#define X(name) bool name;
    FAKE_FAULTS(X)
#undef X
    double time_factor;
};

/* A condition may also be met by a line of the file in NCCL_CONF_FILE. */
struct fake_faults fake_faults_read(void);

/* From the environment, or else from that file. The text lasts until the thread's next call. */
const char *fake_setting(const char *name, const char *fallback);

#endif
