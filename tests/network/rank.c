/* One rank that does what each line of its input says, and answers each with a line: "ok", perhaps
 * with more, or "error CODE TEXT". */
#include "nccl.h"

#include <dlfcn.h>
#include <glob.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static ncclComm_t comm;
static int rank, ranks;
static char reply[512];
static FILE *answers;

static long number(void)
{
    const char *word = strtok(NULL, " \n");
    return word ? strtol(word, NULL, 0) : 0;
}

static ncclResult_t make_id(void)
{
    ncclUniqueId id = {0};
    ncclResult_t result = ncclGetUniqueId(&id);
    for (size_t i = 0; i < sizeof(id); i++)
        sprintf(reply + 2 * i, "%02x", (unsigned char)id.internal[i]);
    return result;
}

/* ID RANK RANKS */
static ncclResult_t init(void)
{
    const char *text = strtok(NULL, " ");
    ncclUniqueId id;
    for (size_t i = 0; i < sizeof(id); i++)
        id.internal[i] = (char)strtol((char[]){text[2 * i], text[2 * i + 1], 0}, NULL, 16);
    rank = (int)number();
    ranks = (int)number();
    return ncclCommInitRank(&comm, ranks, id, rank);
}

/* COUNT TIMES. A wrong sum ends the process. */
static ncclResult_t sum(void)
{
    const long count = number(), times = number();
    unsigned *data = malloc((count + 1) * sizeof(*data));
    ncclResult_t result = data ? ncclSuccess : ncclSystemError;
    for (long time = 0; time < times && !result; time++) {
        for (long i = 0; i < count; i++)
            data[i] = (i + time) * (rank + 1);
        result = ncclAllReduce(data, data, count, ncclUint32, ncclSum, comm, NULL);
        for (long i = 0; i < count && !result; i++) {
            if (data[i] != (unsigned)((i + time) * (ranks * (ranks + 1) / 2)))
                abort();
        }
    }
    free(data);
    return result;
}

/* PEER FIRST COUNT: that many messages, which hold their numbers. */
static ncclResult_t transfer(int sends)
{
    const long peer = number(), first = number(), count = number();
    ncclResult_t result = ncclSuccess;
    for (long i = first, value = i; i < first + count && !result; value = ++i) {
        value = sends ? value : -1;
        result = sends ? ncclSend(&value, 1, ncclInt64, (int)peer, comm, NULL)
                       : ncclRecv(&value, 1, ncclInt64, (int)peer, comm, NULL);
        if (!result && value != i)
            abort();
    }
    return result;
}

static ncclResult_t send_numbers(void)
{
    return transfer(1);
}

static ncclResult_t receive_numbers(void)
{
    return transfer(0);
}

static ncclResult_t state(void)
{
    ncclResult_t state = ncclInternalError;
    ncclCommGetAsyncError(comm, &state);
    return state;
}

static ncclResult_t await_error(void)
{
    while (!state())
        usleep(5000);
    return state();
}

/* RANK: goes on without it. */
static ncclResult_t shrink(void)
{
    ncclComm_t parent = comm;
    ncclResult_t result =
        ncclCommShrink(parent, &(int){(int)number()}, 1, &comm, NULL, NCCL_SHRINK_ABORT);
    ncclCommAbort(parent);
    if (!result) {
        ncclCommUserRank(comm, &rank);
        ncclCommCount(comm, &ranks);
    }
    return result;
}

static ncclResult_t destroy(void)
{
    ncclResult_t result = ncclCommDestroy(comm);
    comm = NULL;
    return result;
}

/* As a data loader does. The child lives until the input ends. */
static ncclResult_t start_child(void)
{
    if (fork() == 0)
        _exit(getchar() != EOF);
    return ncclSuccess;
}

/* Resets the connections to other hosts that have carried more than control messages do, as a
 * firewall might. */
static ncclResult_t reset_data_connections(void)
{
    int count = 0;

    for (int fd = STDERR_FILENO + 1; fd < 256; fd++) {
        struct tcp_info info = {0};
        socklen_t size = sizeof(info);
        if (!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) &&
            info.tcpi_bytes_received > 200000)
            count +=
                !connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
    }
    sprintf(reply, "%d", count);
    return ncclSuccess;
}

static ncclResult_t count_handlers(void)
{
    static const int numbers[] = {SIGHUP, SIGILL, SIGSEGV, SIGBUS, SIGFPE};
    int count = 0;
    for (size_t i = 0; i < sizeof(numbers) / sizeof(*numbers); i++) {
        struct sigaction action;
        sigaction(numbers[i], NULL, &action);
        count += action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
    }
    sprintf(reply, "%d", count);
    return ncclSuccess;
}

/* The first bytes of munmap()'s code, and the number of variables. */
static ncclResult_t describe_process(void)
{
    unsigned long code;
    int variables = 0;
    memcpy(&code, dlsym(RTLD_NEXT, "munmap"), sizeof(code));
    while (environ[variables])
        variables++;
    sprintf(reply, "%lx %d", code, variables);
    return ncclSuccess;
}

/* How many of the process's threads are UCX's. */
static ncclResult_t count_ucx_threads(void)
{
    glob_t names;
    int count = 0;
    if (glob("/proc/self/task/*/comm", 0, NULL, &names))
        return ncclSystemError;
    for (char **path = names.gl_pathv; *path; path++) {
        char name[32] = "";
        FILE *file = fopen(*path, "r");
        count += file && fgets(name, sizeof(name), file) && !strcmp(name, "async\n");
        if (file)
            fclose(file);
    }
    globfree(&names);
    sprintf(reply, "%d", count);
    return ncclSuccess;
}

/* The lines that follow are served by an exit handler that is older than the library's. */
static ncclResult_t leave(void)
{
    exit(EXIT_SUCCESS);
}

static const struct {
    const char *name;
    ncclResult_t (*run)(void);
} commands[] = {
    {"id", make_id},
    {"init", init},
    {"sum", sum},
    {"send", send_numbers},
    {"recv", receive_numbers},
    {"state", state},
    {"await", await_error},
    {"shrink", shrink},
    {"destroy", destroy},
    {"fork", start_child},
    {"reset", reset_data_connections},
    {"handlers", count_handlers},
    {"process", describe_process},
    {"threads", count_ucx_threads},
    {"exit", leave},
};

static void serve(void)
{
    for (char line[512]; fgets(line, sizeof(line), stdin); fflush(answers)) {
        const char *name = strtok(line, " \n");
        size_t i = 0;
        while (i < sizeof(commands) / sizeof(*commands) && strcmp(commands[i].name, name) != 0)
            i++;
        *reply = '\0';
        ncclResult_t result =
            i < sizeof(commands) / sizeof(*commands) ? commands[i].run() : ncclInvalidUsage;
        if (result)
            fprintf(answers, "error %d %s\n", result, ncclGetLastError(NULL));
        else
            fprintf(answers, "ok %s\n", reply);
    }
}

int main(void)
{
    /* UCX logs to standard output. */
    answers = fdopen(dup(STDOUT_FILENO), "w");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    atexit(serve);
    serve();
    return ncclCommAbort(comm);
}
