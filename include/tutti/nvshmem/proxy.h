/* The kernels' side of queue.h. The arguments have been checked, and the threads of a warp or a
 * block have been synchronised. The first of them draws the tickets, posts and waits. */
#ifndef TUTTI_NVSHMEM_PROXY_H
#define TUTTI_NVSHMEM_PROXY_H

#include "group.h"
#include "polling.h"
#include "queue.h"
#include "reduce.h"

enum {
    TUTTI_SHMEM_GETS_AT_A_TIME = 8,
    TUTTI_SHMEM_QUEUE_POLLS_PER_ALARM = 64,
    /* A thread sleeps for each ticket that is ahead of it. */
    TUTTI_SHMEM_NS_PER_TICKET = 500,
    TUTTI_SHMEM_MOST_TICKETS_SLEPT = 2048
};

/* Waits until one of the proxy's counts is at least `count`. The first sleeps are short, since the
 * copy may be far behind until another thread has read the word. */
TUTTI_SHMEM_SUBROUTINE void tutti_shmem_await_proxy(struct tutti_shmem_cached_word *cached,
                                                    const uint64_t *word, uint64_t count)
{
    unsigned polls = 0, most = 1;

    TUTTI_SHMEM_ROLLED
    while (tutti_shmem_load(&cached->value, 8) < count) {
        tutti_shmem_refresh(cached, word, 8);
        const int64_t ahead = (int64_t)(count - tutti_shmem_load(&cached->value, 8));
        if (ahead <= 0)
            break;

        if (++polls % TUTTI_SHMEM_QUEUE_POLLS_PER_ALARM == 0)
            tutti_shmem_check_alarm();
        tutti_shmem_sleep(TUTTI_SHMEM_NS_PER_TICKET * (ahead < most ? (unsigned)ahead : most));
        if (most < TUTTI_SHMEM_MOST_TICKETS_SLEPT)
            most *= 2;
    }

    tutti_shmem_fence_all();
}

/* Returns the first of `count` tickets, once their cells are free. All but the first thread get
 * only its cell's number. */
TUTTI_SHMEM_INLINE uint64_t tutti_shmem_draw(enum tutti_shmem_scope scope, unsigned count)
{
    const bool leads = tutti_shmem_worker_in(scope).index == 0;
    uint64_t ticket = 0;

    if (leads) {
        ticket =
            tutti_shmem_apply(TUTTI_SHMEM_ADD, &tutti_shmem_own_view.state->tickets, 8, count, 0);
        if (ticket + count > TUTTI_SHMEM_CELLS)
            tutti_shmem_await_proxy(&tutti_shmem_own_view.state->retired,
                                    &tutti_shmem_own_view.queue->retired,
                                    ticket + count - TUTTI_SHMEM_CELLS);
    }
    if (scope == TUTTI_SHMEM_THREAD)
        return ticket;

    unsigned cell = (unsigned)(ticket % TUTTI_SHMEM_CELLS);
    tutti_shmem_sync_threads(scope);
    cell = scope == TUTTI_SHMEM_WARP ? tutti_shmem_share_in_warp(cell)
                                     : tutti_shmem_share_in_block(cell, TUTTI_SHMEM_CELLS);
    return leads ? ticket : cell;
}

TUTTI_SHMEM_INLINE char *tutti_shmem_data_of(uint64_t ticket)
{
    return tutti_shmem_own_view.queue->data[ticket % TUTTI_SHMEM_CELLS];
}

/* Writes a request for the symmetric address `at`, and hands the cell to the proxy. */
TUTTI_SHMEM_INLINE void tutti_shmem_submit(uint64_t ticket, const void *at,
                                           struct tutti_shmem_request request)
{
    const struct tutti_shmem_directory *directory = tutti_shmem_own_view.directory;
    const struct tutti_shmem_segment *segment = tutti_shmem_find(directory, at, 1);
    struct tutti_shmem_cell *cell = &tutti_shmem_own_view.queue->cells[ticket % TUTTI_SHMEM_CELLS];

    request.segment = (uint8_t)(segment - directory->segments);
    request.offset = (uint64_t)((const char *)at - segment->base);
    cell->request = request;
    tutti_shmem_fence_all();
    tutti_shmem_store(&cell->posted, 8, ticket + 1);
}

TUTTI_SHMEM_INLINE void tutti_shmem_submit_copy(uint64_t ticket, enum tutti_shmem_verb verb,
                                                const void *at, ptrdiff_t stride, size_t count,
                                                unsigned size, int pe)
{
    const struct tutti_shmem_request request = {
        (uint8_t)verb,   0, (uint8_t)size, (uint8_t)pe, 0, verb == TUTTI_SHMEM_DO_GET, 0, count,
        (uint64_t)stride};

    tutti_shmem_submit(ticket, at, request);
}

