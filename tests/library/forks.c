/* What a child of fork() can do with what it has inherited, and on its own. */
#include "scenario.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

enum {
    COUNT = 100000
};

static void require_child_passes(pid_t child)
{
    int status;

    require(child > 0 && waitpid(child, &status, 0) == child, "can't fork");
    if (WIFEXITED(status) && WEXITSTATUS(status))
        _exit(EXIT_FAILURE); /* it has given its own account */
    require(!status, "the child ended with status %#x", status);
}

static void inherited_communicator(struct tester *tester)
{
    ncclComm_t comm = tester->comm[0], other;
    ncclResult_t state;
    int value = 0;

    require_usable(tester);
    const pid_t child = fork();
    if (!child) {
        require_error(ncclCommGetAsyncError(comm, &state), ncclInvalidUsage, "fork");
        require_error(ncclCommCount(comm, &value), ncclInvalidUsage, "fork");
        require_error(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, NULL),
                      ncclInvalidUsage, "fork");
        require_error(ncclCommSplit(comm, 0, 0, &other, NULL), ncclInvalidUsage, "fork");
        require_success(ncclCommAbort(comm));
        require_success(ncclCommDestroy(comm));
        _exit(EXIT_SUCCESS);
    }
    require_child_passes(child);
    require_usable(tester);
}

static void inherited_memory(struct tester *tester)
{
    char *kept, *freed, *own;

    (void)tester;
    require_success(ncclMemAlloc((void **)&kept, COUNT));
    require_success(ncclMemAlloc((void **)&freed, COUNT));
    memset(kept, 1, COUNT);
    memset(freed, 2, COUNT);

    const pid_t child = fork();
    if (!child) {
        require(kept[COUNT - 1] == 1, "the child does not see what was written");
        memset(kept, 3, COUNT);
        require_success(ncclMemFree(freed));
        if (!TUTTI_SANITIZED) { /* it starts a thread, which ThreadSanitizer refuses here */
            require_success(ncclMemAlloc((void **)&own, COUNT));
            memset(own, 4, COUNT);
        }
        require(kept[0] == 3, "the child has lost its own write");
        _exit(EXIT_SUCCESS);
    }
    require_child_passes(child);

    require(!memchr(kept, 3, COUNT) && freed[0] == 2 && freed[COUNT - 1] == 2,
            "the child has changed the parent's memory");
    require_success(ncclMemFree(kept));
    require_success(ncclMemFree(freed));
}

/* The children take their parents' places in the job's barriers. */
static void own_communicator(struct tester *tester)
{
    if (TUTTI_SANITIZED)
        tester_end(SKIPPED, "a sanitizer can't follow the threads that such a child starts");

    require_usable(tester);
    const pid_t child = fork();
    if (!child) {
        tester_connect(tester, tester->comm);
        require_usable(tester);
        tester_disconnect(tester, tester->comm);
        _exit(EXIT_SUCCESS);
    }
    require_child_passes(child);
    require_usable(tester);
}

const struct scenario forks_scenarios[] = {
    {"inherited_communicator", inherited_communicator, ON_HOST, .layouts = "2p*"},
    {"inherited_memory", inherited_memory, ON_HOST, .layouts = "1p"},
    {"own_communicator", own_communicator, ON_HOST, "3p", .flags = JOB_FRESH},
    {0},
};
