/* Init and finalize. */
#include "shmem/gpu.h"

#include "base/parse.h"

#include <stdlib.h>

static struct shmem_job *const job = &tutti_shmem_job;

/* What queries see outside a job, as with NVIDIA's library: no PEs before the first, and then the
 * last one's numbers and predefined teams. */
static struct tutti_shmem_directory idle_directory;
static struct tutti_shmem_view idle_view = {.directory = &idle_directory};

const struct tutti_shmem_view *tutti_shmem_view_of(struct tutti_shmem_caller here)
{
    if (!job->inits && !job->is_inherited)
        return &idle_view;

    shmem_require_init(here.call);
    return &job->view;
}

int tutti_shmem_stage(void)
{
    if (!job->inits)
        return idle_view.pes ? NVSHMEM_STATUS_IS_BOOTSTRAPPED : NVSHMEM_STATUS_NOT_INITIALIZED;
    return job->has_heap ? NVSHMEM_STATUS_IS_INITIALIZED : NVSHMEM_STATUS_IS_BOOTSTRAPPED;
}

static uint64_t job_read_symmetric_size(const char *call)
{
    const char *text = getenv("NVSHMEM_SYMMETRIC_SIZE");
    uint64_t bytes;

    if (!text || !*text)
        return UINT64_MAX;
    if (!tutti_parse_size(text, &bytes) || !bytes || bytes >> 60)
        tutti_shmem_fail(call, "NVSHMEM_SYMMETRIC_SIZE must be a size, such as 4096, 512M or 1.5G");
    return bytes;
}

int tuttiShmemPrepareLaunch(const char *call)
{
    shmem_require_init(call);
    shmem_place_heap(call);
    shmem_modules_publish(call, NULL);
    return job->gpu_sharers;
}

bool tutti_shmem_nest(const char *call)
{
    if (job->is_inherited)
        shmem_require_init(call);
    return job->inits && ++job->inits;
}

void tutti_shmem_ask_for_threads(void)
{
    if (!job->inits)
        job->rma.has_threads = true;
}

bool tutti_shmem_has_threads(void)
{
    return job->rma.has_threads;
}

static void check_place(const char *call, int pe, int pes)
{
    if (pes < 1 || pes > TUTTI_SHMEM_MAX_PES)
        tutti_shmem_fail(call, "the number of PEs is %d, and must be 1 to %d", pes,
                         TUTTI_SHMEM_MAX_PES);
    if (pe < 0 || pe >= pes)
        tutti_shmem_fail(call, "PE %d is not in 0 to %d", pe, pes - 1);
}

void tutti_shmem_start(const char *call, const struct tutti_id *id, int pe, int pes,
                       const struct tutti_launcher *launcher)
{
    check_place(call, pe, pes);
    job->view = (struct tutti_shmem_view){
        .pe = pe, .pes = pes, .directory = &job->directory, .device_error = shmem_device_error()};
    job->has_launcher = launcher;
    if (launcher)
        job->launcher = *launcher;
    shmem_comms_open_first(call, id);
    shmem_teams_open(call);
    job->rma.node = shmem_world_node();
    job->inits = 1;
    job->symmetric_size = job_read_symmetric_size(call);
    shmem_monitor_start(call);

    /* CUDA is started to count the GPUs only in a program that was written for it. */
    int gpus = shmem_modules_exist() || tutti_driver_in_use(true) ? shmem_gpu_count() : 0;
    shmem_teams_define_nodes(call, (int)shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_INIT,
                                                              job->symmetric_size,
                                                              gpus && gpus < pes ? gpus : pes));
    job->rma.has_threads =
        !shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_BARRIER, 0, !job->rma.has_threads);
    shmem_comms_prepare_for_threads(call);
    if (tutti_node_spans_hosts(shmem_world_node()))
        shmem_remote_connect(call);
    tutti_shmem_barrier(shmem_from_host(call), NVSHMEM_TEAM_WORLD);
}

/* A PE frees its heap only once the others have unmapped it. */
static void release_heap(const char *call)
{
    shmem_segments_unmap();
    shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_FINALIZE, 0, 0);
    shmem_heap_close();
    shmem_segments_free();
}

void tutti_shmem_stop(const char *call)
{
    /* A child also inherits the exit handler that finalizes. */
    if (job->is_inherited)
        return;

    shmem_require_init(call);
    if (job->inits > 1) {
        job->inits--;
        return;
    }

    if (shmem_on_gpu())
        shmem_gpu_drain(call);
    shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_FINALIZE, 0, 0);
    tutti_rma_remote_close(&job->rma.remote);
    tutti_shmem_unregister_all_local();
    shmem_modules_withdraw();
    if (job->has_heap)
        release_heap(call);
    shmem_monitor_stop();

    idle_view.pe = job->view.pe;
    idle_view.pes = job->view.pes;
    memcpy(idle_directory.teams, job->directory.teams,
           SHMEM_PREDEFINED_TEAMS * sizeof(*idle_directory.teams));
    shmem_teams_close();
    if (shmem_on_gpu())
        shmem_gpu_close();
    if (job->has_launcher)
        tutti_launcher_close(&job->launcher);
    job->has_launcher = false;
    job->has_heap = false;
    memset(job->cannot_map, 0, sizeof(job->cannot_map));
    memset(job->directory.lacks_atomics, 0, sizeof(job->directory.lacks_atomics));
    job->rma.has_threads = false;
    job->inits = job->view.pes = 0;
}
