#include "verify/target.h"

#include "machine/machine.h"
#include "rules/checks.h"
#include "rules/versions.h"

/* An NCCL that can be run, if not built against: NCCL_HOME's, the loader's, or any. */
static const json_t *runnable_nccl(const json_t *facts)
{
    const json_t *copies = tutti_get(facts, "libraries.nccl.copies");
    const json_t *choices[] = {
        tutti_find(copies, "path", tutti_str(facts, "libraries.nccl.home.library")),
        tutti_case_default_copy(&(struct tutti_case){.facts = facts}, "nccl"),
    };

    for (size_t i = 0; i < TUTTI_COUNT(choices); i++)
        if (choices[i] && !tutti_yes(choices[i], "tutti"))
            return choices[i];

    for (TUTTI_EACH(copy, copies, ""))
        if (!tutti_yes(copy, "tutti"))
            return copy;
    return NULL;
}

static bool has_code_for_gpus(const json_t *facts, const struct tutti_install *nvshmem)
{
    for (TUTTI_EACH(gpu, facts, "nvml.gpus"))
        if (tutti_get(gpu, "capability") &&
            tutti_nvshmem_lacks(nvshmem->version, nvshmem->cuda, tutti_str(gpu, "capability")))
            return false;
    return true;
}

/* It takes the copy that `tutti flags` does. Returns why NVIDIA's library can't run, or NULL. */
static const char *find_nvidia(const json_t *facts, struct verify_target *target)
{
    bool nccl = target->family == &tutti_nccl_family;
    struct tutti_install install;
    json_t *findings = json_array(), *trouble = tutti_finding_new(findings, "");

    target->can_build = tutti_install_find(facts, target->family, TUTTI_NVIDIA, &install, trouble);
    const char *unfit = tutti_text("%s", tutti_str(trouble, "summary"));
    json_decref(findings);

    const json_t *copy = nccl ? runnable_nccl(facts) : NULL;
    target->path = target->can_build ? install.path : json_string_value(tutti_get(copy, "path"));
    target->version = target->can_build ? install.version : tutti_str(copy, "version");
    if (!target->gpus)
        return "NVIDIA's needs a GPU";
    if (target->is_virtual)
        return "NVIDIA's can't run on virtual GPUs";
    if (!target->path)
        return nccl ? "NVIDIA's is not installed" : unfit;
    if (!nccl && tutti_version_compare(target->version, "3") < 0)
        return "the program needs NVIDIA's in release 3.0 or later";
    if (!nccl && !has_code_for_gpus(facts, &install))
        return "NVIDIA's has no code for this GPU";
    if (!nccl && !tutti_toolkit_in_use(facts).nvcc)
        return "NVIDIA's needs nvcc";
    return NULL;
}

/* NVSHMEM needs every pair of GPUs joined, directly or by RDMA. */
static bool gpus_are_apart(const json_t *facts)
{
    const char *peer;
    json_t *access;
    if (tutti_case_active_ports(&(struct tutti_case){.facts = facts}))
        return false;

    for (TUTTI_EACH(gpu, facts, "nvml.gpus")) {
        json_object_foreach(tutti_get(gpu, "peer_access"), peer, access)
        {
            if (json_is_false(access))
                return true;
        }
    }

    return false;
}

static int usual_ranks(const json_t *facts, int gpus)
{
    for (TUTTI_EACH(gpu, gpus == 1 ? facts : NULL, "nvml.gpus"))
        if (tutti_int(gpu, "compute_mode") == TUTTI_MODE_EXCLUSIVE)
            return 1;
    return gpus > 2 ? gpus : 2;
}

struct verify_target verify_target_choose(const json_t *facts, const struct tutti_family *family,
                                          enum tutti_maker maker, int ranks)
{
    long long gpus = tutti_int(facts, "cuda_driver.devices");
    struct verify_target target = {family, .gpus = gpus > 0 ? gpus : 0,
                                   .is_virtual = tutti_yes(facts, "cuda_driver.virtual")};
    if (family == &tutti_nvshmem_family && target.gpus > 1 && gpus_are_apart(facts))
        target.gpus = 1;
    target.ranks = ranks ? ranks : usual_ranks(facts, target.gpus);

    const char *obstacle = maker == TUTTI_OURS ? NULL : find_nvidia(facts, &target);
    target.nvidia = maker == TUTTI_NVIDIA || (maker == TUTTI_ANY_MAKER && !obstacle);
    if (target.nvidia)
        return target;

    return (struct verify_target){family,
                                  .version = "",
                                  .can_build = true,
                                  .reason = obstacle,
                                  .lacks_kernels = target.gpus && !TUTTI_HAVE_KERNELS,
                                  .is_virtual = target.is_virtual,
                                  .gpus = TUTTI_HAVE_KERNELS ? target.gpus : 0,
                                  .ranks = target.ranks};
}

const char *verify_target_name(const struct verify_target *target)
{
    return tutti_trim(tutti_text("%s's %s %s", target->nvidia ? "NVIDIA" : "Tutti",
                                 target->family->name, target->version));
}

const char *verify_target_layout(const struct verify_target *target)
{
    const char *ranks = tutti_plural(target->ranks, "rank");
    if (!target->gpus)
        return tutti_text("%s on host memory", ranks);
    if (target->is_virtual)
        return tutti_text("%s on virtual GPUs", ranks);
    if (verify_target_shares(target))
        return tutti_text("%s sharing %s", ranks, tutti_plural(target->gpus, "GPU"));
    return tutti_text("%s on %s", ranks, tutti_plural(target->ranks, "GPU"));
}

json_t *verify_target_json(const struct verify_target *target)
{
    json_t *json = json_object();
    tutti_put_str(json, "lib", tutti_maker_names[target->nvidia ? TUTTI_NVIDIA : TUTTI_OURS]);
    tutti_put_str(json, "version", target->nvidia ? target->version : TUTTI_VERSION);
    tutti_put_str(json, "path", target->path);
    tutti_put_int(json, "ranks", target->ranks);
    tutti_put_int(json, "gpus", target->gpus < target->ranks ? target->gpus : target->ranks);
    return json;
}

void verify_target_cite(const struct verify_target *target, json_t *finding)
{
    if (target->path)
        tutti_cite(finding, "the library is %s", target->path);
    if (target->reason)
        tutti_cite(finding, "the library is Tutti's: %s", target->reason);
    if (target->lacks_kernels)
        tutti_cite(finding, "this Tutti was built without nvcc, so it can't use the GPU");
}
