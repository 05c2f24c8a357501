#include "rma/transport.h"

#include "control/backoff.h"
#include "net/transport.h"
#include "rma/server.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    SLOTS = 64, /* one for each bit of a word */
    MOST_UNANSWERED_BYTES = 8 * TUTTI_RMA_PACKET_BYTES,
};

/* A packet on its way out. */
struct out_packet {
    struct tutti_transfer transfer;
    struct out_packet *next;
    int rank;
    size_t size;
    _Alignas(struct tutti_rma_packet) char bytes[];
};

/* A request that awaits its answer. */
struct slot {
    struct tutti_rma_op part;
    _Atomic int *unanswered;
};

struct tutti_rma_transport {
    struct tutti_node *node;
    _Atomic unsigned fences; /* each increment pairs with all the others */
    int alarm;               /* an eventfd */
    pthread_mutex_t lock;    /* guards the rest */
    struct tutti_transport_owner owner;
    struct tutti_transport *net;
    char *addresses;
    size_t address_size;
    struct out_packet *out_packets; /* whose sends are busy */
    struct slot slots[SLOTS];
    uint64_t slots_taken;
    size_t bytes_unanswered;
    /* The slots of the next packet, which are all for one rank. */
    uint8_t gathered[TUTTI_RMA_PACKET_REQUESTS];
    int gathered_count;
    size_t gathered_room;
    struct tutti_transfer incoming;
    struct tutti_rma_packet *inbox;
    struct tutti_rma_server server;
    struct tutti_failure provisional;
    int64_t confirmed_from;
    struct tutti_peer *peers[]; /* by rank; each made at first need */
};

/* It is the communicator's secret, so that no other job's message is taken. */
static uint64_t transport_tag(const struct tutti_rma_transport *self)
{
    return self->node->rpc.listener.key;
}

/* A broken connection is mostly a death, which the heartbeat names better, and one that breaks as
 * the ranks close is no failure. `rank` is -1 if it is not known. */
static void transport_fail_provisionally(struct tutti_rma_transport *self, int rank,
                                         const char *cause)
{
    struct tutti_failure *failure = &self->provisional;

    if (failure->error.status)
        return;

    *failure = (struct tutti_failure){.cause = TUTTI_CAUSE_BROKEN_LINK, .rank = rank};
    if (rank < 0)
        tutti_error_set(&failure->error, TUTTI_E_REMOTE, 0, "receive from another host: %s", cause);
    else
        tutti_rpc_explain(&self->node->rpc, rank, cause, &failure->error);
    self->confirmed_from = tutti_now() + tutti_failure_delay(failure);
}

static void transport_confirm_failure(struct tutti_rma_transport *self)
{
    if (self->provisional.rank < 0)
        tutti_node_fail(self->node, &self->provisional.error);
    else
        tutti_node_fail_for_lack_of(self->node, self->provisional.rank, &self->provisional.error);
}

/* ---- Sending ---- */

/* Points `entries` at one for each of the requests. The caller fills in their data. */
static struct out_packet *out_packet_create(struct tutti_rma_transport *self, int rank,
                                            bool is_answer, int count,
                                            const struct tutti_rma_request *const *requests,
                                            struct tutti_rma_entry **entries)
{
    size_t size = sizeof(struct tutti_rma_packet);

    for (int i = 0; i < count; i++)
        size += tutti_rma_entry_bytes(requests[i], is_answer);
    struct out_packet *out_packet = malloc(sizeof(*out_packet) + size);
    if (!out_packet) {
        tutti_node_fail(self->node, &(tutti_error){TUTTI_E_SYSTEM, "out of host memory"});
        return NULL;
    }
    *out_packet = (struct out_packet){.rank = rank, .size = size};

    struct tutti_rma_packet *packet = memset(out_packet->bytes, 0, sizeof(*packet));
    char *end = packet->entries;
    packet->from = self->node->rank_map.rank;
    packet->is_answer = is_answer;
    packet->count = count;
    for (int i = 0; i < count; i++)
        entries[i] = tutti_rma_entry_append(&end, requests[i], is_answer);
    return out_packet;
}

/* Returns whether it is done with. */
static bool transport_retire(struct tutti_rma_transport *self, struct out_packet *out_packet)
{
    if (out_packet->transfer.state == TUTTI_TRANSFER_BUSY)
        return false;
    if (out_packet->transfer.state == TUTTI_TRANSFER_FAILED)
        transport_fail_provisionally(self, out_packet->rank, out_packet->transfer.failure);
    free(out_packet);
    return true;
}

