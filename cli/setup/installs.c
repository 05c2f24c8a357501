#include "setup/installs.h"

#include "base/files.h"
#include "base/paths.h"
#include "rules/checks.h"
#include "rules/versions.h"

#include <nccl.h>
#include <nvshmem/constants.h>

const char *const tutti_maker_names[] = {[TUTTI_OURS] = "tutti", [TUTTI_NVIDIA] = "nvidia", NULL};

static const char *folder_with(const char *home, const char *pattern)
{
    const char *path = home ? *tutti_glob(home, pattern) : NULL;
    return path ? tutti_real_path(tutti_folder_of(path)) : NULL;
}

static struct tutti_toolkit toolkit_at(const char *home, const char *version)
{
    home = tutti_real_path(home);
    const char *include = folder_with(home, "{include,targets/*/include}/cuda_runtime.h");
    if (!include)
        return (struct tutti_toolkit){0};

    return (struct tutti_toolkit){
        home, version, include,
        folder_with(home, "{lib64,lib,lib/*-linux-gnu,targets/*/lib}/libcudart.so*"),
        tutti_which(tutti_text("%s/bin/nvcc", home))};
}

static struct tutti_toolkit newest_toolkit(const json_t *facts)
{
    const json_t *best = NULL;
    for (TUTTI_EACH(toolkit, facts, "cuda.toolkits")) {
        const char *version = tutti_str(toolkit, "version");
        if (tutti_driver_runs(facts, version) &&
            tutti_version_compare(version, tutti_str(best, "version")) > 0)
            best = toolkit;
    }

    return toolkit_at(tutti_str(best, "path"), tutti_str(best, "version"));
}

struct tutti_toolkit tutti_toolkit_in_use(const json_t *facts)
{
    const json_t *nvcc = tutti_get(facts, "cuda.nvcc"), *home = tutti_get(facts, "cuda.home");
    struct tutti_toolkit toolkit = toolkit_at(tutti_str(home, "path"), tutti_str(home, "version"));
    if (!toolkit.home)
        toolkit = toolkit_at(tutti_str(nvcc, "toolkit"), tutti_str(nvcc, "version"));
    if (!toolkit.home)
        toolkit = newest_toolkit(facts);
    return toolkit;
}

static bool find_ours(const struct tutti_family *family, struct tutti_install *out, json_t *finding)
{
    bool is_nccl = family == &tutti_nccl_family;
    char nccl[PATH_MAX];
    tutti_error err;
    if (tutti_own_library(nccl, &err)) {
        tutti_note(finding, TUTTI_FAIL, "%s", err.text);
        return false;
    }

    const char *lib = tutti_folder_of(nccl), *prefix = tutti_folder_of(tutti_folder_of(lib));
    const char *include = tutti_text("%s/include/tutti", prefix);
    const char *path = tutti_text("%s/%s", lib, is_nccl ? TUTTI_NCCL_SONAME : TUTTI_SHMEM_SONAME);
    const char *home = tutti_text("%s/home", lib);
    for (TUTTI_WORDS(file, TUTTI_LIST(path, tutti_text("%s/%s.h", include, family->key)))) {
        if (!tutti_exists("", file)) {
            tutti_note(finding, TUTTI_FAIL, "this install of Tutti has no %s", file);
            return false;
        }
    }

    const char *version =
        is_nccl ? tutti_text("%d.%d.%d", NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH)
                : tutti_text("%d.%d.%d", NVSHMEM_VENDOR_MAJOR_VERSION, NVSHMEM_VENDOR_MINOR_VERSION,
                             NVSHMEM_VENDOR_PATCH_VERSION);
    *out = (struct tutti_install){
        family, TUTTI_OURS, version, "",
        path,   include,    lib,     tutti_exists(home, "lib") ? home : NULL};
    return true;
}

/* Why nothing can be built against that copy, or NULL. */
static const char *install_flaw(const json_t *facts, const struct tutti_family *family,
                                const json_t *copy)
{
    const char *cuda = tutti_version_cut(tutti_str(copy, "cuda"), 1);
    const char *toolkit = tutti_toolkit_in_use(facts).version;
    if (!tutti_get(copy, "include"))
        return "has no header beside it";
    if (family != &tutti_nvshmem_family)
        return NULL;
    if (!tutti_get(copy, "device_library"))
        return "has no device library beside it";
    if (*cuda && toolkit && *toolkit && !tutti_same(cuda, tutti_version_cut(toolkit, 1)))
        return tutti_text("does not go with the toolkit in use, CUDA %s", toolkit);
    return NULL;
}

