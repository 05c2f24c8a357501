/* Runs one function on many ranks, under a watchdog.
 *
 * The calling process only supervises: it never calls the library or CUDA, so it can always fork.
 * Its workers serve one job after another, because a GPU context takes half a second to make. A
 * job that does not pass takes all workers with it, and one that dies as announced is replaced. */
#ifndef TUTTI_TESTS_WORLD_H
#define TUTTI_TESTS_WORLD_H

#include <stdbool.h>
#include <stdint.h>

enum target {
    TARGET_HOST,
    TARGET_DOUBLE,
    TARGET_GPU
};

/* Set before world_open(), and constant from then on. */
struct options {
    enum target target;
    bool quick;
    uint64_t seed;
    uint64_t failures; /* after which all jobs are skipped; 0 is never */
    int seconds;       /* that one job may take */
    int hosts;         /* over which the processes are dealt */
};

extern struct options options;

/* Each process has `threads` threads, and each thread drives `driven` ranks. */
struct layout {
    int processes, threads, driven;
};

enum {
    JOB_UNCONNECTED = 1, /* the body makes its own communicators */
    /* It gets new processes, which end with it. A job that often skips needs this, since a skip
     * kills the processes before LeakSanitizer has looked at what earlier jobs left. */
    JOB_FRESH = 2,
    JOB_NO_DRIVER = 4, /* the body calls gpu_enter(), if at all */
    JOB_ONE_HOST = 8,  /* it is left out of a run on several */
    JOB_ALONE = JOB_UNCONNECTED | JOB_FRESH,
};

struct tester;

/* Its pointers must be to static data, which is all that earlier workers share with the caller. */
struct job {
    void (*body)(struct tester *tester);
    struct layout layout;
    const char *settings; /* "NAME=value NAME=value", or NULL */
    unsigned flags;
    int variant; /* the body's own */
};

enum verdict {
    PASSED,
    FAILED,
    SKIPPED,
    VERDICT_COUNT
};

enum {
    PLAIN_EXIT = -1, /* in place of a fatal signal */
    EXIT_SKIPPED = 77
};

/* Call it before a test framework installs its signal handlers. */
void world_open(void);
/* `*why` explains any verdict but PASSED, and lasts until the next call. */
enum verdict world_run(const struct job *job, const char **why);
/* Ends the workers, which is when the sanitizers report leaks. */
enum verdict world_close(const char **why);

#endif
