/* Every copy of NCCL and NVSHMEM, identified from the bytes of its files. */
#include "machine/families.h"
#include "machine/loader.h"
#include "machine/probes.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    MOST_MISSING_SYMBOLS = 16
};

static const char plugin_files[] = "nvshmem_{bootstrap,transport}_*.so*";

/* How a family lies on the disk. */
struct layout {
    const struct tutti_family *family;
    const char *files, *home;
    const char *headers;   /* under an include folder */
    const char *macros[3]; /* of the header's version */
    void (*more)(struct tutti_loader *loader, const char *path, json_t *copy);
};

struct hunt {
    const struct tutti_family *family;
    const struct layout *layout;
    const char *root;
    struct tutti_loader *loader; /* of a process that has only its preloads */
    json_t *facts;
};

void tutti_probe_library(const char *path, json_t *copy)
{
    const char *real = tutti_real_path(path);
    const char *mark = tutti_binary_string(path, ".rodata", "NCCL version ");
    const struct tutti_binary *binary = mark ? NULL : tutti_binary_read(path);
    const char *cuda = tutti_match(mark, "(?:\\+cuda|with CUDA )(\\d+\\.\\d+)");

    if (!mark && (mark = tutti_binary_string(path, ".rodata", "NVSHMEM v")))
        cuda = tutti_match(tutti_binary_string(path, "__nv_relfatbin", "tools, release "),
                           "^\\d+\\.\\d+");

    const char *version = tutti_match(mark ? mark : real, mark ? "^\\d+\\.\\d+\\.\\d+"
                                                               : "\\.so\\.(\\d+\\.\\d+\\.\\d+)$");
    tutti_put_str(copy, "path", real ? real : path);
    tutti_put_str(copy, "version", version);

    /* Newer NVSHMEM compresses the compiler's banner away, but a wheel's name has the major. */
    const char *site = cuda ? NULL : tutti_match(real, "^(.*)/nvidia/nvshmem/lib/");
    const char **wheels = site ? tutti_glob(site, "nvidia_nvshmem_cu*.dist-info") : NULL;
    if (wheels && wheels[0] && !wheels[1])
        cuda = tutti_match(tutti_name_of(*wheels), "_cu(\\d+)");
    tutti_put_str(copy, "cuda", cuda);
    if ((mark && strstr(mark, "+tutti")) || (binary && tutti_starts(binary->soname, "libtutti_")))
        tutti_put_bool(copy, "tutti", true);
}

static void describe_loading(const struct tutti_loader *loader, const struct tutti_loaded *plugin,
                             json_t *facts)
{
    for (const struct tutti_loaded *file = plugin->next; file; file = file->next)
        if (!file->path)
            tutti_add_str(tutti_array(facts, "missing_libraries"), file->name);
        else if (file->parent == plugin)
            tutti_add_str(tutti_array(facts, "libraries"), file->path);

    if (tutti_get(facts, "missing_libraries")) {
        tutti_put_bool(facts, "loads", false);
        return;
    }

    const char **unbound = tutti_loader_unbound(loader, plugin);
    if (!unbound)
        return;

    tutti_put_bool(facts, "loads", !*unbound);
    for (size_t i = 0; unbound[i] && i < MOST_MISSING_SYMBOLS; i++)
        tutti_add_str(tutti_array(facts, "missing_symbols"), unbound[i]);
}

/* NVSHMEM opens a plug-in with RTLD_NOW, so one import that nothing defines is enough to fail. */
static void probe_loading(struct tutti_loader *loader, const char *library, json_t *copy)
{
    struct tutti_loaded *const *added = loader->end;
    const struct tutti_loaded *host = tutti_loader_open(loader, library, NULL);
    for (TUTTI_WORDS(path, tutti_glob(tutti_folder_of(library), plugin_files))) {
        const char *name = tutti_match(tutti_name_of(path), "^nvshmem_(\\w+)");
        json_t *loading = tutti_object(copy, "plugin_loading");
        if (tutti_get(loading, name))
            continue; /* another link to the same file */
        struct tutti_loaded *const *opened = loader->end;
        const struct tutti_loaded *plugin = tutti_loader_open(loader, path, host);
        if (plugin == *opened && plugin->path)
            describe_loading(loader, plugin, tutti_object(loading, name));
        tutti_loader_close(loader, *opened);
    }

    tutti_loader_close(loader, *added);
}

static void probe_nvshmem_parts(struct tutti_loader *loader, const char *library, json_t *copy)
{
    const char *folder = tutti_folder_of(library);
    const char *archive = *tutti_glob(folder, "libnvshmem{_device,}.a");
    json_t *plugins = tutti_array(copy, "plugins");

    tutti_put_str(copy, "device_library", archive);
    tutti_put_str(copy, "device_version", archive ? tutti_binary_device_version(archive) : NULL);

    for (TUTTI_WORDS(path, tutti_glob(folder, plugin_files))) {
        const char *name = tutti_match(tutti_name_of(path), "^nvshmem_(\\w+)");
        const struct tutti_binary *plugin = tutti_binary_read(path);
        if (!plugin)
            continue;
        tutti_add_str(plugins, name);
        for (TUTTI_WORDS(needed, plugin->needed))
            if (tutti_same(name, "bootstrap_mpi") && tutti_starts(needed, "libmpi"))
                tutti_put_str(copy, "mpi_library", needed);
    }

    probe_loading(loader, library, copy);
}

