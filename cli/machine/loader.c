#include "machine/loader.h"

#include "base/files.h"
#include "base/process.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

enum {
    MOST_CANDIDATES = 32
};

struct search {
    const struct tutti_loader *loader;
    const char *name;
    size_t wanted, count;
    const char **paths;
    const char *how; /* of the first path, as is `binary` */
    const struct tutti_binary *binary;
};

struct tutti_loader *tutti_loader_new(const char *root)
{
    struct tutti_loader *loader = tutti_pool(sizeof(*loader));
    const struct tutti_binary *self = tutti_binary_read("/proc/self/exe");
    const char *ldconfig = tutti_which("/sbin/ldconfig") ? "/sbin/ldconfig" : "ldconfig";
    const char *cache = tutti_text("%s/etc/ld.so.cache", root);

    loader->root = root;
    loader->cache =
        tutti_split(tutti_program_output(TUTTI_LIST(ldconfig, "-p", "-C", cache)), "\n");
    loader->target = self ? self->target : 0;
    loader->end = &loader->first;
    return loader;
}

static void try_path(struct search *search, const char *path, const char *how)
{
    if (search->count == search->wanted)
        return;

    const struct tutti_binary *binary = tutti_binary_read(path);
    if (!binary || (search->loader->target && binary->target != search->loader->target))
        return;

    if (!search->count) {
        search->how = how;
        search->binary = binary;
    }
    search->paths[search->count++] = path;
}

static const char *loader_substitute(const char *text, const char *token, const char *value)
{
    for (TUTTI_WORDS(form, TUTTI_LIST(tutti_text("${%s}", token), tutti_text("$%s", token)))) {
        const char *at = strstr(text, form);
        if (at)
            return tutti_text("%.*s%s%s", (int)(at - text), text, value, at + strlen(form));
    }
    return text;
}

/* $LIB is the folder of the C library, as the distribution compiled it in. */
static const char *loader_expand(const char *text, const struct tutti_loaded *owner)
{
    if (!strchr(text, '$'))
        return text;

    const char *platform = (const char *)getauxval(AT_PLATFORM);
    const char *multiarch = tutti_text("lib/%s-linux-gnu", platform ? platform : "");
    text = loader_substitute(text, "LIB", tutti_exists("", multiarch) ? multiarch : "lib64");
    text = loader_substitute(text, "PLATFORM", platform ? platform : "");
    return owner && owner->path ? loader_substitute(text, "ORIGIN", tutti_folder_of(owner->path))
                                : text;
}

static void try_folders(struct search *search, const char *list, const char *separators,
                        const struct tutti_loaded *owner, const char *how)
{
    for (const char *at = list && *list ? list : NULL; at && search->count < search->wanted;) {
        size_t length = strcspn(at, separators);
        const char *folder = length ? loader_expand(tutti_slice(at, length), owner) : ".";
        try_path(search, tutti_text("%s/%s", folder, search->name), how);
        at = at[length] ? at + length + 1 : NULL;
    }
}

static void try_system(struct search *search)
{
    const char *root = search->loader->root, *entry = tutti_text("\t%s (", search->name);
    for (TUTTI_WORDS(line, search->loader->cache)) {
        const char *arrow = tutti_starts(line, entry) ? strstr(line, " => ") : NULL;
        if (arrow && !strstr(line, "hwcap: \""))
            try_path(search, tutti_text("%s%s", root, arrow + 4), "ld.so.cache");
    }

    if (search->count == search->wanted)
        return;

    for (TUTTI_WORDS(folder, TUTTI_LIST("/$LIB", "/usr/$LIB", "/lib", "/usr/lib")))
        try_path(search, tutti_text("%s%s/%s", root, loader_expand(folder, NULL), search->name),
                 "the system's folders");
}

static struct search look_for(const struct tutti_loader *loader, const char *name,
                              const struct tutti_loaded *asker, size_t wanted)
{
    struct search search = {.loader = loader, .name = name, .wanted = wanted};
    search.paths = tutti_pool((wanted + 1) * sizeof(*search.paths));
    if (strchr(name, '/')) {
        try_path(&search, asker ? loader_expand(name, asker) : name, "its full path");
        return search;
    }

    const char *runpath = asker && asker->binary ? asker->binary->runpath : NULL;
    for (const struct tutti_loaded *up = asker; up && !runpath; up = up->parent)
        if (up->binary && !up->binary->runpath)
            try_folders(&search, up->binary->rpath, ":", up, "RPATH");

    try_folders(&search, getenv("LD_LIBRARY_PATH"), ":;", loader->first, "LD_LIBRARY_PATH");
    try_folders(&search, runpath, ":", asker, "RUNPATH");
    try_system(&search);
    return search;
}

