/* The suite for NVSHMEM's interface: the library, the heap, and synchronising through it. */
#include "bench/shmem.h"

#include "base/paths.h"
#include "bench/one_sided.h"

#include <dlfcn.h>

_Static_assert(sizeof(nvshmemx_uniqueid_t) == sizeof(struct bench_id), "an id travels whole");

static tutti_status check_options(const struct bench_options *options, tutti_error *err)
{
    const struct {
        const char *flag;
        bool given;
    } unfit[] = {
        {"-t", options->threads > 1},
        {"-g", options->ranks_per_thread > 1},
        {"-d", options->type != TUTTI_float32},
        {"-o", options->op != TUTTI_SUM},
        {"-r", options->root != 0},
        {"-m", options->aggregated > 1},
        {"-z", options->blocking != BENCH_BACK_TO_BACK},
        {"--alloc", options->alloc == BENCH_ALLOC_NCCL},
        {"--lib", strcmp(options->library, "tutti") != 0},
    };

    for (size_t i = 0; i < sizeof(unfit) / sizeof(*unfit); i++)
        if (unfit[i].given)
            return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                              "%s does not apply to %s, which runs on Tutti's NVSHMEM with one PE "
                              "in each process (--np)",
                              unfit[i].flag, options->benchmark->name);

    return TUTTI_OK;
}

static tutti_status shmem_suite_load(struct bench_job *job, tutti_error *err)
{
    static char path[PATH_MAX + sizeof(TUTTI_SHMEM_SONAME)];
    const char *missing = NULL;
    if (check_options(&job->options, err) || tutti_own_library(path, err))
        return err->status;

    memcpy(strrchr(path, '/') + 1, TUTTI_SHMEM_SONAME, sizeof(TUTTI_SHMEM_SONAME));
    void *handle = dlopen(path, RTLD_NOW);
    if (!handle)
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, "%s", dlerror());

#define X(name) missing = (bench_shmem.name = dlsym(handle, #name)) ? missing : #name;
    BENCH_SHMEM_CALLS(X)
#undef X
    if (missing)
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, "%s has no %s", path, missing);

    job->library = (struct bench_library){.path = path, .release = TUTTI_VERSION};
    return TUTTI_OK;
}

static void shmem_suite_require(struct bench_worker *worker, int result)
{
    if (result)
        bench_require(
            worker, tutti_fail(&worker->err, TUTTI_E_INTERNAL, 0, "NVSHMEM gave error %d", result));
}

static void make_id(struct bench_worker *worker, struct bench_id *id)
{
    bench_worker_announce(worker, "nvshmemx_get_uniqueid");
    shmem_suite_require(worker, bench_shmem.nvshmemx_get_uniqueid((nvshmemx_uniqueid_t *)id));
}

/* The first allocation ends init: it puts the heap on the current GPU, if there is one. */
static void shmem_suite_join(struct bench_worker *worker, const struct bench_id *id)
{
    const struct bench_options *options = &worker->job->options;
    struct bench_rank *pe = bench_select(worker, 0);
    nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;

    bench_worker_announce(worker, "nvshmemx_init_attr");
    shmem_suite_require(
        worker, bench_shmem.nvshmemx_set_attr_uniqueid_args(
                    pe->call.rank, pe->call.ranks, (const nvshmemx_uniqueid_t *)id, &attributes));
    shmem_suite_require(worker,
                        bench_shmem.nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes));
    bench_worker_announce(worker, "nvshmem_malloc");
    pe->send = bench_shmem.nvshmem_malloc(bench_buffer_size(options));
    pe->receive = bench_shmem.nvshmem_malloc(bench_buffer_size(options));
    pe->scratch =
        bench_shmem.nvshmem_malloc(sizeof(struct bench_rank_facts) + bench_scratch_size(options));
    shmem_suite_require(worker,
                        pe->send && pe->receive && pe->scratch ? 0 : NVSHMEMX_ERROR_OUT_OF_MEMORY);
}

static void shmem_suite_leave(struct bench_worker *worker)
{
    const struct bench_rank *pe = bench_select(worker, 0);
    bench_worker_announce(worker, "nvshmem_finalize");
    bench_shmem.nvshmem_free(pe->scratch);
    bench_shmem.nvshmem_free(pe->receive);
    bench_shmem.nvshmem_free(pe->send);
    bench_shmem.nvshmem_finalize();
}

static double shmem_suite_combine(struct bench_worker *worker, double value, bench_combination how)
{
    double *own = (double *)worker->ranks[0].scratch, *result = own + 1;
    __typeof__(nvshmem_double_sum_reduce) *reduce = bench_shmem.nvshmem_double_sum_reduce;
    if (how == BENCH_LEAST)
        reduce = bench_shmem.nvshmem_double_min_reduce;
    else if (how == BENCH_MOST)
        reduce = bench_shmem.nvshmem_double_max_reduce;

    bench_copy(worker, 0, own, &value, sizeof(value));
    shmem_suite_require(worker, reduce(NVSHMEM_TEAM_WORLD, result, own, 1));
    bench_copy(worker, 0, &value, result, sizeof(value));
    return value;
}

static void gather_facts(struct bench_worker *worker)
{
    struct bench_rank_facts *facts = worker->job->shared->ranks;
    char *own = worker->ranks[0].scratch, *all = own + sizeof(*facts);
    bench_copy(worker, 0, own, &facts[worker->first_rank], sizeof(*facts));
    shmem_suite_require(
        worker, bench_shmem.nvshmem_fcollectmem(NVSHMEM_TEAM_WORLD, all, own, sizeof(*facts)));
    bench_copy(worker, 0, facts, all, bench_scratch_size(&worker->job->options));
}

const struct bench_suite bench_one_sided = {
    .load = shmem_suite_load,
    .make_id = make_id,
    .join = shmem_suite_join,
    .sweep = bench_one_sided_sweep,
    .leave = shmem_suite_leave,
    .combine = shmem_suite_combine,
    .gather_facts = gather_facts,
};
