/* The path to the PEs of other hosts, and the progress thread, which serves their requests whatever
 * the program is doing, and sends those of its streams. A program that waits in a call does the
 * serving itself, which saves waking the progress thread. */
#include "shmem/gpu.h"

#include "base/clock.h"
#include "cuda/memory.h"
#include "shmem/rma_transport.h"
#include "shmem/stream_slot.h"

#include <stdio.h>

static const int64_t idle_sleep =
    250 * TUTTI_MS; /* it bounds how late a provisional failure is confirmed */
static const int64_t shortest_nap = 20 * TUTTI_US, longest_nap = TUTTI_MS;

static struct shmem_job *const job = &tutti_shmem_job;
static _Atomic int unanswered; /* of the host's own requests */

static struct {
    pthread_t thread;
    atomic_bool stopping; /* guards no data */
} rma_progress;

/* A stream's write wakes nobody, so a stream slot is watched in naps: a small part of the wait so
 * far. */
static void *run_rma_progress(void *unused)
{
    for (int64_t since = tutti_now(); !rma_progress.stopping;) {
        bool watches = false, moved = shmem_stream_slots_advance(&watches);
        moved |= shmem_rma_transport_poll();
        if (!moved)
            shmem_rma_transport_sleep(
                watches ? (int64_t)tutti_min((tutti_now() - since) / 64 + shortest_nap, longest_nap)
                        : idle_sleep);
        if (moved || !watches)
            since = tutti_now();
    }
    return unused;
}

void shmem_remote_open(const char *call)
{
    tutti_error err;
    shmem_rma_transport_open(call);
    rma_progress.stopping = false;
    tutti_shmem_check(
        call, tutti_sys_thread(&rma_progress.thread, "tutti-rma", run_rma_progress, NULL, &err),
        &err);
}

void shmem_remote_close(const char *call)
{
    rma_progress.stopping = true;
    shmem_rma_transport_wake();
    pthread_join(rma_progress.thread, NULL);
    shmem_rma_transport_close();
    if (shmem_on_gpu())
        shmem_stream_slots_close(call);
}

/* One turn of a wait for answers. */
static void remote_path_await(const char *call, struct shmem_wait_timer *timer)
{
    char what[32];
    tutti_error err;
    if (shmem_rma_transport_poll()) {
        *timer = (struct shmem_wait_timer){0};
        return;
    }
    if (timer->wait.nap) {
        /* A PE may answer and then go. */
        if (tutti_node_status(shmem_world_node(), &err) && !shmem_rma_transport_poll() &&
            unanswered)
            shmem_fail_with_team(call, NVSHMEM_TEAM_WORLD, &err);
        snprintf(what, sizeof(what), "an answer from PE %d", shmem_rma_transport_awaited_pe());
        shmem_check_timeout(call, timer, what);
    }
    tutti_wait_pause(&timer->wait, shmem_world_node(), false);
}

static void remote_path_quiet(struct tutti_shmem_caller here)
{
    struct shmem_wait_timer timer = {0};
    while (unanswered && !shmem_is_queued(here))
        remote_path_await(here.call, &timer);
}

static void send_from_host(const char *call, struct shmem_rma_op rma_op, bool awaits_answers)
{
    struct shmem_wait_timer timer = {0};
    for (shmem_rma_transport_send(&rma_op, &unanswered); !rma_op.is_spent;
         shmem_rma_transport_send(&rma_op, &unanswered))
        remote_path_await(call, &timer);
    if (awaits_answers)
        remote_path_quiet(shmem_from_host(call));
}

static struct shmem_rma_request remote_path_address(const struct shmem_remote *remote,
                                                    enum shmem_verb verb, unsigned size)
{
    return (struct shmem_rma_request){verb, remote->segment - job->directory.segments, size,
                                      .pe = remote->pe, .offset = remote->offset};
}

static void remote_path_transfer(struct tutti_shmem_caller here, const struct shmem_remote *remote,
                                 const struct shmem_transfer *how)
{
    const struct tutti_copy_shape *shape = &how->shape;
    struct shmem_rma_op rma_op = {
        remote_path_address(remote, how->puts ? SHMEM_PUT : SHMEM_GET, shape->size), how->local,
        .local_stride = how->puts ? shape->from_stride : shape->to_stride};
    rma_op.request.count = shape->count;
    rma_op.request.stride = how->puts ? shape->to_stride : shape->from_stride;
    if (shmem_is_queued(here) || (shmem_on_gpu() && tutti_cuda_knows(how->local)))
        shmem_stream_slot_queue(here, rma_op);
    else
        send_from_host(here.call, rma_op, !how->puts && how->blocking);
}

/* The one that returns a value on a stream, a get, has to wait for that. */
static uint64_t remote_path_atomic(struct tutti_shmem_caller here,
                                   const struct shmem_remote *remote,
                                   const struct tutti_atomic *how)
{
    uint64_t found = 0;
    struct shmem_rma_op rma_op = {remote_path_address(remote, SHMEM_UPDATE, how->size),
                                  .local = how->fetches ? (char *)&found : NULL};
    rma_op.request.op = how->op;
    rma_op.request.value = how->value;
    rma_op.request.expected = how->expected;
    if (shmem_is_queued(here) && !how->fetches) {
        shmem_stream_slot_queue(here, rma_op);
        return 0;
    }
    if (shmem_is_queued(here)) {
        const struct shmem_gpu_scope scope = shmem_gpu_scope_begin(here);
        shmem_gpu_scope_end(&scope, 0, true);
    }
    send_from_host(here.call, rma_op, how->fetches);
    return found;
}

const struct shmem_path shmem_remote_path = {remote_path_transfer, remote_path_atomic,
                                             remote_path_quiet};
