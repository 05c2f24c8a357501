/* The thread that serves launches as the stream reaches them. */
#include "engine/gpu/relay/relay.h"

#include "base/clock.h"
#include "control/backoff.h"

#define ALL_COPY_ROUNDS UINT64_C(0xffffffff)
#define FOR_GOOD (UINT64_C(1) << 32)

static const int64_t reaping_period = 100 * TUTTI_MS;

static bool proxy_answer(struct relay_engine *self)
{
    struct relay_proxy *proxy = &self->proxy;
    _Atomic uint64_t *unanswered = relay_unanswered(relay_resources_of(self)->control);
    if (!atomic_load(unanswered))
        return false;

    pthread_mutex_lock(&self->lock);
    struct relay_launch *launch = (struct relay_launch *)(uintptr_t)atomic_load(unanswered);
    proxy->launch = launch;
    pthread_mutex_unlock(&self->lock);
    atomic_store(&relay_resources_of(self)->in_launch, true);
    atomic_store(unanswered, 0);
    proxy->opened = proxy->spoilt = 0;
    proxy->all_opened = false;
    proxy->lanes = NULL;

    for (size_t i = launch->count; i--;) {
        struct relay_lane *lane = launch->ops[i].lane;
        if (!launch->ops[i].leads)
            continue;
        relay_lane_begin(self, lane, &launch->ops[i]);
        lane->next = proxy->lanes;
        proxy->lanes = lane;
    }

    return true;
}

static bool advance_lanes(struct relay_engine *self)
{
    struct relay_proxy *proxy = &self->proxy;
    bool moved = false;
    for (struct relay_lane *lane = proxy->lanes; lane && !proxy->broken; lane = lane->next) {
        tutti_step result = relay_lane_advance(self, lane);
        moved |= result >= TUTTI_STEP_MOVED;
        proxy->broken = result == TUTTI_STEP_FAILED;
    }

    for (struct relay_lane *lane = proxy->lanes; lane && proxy->broken; lane = lane->next)
        relay_lane_abandon(lane);
    return moved;
}

/* The functions that fill the copy list return whether it is worth a copy round, and set *last if
 * it needs no more. */
static bool proxy_list_steps(struct relay_engine *self, bool *last)
{
    bool any = false;
    for (struct relay_lane *lane = self->proxy.lanes; lane; lane = lane->next) {
        any |= relay_lane_list_step(self, lane);
        *last &= !lane->op;
    }
    return any;
}

/* Each unfinished operation still has a step, and so a copy round, to come. */
static bool proxy_list_nans(struct relay_engine *self, bool *last)
{
    struct relay_proxy *proxy = &self->proxy;
    struct relay_control *control = relay_resources_of(self)->control;
    if (!atomic_load(&proxy->release_is_due))
        return false;

    for (; proxy->spoilt < proxy->launch->count &&
           control->copy_list.count < relay_most_moves(relay_resources_of(self));
         proxy->spoilt++) {
        const struct relay_op *op = &proxy->launch->ops[proxy->spoilt];
        if (op->recv && op->lane->op && op->lane->op <= op)
            control->moves[control->copy_list.count++] =
                (struct tutti_move){op->recv, 0, relay_output_bytes(self, op), .rows = 1};
    }

    *last = proxy->spoilt == proxy->launch->count;
    return true;
}

static bool open_copy_round(struct relay_engine *self)
{
    struct relay_proxy *proxy = &self->proxy;
    struct relay_control *control = relay_resources_of(self)->control;
    bool last = true;

    control->copy_list.count = 0;
    if (!(proxy->broken ? proxy_list_nans : proxy_list_steps)(self, &last))
        return false;

    control->copy_list.copy_round = proxy->opened++;
    proxy->all_opened = last;
    atomic_store(&control->go, last ? ALL_COPY_ROUNDS : proxy->opened);
    if (!proxy->launch->replayed)
        atomic_fetch_add(&proxy->copy_rounds_opened,
                         last ? atomic_load(&proxy->launch->copy_rounds) - proxy->opened + 1 : 1);
    tutti_node_wake(self->base.node); /* for a calling thread that waits to queue more */
    return true;
}

static void end_launch(struct relay_engine *self)
{
    struct relay_launch *launch = self->proxy.launch;
    self->proxy.launch = NULL;
    atomic_store(&relay_resources_of(self)->in_launch, false);
    if (!launch->replayed)
        relay_launch_retire(self, launch);
}

/* A failure has kept the rest of its copy rounds from being queued. The stream may stand at the
 * wait of one that was queued in part. */
static bool end_cut_short(struct relay_engine *self)
{
    struct relay_proxy *proxy = &self->proxy;
    struct relay_control *control = relay_resources_of(self)->control;
    proxy->broken = true;
    advance_lanes(self);
    if (!atomic_load(relay_unanswered(control)) &&
        proxy->opened <= atomic_load(&proxy->launch->copy_rounds)) {
        control->copy_list.copy_round = ALL_COPY_ROUNDS;
        atomic_store(&control->go, ALL_COPY_ROUNDS);
    }

    end_launch(self);
    return true;
}

