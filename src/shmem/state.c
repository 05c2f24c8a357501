#include "shmem/job.h"

struct shmem_job tutti_shmem_job = {.comms_lock = PTHREAD_MUTEX_INITIALIZER};

/* This library has its own copy of the core, whose messages speak of PEs from the start. */
__attribute__((constructor)) static void job_choose_noun(void)
{
    tutti_rank_noun = "PE";
}
