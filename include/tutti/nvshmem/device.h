/* The byte-level calls of calls.h, for kernels. To a PE whose heap is mapped, a put is a store
 * and quiet is a fence. The others are reached through proxy.h. It is C, and comes after gpu.cuh or
 * what stands in for that.
 *
 * A call for a warp or a block begins and ends by synchronising its threads. A thread that finds a
 * mistake, or that waits when the job is over, ends; the library's monitor ends the process. */
#ifndef TUTTI_NVSHMEM_DEVICE_H
#define TUTTI_NVSHMEM_DEVICE_H

#include "proxy.h"

struct tutti_shmem_caller {
    const char *call;
    enum tutti_shmem_scope scope;
};

/* Defines a row of calls.h. */
#define TUTTI_SHMEM_DEFINE(scope, result, function, parameters, ...) \
    result function parameters                                       \
    {                                                                \
        const struct tutti_shmem_caller here = {#function, scope};   \
        (void)here;                                                  \
        __VA_ARGS__                                                  \
    }

enum {
    /* A read of host memory takes a microsecond, so only long waits look at the alarm. */
    TUTTI_SHMEM_POLLS_PER_ALARM = 4096,
    /* About a second. A wait that is this short may be for the PE's own threads. */
    TUTTI_SHMEM_MOST_TICKS_ALONE = 40
};

/* ---- Mistakes and the end of the job ---- */

TUTTI_SHMEM_SUBROUTINE void tutti_shmem_post(const char *call, enum tutti_shmem_event event,
                                             uint64_t number)
{
    struct tutti_shmem_device_error *device_error = tutti_shmem_own_view.device_error;
    if (!device_error)
        tutti_shmem_refuse_early_call(call);
    if (!tutti_shmem_apply(TUTTI_SHMEM_SWAP, &device_error->claimed, 4, 1, 0)) {
        TUTTI_SHMEM_ROLLED
        for (unsigned i = 0; i + 1 < sizeof(device_error->call) && call[i]; i++)
            device_error->call[i] = call[i];
        device_error->number = number;
        tutti_shmem_fence_all();
        tutti_shmem_store(&device_error->event, 4, event);
        tutti_shmem_fence_all();
    }
}

TUTTI_SHMEM_INLINE void tutti_shmem_require(struct tutti_shmem_caller here, bool holds,
                                            enum tutti_shmem_event otherwise, uint64_t number)
{
    if (__builtin_expect(!holds, 0)) {
        tutti_shmem_post(here.call, otherwise, number);
        tutti_shmem_end_thread();
    }
}

TUTTI_SHMEM_INLINE void tutti_shmem_global_exit(struct tutti_shmem_caller here, int status)
{
    tutti_shmem_require(here, false, TUTTI_SHMEM_GLOBAL_EXIT, (uint64_t)status);
}

/* Returns whether the wait is due for a look at the host's other words. */
TUTTI_SHMEM_INLINE bool tutti_shmem_pause(unsigned *polls)
{
    tutti_shmem_relax();
    if (++*polls % TUTTI_SHMEM_POLLS_PER_ALARM || !tutti_shmem_check_alarm())
        return false;

    tutti_shmem_store(&tutti_shmem_own_view.device_error->waited_at, 4, tutti_shmem_ticks());
    return true;
}

/* Whether a wait has gone on for long with no other PE left. *since starts as 0. */
TUTTI_SHMEM_INLINE bool tutti_shmem_has_waited_alone(uint32_t *since)
{
    const uint32_t now =
        (uint32_t)tutti_shmem_load(&tutti_shmem_own_view.device_error->ticks_alone, 4);

    if (!*since)
        *since = now;
    return now - *since >= TUTTI_SHMEM_MOST_TICKS_ALONE;
}

/* Waits until a count that only `pe` raises is at least `count`. */
TUTTI_SHMEM_INLINE void tutti_shmem_await_member(struct tutti_shmem_caller here,
                                                 const uint64_t *arrived, uint64_t count, int pe)
{
    unsigned polls = 0;

    while (tutti_shmem_load(arrived, 8) < count) {
        if (!tutti_shmem_pause(&polls) ||
            !tutti_shmem_load(&tutti_shmem_own_view.device_error->has_departed[pe], 1))
            continue;

        /* It may have arrived and then gone. This pairs with the monitor's store. */
        tutti_shmem_fence_all();
        tutti_shmem_require(here, tutti_shmem_load(arrived, 8) >= count, TUTTI_SHMEM_NEEDS_DEPARTED,
                            (uint64_t)pe);
    }
}

/* ---- Addresses ---- */

TUTTI_SHMEM_INLINE const struct tutti_shmem_view *
tutti_shmem_view_of(struct tutti_shmem_caller here)
{
    tutti_shmem_require(here, tutti_shmem_own_view.directory != NULL, TUTTI_SHMEM_NO_EVENT, 0);
    return &tutti_shmem_own_view;
}

TUTTI_SHMEM_INLINE const struct tutti_shmem_segment *
tutti_shmem_segment_of(struct tutti_shmem_caller here, const void *address, size_t bytes)
{
    const struct tutti_shmem_segment *segment =
        tutti_shmem_find(tutti_shmem_view_of(here)->directory, address, bytes);
    tutti_shmem_require(here, segment != NULL, TUTTI_SHMEM_BAD_ADDRESS, (uintptr_t)address);
    return segment;
}

/* Where `pe` has what this PE has at `address`, or NULL if that is not mapped. Of its own PE a
 * kernel may name any memory, as with NVIDIA's library: solvers run their kernel on plain buffers
 * in that way, for a reference. */
TUTTI_SHMEM_INLINE char *tutti_shmem_reach(struct tutti_shmem_caller here, const void *address,
                                           size_t bytes, int pe)
{
    if (pe == tutti_shmem_view_of(here)->pe)
        return (char *)address;

    const struct tutti_shmem_segment *segment = tutti_shmem_segment_of(here, address, bytes);
    tutti_shmem_require(here, (unsigned)pe < (unsigned)tutti_shmem_own_view.pes, TUTTI_SHMEM_BAD_PE,
                        (uint64_t)pe);

    char *part = segment->at[pe];
    return part ? part + ((const char *)address - segment->base) : NULL;
}

/* ---- Put and get ---- */

TUTTI_SHMEM_INLINE void tutti_shmem_move(struct tutti_shmem_caller here, char *to, const char *from,
                                         size_t bytes, int pe, bool puts)
{
    char *remote = tutti_shmem_reach(here, puts ? to : from, bytes, pe);

    if (__builtin_expect(remote != NULL, 1))
        tutti_shmem_copy(tutti_shmem_worker_in(here.scope), puts ? remote : to,
                         puts ? from : remote, bytes);
    else if (puts)
        tutti_shmem_proxy_put(here.scope, to, from, 1, 1, bytes, 1, pe);
    else
        tutti_shmem_proxy_get(here.scope, to, from, 1, 1, bytes, 1, pe);
}

TUTTI_SHMEM_SUBROUTINE void tutti_shmem_transfer(struct tutti_shmem_caller here, void *to,
                                                 const void *from, size_t bytes, int pe, bool puts)
{
    tutti_shmem_sync_threads(here.scope);
    if (bytes)
        tutti_shmem_move(here, (char *)to, (const char *)from, bytes, pe, puts);
    tutti_shmem_sync_threads(here.scope);
}

TUTTI_SHMEM_INLINE void tutti_shmem_put(struct tutti_shmem_caller here, void *dest,
                                        const void *source, size_t bytes, int pe, bool blocking)
{
    (void)blocking;
    tutti_shmem_transfer(here, dest, source, bytes, pe, true);
}

TUTTI_SHMEM_INLINE void tutti_shmem_get(struct tutti_shmem_caller here, void *dest,
                                        const void *source, size_t bytes, int pe, bool blocking)
{
    (void)blocking;
    tutti_shmem_transfer(here, dest, source, bytes, pe, false);
}

TUTTI_SHMEM_SUBROUTINE void tutti_shmem_strided(struct tutti_shmem_caller here, void *to,
                                                const void *from, ptrdiff_t to_stride,
                                                ptrdiff_t from_stride, size_t count, unsigned size,
                                                int pe, bool puts)
{
    tutti_shmem_sync_threads(here.scope);
    if (count) {
        const char *first = (const char *)(puts ? to : from), *lowest = first;
        size_t bytes = tutti_shmem_span(&lowest, puts ? to_stride : from_stride, count, size);
        char *remote = tutti_shmem_reach(here, lowest, bytes, pe);

        if (remote)
            tutti_shmem_copy_strided(tutti_shmem_worker_in(here.scope),
                                     puts ? remote + (first - lowest) : (char *)to,
                                     puts ? (const char *)from : remote + (first - lowest),
                                     to_stride, from_stride, count, size);
        else if (puts)
            tutti_shmem_proxy_put(here.scope, (char *)to, (const char *)from, to_stride,
                                  from_stride, count, size, pe);
        else
            tutti_shmem_proxy_get(here.scope, (char *)to, first, to_stride, from_stride, count,
                                  size, pe);
    }

    tutti_shmem_sync_threads(here.scope);
}

TUTTI_SHMEM_INLINE void tutti_shmem_fence(struct tutti_shmem_caller here)
{
    (void)here;
    tutti_shmem_fence_all();
}

TUTTI_SHMEM_INLINE void tutti_shmem_quiet(struct tutti_shmem_caller here)
{
    tutti_shmem_fence(here);
    tutti_shmem_proxy_quiet(here.scope);
}

/* ---- Atomics, signals and waits ---- */

/* For one thread. Where the PE is mapped but its link has no atomics, the update is waited for, so
 * that later stores can't overtake it. */
TUTTI_SHMEM_INLINE uint64_t tutti_shmem_operate(struct tutti_shmem_caller here,
                                                enum tutti_shmem_op op, void *at, unsigned size,
                                                uint64_t value, uint64_t expected, int pe,
                                                bool fetches)
{
    char *remote = tutti_shmem_reach(here, at, size, pe);

    if (__builtin_expect(remote && (op <= TUTTI_SHMEM_STORE ||
                                    !tutti_shmem_own_view.directory->lacks_atomics[pe]),
                         1))
        return tutti_shmem_apply(op, remote, size, value, expected);

    tutti_shmem_require(here, tutti_shmem_own_view.queue != NULL, TUTTI_SHMEM_NO_ATOMICS,
                        (uint64_t)pe);
    return tutti_shmem_proxy_update(op, at, size, value, expected, pe, fetches || remote);
}

TUTTI_SHMEM_INLINE uint64_t tutti_shmem_atomic(struct tutti_shmem_caller here,
                                               enum tutti_shmem_op op, void *at, unsigned size,
                                               uint64_t value, uint64_t expected, int pe)
{
    return tutti_shmem_operate(here, op, at, size, value, expected, pe, true);
}

TUTTI_SHMEM_INLINE void tutti_shmem_update(struct tutti_shmem_caller here, enum tutti_shmem_op op,
                                           void *at, unsigned size, uint64_t value, int pe)
{
    tutti_shmem_operate(here, op, at, size, value, 0, pe, false);
}

/* After a put, the threads have been synchronised, so one fence orders the stores of them all. Its
 * other half is in tutti_shmem_watch(). */
TUTTI_SHMEM_SUBROUTINE void tutti_shmem_signal(struct tutti_shmem_caller here, uint64_t *flag,
                                               uint64_t value, int op, int pe, bool after_put)
{
    tutti_shmem_require(here, op == NVSHMEM_SIGNAL_SET || op == NVSHMEM_SIGNAL_ADD,
                        TUTTI_SHMEM_BAD_SIGNAL_OP, (uint64_t)op);
    if (tutti_shmem_worker_in(here.scope).index)
        return;

    if (after_put)
        tutti_shmem_fence_all();
    tutti_shmem_update(here, op == NVSHMEM_SIGNAL_SET ? TUTTI_SHMEM_STORE : TUTTI_SHMEM_ADD, flag,
                       sizeof(*flag), value, pe);
}

TUTTI_SHMEM_INLINE uint64_t tutti_shmem_watch(struct tutti_shmem_caller here,
                                              const struct tutti_shmem_condition *condition,
                                              bool waits)
{
    struct tutti_shmem_scan scan = {0, 0};
    tutti_shmem_view_of(here);
    tutti_shmem_require(here, (unsigned)condition->cmp <= NVSHMEM_CMP_GE,
                        TUTTI_SHMEM_BAD_COMPARISON, (uint64_t)condition->cmp);

    unsigned polls = 0;
    uint32_t alone_since = 0;
    while (!tutti_shmem_look(condition, &scan)) {
        if (!waits)
            return scan.result;
        if (tutti_shmem_pause(&polls))
            tutti_shmem_require(here, !tutti_shmem_has_waited_alone(&alone_since),
                                TUTTI_SHMEM_WAITS_ALONE, 0);
    }

    tutti_shmem_fence_all(); /* pairs with the writer's, before it changed the variable */
    return scan.result;
}

/* ---- Collectives ---- */

TUTTI_SHMEM_INLINE const struct tutti_shmem_team *
tutti_shmem_need_team(struct tutti_shmem_caller here, nvshmem_team_t handle)
{
    const struct tutti_shmem_team *team =
        tutti_shmem_team_of(tutti_shmem_view_of(here)->directory, handle);
    tutti_shmem_require(here, team != NULL, TUTTI_SHMEM_BAD_TEAM, (uint64_t)handle);
    return team;
}

/* Each member tells each how many barriers it has entered. One can be a barrier ahead of another,
 * so a count is waited for as "at least". The first fence pairs with every member's second. */
TUTTI_SHMEM_SUBROUTINE void tutti_shmem_barrier(struct tutti_shmem_caller here,
                                                nvshmem_team_t handle)
{
    const struct tutti_shmem_team *team = tutti_shmem_need_team(here, handle);
    const struct tutti_shmem_worker worker = tutti_shmem_worker_in(here.scope);
    const struct tutti_shmem_segment *first = tutti_shmem_own_view.directory->segments;
    struct tutti_shmem_flags *own = (struct tutti_shmem_flags *)first->base + handle;
    const uint64_t count = tutti_shmem_load(&own->entered, 8) + 1;

    tutti_shmem_sync_threads(here.scope);
    if (worker.index == 0)
        tutti_shmem_store(&own->entered, 8, count);
    tutti_shmem_proxy_quiet(here.scope);

    for (int place = (int)worker.index; place < team->size; place += (int)worker.count) {
        const int pe = tutti_shmem_member(team, place);
        struct tutti_shmem_flags *theirs = (struct tutti_shmem_flags *)first->at[pe];
        if (place == (int)worker.index)
            tutti_shmem_fence_all();
        if (theirs)
            tutti_shmem_store(&theirs[handle].arrived[team->own], 8, count);
        else
            tutti_shmem_proxy_update(TUTTI_SHMEM_STORE, &own->arrived[team->own], 8, count, 0, pe,
                                     false);
    }

    for (int place = (int)worker.index; place < team->size; place += (int)worker.count)
        tutti_shmem_await_member(here, &own->arrived[place], count,
                                 tutti_shmem_member(team, place));

    if ((int)worker.index < team->size)
        tutti_shmem_fence_all();
    tutti_shmem_sync_threads(here.scope);
}

/* Each sender writes its block to every member, starting with the one after it. */
TUTTI_SHMEM_INLINE void tutti_shmem_spread(struct tutti_shmem_caller here,
                                           const struct tutti_shmem_collective *call,
                                           const struct tutti_shmem_team *team, size_t bytes)
{
    const bool broadcast = call->pattern == TUTTI_SHMEM_BROADCAST;
    char *dest = (char *)call->dest + (broadcast ? 0 : (size_t)team->own * bytes);
    TUTTI_SHMEM_ROLLED
    for (int i = 1; i <= team->size && (!broadcast || team->own == call->root); i++) {
        const int place = (team->own + i) % team->size;
        const char *from = (const char *)call->source +
                           (call->pattern == TUTTI_SHMEM_ALLTOALL ? (size_t)place * bytes : 0);
        if (place != team->own || dest != from)
            tutti_shmem_move(here, dest, from, bytes, tutti_shmem_member(team, place), true);
    }
}

TUTTI_SHMEM_SUBROUTINE void tutti_shmem_collect(struct tutti_shmem_caller here,
                                                struct tutti_shmem_collective call)
{
    const struct tutti_shmem_team *team = tutti_shmem_need_team(here, call.team);
    const size_t bytes = tutti_shmem_bytes(call.count, call.size);
    const size_t blocks = call.pattern == TUTTI_SHMEM_REDUCESCATTER ? (size_t)team->size : 1;

    tutti_shmem_require(here, (unsigned)call.root < (unsigned)team->size, TUTTI_SHMEM_BAD_ROOT,
                        (uint64_t)call.root);
    tutti_shmem_barrier(here, call.team);
    if (bytes && call.pattern < TUTTI_SHMEM_REDUCE) {
        tutti_shmem_spread(here, &call, team, bytes);
    } else if (bytes) {
        const struct tutti_shmem_reduction reduction = tutti_shmem_plan_reduction(
            &call, team,
            tutti_shmem_segment_of(here, call.source, tutti_shmem_bytes(bytes, blocks)),
            tutti_shmem_segment_of(here, call.dest, bytes));
        tutti_shmem_reduce_in_pieces(here.scope, reduction);
    }

    tutti_shmem_barrier(here, call.team);
}

#endif
