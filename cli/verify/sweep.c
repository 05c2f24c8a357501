/* The validated all-reduce sweep. */
#include "report/curves.h"
#include "rules/bandwidth.h"
#include "verify/benchmark.h"
#include "verify/blame.h"
#include "verify/speed.h"
#include "verify/steps.h"

enum {
    FACTOR = 4,
    FIRST_BYTES = 8,
    MOST_BYTES_TOGETHER = 256 << 20, /* of ranks that share their memory */
};

/* Large enough to judge where there is a mark, and otherwise quick. NVIDIA's ranks take turns on a
 * GPU that they share, at milliseconds for each operation. */
static struct verify_benchmark sweep_plan(const struct verify_run *run,
                                          const struct verify_target *target)
{
    bool shares = verify_target_shares(target);
    bool apart = target->gpus && !shares, take_turns = shares && target->nvidia;
    size_t last = 32 << 20;

    if (apart)
        last = 512 << 20;
    else if (shares && !take_turns)
        last = 128 << 20;

    while (!apart && last * target->ranks > MOST_BYTES_TOGETHER)
        last /= FACTOR;

    last = run->max_bytes ? run->max_bytes : last;
    struct verify_benchmark benchmark = {
        .name = "all_reduce",
        .type = "float",
        .min_bytes = last,
        .max_bytes = last,
        .factor = FACTOR,
        .rounds = take_turns ? 5 : 20,
    };
    while (benchmark.min_bytes / FACTOR >= FIRST_BYTES)
        benchmark.min_bytes /= FACTOR;

    return benchmark;
}

static void add_curves(json_t *report, const struct verify_target *target, const json_t *sweep,
                       double mark)
{
    json_t *curves =
        tutti_curves_new(report, tutti_text("all_reduce, %s", verify_target_layout(target)));
    tutti_curves_fact(curves, "Library", verify_target_name(target));
    if (mark > 0)
        tutti_curves_mark(curves,
                          verify_target_shares(target) ? "the GPU's copy rate"
                                                       : "healthy at the last size",
                          mark);

    for (TUTTI_EACH(row, sweep, "results")) {
        tutti_curves_add_point(tutti_curves_series(curves, "out of place"), tutti_int(row, "size"),
                               tutti_real(row, "out_of_place.time"),
                               tutti_real(row, "out_of_place.bus_bw"));
        tutti_curves_add_point(tutti_curves_series(curves, "in place"), tutti_int(row, "size"),
                               tutti_real(row, "in_place.time"),
                               tutti_real(row, "in_place.bus_bw"));
    }
}

void verify_all_reduce(struct verify_run *run, json_t *record, json_t *finding)
{
    struct verify_target target = verify_choose(run, &tutti_nccl_family);
    struct verify_benchmark benchmark = sweep_plan(run, &target);
    struct verify_task task = {"all-reduce", .limit = run->seconds};
    const json_t *copy_step = tutti_find(tutti_get(run->report, "steps"), "id", "copy-speed");
    json_t *sweep;
    tutti_error err;
    if (!verify_has_library(&target, finding))
        return;
    if (target.nvidia && !target.gpus) {
        tutti_note(finding, TUTTI_FAIL, "there is no GPU to run NVIDIA's NCCL on");
        tutti_fix(finding,
                  "Leave out --lib to test Tutti's. To only compile against NVIDIA's, name the "
                  "steps nccl-program and nvshmem-program.");
        return;
    }

    if (!verify_benchmark_run(&run->scratch, &target, &benchmark, &task, &sweep, &err))
        add_curves(run->report, &target, sweep,
                   verify_judge_sweep(&target, sweep, tutti_get(copy_step, "copies"), finding));
    else
        verify_blame(finding, tutti_text("the sweep on %s", verify_target_name(&target)), &task,
                     &err);

    if (target.nvidia && tutti_int(sweep, "out_of_bounds.count") > 0)
        tutti_advise_wrong_values(finding);
    if (*tutti_str(sweep, "set_for_sharing"))
        tutti_cite(finding, "so that the ranks may share a GPU: %s",
                   tutti_str(sweep, "set_for_sharing"));
    verify_describe(&target, record, finding);
    json_decref(sweep);
}
