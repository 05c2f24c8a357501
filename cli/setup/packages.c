#include "setup/packages.h"

#include <string.h>

/* @V is the library's version, @C the CUDA of its row, and @M that CUDA's major version. */
static const char *const library_packages[TUTTI_METHODS][TUTTI_FAMILIES] = {
    [TUTTI_PIP] = {"nvidia-nccl-cu@M==@V", "nvidia-nvshmem-cu@M==@V"},
    [TUTTI_CONDA] = {"nccl=@V.1", ""},
    [TUTTI_APT] = {"libnccl2=@V-1+cuda@C libnccl-dev=@V-1+cuda@C",
                   "libnvshmem3-cuda-@M=@V-1 libnvshmem3-dev-cuda-@M=@V-1 "
                   "libnvshmem3-static-cuda-@M=@V-1"},
    [TUTTI_DNF] = {"libnccl-@V-1+cuda@C libnccl-devel-@V-1+cuda@C",
                   "libnvshmem3-cuda-@M-@V-1 libnvshmem3-devel-cuda-@M-@V-1 "
                   "libnvshmem3-static-cuda-@M-@V-1"},
};

/* These are the distribution's, which keeps them in step with its kernel. So they have no pins. */
static const char *const rdma_packages[TUTTI_METHODS] = {
    [TUTTI_APT] = "rdma-core ibverbs-providers ibverbs-utils",
    [TUTTI_DNF] = "rdma-core libibverbs libibverbs-utils",
};

static const char *package_fill(const char *form, const struct tutti_pick *pick)
{
    const char *at = strchr(form, '@');
    if (!at)
        return form;

    const char *value;
    if (at[1] == 'V')
        value = pick->version;
    else if (at[1] == 'C')
        value = pick->cuda;
    else
        value = tutti_version_cut(pick->cuda, 1);

    return tutti_text("%.*s%s%s", (int)(at - form), form, value, package_fill(at + 2, pick));
}

static const char *toolkit_wheels(const struct tutti_set *set)
{
    const struct tutti_cuda_release *cuda = set->cuda;
    const char *major = tutti_version_cut(cuda->version, 1);
    if (set->toolkit)
        return "";
    if (tutti_set_has_nvcc(set))
        return tutti_text("nvidia-cuda-runtime==%s nvidia-cuda-cccl==%s nvidia-cuda-crt==%s "
                          "nvidia-nvvm==%s nvidia-cuda-nvcc==%s",
                          cuda->runtime, cuda->cccl, cuda->nvcc, cuda->nvcc, cuda->nvcc);

    return tutti_text(
        "nvidia-cuda-runtime-cu%s==%s nvidia-cuda-cccl-cu%s==%s nvidia-cuda-nvcc-cu%s==%s", major,
        cuda->runtime, major, cuda->cccl, major, cuda->nvcc);
}

/* Never the packages named "cuda", which bring a driver. */
static const char *toolkit_packages(const struct tutti_set *set)
{
    const char **fields = tutti_split(set->cuda->version, ".");
    if (set->method == TUTTI_PIP)
        return toolkit_wheels(set);
    if (set->method == TUTTI_CONDA)
        return tutti_text("cuda-version=%s cuda-nvcc=%s", set->cuda->version, set->cuda->conda);
    return tutti_text("cuda-toolkit-%s-%s%c%s-1", fields[0], fields[1],
                      set->method == TUTTI_APT ? '=' : '-', set->cuda->update);
}

const char *tutti_packages(const struct tutti_set *set, enum tutti_method manager)
{
    if (manager != set->method && manager != TUTTI_PIP)
        return "";

    bool own = manager == set->method;
    const char *list = own ? toolkit_packages(set) : "";
    if (own && set->rdma)
        list = tutti_text("%s %s", rdma_packages[manager], list);
    if (own && set->distribution && *tutti_packages(set, TUTTI_PIP))
        list = tutti_text("python3-pip %s", list);

    for (int i = 0; i < TUTTI_FAMILIES; i++) {
        const struct tutti_pick *pick = &set->libraries[i];
        if (pick->version && pick->source == tutti_source_of[manager])
            list = tutti_text("%s %s", list, package_fill(library_packages[manager][i], pick));
    }
    return tutti_trim(list);
}
