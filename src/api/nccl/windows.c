/* Registration, and the legal ways of saying that there is no symmetric memory and no device API.
 * The structures are those of NCCL's nccl_device.h. */
#include "api/nccl/api.h"

#include "comm/handle.h"

struct team {
    int size, rank, stride;
};

/* The fields that every release has. Whatever follows says "not supported" by being 0. */
struct properties {
    size_t size;
    unsigned magic, version;
    int rank, ranks, cuda_device, nvml_device;
    bool has_device_api, has_multimem;
    int gin_type;
};

/* Every buffer is shared as soon as it is used, so a registration is only counted. */
static ncclResult_t count_registration(const char *function, ncclComm_t comm, int change)
{
    struct tutti_comm *self = tutti_api_comm(comm);
    tutti_error err;
    if (tutti_handle_enter(self, &err))
        return tutti_api_failure(function, &err);

    tutti_status status = TUTTI_OK;
    if (atomic_fetch_add(&self->registrations, change) + change < 0) {
        atomic_fetch_sub(&self->registrations, change);
        status = tutti_fail(&err, TUTTI_E_USAGE, 0, "the handle is not registered");
    }

    tutti_handle_leave(self);
    return tutti_api_result(function, status, &err);
}

TUTTI_API(ncclResult_t, ncclCommRegister, (ncclComm_t comm, void *buff, size_t size, void **handle))
{
    tutti_error err;
    if (tutti_api_require(handle, "handle", &err) ||
        (size && tutti_api_require(buff, "buff", &err)))
        return tutti_api_failure("ncclCommRegister", &err);
    ncclResult_t result = count_registration("ncclCommRegister", comm, buff != NULL);
    *handle = result ? NULL : buff;
    return result;
}

TUTTI_API(ncclResult_t, ncclCommDeregister, (ncclComm_t comm, void *handle))
{
    return count_registration("ncclCommDeregister", comm, handle ? -1 : 0);
}

TUTTI_API(ncclResult_t, ncclCommWindowRegister,
          (ncclComm_t comm, void *buff, size_t size, ncclWindow_t *win, int winFlags))
{
    tutti_error err;
    (void)buff, (void)size, (void)winFlags;
    if (tutti_api_require(win, "win", &err))
        return tutti_api_failure("ncclCommWindowRegister", &err);
    *win = NULL;
    return count_registration("ncclCommWindowRegister", comm, 0);
}

TUTTI_API(ncclResult_t, ncclCommWindowDeregister, (ncclComm_t comm, ncclWindow_t win))
{
    tutti_error err;
    if (win)
        return tutti_api_result(
            "ncclCommWindowDeregister",
            tutti_fail(&err, TUTTI_E_ARGUMENT, 0, "the window is not one of Tutti's"), &err);
    return count_registration("ncclCommWindowDeregister", comm, 0);
}

TUTTI_API(ncclResult_t, ncclCommQueryProperties, (ncclComm_t comm, struct properties *props))
{
    struct tutti_comm *self = tutti_api_comm(comm);
    const size_t head = offsetof(struct properties, rank);
    tutti_error err;
    if (tutti_api_require(props, "props", &err) ||
        tutti_api_check_config(props, "NCCL_COMM_PROPERTIES_INITIALIZER", &err) ||
        tutti_handle_enter(self, &err))
        return tutti_api_failure("ncclCommQueryProperties", &err);

    int device = self->device < 0 ? 0 : self->device;
    const struct properties known = {.rank = self->node.rank_map.rank,
                                     .ranks = self->node.rank_map.size,
                                     .cuda_device = device,
                                     .nvml_device = device};
    tutti_handle_leave(self);
    memset(&props->rank, 0, props->size - head);
    memcpy(&props->rank, &known.rank, tutti_min(props->size, sizeof(known)) - head);
    return ncclSuccess;
}

/* Empty if the communicator is not valid. */
static struct team world_of(ncclComm_t comm)
{
    struct tutti_comm *self = tutti_api_comm(comm);
    tutti_error ignored;
    if (tutti_handle_enter(self, &ignored))
        return (struct team){0};
    struct team world = {self->node.rank_map.size, self->node.rank_map.rank, 1};
    tutti_handle_leave(self);
    return world;
}

/* No rank can load or store another's memory, so each is alone in those teams. */
static struct team alone_in(ncclComm_t comm)
{
    return world_of(comm).size ? (struct team){1, 0, 1} : (struct team){0};
}

#define TEAM(name, team_of)                         \
    TUTTI_API(struct team, name, (ncclComm_t comm)) \
    {                                               \
        return team_of(comm);                       \
    }
TEAM(ncclTeamWorld, world_of)
TEAM(ncclTeamRail, world_of)
TEAM(ncclTeamLsa, alone_in)
TEAM(ncclTeamCft, alone_in)
TEAM(ncclTeamCftMultimem, alone_in)

TUTTI_API(int, ncclTeamRankToWorld, (ncclComm_t comm, struct team team, int rank))
{
    return world_of(comm).rank + (rank - team.rank) * team.stride;
}

TUTTI_API(int, ncclTeamRankToLsa, (ncclComm_t comm, struct team team, int rank))
{
    return alone_in(comm).rank + (rank - team.rank) * team.stride;
}
