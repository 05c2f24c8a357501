/* The watchdog's view of graphs. A replay makes no call into the library, so all that it can see is
 * which operation a stream is inside.
 *
 * After a failure, the first rank to give up holds every done flag, cancels the kernels and ends
 * the waits for ready. So each stream stops in each operation until its own watchdog has left NaNs
 * there. That operation then waits for nothing ever again. */
#include "engine/gpu/shared/capture.h"

#include "base/clock.h"

#include <stdlib.h>

#define LOW_HALF UINT64_C(0xffffffff)
/* High halves. A wait compares signed differences, so it sees HELD as below any value. */
#define FOR_GOOD (UINT64_C(1) << 32)
#define HELD (UINT64_C(3) << 62)
/* The watchdog adds it to a set `inside`. If it is still there next time, the stream has not moved.
 */
#define SEEN 2

/* For a kernel that started before the replays were cancelled. */
static const int64_t kernel_allowance = 20 * TUTTI_MS;
/* For a stream to reach its next operation, which gets no NaNs once the watchdog has gone. */
static const int64_t stream_allowance = 40 * TUTTI_MS;

void gpu_capture_drop(void *capture)
{
    if ((atomic_fetch_sub(&((struct gpu_capture *)capture)->references, 1) - 1) == 0)
        free(capture);
}

static struct gpu_replay_flags *flags_of(const struct gpu_resources *resources, int rank)
{
    return atomic_load(&resources->replay_flags) + 1 + rank * gpu_replays_per_rank(resources->size);
}

static struct gpu_replay_flags *end_of(const struct gpu_resources *resources, int rank)
{
    return flags_of(resources, rank) + atomic_load(&resources->rank_shared[rank].replay_flags_used);
}

static bool is_waiting(const struct gpu_replay_flags *flags)
{
    return atomic_load(&flags->inside) & LOW_HALF && !(atomic_load(&flags->done) & FOR_GOOD);
}

bool gpu_replay_is_waiting(const struct gpu_resources *resources)
{
    for (int rank = 0; rank < resources->size; rank++) {
        const struct gpu_replay_flags *flags = flags_of(resources, rank),
                                      *end = end_of(resources, rank);
        for (; resources->ranks[rank].lanes && flags < end; flags++) {
            if (is_waiting(flags))
                return true;
        }
    }

    return false;
}

static bool reap_and_look(struct gpu_engine *self)
{
    bool waiting = false;
    struct gpu_capture **link = &self->captures;
    while (*link) {
        struct gpu_capture *capture = *link;
        if (atomic_load(&capture->references) > 1) {
            waiting |= is_waiting(gpu_replay_of(gpu_resources_of(self), &capture->record));
            link = &capture->next;
            continue;
        }
        *link = capture->next;
        capture->next = self->spare_captures;
        self->spare_captures = capture;
        atomic_fetch_sub(&gpu_resources_of(self)->base.captures, 1);
    }

    return waiting;
}

/* A flag that an executor has set stands for a true result, and is left alone. */
static void replay_hold(_Atomic uint64_t *done)
{
    uint64_t value = atomic_load(done);
    if (value == 0 || value == GPU_ALWAYS_DONE)
        atomic_compare_exchange_strong(done, &value, value | HELD);
}

static void open_for_good(_Atomic uint64_t *done)
{
    atomic_fetch_or(done, FOR_GOOD);
    atomic_fetch_and(done, ~HELD);
}

/* In this order, so that a stream whose kernel did nothing finds its flag held. */
static void replay_cancel(struct gpu_resources *resources)
{
    for (int rank = 0; rank < resources->size; rank++) {
        for (struct gpu_replay_flags *flags = flags_of(resources, rank);
             flags < end_of(resources, rank); flags++)
            replay_hold(&flags->done);
    }

    atomic_store(&atomic_load(&resources->replay_flags)[0].ready, 1);
    for (int rank = 0; rank < resources->size; rank++) {
        for (struct gpu_replay_flags *flags = flags_of(resources, rank);
             flags < end_of(resources, rank); flags++)
            atomic_fetch_or(&flags->ready, FOR_GOOD);
    }
}

