#include "bench/options.h"
#include "commands/commands.h"
#include "machine/machine.h"
#include "report/diagnosis.h"
#include "tune/summary.h"

struct options {
    struct tutti_output output;
    size_t min_bytes, max_bytes;
    int factor, type, ranks, maker, budget, percent, timeout;
    const char *file, *python;
};

/* The last is another name for NVIDIA's, as in `tutti bench`. */
static const char *const makers[] = {
    [TUTTI_OURS] = "tutti", [TUTTI_NVIDIA] = "nvidia", "nccl", NULL};

#define AS(kind, member) TUTTI_FLAG_##kind, offsetof(struct options, member)

static const struct tutti_flag flags[] = {
    {'b', "minbytes", AS(BYTES, min_bytes), NULL, "First size (64K)", .smallest = 1},
    {'e', "maxbytes", AS(BYTES, max_bytes), NULL, "Last size (64M)", .smallest = 1},
    {'f', "stepfactor", AS(NUMBER, factor), "4", "Multiply by this to get the next size",
     .smallest = 2},
    {'d', "datatype", AS(WORD, type), "float", "Element type", .words = bench_type_names},
    {0, "np", AS(NUMBER, ranks), NULL, "Ranks, each a process (one for each GPU, and at least 2)",
     2, .largest = TUTTI_MAX_RANKS},
    {0, "lib", AS(WORD, maker), .help = "Whose library (NVIDIA's where it can run)",
     .words = makers},
    {0, "python", AS(TEXT, python), .help = "Prefer the NCCL wheel of this interpreter",
     .placeholder = "PATH"},
    {0, "budget", AS(NUMBER, budget), "300", "Seconds to spend at most", 1, .largest = 86400},
    {0, "min-gain", AS(NUMBER, percent), "5", "Percent by which a setting must be faster", 1,
     .largest = 1000},
    {0, "timeout", AS(NUMBER, timeout), NULL,
     "Seconds after which a run counts as hung (5 times the first run)", 1, .largest = 86400},
    {0, "output", AS(TEXT, file), "nccl.conf", "The file to write; your lines in it are kept",
     .placeholder = "FILE"},
    TUTTI_OUTPUT_FLAGS(struct options),
    {0},
};

static tutti_status name_benchmark(char **operands, const char **name, tutti_error *err)
{
    const char *names = "";
    *name = *operands ? *operands : "all_reduce";
    if (*operands && operands[1])
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "unexpected argument '%s'", operands[1]);

    for (const struct bench_benchmark *row = bench_benchmarks; row->name; row++) {
        if (row->interface != BENCH_NCCL)
            continue;
        if (tutti_same(*name, row->name))
            return TUTTI_OK;
        names = tutti_join(names, row->name);
    }

    return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "there is no collective '%.64s'; there are %s",
                      *name, names);
}

/* A size that is not given makes way for one that is. */
static tutti_status describe_benchmark(const struct options *o, char **operands,
                                       struct verify_benchmark *b, tutti_error *err)
{
    size_t first = 64 << 10, last = 64 << 20;
    if (o->min_bytes)
        first = o->min_bytes;
    else if (o->max_bytes && o->max_bytes < first)
        first = o->max_bytes;

    if (o->max_bytes)
        last = o->max_bytes;
    else if (first > last)
        last = first;

    if (first > last)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "the first size (-b, %zu bytes) is above the last (-e, %zu bytes)", first,
                          last);
    if (o->type == BENCH_ALL_TYPES)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "-d (--datatype): name one type, not all");

    *b = (struct verify_benchmark){NULL, bench_type_names[o->type], first, first,
                                   .factor = o->factor};

    while (b->max_bytes <= last / o->factor)
        b->max_bytes *= o->factor;
    return name_benchmark(operands, &b->name, err);
}

static tutti_status choose_target(const struct options *o, const json_t *facts,
                                  struct tune_workload *workload, tutti_error *err)
{
    enum tutti_maker maker = o->maker > TUTTI_NVIDIA ? TUTTI_NVIDIA : o->maker;
    struct verify_target target = verify_target_choose(facts, &tutti_nccl_family, maker, o->ranks);
    if (target.nvidia && !target.gpus)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "NVIDIA's NCCL needs a GPU, and CUDA finds none");
    if (target.nvidia && !target.path)
        return tutti_fail(
            err, TUTTI_E_ARGUMENT, 0,
            "found no NCCL of NVIDIA's; set NCCL_HOME, or let `tutti setup` install one");
    if (target.ranks == 1)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "the only GPU is in exclusive mode, so it can't hold two ranks");

    workload->target = target;
    workload->nvlink = tutti_len(facts, "nvml.gpus");

    for (TUTTI_EACH(gpu, facts, "nvml.gpus"))
        workload->nvlink &= tutti_yes(json_array_get(tutti_get(gpu, "nvlinks"), 0), "switch");
    return TUTTI_OK;
}

static tutti_status tune_run(void *options, char **operands, json_t *report, tutti_error *err)
{
    struct options *o = options;
    struct tune_session session = {
        .output = o->file,
        .timeout = o->timeout,
        .search = {.budget = o->budget, .least_gain = 1 + o->percent / 100.0},
        .findings = tutti_get(report, "findings"),
    };
    if (tutti_output_check(&o->output, &o->file, 1, err) ||
        describe_benchmark(o, operands, &session.workload.benchmark, err))
        return err->status;
    if (tutti_python_check(o->python, err))
        return err->status;

    json_t *facts = tutti_machine_collect(&(struct tutti_request){
        "", .python = o->python, .seconds = TUTTI_PROBE_SECONDS,
        .sections = TUTTI_LIST("cuda_driver", "nvml", "cuda", "libraries", "programs")});
    bool failed =
        choose_target(o, facts, &session.workload, err) || tune_session_run(&session, err);
    if (!failed)
        tune_summarise(&session, report);
    tune_session_free(&session);
    json_decref(facts);
    return failed ? err->status : TUTTI_OK;
}

int tutti_tune(int argc, char **argv)
{
    static const struct tutti_diagnosis command = {"tune",
                                                   "Usage: tutti tune [COLLECTIVE] [FLAGS]\n\n"
                                                   "Tries NCCL's algorithms, protocols, channels "
                                                   "and buffers, or Tutti's thresholds, on one of\n"
                                                   "the collectives of `tutti bench` (all_reduce). "
                                                   "It writes an nccl.conf only for a gain that\n"
                                                   "holds when measured again.\n",
                                                   flags, tune_run};
    struct options options = {.maker = TUTTI_ANY_MAKER};
    return tutti_diagnose(&command, argc, argv, &options, &options.output);
}