static const struct layout layouts[] = {
    {&tutti_nccl_family,
     "libnccl.so.2*",
     "NCCL_HOME",
     "nccl.h",
     {"NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"},
     NULL},
    {&tutti_nvshmem_family,
     "{libnvshmem_host.so*,libnvshmem.a}",
     "NVSHMEM_HOME",
     "{{,c_api/,non_abi/,common/}nvshmem_version.h,nvshmem/constants.h}",
     {"NVSHMEM_VENDOR_MAJOR_VERSION", "NVSHMEM_VENDOR_MINOR_VERSION",
      "NVSHMEM_VENDOR_PATCH_VERSION"},
     probe_nvshmem_parts},
};

static void probe_header(const struct layout *layout, const char *include, json_t *copy)
{
    for (TUTTI_WORDS(path, tutti_glob(include, layout->headers))) {
        const char *text = tutti_read_bytes(path, NULL), *fields[3];
        for (int i = 0; i < 3; i++)
            fields[i] = tutti_match(text, tutti_text("^#define %s +(\\d+)", layout->macros[i]));
        if (!fields[0] || !fields[1] || !fields[2])
            continue;
        tutti_put_str(copy, "include", include);
        tutti_put_str(copy, "header", tutti_real_path(path));
        tutti_put_str(copy, "header_version",
                      tutti_text("%s.%s.%s", fields[0], fields[1], fields[2]));
    }
}

/* The include folder that goes with a library folder, or NULL. Debian's NVSHMEM packages pair
 * lib/ARCH/nvshmem/12 with include/nvshmem_12, and ours pair lib/tutti with include/tutti. */
static const char *include_folder(const char *folder)
{
    const char *prefix =
        tutti_match(folder, "^(.*)/lib(?:64)?(?:/[^/]+-linux-gnu)?(?:/nvshmem/\\d+|/tutti)?$");
    const char *cuda = tutti_match(folder, "/nvshmem/(\\d+)$");
    if (!prefix)
        return NULL;
    if (cuda)
        return tutti_text("%s/include/nvshmem_%s", prefix, cuda);
    return tutti_text("%s/include%s", prefix, tutti_match(folder, "/tutti$") ? "/tutti" : "");
}

/* A wheel can hold no links, so it has the same file under each of a library's names. */
static const char *library_identity(const struct hunt *hunt, const char *path)
{
    const char *real = tutti_real_path(path);
    const char *named =
        real ? tutti_text("%s/%s", tutti_folder_of(real), hunt->family->soname) : NULL;
    struct stat file, named_file;
    bool twin = named && !stat(real, &file) && !lstat(named, &named_file) &&
                file.st_size == named_file.st_size;
    return twin ? named : real;
}

static void add_copy(const struct hunt *hunt, const char *path, const char *origin)
{
    json_t *copies = tutti_array(hunt->facts, "copies");
    const char *real = library_identity(hunt, path);
    if (!real || tutti_find(copies, "path", real))
        return;

    const char *folder = tutti_folder_of(real), *include = include_folder(folder);
    bool archive = tutti_match(real, "\\.a$");
    if (archive ? *tutti_glob(folder, "libnvshmem_host.so*") != NULL : !tutti_binary_read(real))
        return;

    json_t *copy = tutti_add(copies);
    tutti_probe_library(real, copy);
    tutti_put_str(copy, "origin", origin);

    /* The header goes with the file that a linker would take, not with one left over beside it. */
    const char *linked = tutti_real_path(tutti_text("%s/%s", folder, hunt->family->soname));
    if (include && (!linked || tutti_same(linked, real)))
        probe_header(hunt->layout, include, copy);
    if (archive || (tutti_yes(copy, "tutti") && !tutti_get(copy, "version")))
        tutti_put_copy(copy, "version", tutti_get(copy, "header_version"));
    if (hunt->layout->more)
        hunt->layout->more(hunt->loader, real, copy);
}

/* `folders` is a pattern under `base`, and ends with a slash. */
static void library_search(const struct hunt *hunt, const char *base, const char *folders,
                           const char *origin)
{
    for (TUTTI_WORDS(path, tutti_glob(base, tutti_text("%s%s", folders, hunt->layout->files))))
        add_copy(hunt, path, origin);
}

