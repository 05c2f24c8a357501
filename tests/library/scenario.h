/* A scenario is a row of a table: a job, the layouts that it runs in, and the targets it suits. */
#ifndef TUTTI_TESTS_SCENARIO_H
#define TUTTI_TESTS_SCENARIO_H

#include "harness/batch.h"

enum {
    ON_HOST = 1 << TARGET_HOST,
    ON_DOUBLE = 1 << TARGET_DOUBLE,
    ON_GPU = 1 << TARGET_GPU,
    ON_CPU = ON_HOST | ON_DOUBLE,
    ON_CUDA = ON_DOUBLE | ON_GPU,
    ON_ALL = ON_HOST | ON_CUDA,
};

struct scenario {
    const char *name;
    void (*body)(struct tester *tester);
    unsigned targets;
    /* Such as "8p 2p2t2d*": processes, threads in each, and ranks that each thread drives. A star
     * puts the layout in the quick run. */
    const char *layouts;
    const char *settings;
    unsigned flags;
    int variant;
};

/* Each is a file with a table, which ends in an empty row. */
#define TOPICS(X)      \
    X(collectives)     \
    X(transfers)       \
    X(sequences)       \
    X(memory)          \
    X(streams)         \
    X(arithmetic)      \
    X(interface)       \
    X(resources)       \
    X(driver)          \
    X(engines)         \
    X(choice)          \
    X(sharing)         \
    X(capture)         \
    X(graphs)          \
    X(mismatches)      \
    X(failures)        \
    X(departures)      \
    X(forks)           \
    X(rendezvous)      \
    X(stalls)          \
    X(lifecycle)       \
    X(windows)         \
    X(window_failures) \
    X(grow)            \
    X(suspend)         \
    X(nonblocking)     \
    X(options)         \
    X(logging)         \
    X(leaks)           \
    X(kills)           \
    X(injection)

#define X(topic) extern const struct scenario topic##_scenarios[];
TOPICS(X)
#undef X

/* Small enough for a few kilobytes to take several steps, and to bypass the cache. */
#define SMALL_STEPS                                                                       \
    "TUTTI_HOST_EAGER_BYTES=256 TUTTI_HOST_CHUNK_BYTES=1K TUTTI_HOST_STREAM_BYTES=32KiB " \
    "TUTTI_GPU_STAGING_BYTES=192K TUTTI_GPU_EAGER_BYTES=1K"
#define NO_ZERO_COPY "TUTTI_ZERO_COPY=off"

/* Adds a call of each kind with blocks of about `bytes`. All else follows from `seed`. */
void add_each_kind(struct batch *batch, const struct tester *tester, size_t bytes, uint64_t seed);
struct call random_call(const struct tester *tester, enum kind kind, size_t bytes, uint64_t seed);

/* Every tester runs and checks a call of each kind. */
void require_usable(const struct tester *tester);

/* Runs prepared batches of `calls` calls each: the first call of all, then the second, and so on.
 * With `grouped`, each such turn is a group. */
void batches_run_in_turns(struct batch **batches, int count, size_t calls, bool grouped);

#endif
