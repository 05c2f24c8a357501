#include "shmem/job.h"

struct shmem_job tutti_shmem_job = {.comms_lock = PTHREAD_MUTEX_INITIALIZER};

/* The child has neither the job's mappings nor its threads. Its calls are refused as they are after
 * a finalize. */
static void job_forget_in_child(void)
{
    if (!tutti_shmem_job.inits)
        return;

    tutti_shmem_job.is_inherited = true;
    tutti_shmem_job.inits = tutti_shmem_job.view.pes = 0;
    tutti_shmem_job.directory.segment_count = 0;
    tutti_shmem_job.comms[NVSHMEM_TEAM_WORLD][TUTTI_MEMORY_HOST] = NULL;
}

__attribute__((constructor)) static void job_watch_forks(void)
{
    pthread_atfork(NULL, NULL, job_forget_in_child);
}

/* This library has its own copy of the core, whose messages speak of PEs from the start. */
__attribute__((constructor)) static void job_choose_noun(void)
{
    tutti_rank_noun = "PE";
}
