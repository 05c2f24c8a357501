#include "machine/binary.h"

#include <ctype.h>
#include <fcntl.h>
#include <gelf.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    /* Kernels fill hundreds of megabytes, and what we look for comes early. */
    LONGEST_SEARCH = 8 << 20,
    LONGEST_STRING = 64,
    LONGEST_SYMBOL = 4096,
};

struct file {
    int fd;
    Elf *elf;
};

struct section {
    GElf_Shdr header;
    Elf_Data *data; /* NULL if there is no such section */
};

static struct file open_file(const char *path)
{
    struct file file = {.fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file.fd >= 0 && elf_version(EV_CURRENT) != EV_NONE)
        file.elf = elf_begin(file.fd, ELF_C_READ_MMAP, NULL);
    return file;
}

static void close_file(struct file file)
{
    elf_end(file.elf);
    if (file.fd >= 0)
        close(file.fd);
}

static struct section find_section(Elf *elf, const char *name)
{
    struct section section = {0};
    size_t names;
    if (!elf || elf_getshdrstrndx(elf, &names))
        return section;

    for (Elf_Scn *at = elf_nextscn(elf, NULL); at && !section.data; at = elf_nextscn(elf, at))
        if (gelf_getshdr(at, &section.header) && section.header.sh_type != SHT_NOBITS &&
            tutti_same(elf_strptr(elf, names, section.header.sh_name), name))
            section.data = elf_getdata(at, NULL);
    return section;
}

/* Room for a string for each entry of a table, and a NULL. No entry is under 8 bytes. */
static const char **list_for(struct section table)
{
    return tutti_pool(((table.data ? table.data->d_size / 8 : 0) + 1) * sizeof(const char *));
}

static void read_dynamic(Elf *elf, struct tutti_binary *binary)
{
    struct section table = find_section(elf, ".dynamic");
    const char **needed = binary->needed = list_for(table);
    GElf_Dyn entry;

    for (int i = 0; gelf_getdyn(table.data, i, &entry) && entry.d_tag != DT_NULL; i++) {
        const char **slot = NULL;
        if (entry.d_tag == DT_NEEDED)
            slot = needed;
        else if (entry.d_tag == DT_SONAME)
            slot = &binary->soname;
        else if (entry.d_tag == DT_RPATH)
            slot = &binary->rpath;
        else if (entry.d_tag == DT_RUNPATH)
            slot = &binary->runpath;

        const char *text = slot ? elf_strptr(elf, table.header.sh_link, entry.d_un.d_val) : NULL;
        if (text) {
            *slot = tutti_text("%.*s", 16 * PATH_MAX, text);
            needed += slot == needed;
        }
    }
}

static bool is_ours(const char *name)
{
    return tutti_starts(name, "nccl") || tutti_starts(name, "pnccl") ||
           tutti_starts(name, "nvshmem");
}

static void read_symbols(Elf *elf, struct tutti_binary *binary)
{
    struct section table = find_section(elf, ".dynsym");
    const char **imports = binary->imports = list_for(table);
    const char **exports = binary->exports = list_for(table);
    GElf_Sym symbol;

    for (int i = 0; gelf_getsym(table.data, i, &symbol); i++) {
        const char *name = elf_strptr(elf, table.header.sh_link, symbol.st_name);
        if (!is_ours(name))
            continue;
        if (symbol.st_shndx != SHN_UNDEF)
            *exports++ = tutti_text("%.256s", name);
        else if (GELF_ST_BIND(symbol.st_info) != STB_WEAK)
            *imports++ = tutti_text("%.256s", name);
    }
}

const struct tutti_binary *tutti_binary_read(const char *path)
{
    struct file file = open_file(path);
    struct tutti_binary *binary = NULL;
    GElf_Ehdr header;

    if (elf_kind(file.elf) == ELF_K_ELF && gelf_getehdr(file.elf, &header)) {
        binary = tutti_pool(sizeof(*binary));
        binary->target = header.e_ident[EI_CLASS] << 16 | header.e_machine;
        read_dynamic(file.elf, binary);
        read_symbols(file.elf, binary);
    }

    close_file(file);
    return binary;
}

static int by_name(const void *a, const void *b)
{
    return strncmp(*(const char *const *)a, *(const char *const *)b, LONGEST_SYMBOL);
}