static void transport_post(struct tutti_rma_transport *self, struct out_packet *out_packet)
{
    struct tutti_peer **peer = &self->peers[out_packet->rank];
    tutti_error err;

    if (*peer ||
        !tutti_transport_connect(self->net, self->addresses + out_packet->rank * self->address_size,
                                 peer, &err))
        tutti_transport_send(self->net, *peer, transport_tag(self), out_packet->bytes,
                             out_packet->size, &out_packet->transfer);
    else
        transport_fail_provisionally(self, out_packet->rank, err.text);

    if (transport_retire(self, out_packet))
        return;

    if (!self->out_packets)
        tutti_rma_transport_wake(self); /* the sender may go away and compute */
    out_packet->next = self->out_packets;
    self->out_packets = out_packet;
}

static void transport_flush(struct tutti_rma_transport *self)
{
    const struct tutti_rma_request *requests[TUTTI_RMA_PACKET_REQUESTS];
    struct tutti_rma_entry *entries[TUTTI_RMA_PACKET_REQUESTS];
    const int count = self->gathered_count;

    if (count < 1)
        return;
    self->gathered_count = 0;
    self->gathered_room = 0;

    for (int i = 0; i < count; i++)
        requests[i] = &self->slots[self->gathered[i]].part.request;
    struct out_packet *out_packet =
        out_packet_create(self, requests[0]->rank, false, count, requests, entries);
    if (!out_packet)
        return;

    for (int i = 0; i < count; i++) {
        const struct tutti_rma_op *part = &self->slots[self->gathered[i]].part;
        const struct tutti_copy_shape shape =
            tutti_rma_request_shape(&part->request, part->local_stride, true);

        if (part->request.verb == TUTTI_RMA_PUT)
            tutti_copy_on_cpu(entries[i]->data, part->local, &shape);
    }
    transport_post(self, out_packet);
}

static void transport_gather_part(struct tutti_rma_transport *self, const struct tutti_rma_op *part,
                                  _Atomic int *unanswered)
{
    const int slot = __builtin_ctzll(~self->slots_taken);
    const size_t room = tutti_rma_request_room(&part->request);

    if (self->gathered_count == TUTTI_RMA_PACKET_REQUESTS ||
        self->gathered_room + room > TUTTI_RMA_PACKET_BYTES ||
        self->slots[self->gathered[0]].part.request.rank != part->request.rank)
        transport_flush(self);

    self->slots[slot] = (struct slot){*part, unanswered};
    self->slots[slot].part.request.slot = slot;
    self->slots_taken |= UINT64_C(1) << slot;
    self->bytes_unanswered += tutti_rma_request_bytes(&part->request);
    atomic_fetch_add(unanswered, 1);
    self->gathered[self->gathered_count++] = slot;
    self->gathered_room += room;
}

bool tutti_rma_transport_gather(struct tutti_rma_transport *self, struct tutti_rma_op *rma_op,
                                _Atomic int *unanswered)
{
    bool moved = false;

    pthread_mutex_lock(&self->lock);
    while (!rma_op->is_spent && ~self->slots_taken &&
           self->bytes_unanswered < MOST_UNANSWERED_BYTES) {
        const struct tutti_rma_op part = tutti_rma_op_cut(rma_op, TUTTI_RMA_PACKET_BYTES);
        transport_gather_part(self, &part, unanswered);
        moved = true;
    }
    pthread_mutex_unlock(&self->lock);
    return moved;
}

void tutti_rma_transport_flush(struct tutti_rma_transport *self)
{
    pthread_mutex_lock(&self->lock);
    transport_flush(self);
    pthread_mutex_unlock(&self->lock);
}

bool tutti_rma_transport_send(struct tutti_rma_transport *self, struct tutti_rma_op *rma_op,
                              _Atomic int *unanswered)
{
    const bool moved = tutti_rma_transport_gather(self, rma_op, unanswered);

    if (moved)
        tutti_rma_transport_flush(self);
    return moved;
}

/* ---- Receiving ---- */