/* Gives back cells that were kept, once all threads have read them. */
TUTTI_SHMEM_INLINE void tutti_shmem_release(enum tutti_shmem_scope scope, uint64_t first,
                                            unsigned count)
{
    tutti_shmem_sync_threads(scope);
    if (tutti_shmem_worker_in(scope).index)
        return;

    tutti_shmem_fence_all();
    TUTTI_SHMEM_ROLLED
    for (uint64_t ticket = first; ticket < first + count; ticket++)
        tutti_shmem_store(&tutti_shmem_own_view.queue->cells[ticket % TUTTI_SHMEM_CELLS].taken, 8,
                          ticket + 1);
}

/* Returns once all tickets below `end` are answered, and all threads may read their data. */
TUTTI_SHMEM_INLINE void tutti_shmem_await_answers(enum tutti_shmem_scope scope, uint64_t end)
{
    if (tutti_shmem_worker_in(scope).index == 0)
        tutti_shmem_await_proxy(&tutti_shmem_own_view.state->answered,
                                &tutti_shmem_own_view.queue->answered, end);
    tutti_shmem_sync_threads(scope);
}

/* Between a cell and the caller's memory. It is slower than tutti_shmem_copy(), but faster than the
 * network, and leaves the registers to the caller. */
TUTTI_SHMEM_INLINE void tutti_shmem_copy_cell(enum tutti_shmem_scope scope, char *to,
                                              const char *from, ptrdiff_t to_stride,
                                              ptrdiff_t from_stride, unsigned count, unsigned size)
{
    const struct tutti_shmem_worker worker = tutti_shmem_worker_in(scope);
    const unsigned bytes = count * size, odd = (unsigned)((uintptr_t)to | (uintptr_t)from) | bytes;

    if (to_stride != 1 || from_stride != 1) {
        tutti_shmem_copy_strided(worker, to, from, to_stride, from_stride, count, size);
        return;
    }

    const unsigned small_unit = odd % 4 ? 1 : 4, unit = odd % 16 ? small_unit : 16;
    TUTTI_SHMEM_ROLLED
    for (unsigned at = worker.index * unit; at < bytes; at += worker.count * unit) {
        if (unit == 16)
            *(tutti_shmem_quad *)(to + at) = *(const tutti_shmem_quad *)(from + at);
        else if (unit == 4)
            *(uint32_t *)(to + at) = *(const uint32_t *)(from + at);
        else
            to[at] = from[at];
    }
}

/* How many of the elements from number `first` on go into one cell. */
TUTTI_SHMEM_INLINE unsigned tutti_shmem_cell_count(size_t first, size_t count, unsigned size)
{
    const unsigned most = TUTTI_SHMEM_CELL_BYTES / size;

    return count - first < most ? (unsigned)(count - first) : most;
}

/* The source is free when it returns. */
TUTTI_SHMEM_SUBROUTINE void tutti_shmem_proxy_put(enum tutti_shmem_scope scope, char *to,
                                                  const char *from, ptrdiff_t to_stride,
                                                  ptrdiff_t from_stride, size_t count,
                                                  unsigned size, int pe)
{
    TUTTI_SHMEM_ROLLED
    while (count) {
        const unsigned part = tutti_shmem_cell_count(0, count, size);
        const uint64_t ticket = tutti_shmem_draw(scope, 1);

        tutti_shmem_copy_cell(scope, tutti_shmem_data_of(ticket), from, 1, from_stride, part, size);
        tutti_shmem_sync_threads(scope);
        if (tutti_shmem_worker_in(scope).index == 0)
            tutti_shmem_submit_copy(ticket, TUTTI_SHMEM_DO_PUT, to, to_stride, part, size, pe);

        count -= part;
        to += count ? to_stride * (ptrdiff_t)TUTTI_SHMEM_CELL_BYTES : 0;
        from += count ? from_stride * (ptrdiff_t)TUTTI_SHMEM_CELL_BYTES : 0;
    }
}

TUTTI_SHMEM_SUBROUTINE void tutti_shmem_proxy_get(enum tutti_shmem_scope scope, char *to,
                                                  const char *from, ptrdiff_t to_stride,
                                                  ptrdiff_t from_stride, size_t count,
                                                  unsigned size, int pe)
{
    const unsigned most = TUTTI_SHMEM_CELL_BYTES / size;

    TUTTI_SHMEM_ROLLED
    for (size_t done = 0; done < count;) {
        unsigned cells = 1;
        TUTTI_SHMEM_ROLLED
        while (cells < TUTTI_SHMEM_GETS_AT_A_TIME && done + (size_t)cells * most < count)
            cells++;
        const uint64_t ticket = tutti_shmem_draw(scope, cells);

        TUTTI_SHMEM_ROLLED
        for (unsigned i = 0; i < cells && tutti_shmem_worker_in(scope).index == 0; i++) {
            const size_t first = done + (size_t)i * most;
            tutti_shmem_submit_copy(ticket + i, TUTTI_SHMEM_DO_GET,
                                    from + (ptrdiff_t)(first * size) * from_stride, from_stride,
                                    tutti_shmem_cell_count(first, count, size), size, pe);
        }

        TUTTI_SHMEM_ROLLED
        for (unsigned i = 0; i < cells; i++) {
            tutti_shmem_await_answers(scope, ticket + i + 1);
            tutti_shmem_copy_cell(scope, to + (ptrdiff_t)(done * size) * to_stride,
                                  tutti_shmem_data_of(ticket + i), to_stride, 1,
                                  tutti_shmem_cell_count(done, count, size), size);
            tutti_shmem_release(scope, ticket + i, 1);
            done += most;
        }
    }
}