const char **tutti_binary_imports(const char *path)
{
    struct file file = open_file(path);
    struct section table = find_section(file.elf, ".dynsym");
    const char **imports = list_for(table);
    size_t count = 0;
    GElf_Sym symbol;

    for (int i = 0; gelf_getsym(table.data, i, &symbol); i++) {
        const char *name = elf_strptr(file.elf, table.header.sh_link, symbol.st_name);
        if (name && symbol.st_shndx == SHN_UNDEF && GELF_ST_BIND(symbol.st_info) == STB_GLOBAL)
            imports[count++] = tutti_slice(name, strnlen(name, LONGEST_SYMBOL));
    }

    qsort(imports, count, sizeof(*imports), by_name);
    close_file(file);
    return table.data ? imports : NULL;
}

bool tutti_binary_provide(const char *path, const char **imports)
{
    struct file file = open_file(path);
    struct section table = find_section(file.elf, ".dynsym");
    size_t count = 0;

    while (imports[count])
        count++;

    GElf_Sym symbol;
    for (int i = 0; count && gelf_getsym(table.data, i, &symbol); i++) {
        const char *name = elf_strptr(file.elf, table.header.sh_link, symbol.st_name), **found;
        if (!name || symbol.st_shndx == SHN_UNDEF || GELF_ST_BIND(symbol.st_info) == STB_LOCAL)
            continue;
        /* A name is imported once for each of its versions. The NULL moves down with the rest. */
        while ((found = bsearch(&name, imports, count, sizeof(*imports), by_name)))
            memmove(found, found + 1, (imports + count-- - found) * sizeof(*imports));
    }

    close_file(file);
    return table.data != NULL;
}

static const char *binary_search(const Elf_Data *data, const char *marker)
{
    size_t length = strlen(marker);
    const char *at = data->d_buf;
    const char *end = at + (data->d_size < LONGEST_SEARCH ? data->d_size : LONGEST_SEARCH);

    while ((at = memmem(at, end - at, marker, length)) && (at += length) < end) {
        size_t most = end - at < LONGEST_STRING ? end - at : LONGEST_STRING;
        if (isdigit((unsigned char)*at))
            return tutti_slice(at, strnlen(at, most));
    }
    return NULL;
}

const char *tutti_binary_string(const char *path, const char *section, const char *marker)
{
    struct file file = open_file(path);
    const Elf_Data *data = find_section(file.elf, section).data;
    const char *found = data && data->d_buf ? binary_search(data, marker) : NULL;
    close_file(file);
    return found;
}

static const char *three_numbers_at(Elf *elf, const GElf_Sym *symbol)
{
    Elf_Scn *section = elf_getscn(elf, symbol->st_shndx);
    const Elf_Data *data = elf_getdata(section, NULL);
    GElf_Shdr header;
    int fields[3];
    if (!data || !data->d_buf || data->d_size < sizeof(fields) || !gelf_getshdr(section, &header))
        return NULL;

    size_t offset = symbol->st_value - header.sh_addr;
    if (offset > data->d_size - sizeof(fields))
        return NULL;

    memcpy(fields, (const char *)data->d_buf + offset, sizeof(fields));
    return tutti_text("%d.%d.%d", fields[0], fields[1], fields[2]);
}

/* The constant that nvshmem_init() hands to the host library, which compares it with its own. */
static const char *device_version(Elf *elf)
{
    struct section table = find_section(elf, ".symtab");
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(table.data, i, &symbol); i++)
        if (tutti_same(elf_strptr(elf, table.header.sh_link, symbol.st_name),
                       "_ZL27nvshmemi_device_lib_version"))
            return three_numbers_at(elf, &symbol);
    return NULL;
}

const char *tutti_binary_device_version(const char *path)
{
    struct file file = open_file(path);
    const char *version = elf_kind(file.elf) == ELF_K_ELF ? device_version(file.elf) : NULL;
    Elf_Cmd next = elf_kind(file.elf) == ELF_K_AR ? ELF_C_READ_MMAP : ELF_C_NULL;
    Elf *member;

    while (!version && (member = elf_begin(file.fd, next, file.elf))) {
        version = device_version(member);
        next = elf_next(member);
        elf_end(member);
    }

    close_file(file);
    return version;
}