/* Returns whether a request awaited it. */
static bool transport_take_answer(struct tutti_rma_transport *self,
                                  const struct tutti_rma_entry *answer)
{
    const unsigned number = answer->request.slot;
    if (number >= SLOTS || !(self->slots_taken >> number & 1))
        return false;

    const struct tutti_rma_op *part = &self->slots[number].part;
    const size_t bytes = tutti_rma_request_bytes(&part->request);
    const struct tutti_copy_shape shape =
        tutti_rma_request_shape(&part->request, part->local_stride, false);
    if (answer->request.verb != part->request.verb ||
        tutti_rma_request_bytes(&answer->request) != bytes)
        return false;

    if (part->request.verb == TUTTI_RMA_GET)
        tutti_copy_on_cpu(part->local, answer->data, &shape);
    else if (part->request.verb == TUTTI_RMA_UPDATE && part->local)
        memcpy(part->local, answer->data, bytes);

    self->slots_taken &= ~(UINT64_C(1) << number);
    self->bytes_unanswered -= bytes;
    atomic_fetch_sub(self->slots[number].unanswered, 1);
    return true;
}

static void transport_serve(struct tutti_rma_transport *self, const struct tutti_rma_packet *packet,
                            struct tutti_rma_entry *const *entries)
{
    const struct tutti_rma_request *requests[TUTTI_RMA_PACKET_REQUESTS];
    struct tutti_rma_entry *answers[TUTTI_RMA_PACKET_REQUESTS];
    tutti_error err;

    for (int i = 0; i < packet->count; i++)
        requests[i] = &entries[i]->request;
    struct out_packet *answer =
        out_packet_create(self, packet->from, true, packet->count, requests, answers);
    if (!answer)
        return;

    tutti_rma_transport_fence(self);
    if (tutti_rma_server_serve(&self->server, packet->count, entries, answers, &err)) {
        tutti_error_prefix(&err, "a request of %s", tutti_rank_name(packet->from).text);
        tutti_node_fail(self->node, &err);
        free(answer);
        return;
    }

    tutti_rma_transport_fence(self);
    transport_post(self, answer);
}

static void transport_await_packet(struct tutti_rma_transport *self)
{
    tutti_transport_receive(self->net, transport_tag(self), self->inbox, TUTTI_RMA_LARGEST_PACKET,
                            &self->incoming);
}

/* Returns whether it made sense. */
static bool transport_take_packet(struct tutti_rma_transport *self, struct tutti_rma_packet *packet,
                                  size_t size)
{
    struct tutti_rma_entry *entries[TUTTI_RMA_PACKET_REQUESTS];

    if (!tutti_rma_packet_split(packet, size, entries) || packet->from >= self->node->rank_map.size)
        return false;
    if (!packet->is_answer) {
        transport_serve(self, packet, entries);
        return true;
    }

    for (int i = 0; i < packet->count; i++) {
        if (!transport_take_answer(self, entries[i]))
            return false;
    }
    return true;
}

/* A connection that has ended matters only while a request on it awaits its answer. */
static void transport_check_peers(struct tutti_rma_transport *self)
{
    for (uint64_t taken = self->slots_taken; taken; taken &= taken - 1) {
        const int rank = self->slots[__builtin_ctzll(taken)].part.request.rank;
        if (self->peers[rank] && tutti_peer_failure(self->peers[rank]))
            transport_fail_provisionally(self, rank, tutti_peer_failure(self->peers[rank]));
    }
}

bool tutti_rma_transport_poll(struct tutti_rma_transport *self)
{
    if (pthread_mutex_trylock(&self->lock))
        return false;

    bool moved = tutti_transport_progress(self->net);
    for (; self->incoming.state != TUTTI_TRANSFER_BUSY; moved = true) {
        if (tutti_transport_has_exited(self->net))
            break;
        if (self->incoming.state == TUTTI_TRANSFER_FAILED)
            transport_fail_provisionally(self, -1, self->incoming.failure);
        else if (!transport_take_packet(self, self->inbox, self->incoming.received))
            tutti_node_fail(self->node, &(tutti_error){TUTTI_E_INTERNAL,
                                                       "another host's request makes no sense"});
        transport_await_packet(self);
    }

    for (struct out_packet **link = &self->out_packets, *next; *link;) {
        next = (*link)->next;
        if (transport_retire(self, *link))
            *link = next;
        else
            link = &(*link)->next;
    }

    if (!moved && tutti_transport_has_lost_a_peer(self->net))
        transport_check_peers(self);
    if (self->provisional.error.status && tutti_now() >= self->confirmed_from)
        transport_confirm_failure(self);
    pthread_mutex_unlock(&self->lock);
    if (moved)
        tutti_node_wake(self->node); /* for a program that naps in a wait */
    return moved;
}

