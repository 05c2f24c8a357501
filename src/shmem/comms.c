/* The teams' communicators. */
#include "shmem/gpu.h"

#include "comm/group.h"
#include "comm/handle.h"

#include <stdio.h>

static struct shmem_job *const job = &tutti_shmem_job;

const struct tutti_shmem_team *shmem_team(const char *call, nvshmem_team_t handle)
{
    const struct tutti_shmem_team *team = tutti_shmem_team_of(&job->directory, handle);

    if (!team)
        shmem_refuse(call, TUTTI_SHMEM_BAD_TEAM, handle);
    return team;
}

void shmem_team_set(const char *call, nvshmem_team_t handle, struct tutti_shmem_team team)
{
    for (int place = 0; place < team.size; place++) {
        const int pe = tutti_shmem_member(&team, place);
        team.has_unmapped |= !tutti_rank_map_is_local(&shmem_world_node()->rank_map, pe);
        for (int other = 0; other < team.size; other++)
            team.has_unmapped |= job->cannot_map[pe][tutti_shmem_member(&team, other)];
    }

    job->directory.teams[handle] = team;
    if (shmem_on_gpu())
        shmem_gpu_mirror(call, &job->directory.teams[handle], sizeof(team));
}

static struct tutti_comm *comms_exchange(nvshmem_team_t handle, tutti_memory memory,
                                         struct tutti_comm *comm)
{
    pthread_mutex_lock(&job->comms_lock);
    struct tutti_comm *before = job->comms[handle][memory];
    job->comms[handle][memory] = comm;
    pthread_mutex_unlock(&job->comms_lock);
    return before;
}

void shmem_comms_open_first(const char *call, const struct tutti_id *id)
{
    const struct tutti_comm_options options = {.blocking = true,
                                               .is_for_host_memory = true,
                                               .prints_own_failure = true,
                                               .name = "NVSHMEM",
                                               .init_call = call,
                                               .has_job_rank = true,
                                               .job_rank = job->view.pe};
    struct tutti_comm *world;
    tutti_error err;

    if (tutti_comm_create(id, job->view.pe, job->view.pes, -1, &options, &world, &err) ||
        tutti_group_submit_init(&world, &err))
        shmem_fail_with_team(call, NVSHMEM_TEAM_WORLD, &err);
    comms_exchange(NVSHMEM_TEAM_WORLD, TUTTI_MEMORY_HOST, world);
}

/* Only the members take part, and none returns before all have called. */
static void comms_form(const char *call, nvshmem_team_t handle, tutti_memory memory)
{
    const struct tutti_shmem_team *team = shmem_team(call, handle);
    struct tutti_comm *child = NULL;
    struct tutti_async_call shrink = {
        .run = tutti_async_shrink,
        .comm = shmem_first_comm(),
        .name = call,
        .rank_list = {.size = team->size, .own = team->own},
        .options = {.blocking = true, .is_for_host_memory = memory == TUTTI_MEMORY_HOST},
        .child = &child};
    tutti_error err;

    snprintf(shrink.options.name, sizeof(shrink.options.name), "NVSHMEM team %d", handle);
    for (int place = 0; place < team->size; place++)
        shrink.rank_list.ranks[place] = tutti_shmem_member(team, place);

    if (tutti_group_submit_async(&shrink, &err))
        shmem_fail_with_team(call, NVSHMEM_TEAM_WORLD, &err);
    comms_exchange(handle, memory, child);
}

struct tutti_comm *shmem_comm(const char *call, nvshmem_team_t handle, tutti_memory memory)
{
    if (!job->comms[handle][memory])
        comms_form(call, handle, memory);
    return job->comms[handle][memory];
}

/* Forming waits for the members, which a call on a stream should not. It takes the current GPU. */
void shmem_comms_prepare(const char *call, nvshmem_team_t handle)
{
    if (!shmem_on_gpu() || job->rma.has_threads)
        shmem_comm(call, handle, TUTTI_MEMORY_HOST);
    if (!shmem_on_gpu())
        return;

    const struct tutti_gpu_scope scope = shmem_gpu_scope_begin(shmem_from_host(call));
    shmem_comm(call, handle, TUTTI_MEMORY_CUDA);
    shmem_gpu_scope_end(call, &scope, 0, false);
}

void shmem_comms_prepare_for_threads(const char *call)
{
    for (nvshmem_team_t handle = 0; handle < TUTTI_SHMEM_MAX_TEAMS; handle++) {
        if (job->rma.has_threads && job->directory.teams[handle].size)
            shmem_comms_prepare(call, handle);
    }
}

void shmem_comms_close(nvshmem_team_t handle)
{
    tutti_error ignored;

    for (int memory = TUTTI_MEMORY_COUNT - 1; memory >= 0; memory--) {
        struct tutti_comm *comm = comms_exchange(handle, memory, NULL);
        if (comm && !tutti_handle_enter(comm, &ignored))
            tutti_comm_close(comm, TUTTI_DRAIN);
    }
}