const char **tutti_loader_candidates(const struct tutti_loader *loader, const char *name,
                                     const struct tutti_loaded *asker)
{
    return look_for(loader, name, asker, MOST_CANDIDATES).paths;
}

static struct tutti_loaded *loader_load(struct tutti_loader *loader, const char *name,
                                        const struct tutti_loaded *asker)
{
    for (struct tutti_loaded *file = loader->first; file; file = file->next)
        if (file->path && (tutti_same(file->name, name) || tutti_same(file->binary->soname, name)))
            return file;

    struct search search = look_for(loader, name, asker, 1);
    const char *real = tutti_real_path(*search.paths);

    /* The same file under another name; this also ends a cycle of such names. */
    for (struct tutti_loaded *file = loader->first; real && file; file = file->next)
        if (tutti_same(tutti_real_path(file->path), real))
            return file;

    struct tutti_loaded *file = tutti_pool(sizeof(*file));
    *file = (struct tutti_loaded){NULL, asker, name, *search.paths, search.how, search.binary};
    *loader->end = file;
    loader->end = &file->next;
    return file;
}

/* Breadth first, since loader_load() appends to the list that this walks. */
static void load_needs(struct tutti_loader *loader, const struct tutti_loaded *file)
{
    for (; file; file = file->next)
        for (const char **name = file->binary ? file->binary->needed : NULL; name && *name; name++)
            loader_load(loader, *name, file);
}

static void loader_preload(struct tutti_loader *loader, const char *list, const char *how,
                           const struct tutti_loaded *program)
{
    for (TUTTI_WORDS(name, tutti_split(list, ": \t\n")))
        if (*tutti_loader_candidates(loader, name, program)) /* a missing one is passed over */
            loader_load(loader, name, program)->how = how;
}

void tutti_loader_start(struct tutti_loader *loader, const char *program)
{
    /* A program's $ORIGIN is where its file really is; a library's is where it was found. */
    const char *real = tutti_real_path(program);
    const struct tutti_binary *binary = real ? tutti_binary_read(real) : NULL;
    const struct tutti_loaded *first = NULL;

    if (binary) {
        loader->target = binary->target;
        first = loader_load(loader, real, NULL);
    }

    loader_preload(loader, getenv("LD_PRELOAD"), "LD_PRELOAD", first);
    loader_preload(loader, tutti_read(loader->root, "etc/ld.so.preload"), "ld.so.preload", first);
    load_needs(loader, loader->first);
}

const struct tutti_loaded *tutti_loader_open(struct tutti_loader *loader, const char *name,
                                             const struct tutti_loaded *asker)
{
    struct tutti_loaded **added = loader->end;
    const struct tutti_loaded *file = loader_load(loader, name, asker);
    load_needs(loader, *added);
    return file;
}

void tutti_loader_close(struct tutti_loader *loader, const struct tutti_loaded *file)
{
    loader->end = &loader->first;
    while (*loader->end && *loader->end != file)
        loader->end = &(*loader->end)->next;
    *loader->end = NULL;
}

const char **tutti_loader_unbound(const struct tutti_loader *loader,
                                  const struct tutti_loaded *file)
{
    const char **imports = file->path ? tutti_binary_imports(file->path) : NULL;
    if (!imports)
        return NULL;
    bool all_read = true;
    for (const struct tutti_loaded *other = loader->first; other && *imports; other = other->next)
        all_read &= other->path && tutti_binary_provide(other->path, imports);
    return all_read || !*imports ? imports : NULL;
}

const struct tutti_loaded *tutti_loader_bind(const struct tutti_loader *loader, const char *symbol)
{
    for (const struct tutti_loaded *file = loader->first; file; file = file->next)
        if (file->binary && tutti_among(symbol, file->binary->exports))
            return file;
    return NULL;
}
