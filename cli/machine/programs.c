/* Which NCCL and NVSHMEM a program or a Python framework will load. The interpreter is asked for
 * its search path and nothing else: importing a framework takes seconds, and fails just when the
 * answer is wanted. */
#include "machine/families.h"
#include "machine/loader.h"
#include "machine/probes.h"

#include <string.h>

static const struct framework {
    const char *name;
    const char *core;     /* the native library that uses NCCL, under a package folder */
    const char *metadata; /* of the package that pins NCCL */
    /* It opens NVIDIA's wheels by their paths first if this file has a line like this. Otherwise it
     * does so only when the loader fails. */
    const char *script, *preloads;
    bool at_run_time;  /* it opens libnccl.so.2 when it needs it */
    const char *build; /* the file that says with which CUDA it was built */
} frameworks[] = {
    {"PyTorch", "torch/lib/libtorch_cuda.so", "torch-[0-9]*", "torch/__init__.py",
     "^ +_preload_cuda_deps\\(\\)", false, "torch/version.py"},
    {"JAX", "jax_plugins/xla_cuda*/xla_cuda_plugin.so", "jax_cuda*_plugin-*",
     "jax_plugins/xla_cuda*/__init__.py", "^ +_load\\(\"nccl\"", true, NULL},
    {"TensorFlow", "tensorflow/libtensorflow_framework.so.2", "tensorflow-[0-9]*", NULL, NULL, true,
     NULL},
};

static const struct library {
    const struct tutti_family *family;
    const char *symbol;
} libraries[] = {
    {&tutti_nccl_family, "ncclGetUniqueId"},
    {&tutti_nvshmem_family, "nvshmem_malloc"},
};

static const char *first_in(const char **folders, const char *pattern)
{
    for (TUTTI_WORDS(folder, folders)) {
        const char *path = *tutti_glob(folder, pattern);
        if (path)
            return path;
    }
    return NULL;
}

static void describe_library(const struct tutti_loader *loader, const struct library *library,
                             json_t *program)
{
    const struct tutti_loaded *file = tutti_loader_bind(loader, library->symbol);
    for (const struct tutti_loaded *other = loader->first; other && !file; other = other->next)
        if (other->binary && tutti_same(other->binary->soname, library->family->soname))
            file = other;

    if (!file)
        return;

    json_t *copy = tutti_object(program, library->family->key);
    tutti_probe_library(file->path, copy);
    tutti_put_str(copy, "how", file->how);

    for (TUTTI_WORDS(path, tutti_loader_candidates(loader, library->family->soname, file->parent)))
        if (!tutti_is(copy, "path", tutti_real_path(path)))
            tutti_add_str(tutti_array(copy, "shadows"), tutti_real_path(path));
}

static bool lacks_ours(const struct tutti_loaded *file)
{
    return !file->path && tutti_match(file->name, "^lib(?:nccl|nvshmem)");
}

/* A framework loads some libraries from Python, so of those not found only ours count for it. */
static void program_describe(const struct tutti_loader *loader, bool only_ours, json_t *program)
{
    json_t *imports = json_array(), *lost = tutti_array(program, "missing_libraries");
    json_t *unbound = tutti_array(program, "missing_symbols");
    for (size_t i = 0; i < TUTTI_COUNT(libraries); i++)
        describe_library(loader, &libraries[i], program);

    for (const struct tutti_loaded *file = loader->first; file; file = file->next) {
        if (only_ours ? lacks_ours(file) : !file->path)
            tutti_add_str(lost, file->name);
        for (const char **name = file->binary ? file->binary->imports : NULL; name && *name; name++)
            tutti_add_str(imports, *name);
    }

    for (TUTTI_EACH(name, imports, ""))
        if (!tutti_loader_bind(loader, tutti_str(name, "")))
            json_array_append(unbound, name);

    tutti_put_int(program, "imports", json_array_size(imports));
    json_decref(imports);
}

