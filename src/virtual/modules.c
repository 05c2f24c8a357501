#include "virtual/modules.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* What cudaGetErrorString() gives for one of the codes that only the runtime has. */
#define RUNTIME_MARKER "invalid pitch argument"

struct address_search {
    uintptr_t address;
    const char *path;
};

static int module_match_address(struct dl_phdr_info *module, size_t size, void *data)
{
    struct address_search *search = data;

    (void)size;
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &module->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            search->address - (module->dlpi_addr + segment->p_vaddr) < segment->p_memsz) {
            search->path = module->dlpi_name;
            return 1;
        }
    }
    return 0;
}

/* dladdr() would also search the module's symbols, which takes milliseconds in a large one. */
const char *virtual_module_at(const void *address)
{
    struct address_search search = {(uintptr_t)address, "?"};

    dl_iterate_phdr(module_match_address, &search);
    return search.path;
}

struct order_search {
    struct address_search first, second;
    bool is_in_order;
};

static int module_match_either(struct dl_phdr_info *module, size_t size, void *data)
{
    struct order_search *search = data;

    search->is_in_order = module_match_address(module, size, &search->first);
    return search->is_in_order || module_match_address(module, size, &search->second);
}

bool virtual_module_precedes_ours(const void *address)
{
    struct order_search search = {
        .first.address = (uintptr_t)address,
        .second.address = (uintptr_t)module_match_either,
    };

    dl_iterate_phdr(module_match_either, &search);
    return search.is_in_order;
}

const char *virtual_module_name(const char *path)
{
    return *path ? basename(path) : program_invocation_short_name;
}

bool virtual_module_is_nvidias(const char *path)
{
    static const char *const prefixes[] = {
        "libcuda.so",   "libcudadebugger", "libcudart",   "libcublas",        "libcudnn",
        "libcudss",     "libcufft",        "libcufile",   "libcupti",         "libcurand",
        "libcusolver",  "libcusparse",     "libcutensor", "libnccl",          "libnpp",
        "libnvblas",    "libnvcomp",       "libnvcuvid",  "libnvidia-",       "libnvinfer",
        "libnvJitLink", "libnvjpeg",       "libnvoptix",  "libnvperf",        "libnvrtc",
        "libnvshmem",   "nvidia-",         "nvshmem_",    "libtutti_virtual",
    };
    const char *name = virtual_module_name(path);

    for (size_t i = 0; i < sizeof(prefixes) / sizeof(*prefixes); i++) {
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    }
    return false;
}

/* A wheel may bring a copy under a name of its own, such as libcudart-1a2b.so.12. */
bool virtual_module_is_runtime(const char *path)
{
    return strncmp(virtual_module_name(path), "libcudart", strlen("libcudart")) == 0;
}

struct file_part {
    const char *start;
    size_t size;
};

static bool part_holds(struct file_part file, uint64_t offset, uint64_t size)
{
    return offset <= file.size && size <= file.size - offset;
}

/* The section of constants, which spares reading hundreds of megabytes of kernels. A file that does
 * not list its sections is taken whole. */
static struct file_part file_find_constants(struct file_part file)
{
    static const char wanted[] = ".rodata";
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)file.start;

    if (file.size < sizeof(*header) || header->e_shstrndx >= header->e_shnum ||
        !part_holds(file, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr)))
        return file;

    const Elf64_Shdr *sections = (const Elf64_Shdr *)(file.start + header->e_shoff);
    for (int i = 0; i < header->e_shnum; i++) {
        uint64_t name = sections[header->e_shstrndx].sh_offset + sections[i].sh_name;
        if (part_holds(file, name, sizeof(wanted)) &&
            memcmp(file.start + name, wanted, sizeof(wanted)) == 0 &&
            part_holds(file, sections[i].sh_offset, sections[i].sh_size))
            return (struct file_part){file.start + sections[i].sh_offset, sections[i].sh_size};
    }
    return file;
}

bool virtual_module_has_runtime(const char *path)
{
    void *contents = MAP_FAILED;
    struct stat status;

    int fd = open(*path ? path : "/proc/self/exe", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    if (fstat(fd, &status) == 0)
        contents = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (contents == MAP_FAILED)
        return false;

    struct file_part constants = file_find_constants((struct file_part){contents, status.st_size});
    bool found = memmem(constants.start, constants.size, RUNTIME_MARKER, sizeof(RUNTIME_MARKER));
    munmap(contents, status.st_size);
    return found;
}

struct path_search {
    bool (*accept)(const char *path);
    int skip;
    char *path;
    int size;
};

static int module_match_path(struct dl_phdr_info *module, size_t size, void *data)
{
    struct path_search *search = data;

    (void)size;
    if (!search->accept(module->dlpi_name) || search->skip-- > 0)
        return 0;
    snprintf(search->path, search->size, "%s", module->dlpi_name);
    return 1;
}

bool virtual_module_find(bool (*accept)(const char *path), int skip, char *path, int size)
{
    return dl_iterate_phdr(module_match_path, &(struct path_search){accept, skip, path, size});
}
