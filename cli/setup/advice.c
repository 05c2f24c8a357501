#include "setup/advice.h"

#include "rules/versions.h"

static bool on_bus(const json_t *facts, const char *kind)
{
    return tutti_find(tutti_get(facts, "pci.devices"), "kind", kind);
}

static void advise_on_rdma(const json_t *facts, const struct tutti_set *set, json_t *f)
{
    const char *vendor = tutti_str(facts, "rdma.stack.version");
    if (!tutti_has_rdma_adapter(facts))
        return;

    if (!tutti_len(facts, "rdma.ports")) {
        tutti_note(f, TUTTI_WARN,
                   "there is an RDMA adapter, but no driver has made a device of it");
        tutti_fix(f, "sudo modprobe -a mlx5_ib ib_uverbs    # for ConnectX-4 and later");
        tutti_fix(f, "If you want doca-ofed instead, install it before the GPU's driver.");
    } else if (*vendor) {
        tutti_note(f, TUTTI_INFO, "%s %s is the RDMA stack, and is left as it is",
                   tutti_str(facts, "rdma.stack.name"), vendor);
    }

    if (!set->rdma && tutti_no(facts, "rdma.libibverbs")) {
        tutti_note(f, TUTTI_WARN, "NCCL needs libibverbs for RDMA, and it has to be the system's");
        tutti_fix(f, "sudo apt install ibverbs-providers    # or: sudo dnf install libibverbs");
    }
}

static void advise_on_driver(const json_t *facts, const struct tutti_set *set, json_t *f)
{
    const char *version = tutti_driver_version(facts), *cuda = set->cuda->version;
    const char *own = tutti_cuda_own_driver(cuda);
    if (!*version && on_bus(facts, "gpu")) {
        tutti_note(f, TUTTI_WARN, "there is a GPU but no driver, so its kind is not known");
        tutti_fix(f, "Install your distribution's NVIDIA driver, %s or later, and plan again.",
                  own ? own : tutti_cuda_driver_floor(cuda));
    } else if (!*version) {
        tutti_note(f, TUTTI_INFO, "found no GPU driver; this set needs %s or later to run",
                   tutti_cuda_driver_floor(cuda));
    } else if (!tutti_len(facts, "nvml.gpus")) {
        tutti_note(f, TUTTI_WARN, "driver %s names no GPU, so the set may not fit it", version);
    } else if (!own || tutti_version_compare(version, own) < 0) {
        tutti_note(f, TUTTI_INFO,
                   "driver %s runs CUDA %s, but %s compile its PTX: build with -arch for your GPU, "
                   "as `tutti flags` does",
                   version, cuda, own ? "can't" : "may not");
    }
}

static void advise_on_gpudirect(const json_t *facts, const struct tutti_set *set, json_t *f)
{
    (void)set;
    if (!tutti_has_rdma_adapter(facts) || !*tutti_driver_version(facts) ||
        tutti_yes(facts, "driver.peermem") || tutti_yes(facts, "driver.open"))
        return;
    tutti_note(f, TUTTI_INFO, "GPUDirect RDMA needs nvidia-peermem, or the open kernel modules");
    tutti_fix(f, "sudo modprobe nvidia-peermem    # reinstall the GPU's driver if OFED came later");
}

static void fabric_manager(const json_t *facts, const struct tutti_set *set, json_t *f)
{
    (void)set;
    if (!on_bus(facts, "nvswitch") || tutti_yes(facts, "driver.fabric_manager") ||
        !tutti_int(facts, "cuda_driver.init"))
        return;
    tutti_note(f, TUTTI_WARN, "NVSwitch needs the fabric manager, at exactly the driver's version");
    tutti_fix(f, "sudo systemctl enable --now nvidia-fabricmanager");
}

/* Whether that method has the set's libraries with that CUDA. If not, `*other` is the nearest set.
 */
static bool advice_offers(const json_t *facts, const struct tutti_set *set,
                          enum tutti_method method, const char *cuda, struct tutti_set *other)
{
    struct tutti_wish wish = {.method = method, .cuda = cuda};
    json_t *unheard = json_array();
    for (int i = 0; i < TUTTI_FAMILIES; i++)
        wish.libraries[i] = set->libraries[i].version ? set->libraries[i].version : TUTTI_NONE;

