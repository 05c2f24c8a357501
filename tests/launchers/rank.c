/* One rank of a test job. Each argument is a step, and "R:step" is a step for rank R alone. */
#include "launcher/launcher.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static struct tutti_launcher launcher;
static tutti_error err;

static int say(void)
{
    printf("%s: rank %d of %d, local %d of %d\n", launcher.name, launcher.rank, launcher.size,
           launcher.local_rank, launcher.local_size);
    return 0;
}

/* Rank 0 makes up the bytes, and every rank prints what it has afterwards. */
static int broadcast(int size)
{
    unsigned char bytes[TUTTI_LAUNCHER_MOST_BYTES + 1] = {0};
    char text[2 * sizeof(bytes) + 1] = "";
    if (!launcher.rank && getentropy(bytes, sizeof(bytes)))
        return 1;
    if (tutti_launcher_broadcast(&launcher, size ? bytes : NULL, size, &err))
        return 1;
    for (int i = 0; i < size; i++)
        sprintf(text + 2 * i, "%02x", bytes[i]);
    printf("bytes %s\n", text);
    return 0;
}

/* MPI_Init and MPI_Finalize have one signature in every MPI. */
static int call_mpi(const char *name)
{
    int (*call)(void *, void *) = dlsym(RTLD_DEFAULT, name);
    return !call || call(NULL, NULL);
}

static int fork_and_exit(void)
{
    pid_t child = fork();
    if (!child)
        exit(0);
    return waitpid(child, NULL, 0) != child;
}

static int take(const char *step, const char *argument)
{
    int number = strtol(argument, NULL, 10);
    if (!strcmp(step, "open"))
        return setenv("TUTTI_TIMEOUT", argument, 1) ||
               tutti_launcher_open(&launcher, "the test", &err);
    if (!strcmp(step, "say"))
        return say();
    if (!strcmp(step, "broadcast"))
        return broadcast(number);
    if (!strcmp(step, "load"))
        return !dlopen(argument, RTLD_NOW | RTLD_GLOBAL);
    if (!strncmp(step, "MPI_", strlen("MPI_")))
        return call_mpi(step);
    if (!strcmp(step, "fork"))
        return fork_and_exit();
    if (!strcmp(step, "touch"))
        return fclose(fopen(argument, "w"));
    if (!strcmp(step, "find"))
        return access(argument, F_OK);
    if (!strcmp(step, "close")) {
        tutti_launcher_close(&launcher);
        return 0;
    }
    if (!strcmp(step, "abort")) {
        tutti_launcher_abort(&launcher, number);
        _exit(number);
    }
    while (!strcmp(step, "hang"))
        pause();
    return 1;
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < argc; i++) {
        char *step = argv[i], *end, *argument = step + strcspn(step, "=");
        long only = strtol(step, &end, 10);
        if (*argument)
            *argument++ = '\0';
        if (*end == ':' && only != launcher.rank)
            continue;
        if (take(*end == ':' ? end + 1 : step, argument)) {
            fprintf(stderr, "rank %d: %s failed: %s\n", launcher.rank, step, err.text);
            return 1;
        }
    }
    return 0;
}
