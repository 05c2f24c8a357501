#include "engine/relay/relay.h"

#include "cuda/program_device.h"
#include "engine/choice.h"

#include <stdlib.h>

static struct relay_engine *engine_of(struct tutti_engine *engine)
{
    return (struct relay_engine *)engine;
}

/* The inner engine's part follows it. */
static size_t reached_bytes(int ranks)
{
    return tutti_round_up(ranks * tutti_lane_count(ranks) * sizeof(uint32_t), TUTTI_PAGE);
}

static size_t shared_bytes(int ranks)
{
    return reached_bytes(ranks) + tutti_for_host_memory.shared_bytes(ranks);
}

static tutti_status open_engine(struct tutti_team *team, char *shared, int device,
                                struct tutti_engine **out, tutti_error *err)
{
    struct relay_engine *self = tutti_sys_alloc(sizeof(*self), err);
    if (!self)
        return TUTTI_E_SYSTEM;
    self->base = (struct tutti_engine){&tutti_relay_engine, team, "relay"};
    self->ordinal = device;
    self->shared = shared;
    self->reached = team->world.hosts == 1 ? (_Atomic uint32_t *)shared : NULL;
    pthread_mutex_init(&self->lock, NULL);
    *out = &self->base;
    return TUTTI_OK;
}

void tutti_relay_brief(struct tutti_engine *engine, const struct cuda_whereabouts *survey)
{
    const struct tutti_team *team = engine->team;
    const struct cuda_whereabouts *own = &survey[team->rank];
    for (int rank = 0; rank < team->size; rank++) {
        if (rank != team->rank && tutti_team_is_local(team, rank))
            engine_of(engine)->has_neighbours |=
                own->ordinal < 0 || survey[rank].ordinal < 0 || cuda_same_gpu(own, &survey[rank]);
    }
}

/* Between hosts it takes a worker and connections of its own, which a job on host memory is spared.
 * Peers keep asking for its address until it is there. */
static tutti_status open_inner(struct relay_engine *self, tutti_error *err)
{
    struct tutti_team *team = self->base.team;
    struct tutti_engine *inner;
    tutti_status status =
        tutti_for_host_memory.open(team, self->shared + reached_bytes(team->size), -1, &inner, err);
    if (status)
        return status;
    inner->ops->formed(inner);
    self->inner = inner;
    return TUTTI_OK;
}

/* Loading the kernels waits for the GPU, so it is best done now. An error is left for the first
 * operation to meet again. */
static void formed(struct tutti_engine *engine)
{
    struct relay_engine *self = engine_of(engine);
    tutti_error ignored;
    if (engine->team->uses_gpu && self->ordinal >= 0 && !open_inner(self, &ignored))
        relay_site_join(self, &ignored);
}

static tutti_status bind(struct relay_engine *self, const struct tutti_op *op, tutti_error *err)
{
    struct tutti_team *team = self->base.team;
    if (self->ordinal < 0)
        self->ordinal = cuda_ordinal_for(op);
    if (!self->all_claims)
        self->all_claims = tutti_sys_alloc(team->world.size * sizeof(*self->all_claims), err);
    if (!self->all_claims)
        return TUTTI_E_SYSTEM;
    tutti_status status = self->inner ? TUTTI_OK : open_inner(self, err);
    if (!status && !self->site)
        status = relay_site_join(self, err);
    if (!status && !self->janitor.runs)
        status = cuda_janitor_start(&self->janitor, team, &self->site->base, NULL, NULL, err);
    return status ? status : relay_pilot_start(self, err);
}

static void start(struct tutti_op *op)
{
    struct relay_engine *self = engine_of(op->engine);
    tutti_error err;
    tutti_status status = self->pilot.runs ? TUTTI_OK : bind(self, op, &err);
    if (!self->launch.first)
        self->host_waits = self->has_neighbours;
    if (!status) {
        self->host_waits |= tutti_wait_blocks_other_devices(self->ordinal, op->stream);
        status =
            cuda_launch_start(&self->launch, op, self->site->base.device, !self->host_waits, &err);
    }
    if (status)
        tutti_team_fail(self->base.team, &err);
}

static tutti_step queue(struct tutti_engine *engine)
{
    return relay_trip_queue(engine_of(engine));
}

static tutti_step step(struct tutti_op *op)
{
    return cuda_launch_step(&engine_of(op->engine)->launch, op, queue);
}

static tutti_status conclude(struct tutti_engine *engine, tutti_error *err)
{
    return relay_trip_end(engine_of(engine), err);
}

static void finish(struct tutti_op *op)
{
    cuda_launch_finish(&engine_of(op->engine)->launch, op, conclude);
}

static bool tend(struct tutti_engine *engine, bool hurry)
{
    struct relay_engine *self = engine_of(engine);
    if (self->inner)
        self->inner->ops->tend(self->inner, hurry);
    if (!self->pilot.runs)
        return false;
    const bool due = cuda_release_is_due(&self->janitor, engine->team, hurry);
    self->pilot.release_is_due = due;
    return cuda_janitor_watch(&self->janitor, relay_is_waiting(&self->site->base)) &&
           !(due && cuda_release_is_stuck(&self->janitor, self->pilot.turns_opened));
}

static void find_missing(const struct relay_engine *self, int lane, struct tutti_stall *stall)
{
    const struct tutti_team *team = self->base.team;
    const int lanes = tutti_lane_count(team->size);
    const int their_lane = lane ? tutti_lane(stall->call.kind == TUTTI_SEND, team->rank) : 0;
    const uint32_t own = self->reached[team->rank * lanes + lane];
    for (int rank = 0; rank < team->size; rank++)
        stall->missing[rank] = (!lane || rank == stall->peer) &&
                               (int32_t)(own - self->reached[rank * lanes + their_lane]) > 0;
}

static bool find_stall(struct tutti_engine *engine, struct tutti_stall *stall)
{
    struct relay_engine *self = engine_of(engine);
    pthread_mutex_lock(&self->lock);
    const struct relay_lane *lane = self->stalled_lane;
    if (lane)
        cuda_claim_stall(&self->stalled, lane->index, stall);
    if (lane && self->reached)
        find_missing(self, lane->index, stall);
    pthread_mutex_unlock(&self->lock);
    return lane;
}

static void close_engine(struct tutti_engine *engine)
{
    struct relay_engine *self = engine_of(engine);
    relay_pilot_stop(self);
    cuda_janitor_stop(&self->janitor);
    if (self->inner)
        self->inner->ops->close(self->inner);
    if (self->site) {
        cuda_site_leave(&self->site->base);
        cuda_sweep(CUDA_SWEEP_IDLY);
    }
    pthread_mutex_destroy(&self->lock);
    free(self->all_claims);
    free(self);
}

const struct tutti_engine_ops tutti_relay_engine = {
    .stream_ordered = true,
    .shared_bytes = shared_bytes,
    .open = open_engine,
    .formed = formed,
    .start = start,
    .step = step,
    .finish = finish,
    .tend = tend,
    .find_stall = find_stall,
    .close = close_engine,
};
