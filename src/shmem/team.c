/* Teams. A handle is an index that is the same on all members, so that their kernels agree on which
 * flags are the team's. */
#include "shmem/gpu.h"

#include <stdlib.h>

enum {
    PREDEFINED = NVSHMEMX_TEAM_SAME_MYPE_NODE + 1
};

static struct shmem_job *const job = &tutti_shmem_job;

static void set_team(const char *call, nvshmem_team_t handle, struct tutti_shmem_team team)
{
    for (int place = 0; place < team.size; place++)
        team.spans_hosts |= !tutti_rank_map_is_local(&shmem_world_node()->rank_map,
                                                     tutti_shmem_member(&team, place));
    job->directory.teams[handle] = team;
    if (shmem_on_gpu())
        shmem_gpu_mirror(call, &job->directory.teams[handle], sizeof(team));
}

void shmem_teams_open(const char *call)
{
    const struct tutti_shmem_view *view = &job->view;

    set_team(call, NVSHMEM_TEAM_WORLD, (struct tutti_shmem_team){0, 1, view->pes, .own = view->pe});
}

/* A team is evenly spaced, and a launcher may place PEs anyhow. So those that have the same key as
 * `pe` are cut into even runs of at most `most`, from the lowest on, and this is the run of `pe`.
 */
static struct tutti_shmem_team run_of(const uint16_t *keys, int pe, int most)
{
    struct tutti_shmem_team run = {0};
    for (int other = 0; other < job->view.pes; other++) {
        if (keys[other] != keys[pe])
            continue;

        const bool breaks =
            run.size == most || (run.size > 1 && other != tutti_shmem_member(&run, run.size));
        if (breaks && other > pe)
            break;

        if (breaks || !run.size)
            run = (struct tutti_shmem_team){other, .stride = 1};
        else if (run.size == 1)
            run.stride = other - run.start;

        if (other == pe)
            run.own = run.size;
        run.size++;
    }

    return run;
}

void shmem_teams_define_nodes(const char *call, int gpus)
{
    const uint16_t *hosts = shmem_world_node()->rank_map.host_of;
    const int own = job->view.pe, pes = job->view.pes;
    uint16_t node_ranks[TUTTI_SHMEM_MAX_PES] = {0};

    for (int pe = 0; pe < pes; pe++)
        node_ranks[pe] = run_of(hosts, pe, gpus).own;

    set_team(call, NVSHMEM_TEAM_SHARED, run_of(hosts, own, pes));
    set_team(call, NVSHMEMX_TEAM_NODE, run_of(hosts, own, gpus));
    set_team(call, NVSHMEMX_TEAM_SAME_MYPE_NODE, run_of(node_ranks, own, pes));
}

void shmem_teams_close(void)
{
    for (nvshmem_team_t handle = TUTTI_SHMEM_MAX_TEAMS; handle--;)
        shmem_comms_close(handle);
    memset(job->directory.teams, 0, sizeof(job->directory.teams));
}

/* The lowest handle that no PE of `parent` uses. */
static nvshmem_team_t agree_on_handle(const char *call, nvshmem_team_t parent)
{
    uint8_t used[TUTTI_SHMEM_MAX_TEAMS];
    for (nvshmem_team_t handle = 0; handle < TUTTI_SHMEM_MAX_TEAMS; handle++)
        used[handle] = job->directory.teams[handle].size != 0;

    shmem_launch(call, parent, TUTTI_MEMORY_HOST,
                 &(struct tutti_op){.call = {.count = sizeof(used),
                                             .kind = TUTTI_ALL_REDUCE,
                                             .type = TUTTI_uint8,
                                             .redop = TUTTI_OR},
                                    .send = (char *)used,
                                    .recv = (char *)used});
    const uint8_t *unused = memchr(used, 0, sizeof(used));
    return unused ? (nvshmem_team_t)(unused - used) : NVSHMEM_TEAM_INVALID;
}

/* Forming waits for the members, which a call on a stream should not. It takes the current GPU. */
static void form_first_comm(const char *call, nvshmem_team_t handle)
{
    if (!shmem_on_gpu()) {
        shmem_comm(call, handle, TUTTI_MEMORY_HOST);
        return;
    }
    const struct tutti_gpu_scope scope = shmem_gpu_scope_begin(shmem_from_host(call));
    shmem_comm(call, handle, TUTTI_MEMORY_CUDA);
    shmem_gpu_scope_end(call, &scope, 0, false);
}

/* An earlier team may have left counts there. Forming a communicator comes after this, so no member
 * writes the flags before all are clear. */
static void clear_flags(const char *call, nvshmem_team_t handle)
{
    struct tutti_shmem_flags *flags = (struct tutti_shmem_flags *)job->directory.segments[0].base;

    if (job->has_heap)
        shmem_segment_zero(call, flags + handle, sizeof(*flags));
}

bool tutti_shmem_split(const char *call, nvshmem_team_t parent, uint64_t argument,
                       struct tutti_shmem_team members, int contexts, nvshmem_team_t *out)
{
    const struct tutti_shmem_team *above = shmem_team(call, parent);
    const struct tutti_shmem_team team = {tutti_shmem_member(above, members.start),
                                          members.stride * above->stride, members.size,
                                          .own = tutti_shmem_place(&members, above->own)};

    shmem_checked_barrier(call, parent, SHMEM_SPLIT, argument, 0);
    nvshmem_team_t handle = agree_on_handle(call, parent);
    *out = team.own < 0 ? NVSHMEM_TEAM_INVALID : handle;
    if (handle == NVSHMEM_TEAM_INVALID) {
        tutti_shmem_complain(call, "the PEs already have %d teams, which is the most",
                             TUTTI_SHMEM_MAX_TEAMS);
        return false;
    }

    if (team.own >= 0) {
        job->contexts[handle] = contexts;
        set_team(call, handle, team);
        clear_flags(call, handle);
        form_first_comm(call, handle);
    }

    return true;
}

void tutti_shmem_dissolve(const char *call, nvshmem_team_t handle)
{
    shmem_team(call, handle);
    if (handle < PREDEFINED)
        tutti_shmem_fail(call, "a predefined team can't be destroyed");
    shmem_comms_close(handle);
    set_team(call, handle, (struct tutti_shmem_team){0});
}

int tutti_shmem_contexts(const char *call, nvshmem_team_t handle)
{
    shmem_team(call, handle);
    return handle < PREDEFINED ? 1 : job->contexts[handle];
}