void tutti_rma_transport_sleep(struct tutti_rma_transport *self, int64_t ns)
{
    struct tutti_endpoint remote;
    eventfd_t ignored;
    tutti_error err;

    pthread_mutex_lock(&self->lock);
    if (tutti_transport_find_silent(self->net, self->node->rpc.silence, &remote)) {
        tutti_rpc_explain_silence(&self->node->rpc, &remote, &err);
        tutti_node_fail(self->node, &err);
    }

    struct pollfd events[] = {{tutti_transport_arm(self->net), .events = POLLIN},
                              {self->alarm, .events = POLLIN}};
    if (self->out_packets && ns > TUTTI_MS) /* not every step of a send raises an event */
        ns = TUTTI_MS;
    pthread_mutex_unlock(&self->lock);
    if (events[0].fd < 0)
        return;

    ppoll(events, 2, &(struct timespec){ns / TUTTI_SECOND, ns % TUTTI_SECOND}, NULL);
    if (events[1].revents)
        eventfd_read(self->alarm, &ignored);
}

void tutti_rma_transport_wake(const struct tutti_rma_transport *self)
{
    eventfd_write(self->alarm, 1);
}

int tutti_rma_transport_awaited_rank(struct tutti_rma_transport *self)
{
    pthread_mutex_lock(&self->lock);
    const int rank =
        self->slots_taken ? self->slots[__builtin_ctzll(self->slots_taken)].part.request.rank : -1;
    pthread_mutex_unlock(&self->lock);
    return rank;
}

void tutti_rma_transport_fence(struct tutti_rma_transport *self)
{
    atomic_fetch_add(&self->fences, 1);
}

/* ---- Opening and closing ---- */

tutti_status tutti_rma_transport_use_gpu(struct tutti_rma_transport *self, const cu_uuid *gpu,
                                         tutti_error *err)
{
    pthread_mutex_lock(&self->lock);
    const tutti_status status =
        tutti_rma_server_use_gpu(&self->server, gpu, &self->node->shared->failed_by, err);
    pthread_mutex_unlock(&self->lock);
    return status;
}

tutti_status tutti_rma_transport_expose(struct tutti_rma_transport *self, int region, char *base,
                                        const struct tutti_mem_export *export, tutti_error *err)
{
    pthread_mutex_lock(&self->lock);
    const tutti_status status = tutti_rma_server_expose(&self->server, region, base, export, err);
    pthread_mutex_unlock(&self->lock);
    return status;
}

void tutti_rma_transport_hide(struct tutti_rma_transport *self, int region)
{
    pthread_mutex_lock(&self->lock);
    tutti_rma_server_hide(&self->server, region);
    pthread_mutex_unlock(&self->lock);
}

static tutti_status transport_start(struct tutti_rma_transport *self, tutti_error *err)
{
    self->alarm = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (self->alarm < 0)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "make an eventfd");
    self->inbox = tutti_sys_alloc(TUTTI_RMA_LARGEST_PACKET, err);
    if (!self->inbox)
        return TUTTI_E_SYSTEM;

    self->owner.lock = &self->lock;
    pthread_mutex_lock(&self->lock);
    tutti_status status =
        tutti_node_open_transport(self->node, &self->owner, true, &self->net, err);
    if (!status)
        transport_await_packet(self);
    pthread_mutex_unlock(&self->lock);
    return status;
}

tutti_status tutti_rma_transport_open(struct tutti_node *node, struct tutti_rma_transport **out,
                                      tutti_error *err)
{
    struct tutti_rma_transport *self =
        tutti_sys_alloc(sizeof(*self) + node->rank_map.size * sizeof(struct tutti_peer *), err);
    if (!self)
        return TUTTI_E_SYSTEM;

    self->node = node;
    pthread_mutex_init(&self->lock, NULL);
    if (transport_start(self, err)) {
        tutti_rma_transport_close(self);
        return err->status;
    }

    *out = self;
    return TUTTI_OK;
}

const void *tutti_rma_transport_address(const struct tutti_rma_transport *self, size_t *size)
{
    return tutti_transport_address(self->net, size);
}

void tutti_rma_transport_connect(struct tutti_rma_transport *self, void *addresses, size_t size)
{
    self->addresses = addresses;
    self->address_size = size;
}

void tutti_rma_transport_close(struct tutti_rma_transport *self)
{
    pthread_mutex_lock(&self->lock);
    if (self->net)
        tutti_transport_close(self->net);
    pthread_mutex_unlock(&self->lock);
    tutti_rma_server_close(&self->server);

    while (self->out_packets) {
        struct out_packet *out_packet = self->out_packets;
        self->out_packets = out_packet->next;
        free(out_packet);
    }
    if (self->alarm >= 0)
        close(self->alarm);
    pthread_mutex_destroy(&self->lock);
    free(self->addresses);
    free(self->inbox);
    free(self);
}
