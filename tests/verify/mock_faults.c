/* Preloaded in front of the virtual GPUs, it spoils the call that MOCK_SPOIL names. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *unspoilt;

static int alloc_without_limit(unsigned long long *address, size_t size)
{
    ((__typeof__(alloc_without_limit) *)unspoilt)(address, size);
    return 0;
}

static int uuid_get_wrong(void *gpu, char *text, unsigned size)
{
    const int result = ((__typeof__(uuid_get_wrong) *)unspoilt)(gpu, text, size);

    text[strlen("GPU-")] = 'x';
    return result;
}

static int mode_get_exclusive(void *gpu, unsigned *mode)
{
    (void)gpu;
    *mode = 3;
    return 0;
}

static int name_get_of_nvlink_gpu(void *gpu, char *text, unsigned size)
{
    (void)gpu;
    snprintf(text, size, "NVIDIA H100 80GB HBM3");
    return 0;
}

/* `tutti run` must learn the truth, so identities and memory are spoilt only inside the job. */
void *dlsym(void *library, const char *name)
{
    __typeof__(dlsym) *in_libc = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    __typeof__(dlsym) *next = in_libc(RTLD_NEXT, "dlsym");
    const char *spoilt = getenv("MOCK_SPOIL");
    void *found = next(library, name);

    if (!spoilt || strcmp(name, spoilt) != 0)
        return found;
    if (!strcmp(name, "nvmlDeviceGetComputeMode"))
        return mode_get_exclusive;
    if (!strcmp(name, "nvmlDeviceGetName"))
        return name_get_of_nvlink_gpu;
    if (!getenv("TUTTI_VIRTUAL_GPUS"))
        return found;

    unspoilt = found;
    return !strcmp(name, "cuMemAlloc_v2") ? (void *)alloc_without_limit : (void *)uuid_get_wrong;
}
