#include "verify/speed.h"

#include "machine/pci.h"
#include "rules/bandwidth.h"

#include <math.h>
#include <strings.h>

/* Shares of a PCIe link's nominal speed. A healthy copy gets about three quarters. Half is what the
 * generation before, or half the lanes, can't reach. */
#define SLOW_COPY 0.5
#define BROKEN_COPY 0.125
/* Of the GPU's own copy rate, for ranks that share it. */
#define SLOW_SHARING 0.25

/* GT/s of each generation. */
static const double transfer_rates[] = {0, 2.5, 5, 8, 16, 32, 64};

static const json_t *gpu_at(const json_t *facts, const char *bus_id)
{
    for (TUTTI_EACH(gpu, facts, "nvml.gpus"))
        if (*bus_id && !strcasecmp(tutti_str(gpu, "bus_id"), bus_id))
            return gpu;
    return NULL;
}

static tutti_verdict verdict_on_copy(double share)
{
    if (share < BROKEN_COPY)
        return TUTTI_FAIL;
    return share < SLOW_COPY ? TUTTI_WARN : TUTTI_PASS;
}

/* The generation is the best that the slot allows, since an idle GPU drops to the first. */
static void note_copy(const json_t *facts, const json_t *copy, json_t *f)
{
    const json_t *gpu = gpu_at(facts, tutti_str(copy, "bus_id"));
    long long generation = tutti_int(gpu, "pcie_slot_generation"),
              lanes = tutti_int(gpu, "pcie_width");

    double speed = tutti_real(copy, "to_gpu");
    const char *seen =
        tutti_text("GPU %lld takes %.1f GB/s from the host", tutti_int(copy, "index"), speed);
    if (!tutti_yes(copy, "intact")) {
        tutti_note(f, TUTTI_FAIL, "data came back damaged from GPU %lld", tutti_int(copy, "index"));
        tutti_fix(f, "sudo dmesg | grep -E 'Xid|AER|DMAR'    # a failing GPU, link or IOMMU");
    } else if (tutti_int(copy, "bytes") < TUTTI_LEAST_JUDGED_BYTES) {
        tutti_note(f, TUTTI_INFO, "%s, in copies too small to judge", seen);
    } else if (generation < 1 || generation >= (long long)TUTTI_COUNT(transfer_rates) ||
               lanes < 1) {
        tutti_note(f, TUTTI_INFO, "%s, over a link whose speed is not known", seen);
    } else {
        double link = tutti_pci_bandwidth(transfer_rates[generation], lanes), share = speed / link;
        tutti_note(f, verdict_on_copy(share), "%s: %.0f%% of the %.0f of PCIe %lld x%lld", seen,
                   100 * share, link, generation, lanes);
        if (share >= SLOW_COPY)
            return;
        tutti_why(f, "The link may have trained to a lower generation, a switch above it may be "
                     "narrower, or the memory is on a far NUMA node or busy with another job.");
        tutti_fix(f, "tutti topo; nvidia-smi -q | grep -A12 'GPU Link Info'    # while it copies");
    }
}

void verify_judge_copies(const json_t *facts, const json_t *copies, json_t *finding)
{
    for (TUTTI_EACH(copy, copies, ""))
        note_copy(facts, copy, finding);
    for (TUTTI_EACH(copy, copies, ""))
        tutti_cite(finding, "GPU %lld: %.1f GB/s to it, %.1f from it, %.0f within it",
                   tutti_int(copy, "index"), tutti_real(copy, "to_gpu"),
                   tutti_real(copy, "from_gpu"), tutti_real(copy, "within"));
}

/* Each rank's buffer is read once and written once, as if it were copied. */
static double judge_sharing(const struct verify_target *target, double size, double busbw,
                            double within, const char *seen, json_t *f)
{
    double limit = within / target->ranks * 2 * (target->ranks - 1) / target->ranks;
    bool slow = busbw < SLOW_SHARING * limit;
    tutti_note(f, slow ? TUTTI_WARN : TUTTI_PASS,
               "%s; at %s that is %.0f%% of the GPU's own copy rate", seen, tutti_size_text(size),
               100 * busbw / limit);
    if (slow)
        tutti_fix(f, "nvidia-smi    # is another job on the GPU? Is TUTTI_ZERO_COPY off?");
    return limit;
}

static double judge_links(const struct verify_target *target, const json_t *sweep, double size,
                          double busbw, json_t *f)
{
    const json_t *device = json_array_get(tutti_get(sweep, "config.devices"), 0);
    double mark =
        tutti_note_all_reduce(tutti_str(device, "device_info"), target->ranks, size, busbw, f);

    if (!target->nvidia && tutti_finding_verdict(f) <= TUTTI_WARN) {
        tutti_put_str(f, "status", tutti_verdict_names[TUTTI_WARN]);
        tutti_why(f,
                  "The marks are those of NVIDIA's NCCL, and Tutti's may be slower between GPUs.");
        tutti_fix(f, "tutti verify --lib nvidia    # judges the hardware");
    }

    return mark;
}

double verify_judge_sweep(const struct verify_target *target, const json_t *sweep,
                          const json_t *copies, json_t *f)
{
    long long rows = tutti_len(sweep, "results");
    const json_t *first = json_array_get(tutti_get(sweep, "results"), 0);
    const json_t *last = json_array_get(tutti_get(sweep, "results"), rows - 1);
    double size = tutti_real(last, "size"),
           within = tutti_real(json_array_get(copies, 0), "within");
    double busbw =
        fmax(tutti_real(last, "out_of_place.bus_bw"), tutti_real(last, "in_place.bus_bw"));
    const char *seen =
        tutti_text("%s gives the right values at %s, with %s", verify_target_name(target),
                   tutti_plural(rows, "size"), verify_target_layout(target));
    double mark = 0;
    if (target->ranks == 1) {
        tutti_note(f, TUTTI_INFO, "%s, since the GPU takes only one process; nothing was sent",
                   seen);
    } else if (target->gpus && !verify_target_shares(target)) {
        mark = judge_links(target, sweep, size, busbw, f);
        tutti_cite(f, "%s", seen);
    } else if (target->gpus == 1 && !target->nvidia && within > 0 &&
               size >= TUTTI_LEAST_JUDGED_BYTES) {
        mark = judge_sharing(target, size, busbw, within, seen, f);
    } else {
        tutti_note(f, TUTTI_PASS, "%s; its speed is not judged, since %s", seen,
                   target->gpus ? "the ranks share a GPU" : "the marks are for GPUs");
    }

    tutti_cite(f, "%.1f us at %s, and a bus bandwidth of %.2f GB/s at %s",
               fmin(tutti_real(first, "out_of_place.time"), tutti_real(first, "in_place.time")),
               tutti_size_text(tutti_real(first, "size")), busbw, tutti_size_text(size));
    return mark;
}
