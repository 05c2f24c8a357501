/* Init, finalize, and the choice between host and GPU memory. */
#include "shmem/job.h"

#include "shmem/gpu.h"

#include <ctype.h>
#include <stdlib.h>

struct shmem_job tutti_shmem_job = {.comms_lock = PTHREAD_MUTEX_INITIALIZER};
static struct shmem_job *const job = &tutti_shmem_job;

void shmem_require_init(const char *call)
{
    if (!job->inits)
        tutti_shmem_fail(call, "called before nvshmem_init, or after nvshmem_finalize");
}

const struct tutti_shmem_view *tutti_shmem_view_of(struct tutti_shmem_caller here)
{
    shmem_require_init(here.call);
    return &job->view;
}

int tutti_shmem_stage(void)
{
    return !job->inits     ? NVSHMEM_STATUS_NOT_INITIALIZED
           : job->heap_ops ? NVSHMEM_STATUS_IS_INITIALIZED
                           : NVSHMEM_STATUS_IS_BOOTSTRAPPED;
}

/* Not strtod(), whose decimal point is the locale's. */
static bool parse_size(const char *text, uint64_t *bytes)
{
    static const char suffixes[] = "kmgt";
    double value = 0, unit = 1;
    bool has_digits = false, has_point = false;
    for (; isdigit((unsigned char)*text) || (*text == '.' && !has_point); text++) {
        if (*text == '.') {
            has_point = true;
            continue;
        }
        has_digits = true;
        value = 10 * value + (*text - '0');
        unit *= has_point ? 10 : 1;
    }
    const char *suffix = *text ? strchr(suffixes, tolower((unsigned char)*text)) : NULL;
    if (suffix) {
        value *= (double)(1ULL << 10 * (suffix - suffixes + 1));
        text += text[1] == 'i' ? 2 : 1;
    }
    text += tolower((unsigned char)*text) == 'b';
    value /= unit;
    if (!has_digits || *text || !(value >= 1 && value < 0x1p60))
        return false;
    *bytes = (uint64_t)value;
    return true;
}

static uint64_t read_heap_limit(const char *call)
{
    const char *text = getenv("NVSHMEM_SYMMETRIC_SIZE");
    uint64_t bytes = UINT64_MAX;
    if (text && *text && !parse_size(text, &bytes))
        tutti_shmem_fail(call, "NVSHMEM_SYMMETRIC_SIZE must be a size, such as 4096, 512M or 1.5G");
    return bytes;
}

void shmem_place_heap(const char *call)
{
    if (job->heap_ops)
        return;
    /* A program with kernels that has chosen no GPU gets the first, as it does from CUDA. */
    int device = shmem_gpu_chosen();
    if (device < 0 && shmem_modules_have_kernels() && shmem_gpu_count())
        device = 0;
    shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_PLACE, device >= 0, 0);
    struct tutti_shmem_view view = job->view;
    if (device >= 0)
        shmem_gpu_open(call, device, &view);
    job->heap_ops = device >= 0 ? &shmem_gpu_heap_ops : &shmem_host_heap_ops;
    for (int pe = 0; pe < view.pes; pe++)
        job->paths[pe] = shmem_is_local(pe) ? job->heap_ops->path : &shmem_remote_path;
    shmem_heap_open(call);
    shmem_modules_publish(call, &view);
    /* An engine's first operation waits for the GPU, which later may be waiting for a peer. */
    if (device >= 0)
        shmem_gpu_barrier(shmem_from_host(call), NVSHMEM_TEAM_WORLD);
}

int tuttiShmemPrepareLaunch(const char *call)
{
    shmem_require_init(call);
    shmem_place_heap(call);
    shmem_modules_publish(call, NULL);
    return shmem_on_gpu() ? shmem_gpu_sharers() : 1;
}

bool tutti_shmem_nest(void)
{
    return job->inits && ++job->inits;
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
    job->view = (struct tutti_shmem_view){pe, pes, &job->directory, shmem_device_error(), false};
    job->has_launcher = launcher;
    if (launcher)
        job->launcher = *launcher;
    shmem_teams_open(call, id);
    job->inits = 1;
    job->heap_limit = read_heap_limit(call);
    job->spans_hosts = shmem_world_node()->rank_map.hosts > 1;
    shmem_monitor_start(call);
    /* CUDA is started to count the GPUs only in a program that was written for it. */
    int gpus = shmem_modules_exist() || tutti_driver_in_use(true) ? shmem_gpu_count() : 0;
    shmem_teams_define_nodes(call, (int)shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_INIT,
                                                              job->heap_limit,
                                                              gpus && gpus < pes ? gpus : pes));
    if (job->spans_hosts)
        shmem_remote_open(call);
    tutti_shmem_barrier(shmem_from_host(call), NVSHMEM_TEAM_WORLD);
}

/* A PE frees its heap only once the others have unmapped it. */
static void release_heap(const char *call)
{
    shmem_modules_withdraw();
    shmem_gpu_stop_helper();
    shmem_unregister_all(call);
    shmem_segments_unmap();
    shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_FINALIZE, 0, 0);
    shmem_heap_close();
    shmem_segments_free();
}

void tutti_shmem_stop(const char *call)
{
    shmem_require_init(call);
    if (job->inits > 1) {
        job->inits--;
        return;
    }
    if (shmem_on_gpu())
        shmem_gpu_drain(call);
    shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_FINALIZE, 0, 0);
    if (job->spans_hosts)
        shmem_remote_close(call);
    if (job->heap_ops)
        release_heap(call);
    shmem_monitor_stop();
    shmem_teams_close();
    if (shmem_on_gpu())
        shmem_gpu_close();
    if (job->has_launcher)
        tutti_launcher_close(&job->launcher);
    job->has_launcher = job->spans_hosts = false;
    job->heap_ops = NULL;
    job->inits = job->view.pes = 0;
}
