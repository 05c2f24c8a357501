#include "base/files.h"
#include "setup/build.h"
#include "setup/targets.h"

/* A rule of thumb: nvcc takes a few GiB on the heavy templates of NCCL or PyTorch. */
#define BYTES_FOR_A_JOB (4LL << 30)

static void put_folder(json_t *variables, const char *name, const char *folder, json_t *finding)
{
    if (!tutti_same(folder, tutti_inert(folder))) {
        tutti_note(finding, TUTTI_FAIL, "%s would be %s, which has unprintable characters", name,
                   folder);
        return;
    }
    tutti_put_str(variables, name, folder);
    tutti_note(finding, TUTTI_PASS, "%s is %s", name, folder);
}

static void put_found(json_t *variables, const char *name, const char *folder, const char *what,
                      json_t *finding)
{
    if (folder && *folder)
        put_folder(variables, name, folder, finding);
    else
        tutti_note(finding, TUTTI_INFO, "found no %s, so %s is left out", what, name);
}

static void put_library(const struct tutti_build *build, const struct tutti_family *family,
                        json_t *variables, json_t *finding)
{
    const char *name = tutti_text("%s_HOME", family->name);
    struct tutti_install install;
    if (!tutti_install_find(build->facts, family, build->maker, &install, finding)) {
        /* Many builds want only one of the two libraries. */
        tutti_put_str(finding, "status", tutti_verdict_names[TUTTI_WARN]);
        return;
    }
    if (!install.home) {
        tutti_note(finding, TUTTI_INFO, "%s is left out: its parts are in %s and %s", name,
                   install.include, install.lib);
        return;
    }

    put_folder(variables, name, install.home, finding);
    if (!tutti_match(install.path, "\\.a$") &&
        !tutti_exists(install.lib, tutti_text("lib%s.so", family->stem))) {
        tutti_note(finding, TUTTI_WARN, "%s has no lib%s.so, so -l%s fails", install.lib,
                   family->stem, family->stem);
        tutti_fix(finding, "ln -s %s %s", family->soname,
                  tutti_shell_word(tutti_text("%s/lib%s.so", install.lib, family->stem)));
    }
}

static const char *variable_extend(const char *list, const char *separator, const char *item)
{
    return *list ? tutti_text("%s%s%s", list, separator, item) : item;
}

static void put_targets(const json_t *targets, json_t *variables)
{
    const char *gencode = "", *cmake = "", *torch = "";
    for (TUTTI_WORDS(word, tutti_targets_gencode(targets)))
        gencode = variable_extend(gencode, " ", word);

    for (TUTTI_EACH(target, targets, "")) {
        cmake = variable_extend(cmake, ";", tutti_target_number(target));
        torch = variable_extend(torch, ";", tutti_str(target, ""));
    }

    tutti_put_str(variables, "NVCC_GENCODE", gencode);
    tutti_put_str(variables, "CUDAARCHS", cmake);
    tutti_put_str(variables, "TORCH_CUDA_ARCH_LIST", torch);
}

static void put_jobs(const json_t *facts, json_t *variables)
{
    long long jobs = tutti_int(facts, "system.memory_free") / BYTES_FOR_A_JOB;
    long long cpus = tutti_int(facts, "system.cpus");
    jobs = jobs < cpus ? jobs : cpus;
    for (TUTTI_WORDS(name, TUTTI_LIST("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")))
        tutti_put_str(variables, name, tutti_text("%lld", jobs > 0 ? jobs : 1));
}

void tutti_build_variables(const struct tutti_build *build, json_t *report)
{
    json_t *findings = tutti_get(report, "findings"),
           *variables = tutti_object(report, "variables");
    json_t *cuda = tutti_finding_new(findings, "cuda");
    struct tutti_toolkit toolkit = tutti_toolkit_in_use(build->facts);

    put_found(variables, "CUDA_HOME", toolkit.home, "CUDA toolkit", cuda);
    put_found(variables, "MPI_HOME", tutti_str(build->facts, "mpi.home"), "mpi.h",
              tutti_finding_new(findings, "mpi"));
    put_library(build, &tutti_nccl_family, variables, tutti_finding_new(findings, "nccl"));
    put_library(build, &tutti_nvshmem_family, variables, tutti_finding_new(findings, "nvshmem"));
    tutti_targets_settle(build->facts, toolkit.version, TUTTI_WARN, build->targets, cuda);
    put_targets(build->targets, variables);
    put_jobs(build->facts, variables);
}