static void replay_release(struct gpu_engine *self)
{
    if (!self->replays_cancelled) {
        replay_cancel(gpu_resources_of(self));
        self->replay_released = self->replays_cancelled = tutti_now();
    }

    if (tutti_now() - self->replays_cancelled < kernel_allowance)
        return;

    for (const struct gpu_capture *capture = self->captures; capture; capture = capture->next) {
        struct gpu_replay_flags *flags = gpu_replay_of(gpu_resources_of(self), &capture->record);
        replay_hold(&flags->done);
        if (atomic_load(&flags->done) & HELD && atomic_load(&flags->inside) & LOW_HALF &&
            gpu_nan_fill(self, &self->lanes[capture->lane], &capture->record,
                         &atomic_load(&gpu_resources_of(self)->replay_flags)[0].ready)) {
            open_for_good(&flags->done);
            self->replay_released = tutti_now();
        }
    }
}

bool gpu_replays_poll(struct gpu_engine *self, bool due)
{
    pthread_mutex_lock(&self->lock);
    bool waiting = reap_and_look(self);
    if (self->captures && due) {
        replay_release(self);
        waiting |= tutti_now() - self->replay_released < stream_allowance;
    }

    pthread_mutex_unlock(&self->lock);
    return waiting;
}

static bool is_inside(const struct gpu_resources *resources, int rank, uint64_t operation)
{
    for (struct gpu_replay_flags *flags = flags_of(resources, rank);
         flags < end_of(resources, rank); flags++) {
        uint64_t inside = atomic_load(&flags->inside);
        if (inside >> 32 == operation && inside & LOW_HALF)
            return true;
    }
    return false;
}

static bool has_stood_still(struct gpu_replay_flags *flags)
{
    uint64_t inside = atomic_load(&flags->inside);
    if ((inside & LOW_HALF) == 1)
        atomic_compare_exchange_strong(&flags->inside, &(uint64_t){inside}, inside | SEEN);
    return inside & SEEN && atomic_load(&flags->done) != 1;
}

bool gpu_replays_find_stall(struct gpu_engine *self, struct tutti_stall *stall)
{
    const struct gpu_capture *found = NULL;
    for (const struct gpu_capture *capture = self->captures; capture; capture = capture->next) {
        if (has_stood_still(gpu_replay_of(gpu_resources_of(self), &capture->record)))
            found = capture;
    }

    if (!found)
        return false;

    const struct gpu_lane *lane = &self->lanes[found->lane];
    const struct gpu_replay_flags *flags = gpu_replay_of(gpu_resources_of(self), &found->record);
    *stall = (struct tutti_stall){found->record.call, lane->pair[!lane->member], .replayed = true};

    for (int member = 0; member < lane->members; member++) {
        int rank = gpu_rank_of(lane, member);
        stall->missing[rank] =
            !is_inside(gpu_resources_of(self), rank, atomic_load(&flags->inside) >> 32);
    }

    /* Once more, since a peer may be missing only because the operation has just ended. The stream
     * clears these two in the opposite order. */
    return atomic_load(&flags->done) != 1 && atomic_load(&flags->inside) & SEEN;
}

void gpu_replays_close(struct gpu_engine *self)
{
    while (self->captures) {
        struct gpu_capture *capture = self->captures;
        if (self->replays_cancelled)
            open_for_good(&gpu_replay_of(gpu_resources_of(self), &capture->record)->done);
        self->captures = capture->next;
        atomic_fetch_sub(&gpu_resources_of(self)->base.captures, 1);
        gpu_capture_drop(capture);
    }

    while (self->spare_captures) {
        struct gpu_capture *capture = self->spare_captures;
        self->spare_captures = capture->next;
        free(capture);
    }
}