    *other = (struct tutti_set){0};
    bool found = tutti_resolve(facts, &wish, other, tutti_finding_new(unheard, ""));
    json_decref(unheard);
    return found;
}

/* The flags of a plan that has nvcc and would be accepted, or NULL. */
static const char *flags_for_nvcc(const json_t *facts, const struct tutti_set *set)
{
    const char *cuda = set->cuda->version;
    struct tutti_set other;
    if (advice_offers(facts, set, TUTTI_CONDA, cuda, &other))
        return "--method conda";

    const char *nearest = other.cuda ? other.cuda->version : NULL;
    for (enum tutti_method method = TUTTI_APT; method <= TUTTI_DNF; method++)
        if (advice_offers(facts, set, method, cuda, &other))
            return tutti_text("--method %s", tutti_method_names[method]);

    if (nearest && advice_offers(facts, set, TUTTI_CONDA, nearest, &other))
        return tutti_text("--method conda --cuda %s", nearest);
    return NULL;
}

static void advise_on_compiler(const json_t *facts, const struct tutti_set *set, json_t *f)
{
    if (set->toolkit) {
        tutti_note(f, TUTTI_INFO, "CUDA %s is at %s already, and is used", set->cuda->version,
                   set->toolkit);
    } else if (!tutti_set_has_nvcc(set)) {
        tutti_note(f, TUTTI_WARN,
                   "the wheels of CUDA %s have no nvcc: gcc can build NCCL programs, but kernels "
                   "and NVSHMEM programs can't be built",
                   set->cuda->version);
        const char *flags = flags_for_nvcc(facts, set);
        if (flags)
            tutti_fix(f, "Use %s for a compiler.", flags);
        else
            tutti_fix(f, "Install NVIDIA's toolkit %s yourself, and plan again.",
                      set->cuda->version);
    }
}

static void advise_on_framework(const json_t *facts, const struct tutti_set *set, json_t *f)
{
    const json_t *program = tutti_framework(facts), *python = tutti_get(facts, "programs.python");
    (void)set;
    if (program)
        tutti_note(f, TUTTI_INFO, "the set fits %s %s, whose own packages are left as they are",
                   tutti_str(program, "name"), tutti_str(program, "version"));
    else if (python)
        tutti_note(f, TUTTI_WARN, "%s %s, so it has no say in the set", tutti_str(python, "path"),
                   tutti_yes(python, "runs") ? "has no framework built for CUDA" : "does not run");
}

static void advise_on_libraries(const json_t *facts, const struct tutti_set *set, json_t *f)
{
    enum tutti_source own = tutti_source_of[set->method];
    (void)facts;

    for (int i = 0; i < TUTTI_FAMILIES; i++) {
        const struct tutti_pick *pick = &set->libraries[i];
        const char *name = tutti_families[i]->name;
        if (pick->why_not)
            tutti_note(f, TUTTI_INFO, "%s is left out: %s", name, pick->why_not);
        else if (pick->unlisted)
            tutti_note(f, TUTTI_WARN, "%s %s is newer than our tables, and may not exist or fit",
                       name, pick->version);
        else if (pick->version && pick->source != own)
            tutti_note(f, TUTTI_INFO, "%s %s is NVIDIA's wheel: we know of no whole one in %s",
                       name, pick->version, tutti_source_names[own]);
    }
}

void tutti_advise(const json_t *facts, const struct tutti_set *set, json_t *findings)
{
    static const struct {
        const char *id;
        void (*advise)(const json_t *facts, const struct tutti_set *set, json_t *finding);
    } topics[] = {
        {"rdma-stack", advise_on_rdma},     {"driver", advise_on_driver},
        {"gpudirect", advise_on_gpudirect}, {"fabric-manager", fabric_manager},
        {"nvcc", advise_on_compiler},       {"framework", advise_on_framework},
        {"libraries", advise_on_libraries},
    };

    for (size_t i = 0; i < TUTTI_COUNT(topics); i++) {
        json_t *finding = tutti_finding_new(findings, tutti_text("setup-%s", topics[i].id));
        topics[i].advise(facts, set, finding);
        if (tutti_finding_verdict(finding) == TUTTI_SKIP)
            json_array_remove(findings, json_array_size(findings) - 1);
    }
}