/* For one thread. With `waits` it returns the word that was there. */
TUTTI_SHMEM_SUBROUTINE uint64_t tutti_shmem_proxy_update(enum tutti_shmem_op op, const void *at,
                                                         unsigned size, uint64_t value,
                                                         uint64_t expected, int pe, bool waits)
{
    const struct tutti_shmem_request request = {TUTTI_SHMEM_DO_UPDATE,
                                                (uint8_t)op,
                                                (uint8_t)size,
                                                (uint8_t)pe,
                                                0,
                                                waits,
                                                0,
                                                value,
                                                expected};
    const uint64_t ticket = tutti_shmem_draw(TUTTI_SHMEM_THREAD, 1);

    tutti_shmem_submit(ticket, at, request);
    if (!waits)
        return 0;

    tutti_shmem_await_answers(TUTTI_SHMEM_THREAD, ticket + 1);
    const uint64_t found = tutti_shmem_load(tutti_shmem_data_of(ticket), size);
    tutti_shmem_release(TUTTI_SHMEM_THREAD, ticket, 1);
    return found;
}

/* Completes whatever any thread of this PE has drawn a ticket for. */
TUTTI_SHMEM_INLINE void tutti_shmem_proxy_quiet(enum tutti_shmem_scope scope)
{
    if (tutti_shmem_own_view.queue)
        tutti_shmem_await_answers(scope, tutti_shmem_load(&tutti_shmem_own_view.state->tickets, 8));
}

/* Gets the next piece of a reduction from the members that are not mapped, into a cell each. */
TUTTI_SHMEM_INLINE uint64_t tutti_shmem_fetch_inputs(enum tutti_shmem_scope scope,
                                                     const struct tutti_shmem_reduction *piece)
{
    const struct tutti_shmem_team *team = piece->team;
    const uint64_t ticket = tutti_shmem_draw(scope, (unsigned)team->size);

    TUTTI_SHMEM_ROLLED
    for (int place = 0; place < team->size && tutti_shmem_worker_in(scope).index == 0; place++) {
        const int pe = tutti_shmem_member(team, place);
        tutti_shmem_submit_copy(ticket + (unsigned)place,
                                piece->source->at[pe] ? TUTTI_SHMEM_DO_NOTHING : TUTTI_SHMEM_DO_GET,
                                piece->source->base + piece->source_offset, 1,
                                piece->count * piece->size, 1, pe);
    }

    tutti_shmem_await_answers(scope, ticket + (unsigned)team->size);
    return ticket;
}

/* The results that the mapped members have already. */
TUTTI_SHMEM_INLINE void tutti_shmem_send_results(enum tutti_shmem_scope scope,
                                                 const struct tutti_shmem_reduction *piece)
{
    char *results = piece->dest->base + piece->dest_offset;

    TUTTI_SHMEM_ROLLED
    for (int place = 0; place < piece->team->size && piece->to_all; place++) {
        const int pe = tutti_shmem_member(piece->team, place);
        if (!piece->dest->at[pe])
            tutti_shmem_proxy_put(scope, results, results, 1, 1, piece->count * piece->size, 1, pe);
    }
}

/* Reduces piece by piece, unless all members are mapped. */
TUTTI_SHMEM_INLINE void tutti_shmem_reduce_in_pieces(enum tutti_shmem_scope scope,
                                                     struct tutti_shmem_reduction piece)
{
    const bool has_unmapped = piece.team->has_unmapped;

    TUTTI_SHMEM_ROLLED
    for (size_t left = piece.count; left; left -= piece.count) {
        uint64_t ticket = 0;
        if (has_unmapped) {
            piece.count = tutti_shmem_cell_count(0, left, piece.size);
            ticket = tutti_shmem_fetch_inputs(scope, &piece);
            piece.queue = tutti_shmem_own_view.queue;
            piece.first_cell = (unsigned)(ticket % TUTTI_SHMEM_CELLS);
        }

        tutti_shmem_run_reduction(tutti_shmem_worker_in(scope), &piece);
        if (has_unmapped) {
            tutti_shmem_release(scope, ticket, (unsigned)piece.team->size);
            tutti_shmem_send_results(scope, &piece);
        }
        piece.source_offset += TUTTI_SHMEM_CELL_BYTES;
        piece.dest_offset += TUTTI_SHMEM_CELL_BYTES;
    }
}

#endif
