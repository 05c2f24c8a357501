/* What the small programs share. As C they work on host memory, and under nvcc on a GPU.
 *
 *     tutti run -n RANKS --no-preload -- PROGRAM NEW_FILE GPUS
 *
 * `tutti verify` reads the lines "library: PATH" and "ok". */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    COUNT = 1024
};

static int rank, ranks;
static const char *id_file;

static inline void require(int good, const char *what, const char *cause)
{
    if (good)
        return;
    printf("error: %.*s: %s\n", (int)strcspn(what, "("), what, cause);
    _exit(1); /* exit handlers may wait for the other ranks */
}

/* If the program hangs, the last of these says where. */
static inline void announce(const char *call)
{
    printf("calling %.*s\n", (int)strcspn(call, "("), call);
}

#ifdef __CUDACC__
static inline void require_cuda(cudaError_t result, const char *call)
{
    require(result == cudaSuccess, call, cudaGetErrorString(result));
}

#define CUDA(call) require_cuda(call, #call)

static inline void wait_for_kernel(void)
{
    CUDA(cudaGetLastError());
    announce("cudaDeviceSynchronize");
    CUDA(cudaDeviceSynchronize());
}
#endif

static inline int number(const char *text)
{
    require(text != NULL, "start", "run it with `tutti run -n`");
    return atoi(text);
}

/* `symbol` is one of the library's. */
static inline void begin(int argc, char **argv, const char *symbol)
{
    Dl_info library;
    setvbuf(stdout, NULL, _IOLBF, 0);
    require(argc == 3, "start", "give a new file's name and the number of GPUs");
    id_file = argv[1];
    rank = number(getenv("RANK"));
    ranks = number(getenv("WORLD_SIZE"));
    if (dladdr(dlsym(RTLD_DEFAULT, symbol), &library))
        printf("library: %s\n", library.dli_fname);
#ifdef __CUDACC__
    announce("cudaSetDevice");
    CUDA(cudaSetDevice(number(getenv("LOCAL_RANK")) % number(argv[2])));
    CUDA(cudaFree(NULL)); /* before CUDA 12, only this makes the context */
#endif
}

/* Gives every rank the id of rank 0. The launcher ends the wait if that rank fails. */
static inline void share(void *id, size_t size)
{
    char draft[4200];
    FILE *file;
    snprintf(draft, sizeof(draft), "%s.draft", id_file);
    if (!rank) {
        file = fopen(draft, "wx");
        require(file && fwrite(id, size, 1, file) && !fclose(file) && !rename(draft, id_file),
                "sharing the id", "its file can't be written");
        return;
    }

    while (!(file = fopen(id_file, "r")))
        usleep(1000);
    require(fread(id, size, 1, file) && !fclose(file), "sharing the id", "its file can't be read");
}

/* Element i must be `factor` times i + 1. */
static inline void check(const int *buffer, int factor)
{
    static int copy[COUNT];
#ifdef __CUDACC__
    CUDA(cudaMemcpy(copy, buffer, sizeof(copy), cudaMemcpyDeviceToHost));
#else
    memcpy(copy, buffer, sizeof(copy));

#endif
    for (int i = 0; i < COUNT; i++)
        require(copy[i] == factor * (i + 1), "the result", "it has wrong values");
}
