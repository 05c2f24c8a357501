/* CUDA toolkits, and the compilers that a build would use. */
#include "machine/nvcc.h"
#include "machine/probes.h"

#include <stdlib.h>

static const char *cuda_header(const char *toolkit, const char *name)
{
    const char *path = *tutti_glob(toolkit, tutti_text("{include,targets/*/include}/%s", name));
    return path ? tutti_read_bytes(path, NULL) : NULL;
}

static long long newest_gcc(const char *toolkit)
{
    return tutti_number(
        tutti_match(cuda_header(toolkit, "crt/host_config.h"), "^#if __GNUC__ > (\\d+)"));
}

/* NULL if there is no toolkit in that folder. */
static const char *toolkit_version(const char *toolkit)
{
    long long code = tutti_number(
        tutti_match(cuda_header(toolkit, "cuda_runtime_api.h"), "^#define CUDART_VERSION +(\\d+)"));
    if (code > 0)
        return tutti_text("%lld.%lld", code / 1000, code % 1000 / 10);
    return tutti_match(tutti_read(toolkit, "version.json"), "\"version\" *: *\"(\\d+\\.\\d+)");
}

static void add_toolkit(json_t *toolkits, const char *folder, const char *origin)
{
    const char *path = tutti_real_path(folder);
    if (!path || tutti_find(toolkits, "path", path) || !tutti_exists(path, "bin/nvcc"))
        return;

    const char *version = toolkit_version(path);
    const char *runtime = tutti_real_path(tutti_text("%s/include/cuda_runtime_api.h", path));

    /* A prefix that only holds links into a toolkit is not another one. */
    if (!version || tutti_find(toolkits, "header", runtime))
        return;

    json_t *toolkit = tutti_add(toolkits);
    tutti_put_str(toolkit, "path", path);
    tutti_put_str(toolkit, "version", version);
    tutti_put_str(toolkit, "origin", origin);
    tutti_put_str(toolkit, "header", runtime);
}

/* A module file is a program in Tcl or Lua. We don't run it, and try the paths written in it. */
static void probe_modules(json_t *facts)
{
    for (TUTTI_WORDS(folder, tutti_split(getenv("MODULEPATH"), ":"))) {
        for (TUTTI_WORDS(file, tutti_glob(folder, "{cuda,CUDA,cudatoolkit}/*"))) {
            const char *name = tutti_match(file, "([^/]+/[^/]+?)(?:\\.lua)?$");
            tutti_add_str(tutti_array(facts, "modules"), name);
            for (TUTTI_WORDS(word, tutti_split(tutti_read_bytes(file, NULL), " \t\n\"'(){},")))
                if (*word == '/')
                    add_toolkit(tutti_array(facts, "toolkits"),
                                tutti_match(word, "^(.+?)(?:/bin)?$"),
                                tutti_text("module %s", name));
        }
    }
}

static void probe_home(json_t *facts)
{
    const char *variable = getenv("CUDA_HOME") ? "CUDA_HOME" : "CUDA_PATH";
    const char *folder = getenv(variable);
    if (!folder || !*folder)
        return;

    json_t *home = tutti_object(facts, "home");
    tutti_put_str(home, "variable", variable);
    tutti_put_str(home, "path", folder);
    tutti_put_str(home, "version", toolkit_version(folder));
    tutti_put_bool(home, "exists", tutti_exists(folder, "."));
    tutti_put_bool(home, "has_nvcc", tutti_exists(folder, "bin/nvcc"));
    add_toolkit(tutti_array(facts, "toolkits"), folder, variable);
}

static void probe_host_compiler(json_t *compiler)
{
    const char *name = getenv("NVCC_CCBIN");
    if (name && tutti_exists(name, "."))
        name = tutti_text("%s/gcc", name);

    const char *path = tutti_which(name && *name ? name : "gcc");
    tutti_put_bool(compiler, "found", path);
    if (!path)
        return;

    const char *macros = tutti_program_output(TUTTI_LIST(path, "-dM", "-E", "-xc", "/dev/null"));
    tutti_put_str(compiler, "path", path);
    if (!tutti_match(macros, "__clang__|__NVCOMPILER")) /* they claim to be some GCC too */
        tutti_put_int(compiler, "gcc", tutti_number(tutti_match(macros, "define __GNUC__ (\\d+)")));
}

static void probe_nvcc(json_t *facts)
{
    const char *path = tutti_which("nvcc"), *toolkit = tutti_nvcc_toolkit(path);
    if (!toolkit)
        return;

    json_t *nvcc = tutti_object(facts, "nvcc");
    const char *banner = tutti_program_output(TUTTI_LIST(path, "--version"));
    tutti_put_str(nvcc, "path", path);
    tutti_put_str(nvcc, "version", tutti_match(banner, "release (\\d+\\.\\d+)"));
    tutti_put_str(nvcc, "toolkit", toolkit);
    tutti_put_int(nvcc, "newest_gcc", newest_gcc(toolkit));

    /* The nvcc of Debian and of conda is a script or a setting that picks its own compiler. */
    if (!tutti_exists(toolkit, "lib/nvidia-cuda-toolkit") && !tutti_exists(toolkit, "conda-meta"))
        probe_host_compiler(tutti_object(facts, "host_compiler"));
    add_toolkit(tutti_array(facts, "toolkits"), toolkit, "PATH");
}

void tutti_probe_cuda(const struct tutti_request *request, json_t *facts)
{
    json_t *toolkits = tutti_array(facts, "toolkits");
    for (TUTTI_WORDS(folder, tutti_glob(request->root, "{usr/local/cuda*,opt/cuda*,usr}")))
        add_toolkit(toolkits, folder, "system");

    for (TUTTI_WORDS(folder, tutti_glob(request->root, "opt/nvidia/hpc_sdk/*/*/cuda/[0-9]*")))
        add_toolkit(toolkits, folder, "HPC SDK");

    add_toolkit(toolkits, getenv("CONDA_PREFIX"), "conda");
    probe_modules(facts);
    probe_home(facts);
    probe_nvcc(facts);
}