/* Higher is better. Each bit outweighs all that come after it. */
static unsigned install_merit(const json_t *facts, const struct tutti_family *family,
                              const json_t *copy)
{
    struct tutti_toolkit toolkit = tutti_toolkit_in_use(facts);
    const char *cuda = tutti_str(copy, "cuda"), *path = tutti_str(copy, "path");
    bool wheel = tutti_is(copy, "origin", "pip");
    const bool bits[] = {
        wheel && tutti_get(facts, "programs.python"),
        tutti_driver_runs(facts, cuda),
        toolkit.home &&
            tutti_same(tutti_version_cut(cuda, 1), tutti_version_cut(toolkit.version, 1)),
        tutti_is(copy, "origin", "conda"),
        copy == tutti_case_default_copy(&(struct tutti_case){.facts = facts}, family->key),
        toolkit.home && tutti_starts(path, tutti_text("%s/", toolkit.home)),
        !wheel,
    };
    unsigned sum = 0;
    for (size_t i = 0; i < TUTTI_COUNT(bits); i++)
        sum = sum << 1 | bits[i];

    return sum;
}

static const json_t *best_copy(const json_t *facts, const struct tutti_family *family,
                               const json_t *copies)
{
    const json_t *best = NULL;
    unsigned most = 0;
    for (TUTTI_EACH(copy, copies, "")) {
        if (tutti_yes(copy, "tutti") || install_flaw(facts, family, copy))
            continue;
        unsigned own = install_merit(facts, family, copy);
        bool newer =
            tutti_version_compare(tutti_str(copy, "version"), tutti_str(best, "version")) > 0;
        if (!best || own > most || (own == most && newer)) {
            best = copy;
            most = own;
        }
    }

    return best;
}

static struct tutti_install install_describe(const struct tutti_family *family, const json_t *copy)
{
    const char *path = tutti_str(copy, "path"), *include = tutti_str(copy, "include");
    return (struct tutti_install){
        family, TUTTI_NVIDIA, tutti_str(copy, "version"), tutti_str(copy, "cuda"),
        path,   include,      tutti_folder_of(path),      tutti_match(include, "^(.+)/include$"),
    };
}

/* What NCCL_HOME or NVSHMEM_HOME names is used or refused, never passed over. */
static bool take_home(const json_t *facts, const struct tutti_family *family, const json_t *home,
                      const json_t *copy, struct tutti_install *out, json_t *finding)
{
    const char *trouble = copy ? install_flaw(facts, family, copy) : NULL;
    if (copy && !trouble) {
        *out = install_describe(family, copy);
        out->home = tutti_real_path(tutti_str(home, "path"));
        /* Where the home is made of links, it may have the names that a linker wants. */
        if (tutti_exists(out->home, tutti_text("lib/lib%s.so", family->stem)))
            out->lib = tutti_text("%s/lib", out->home);
        return true;
    }

    tutti_note(finding, TUTTI_FAIL, "%s_HOME is %s, %s %s", family->name, tutti_str(home, "path"),
               copy ? "whose library" : "which", copy ? trouble : "has no library under lib/");
    tutti_fix(finding, "Set %s_HOME to a folder with include/ and lib/, or unset it.",
              family->name);
    return false;
}

static void note_none(const json_t *facts, const struct tutti_family *family, const json_t *copies,
                      tutti_verdict verdict, json_t *finding)
{
    tutti_note(finding, verdict, "found no %s of NVIDIA's to build against%s", family->name,
               verdict == TUTTI_FAIL ? "" : ", so this is Tutti's");

    for (TUTTI_EACH(copy, copies, ""))
        if (!tutti_yes(copy, "tutti"))
            tutti_cite(finding, "%s %s", tutti_copy_text(family->name, copy),
                       install_flaw(facts, family, copy));

    if (verdict == TUTTI_FAIL)
        tutti_fix(finding, "Set %s_HOME, let `tutti setup` install one, or use --lib tutti.",
                  family->name);
}

bool tutti_install_find(const json_t *facts, const struct tutti_family *family,
                        enum tutti_maker maker, struct tutti_install *out, json_t *finding)
{
    const json_t *found = tutti_get(tutti_get(facts, "libraries"), family->key);
    const json_t *copies = tutti_get(found, "copies"), *home = tutti_get(found, "home");
    const json_t *copy = tutti_find(copies, "path", tutti_str(home, "library"));
    if (maker == TUTTI_OURS || (maker == TUTTI_ANY_MAKER && tutti_yes(copy, "tutti")))
        return find_ours(family, out, finding);
    if (home && !tutti_yes(copy, "tutti"))
        return take_home(facts, family, home, copy, out, finding);
    if ((copy = best_copy(facts, family, copies))) {
        *out = install_describe(family, copy);
        return true;
    }

    note_none(facts, family, copies, maker == TUTTI_NVIDIA ? TUTTI_FAIL : TUTTI_INFO, finding);
    return maker != TUTTI_NVIDIA && find_ours(family, out, finding);
}
