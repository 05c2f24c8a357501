/* An executable with a static runtime sees one device, so it can't select its local rank's. If the
 * user has only asked for ranks, each such rank is made a node of its own, which has one GPU. That
 * is done here and not by `tutti run`, which may have started a script. */
#include "virtual/job.h"
#include "virtual/modules.h"

#include <stdlib.h>
#include <string.h>

static void rank_become_node(const char *rank, const char *ranks, const char *local_rank)
{
    setenv(VIRTUAL_VISIBLE_DEVICES, local_rank, 0);
    setenv("GROUP_RANK", rank, 1);
    setenv("GROUP_WORLD_SIZE", ranks, 1);
    setenv("LOCAL_RANK", "0", 1);
    setenv("LOCAL_WORLD_SIZE", "1", 1);

    virtual_job_say("%s has CUDA's runtime linked in statically and sees one GPU, so each rank is "
                    "presented as its own node: code guarded by `local_rank == 0` runs on every "
                    "rank. Build it with `nvcc -cudart shared` to avoid that",
                    virtual_module_name(""));
}

/* This also opens the job's table while the environment is still as the process got it. */
__attribute__((constructor)) static void program_start(void)
{
    const struct virtual_table *table = virtual_job_table_quietly();
    const char *rank = getenv("RANK"), *ranks = getenv("WORLD_SIZE");
    const char *local_rank = getenv("LOCAL_RANK"), *local_ranks = getenv("LOCAL_WORLD_SIZE");

    if (!table || !table->layout.is_implicit || !rank || !ranks || !local_rank || !local_ranks)
        return;
    if (strcmp(local_ranks, "1") != 0 && virtual_module_has_runtime(""))
        rank_become_node(rank, ranks, local_rank);
}