static void probe_program(const struct tutti_request *request, json_t *program)
{
    struct tutti_loader *loader = tutti_loader_new(request->root);
    tutti_loader_start(loader, request->program);
    tutti_put_str(program, "name", request->program);
    tutti_put_str(program, "device_version", tutti_binary_device_version(request->program));
    program_describe(loader, false, program);
}

/* `wheels` are the folders in which to look for those to open first, or NULL. */
static struct tutti_loader *program_import(const struct tutti_request *request,
                                           const struct framework *framework, const char *core,
                                           const char **wheels)
{
    struct tutti_loader *loader = tutti_loader_new(request->root);
    tutti_loader_start(loader, tutti_which(request->python));
    const struct tutti_loaded *interpreter = loader->first;
    for (int i = 0; wheels && i < TUTTI_FAMILIES; i++) {
        const struct tutti_family *family = tutti_families[i];
        const char *path =
            first_in(wheels, tutti_text("nvidia/%s/lib/%s", family->key, family->soname));
        if (path)
            tutti_loader_open(loader, path, NULL);
    }

    const struct tutti_loaded *file = tutti_loader_open(loader, core, interpreter);
    if (framework->at_run_time && *tutti_loader_candidates(loader, tutti_nccl_family.soname, file))
        tutti_loader_open(loader, tutti_nccl_family.soname, file);
    return loader;
}

static void probe_package(const struct framework *framework, const char **paths, json_t *program)
{
    const char *folder = first_in(paths, tutti_text("%s.dist-info", framework->metadata));
    const char *text = folder ? tutti_read(folder, "METADATA") : NULL;
    tutti_put_str(program, "version", tutti_match(text, "^Version: (\\S+)"));
    tutti_put_str(program, "nccl_wheel", tutti_match(text, "^Requires-Dist: (nvidia-nccl-cu\\d+)"));

    for (size_t i = 0; i < TUTTI_COUNT(libraries); i++) {
        const char *pattern =
            tutti_text("^Requires-Dist: nvidia-%s-cu\\d+[^;\n]*?[=>]= ?([\\d.]*\\d)",
                       libraries[i].family->key);
        tutti_put_str(program, tutti_text("%s_wanted", libraries[i].family->key),
                      tutti_match(text, pattern));
    }

    const char *build = framework->build ? first_in(paths, framework->build) : NULL;
    tutti_put_str(program, "cuda",
                  tutti_match(build ? tutti_read_bytes(build, NULL) : NULL,
                              "^cuda\\b[^=\n]*= *['\"](\\d+\\.\\d+)"));
}

static void probe_framework(const struct tutti_request *request, const struct framework *framework,
                            const char **paths, json_t *programs)
{
    const char *core = first_in(paths, framework->core);
    if (!core)
        return;

    const char *script = framework->script ? first_in(paths, framework->script) : NULL;
    bool preloads = script && tutti_match(tutti_read_bytes(script, NULL), framework->preloads);
    const struct tutti_loader *loader =
        program_import(request, framework, core, preloads ? paths : NULL);
    const struct tutti_loaded *file = loader->first;
    while (file && !lacks_ours(file))
        file = file->next;

    json_t *program = tutti_add(programs);
    tutti_put_str(program, "name", framework->name);
    tutti_put_str(program, "python", request->python);
    probe_package(framework, paths, program);
    program_describe(file ? program_import(request, framework, core, paths) : loader, true,
                     program);
}

void tutti_probe_programs(const struct tutti_request *request, json_t *facts)
{
    if (request->program)
        probe_program(request, tutti_add(tutti_array(facts, "list")));
    if (!request->python)
        return;

    const char **paths = tutti_python_paths(request->python);
    json_t *python = tutti_object(facts, "python");
    tutti_put_str(python, "path", request->python);
    tutti_put_bool(python, "runs", paths);

    for (size_t i = 0; paths && i < TUTTI_COUNT(frameworks); i++)
        probe_framework(request, &frameworks[i], paths, tutti_array(facts, "list"));
}
