/* For LD_AUDIT: makes a real driver refuse to export device memory, as is reported under WSL2. */
#include <link.h>
#include <string.h>

enum {
    CUDA_ERROR_NOT_SUPPORTED = 801
};

static int refuse(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

unsigned la_version(unsigned version)
{
    return version;
}

unsigned la_objopen(struct link_map *map, Lmid_t list, uintptr_t *cookie)
{
    (void)list, (void)cookie;
    return strstr(map->l_name, "libcuda.so") ? LA_FLG_BINDTO : LA_FLG_BINDFROM;
}

uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *from, uintptr_t *to,
                       unsigned *flags, const char *name)
{
    (void)index, (void)from, (void)to, (void)flags;
    if (!strcmp(name, "cuMemExportToShareableHandle") || !strcmp(name, "cuIpcGetMemHandle"))
        return (uintptr_t)refuse;
    return symbol->st_value;
}
