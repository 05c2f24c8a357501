/* What a job's body sees. A tester is one thread and the ranks that it drives. Ranks are dealt to
 * the testers, and testers to the processes, like cards, so neighbours are rarely in one
 * process. */
#ifndef TUTTI_TESTS_TESTER_H
#define TUTTI_TESTS_TESTER_H

#include "base/clock.h"
#include "base/types.h"
#include "harness/world.h"
#include "nccl.h"

#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))

struct tester {
    int index;       /* among all testers, and also its first rank */
    int ranks;       /* in the whole job */
    int driven;      /* the length of the arrays */
    bool is_derived; /* its ranks are not the job's */
    int variant;
    int rank[TUTTI_MAX_RANKS];
    ncclComm_t comm[TUTTI_MAX_RANKS];
};

/* Every tester must make these calls, in the same order. */
void tester_barrier(void);
void tester_share(const struct tester *tester, int from, void *data, size_t size);
ncclUniqueId tester_share_id(const struct tester *tester, int from);
void tester_connect(const struct tester *tester, ncclComm_t *comms);

void tester_disconnect(const struct tester *tester, ncclComm_t *comms);

/* From now on this thread's barriers wait for nobody, as a child of fork() needs. */
void tester_secede(void);

/* Notes what this thread is about to do, for the report of a failure or a hang. */
void tester_doing(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Lets this process die of `signal`, or PLAIN_EXIT, without failing the job. */
void tester_expect_death(const struct tester *tester, int signal);
/* Every tester calls it, and those of `process` get true and must die of `signal`. From then on,
 * barriers are among the others. */
bool tester_doom(const struct tester *tester, int process, int signal);
_Noreturn void tester_die(int signal);
int tester_process_of(int rank);
int tester_host_of(int rank);

/* Makes the GPU of the tester's i-th rank current. */
void tester_turn_to(const struct tester *tester, int i);

/* The same thread, as it drives `comms`, which have one size. */
struct tester tester_with(const struct tester *tester, const ncclComm_t *comms);

/* Stretches a promised time if a sanitizer or other programs slow the job down. */
int64_t tester_patience(int64_t ns);
/* Polls for something that the library promises within `ns`. */
#define require_within(ns, condition, ...)                                                \
    for (int64_t deadline = tutti_now() + tester_patience(ns); !(condition); usleep(500)) \
    require(tutti_now() < deadline, __VA_ARGS__)

/* Ends the whole job. */
_Noreturn void tester_end(enum verdict verdict, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#define require(condition, ...) ((condition) ? (void)0 : tester_end(FAILED, __VA_ARGS__))

/* Requires an NCCL call to return `expected`, and ncclGetLastError() to hold `words`, a glob. */
#define require_error(call, expected, words) tester_check(call, expected, words, #call)
#define require_success(call) tester_check(call, ncclSuccess, "", #call)
void tester_check(ncclResult_t result, ncclResult_t expected, const char *words, const char *call);
bool text_holds(const char *text, const char *words);

/* What ncclCommGetAsyncError() writes. */
ncclResult_t state_of(ncclComm_t comm);
/* The outcome of a call that returned `result`, once that is no longer ncclInProgress. */
ncclResult_t outcome_of(ncclComm_t comm, ncclResult_t result);

#endif