/* The next launch resets `passed`, but then it announces itself. */
static bool advance_launch(struct relay_engine *self)
{
    struct relay_proxy *proxy = &self->proxy;
    struct relay_control *control = relay_resources_of(self)->control;
    const uint64_t passed = atomic_load(&control->passed);
    const bool overtaken = atomic_load(relay_unanswered(control));
    if (proxy->all_opened && (passed >= proxy->opened || overtaken)) {
        end_launch(self);
        return true;
    }
    if (passed >= atomic_load(&proxy->launch->copy_rounds) || overtaken)
        return end_cut_short(self);

    const bool stream_waits = !proxy->all_opened && passed == proxy->opened;
    for (struct relay_lane *lane = proxy->lanes; lane && stream_waits; lane = lane->next)
        lane->steps_passed = lane->steps_listed;

    bool moved = advance_lanes(self);
    return (stream_waits && open_copy_round(self)) || moved;
}

static struct relay_launch *find_orphan(struct relay_engine *self)
{
    pthread_mutex_lock(&self->lock);
    struct relay_launch *launch = self->launches;
    while (launch && !(launch->replayed && atomic_load(&launch->references) == 1))
        launch = launch->next;
    pthread_mutex_unlock(&self->lock);
    return launch;
}

/* Launches whose graphs are gone. One that was cut short may have run without waiting for us. */
static void proxy_reap(struct relay_engine *self)
{
    if (tutti_now() < self->proxy.next_reaping)
        return;
    for (struct relay_launch *launch;
         (launch = find_orphan(self)) &&
         !atomic_load(relay_unanswered(relay_resources_of(self)->control));)
        relay_launch_retire(self, launch);
    self->proxy.next_reaping = tutti_now() + reaping_period;
}

static void show_stall(struct relay_engine *self, bool asleep)
{
    const struct relay_lane *lane = asleep && self->proxy.launch ? self->proxy.lanes : NULL;
    while (lane && !lane->inner.engine)
        lane = lane->next;

    if (!lane && !self->stalled_lane)
        return;

    pthread_mutex_lock(&self->lock);
    self->stalled_lane = lane;
    if (lane)
        self->stalled = lane->signatures[0];
    pthread_mutex_unlock(&self->lock);
}

/* A launch has begun after the watchdog's last look. Unless it is a replay, the communicator has
 * failed. */
static void give_up(struct relay_engine *self)
{
    tutti_error err;
    tutti_error_set(&err, TUTTI_E_USAGE, 0, "%s destroyed its communicator during a replay",
                    tutti_rank_name(self->base.node->rank_map.rank).text);
    tutti_node_fail(self->base.node, &err);
    atomic_store(&self->proxy.release_is_due, true);
}

static void proxy_run(void *arg)
{
    struct relay_engine *self = arg;
    struct relay_proxy *proxy = &self->proxy;
    const struct relay_resources *resources = relay_resources_of(self);
    struct tutti_backoff backoff = {0};

    for (;;) {
        const bool is_stopping = tutti_worker_is_stopping(&proxy->thread);
        if (is_stopping && (!proxy->launch || atomic_load(&self->base.worker.context_is_lost)))
            break;

        if (is_stopping && !proxy->all_opened)
            give_up(self);
        bool moved = proxy->launch ? advance_launch(self) : proxy_answer(self);
        bool idle = !relay_is_waiting(&resources->base) && !atomic_load(&resources->base.captures);
        if (moved || idle)
            backoff = (struct tutti_backoff){0};
        show_stall(self, backoff.nap);
        if (!proxy->launch && !idle)
            proxy_reap(self);
        if (!moved && idle)
            tutti_worker_sleep(&proxy->thread, TUTTI_SECOND);
        else if (!moved)
            tutti_backoff_pause(&backoff, self->base.node, false);
    }
    for (struct relay_lane *lane = proxy->launch ? proxy->lanes : NULL; lane; lane = lane->next)
        relay_lane_abandon(lane);
}

tutti_status relay_proxy_start(struct relay_engine *self, tutti_error *err)
{
    return tutti_worker_start(&self->proxy.thread, "tutti-proxy", proxy_run, self, err);
}

void relay_proxy_stop(struct relay_engine *self)
{
    if (!self->proxy.thread.is_started)
        return;

    tutti_worker_stop(&self->proxy.thread);
    atomic_fetch_or(&relay_resources_of(self)->control->go, FOR_GOOD);
    atomic_store(&relay_resources_of(self)->closed, true);
    while (self->launches)
        relay_launch_retire(self, self->launches);
}