static void search_site(const struct hunt *hunt, const char *folder)
{
    const char *site = tutti_real_path(folder), *key = hunt->family->key;
    json_t *sites = tutti_array(hunt->facts, "sites");
    if (!site || tutti_find(sites, "path", site))
        return;

    library_search(hunt, site, tutti_text("{nvidia/%s,torch}/lib/", key), "pip");
    const char **wheels = tutti_glob(site, tutti_text("nvidia_%s_cu*.dist-info", key));
    if (!*wheels)
        return;

    json_t *entry = tutti_add(sites);
    tutti_put_str(entry, "path", site);

    for (TUTTI_WORDS(path, wheels)) {
        json_t *wheel = tutti_add(tutti_array(entry, "wheels"));
        const char *cuda = tutti_match(tutti_name_of(path), "_cu(\\d*)");
        tutti_put_str(wheel, "name", tutti_text("nvidia-%s-cu%s", key, cuda));
        tutti_put_str(wheel, "version", tutti_match(tutti_name_of(path), "-([\\d.]+?)\\.[a-z]"));
    }
}

static void search_environments(const struct hunt *hunt, const char **python_paths)
{
    static const char sites[] = "lib{,64}/python3*/{site,dist}-packages";
    const char *conda = getenv("CONDA_PREFIX"), *home = getenv("HOME");
    for (; python_paths && *python_paths; python_paths++)
        search_site(hunt, *python_paths);

    const char *prefixes[] = {
        getenv("VIRTUAL_ENV"), conda, home ? tutti_text("%s/.local", home) : NULL,
        tutti_text("%s/usr/local", hunt->root), tutti_text("%s/usr", hunt->root)};
    for (size_t i = 0; i < TUTTI_COUNT(prefixes); i++)
        for (const char **site = prefixes[i] ? tutti_glob(prefixes[i], sites) : NULL; site && *site;
             site++)
            search_site(hunt, *site);

    if (conda && *conda)
        library_search(hunt, conda, "lib/", "conda");
}

static void search_home(const struct hunt *hunt)
{
    const char *folder = getenv(hunt->layout->home);
    if (!folder || !*folder)
        return;

    json_t *home = tutti_object(hunt->facts, "home");
    static const char folders[] = "{lib,lib64,lib/*-linux-gnu}/";
    const char *library = NULL;
    for (TUTTI_WORDS(path, tutti_glob(folder, tutti_text("%s%s", folders, hunt->layout->files))))
        library =
            !library || tutti_match(library, "\\.a$") ? path : library; /* shared if there is one */

    tutti_put_str(home, "path", folder);
    tutti_put_str(home, "library", library_identity(hunt, library));
    tutti_put_bool(home, "has_header",
                   tutti_exists(folder, tutti_text("include/%s.h", hunt->family->key)));
    library_search(hunt, folder, folders, hunt->layout->home);
}

static void search_system(const struct hunt *hunt)
{
    library_search(hunt, hunt->root,
                   "usr/{lib,lib64,lib/*-linux-gnu,lib/*-linux-gnu/nvshmem/*,lib64/nvshmem/*,"
                   "local/lib,local/lib64,local/cuda*/lib{,64},local/{nccl,nvshmem}*/lib}/",
                   "system");
    library_search(hunt, hunt->root, "opt/{nccl,nvshmem}*/{,build/}lib/", "system");
    library_search(hunt, hunt->root, "opt/nvidia/hpc_sdk/*/*/comm_libs/{,*/}{nccl,nvshmem}/lib/",
                   "HPC SDK");

    const char *cuda = getenv("CUDA_HOME");
    if (cuda && *cuda)
        library_search(hunt, cuda, "lib{,64}/", "CUDA_HOME");
}

static void add_to_search_order(const struct hunt *hunt, const char *path, const char *origin)
{
    add_copy(hunt, path, origin);
    tutti_add_str(tutti_array(hunt->facts, "search_order"), library_identity(hunt, path));
}

static void search_as_loader(const struct hunt *hunt)
{
    const struct tutti_loader *loader = hunt->loader;
    tutti_array(hunt->facts, "search_order");
    for (const struct tutti_loaded *file = loader->first; file; file = file->next)
        if (file->binary && tutti_same(file->binary->soname, hunt->family->soname))
            add_to_search_order(hunt, file->path, file->how);
    for (TUTTI_WORDS(path, tutti_loader_candidates(loader, hunt->family->soname, NULL)))
        add_to_search_order(hunt, path, "library path");
}

void tutti_probe_libraries(const struct tutti_request *request, json_t *facts)
{
    struct tutti_loader *loader = tutti_loader_new(request->root);
    const char **python_paths = tutti_python_paths(request->python ? request->python : "python3");
    tutti_loader_start(loader, NULL);

    for (size_t i = 0; i < TUTTI_COUNT(layouts); i++) {
        struct hunt hunt = {layouts[i].family, &layouts[i], request->root, loader,
                            tutti_object(facts, layouts[i].family->key)};
        tutti_array(hunt.facts, "copies");
        search_system(&hunt);
        search_environments(&hunt, python_paths);
        search_home(&hunt);
        search_as_loader(&hunt);
    }
}
