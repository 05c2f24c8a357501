#include "shmem/rma_transport.h"

#include "base/clock.h"
#include "control/rpc.h"
#include "control/wait.h"
#include "net/ucx.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    SLOTS = 64, /* one for each bit of a word */
    MOST_UNANSWERED_BYTES = 8 * SHMEM_PACKET_BYTES,
};

/* A broken connection is mostly a death, which the heartbeat names better. */
static const int64_t provisional_delay = TUTTI_SECOND;

struct packet {
    struct shmem_rma_request request;
    char data[];
};

/* A packet on its way out. */
struct out_packet {
    struct tutti_transfer transfer;
    struct out_packet *next;
    int pe;
    struct shmem_rma_request request;
    char data[]; /* follows the request on the wire */
};

/* A request that awaits its answer. */
struct slot {
    struct shmem_rma_op part;
    _Atomic int *unanswered;
};

static struct shmem_job *const job = &tutti_shmem_job;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards `transport` */
static _Atomic unsigned fences; /* each increment pairs with all the others */

static struct {
    struct tutti_ucx *ucx;
    uint64_t tag; /* from the job's secret, so that no other job's message is taken */
    int alarm;    /* an eventfd; constant */
    char *addresses;
    size_t address_size;
    struct tutti_ucx_peer *peers[TUTTI_SHMEM_MAX_PES]; /* each made at first need */
    struct out_packet *out_packets;                    /* whose sends are busy */
    struct slot slots[SLOTS];
    uint64_t slots_taken;
    size_t bytes_unanswered;
    struct tutti_transfer incoming;
    struct packet *inbox;
    struct {
        char *base; /* as heap_ops serves it */
        size_t size;
    } segments[TUTTI_SHMEM_MAX_SEGMENTS];
    tutti_error provisional;
    int64_t confirmed_from;
} transport;

static const struct tutti_address_book *address_book(void)
{
    return tutti_rpc_address_book(shmem_world_node()->rpc);
}

/* `pe` is -1 if it is not known. */
static void transport_fail_provisionally(int pe, const char *cause)
{
    if (transport.provisional.status)
        return;
    if (pe < 0)
        tutti_error_set(&transport.provisional, TUTTI_E_REMOTE, 0, "receive from another host: %s",
                        cause);
    else
        tutti_address_book_explain(address_book(), pe, cause, &transport.provisional);
    transport.confirmed_from = tutti_now() + provisional_delay;
}

static void transport_fail(tutti_error *err)
{
    tutti_node_fail(shmem_world_node(), err);
}

/* ---- Sending ---- */

static struct out_packet *out_packet_create(const struct shmem_rma_request *request, size_t bytes)
{
    struct out_packet *out_packet = malloc(sizeof(*out_packet) + bytes);
    if (out_packet)
        *out_packet = (struct out_packet){.pe = request->pe, .request = *request};
    else
        transport_fail(&(tutti_error){TUTTI_E_SYSTEM, "out of host memory"});
    return out_packet;
}

/* Returns whether it is done with. */
static bool transport_retire(struct out_packet *out_packet)
{
    if (out_packet->transfer.state == TUTTI_TRANSFER_BUSY)
        return false;
    if (out_packet->transfer.state == TUTTI_TRANSFER_FAILED)
        transport_fail_provisionally(out_packet->pe, out_packet->transfer.failure);
    free(out_packet);
    return true;
}

static void transport_post(struct out_packet *out_packet, size_t bytes)
{
    struct tutti_ucx_peer **peer = &transport.peers[out_packet->pe];
    tutti_error err;
    out_packet->request.pe = job->view.pe;
    if (*peer || !tutti_ucx_connect(transport.ucx,
                                    transport.addresses + out_packet->pe * transport.address_size,
                                    peer, &err))
        tutti_ucx_send(transport.ucx, *peer, transport.tag, &out_packet->request,
                       sizeof(out_packet->request) + bytes, false, &out_packet->transfer);
    else
        transport_fail_provisionally(out_packet->pe, err.text);
    if (transport_retire(out_packet))
        return;
    if (!transport.out_packets)
        shmem_rma_transport_wake(); /* the sender may go away and compute */
    out_packet->next = transport.out_packets;
    transport.out_packets = out_packet;
}

static void send_part(const struct shmem_rma_op *part, _Atomic int *unanswered)
{
    const int slot = __builtin_ctzll(~transport.slots_taken);
    const size_t bytes = shmem_rma_request_bytes(&part->request);
    const bool puts = part->request.verb == SHMEM_PUT;
    transport.slots[slot] = (struct slot){*part, unanswered};
    transport.slots_taken |= UINT64_C(1) << slot;
    transport.bytes_unanswered += bytes;
    ++*unanswered;
    struct out_packet *out_packet = out_packet_create(&part->request, puts ? bytes : 0);
    if (!out_packet)
        return;
    out_packet->request.slot = slot;
    if (puts) {
        const struct tutti_copy_shape shape =
            shmem_rma_request_shape(&part->request, part->local_stride, true);
        shmem_copy_on_cpu(out_packet->data, part->local, &shape);
    }
    transport_post(out_packet, puts ? bytes : 0);
}

bool shmem_rma_transport_send(struct shmem_rma_op *rma_op, _Atomic int *unanswered)
{
    bool moved = false;
    pthread_mutex_lock(&lock);
    for (; !rma_op->is_spent && ~transport.slots_taken &&
           transport.bytes_unanswered < MOST_UNANSWERED_BYTES;
         moved = true) {
        const struct shmem_rma_op part = shmem_rma_op_cut(rma_op, SHMEM_PACKET_BYTES);
        send_part(&part, unanswered);
    }
    pthread_mutex_unlock(&lock);
    return moved;
}

/* ---- Receiving ---- */

static bool take_answer(const struct packet *packet, size_t bytes)
{
    const unsigned number = packet->request.slot;
    if (number >= SLOTS || !(transport.slots_taken >> number & 1))
        return false;
    const struct shmem_rma_op *part = &transport.slots[number].part;
    const struct tutti_copy_shape shape =
        shmem_rma_request_shape(&part->request, part->local_stride, false);
    if (bytes != (part->request.verb == SHMEM_PUT ? 0 : shmem_rma_request_bytes(&part->request)))
        return false;
    if (part->request.verb == SHMEM_GET)
        shmem_copy_on_cpu(part->local, packet->data, &shape);
    else if (bytes && part->local)
        memcpy(part->local, packet->data, bytes);
    transport.slots_taken &= ~(UINT64_C(1) << number);
    transport.bytes_unanswered -= shmem_rma_request_bytes(&part->request);
    --*transport.slots[number].unanswered;
    return true;
}

static bool fits_heap(const struct shmem_rma_request *request)
{
    const char *lowest = (const char *)(uintptr_t)request->offset;
    const bool updates = request->verb == SHMEM_UPDATE;
    if (request->segment >= TUTTI_SHMEM_MAX_SEGMENTS || !request->size ||
        (!updates && request->count - 1 >= SHMEM_PACKET_BYTES / request->size))
        return false;
    const size_t size = transport.segments[request->segment].size;
    const size_t span =
        updates ? request->size
                : tutti_shmem_span(&lowest, request->stride, request->count, request->size);
    return (uintptr_t)lowest < size && span <= size - (uintptr_t)lowest;
}

static bool transport_serve(struct packet *packet, size_t bytes)
{
    const struct shmem_rma_request *request = &packet->request;
    const bool puts = request->verb == SHMEM_PUT;
    tutti_error err;
    if (!fits_heap(request) || bytes != (puts ? shmem_rma_request_bytes(request) : 0))
        return false;
    const size_t answer_bytes = puts ? 0 : shmem_rma_request_bytes(request);
    struct out_packet *answer = out_packet_create(request, answer_bytes);
    if (!answer)
        return true;
    answer->request.verb = SHMEM_ANSWER;
    shmem_rma_transport_fence();
    if (job->heap_ops->serve(request, transport.segments[request->segment].base + request->offset,
                             puts ? packet->data : answer->data, &err)) {
        transport_fail(&err);
        free(answer);
        return true;
    }
    shmem_rma_transport_fence();
    transport_post(answer, answer_bytes);
    return true;
}

static void await_packet(void)
{
    tutti_ucx_receive(transport.ucx, transport.tag, UINT64_MAX, transport.inbox,
                      sizeof(*transport.inbox) + SHMEM_PACKET_BYTES, &transport.incoming);
}

/* Returns whether it made sense, as do the two that it calls. */
static bool take_packet(struct packet *packet, size_t received)
{
    if (received < sizeof(*packet) || packet->request.pe >= job->view.pes)
        return false;
    return packet->request.verb == SHMEM_ANSWER
               ? take_answer(packet, received - sizeof(*packet))
               : transport_serve(packet, received - sizeof(*packet));
}

bool shmem_rma_transport_poll(void)
{
    if (pthread_mutex_trylock(&lock))
        return false;
    bool moved = tutti_ucx_progress(transport.ucx);
    for (; transport.incoming.state != TUTTI_TRANSFER_BUSY; moved = true) {
        if (tutti_ucx_has_exited(transport.ucx))
            break;
        if (transport.incoming.state == TUTTI_TRANSFER_FAILED)
            transport_fail_provisionally(-1, transport.incoming.failure);
        else if (!take_packet(transport.inbox, transport.incoming.received))
            transport_fail(&(tutti_error){TUTTI_E_INTERNAL, "another host's order makes no sense"});
        await_packet();
    }
    for (struct out_packet **link = &transport.out_packets, *next; *link;) {
        next = (*link)->next;
        if (transport_retire(*link))
            *link = next;
        else
            link = &(*link)->next;
    }
    if (transport.provisional.status && tutti_now() >= transport.confirmed_from)
        transport_fail(&transport.provisional);
    pthread_mutex_unlock(&lock);
    if (moved)
        tutti_node_wake(shmem_world_node()); /* for a program that naps in a wait */
    return moved;
}

void shmem_rma_transport_sleep(int64_t ns)
{
    eventfd_t ignored;
    pthread_mutex_lock(&lock);
    struct pollfd events[] = {{tutti_ucx_arm(transport.ucx), .events = POLLIN},
                              {transport.alarm, .events = POLLIN}};
    if (transport.out_packets && ns > TUTTI_MS) /* not every step of a send raises an event */
        ns = TUTTI_MS;
    pthread_mutex_unlock(&lock);
    if (events[0].fd < 0)
        return;
    ppoll(events, 2, &(struct timespec){ns / TUTTI_SECOND, ns % TUTTI_SECOND}, NULL);
    if (events[1].revents)
        eventfd_read(transport.alarm, &ignored);
}

void shmem_rma_transport_wake(void)
{
    eventfd_write(transport.alarm, 1);
}

int shmem_rma_transport_awaited_pe(void)
{
    pthread_mutex_lock(&lock);
    int pe = transport.slots_taken
                 ? transport.slots[__builtin_ctzll(transport.slots_taken)].part.request.pe
                 : -1;
    pthread_mutex_unlock(&lock);
    return pe;
}

void shmem_rma_transport_fence(void)
{
    fences++;
}

/* ---- Opening and closing ---- */

void shmem_rma_transport_expose(const char *call, int segment, char *base, size_t size,
                                const struct shmem_mem_handle *mem_handle)
{
    tutti_error err;
    pthread_mutex_lock(&lock);
    tutti_status status = job->heap_ops->expose(mem_handle, &base, &err);
    transport.segments[segment].base = base;
    transport.segments[segment].size = status ? 0 : size;
    pthread_mutex_unlock(&lock);
    tutti_shmem_check(call, status, &err);
}

/* Each is padded to the longest. */
static void gather_addresses(const char *call, const void *address, size_t size)
{
    tutti_error err;
    transport.address_size =
        ~shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_BARRIER, 0, ~(uint32_t)size);
    char *own = tutti_sys_alloc(transport.address_size, &err);
    if (!own)
        tutti_shmem_fail(call, "%s", err.text);
    memcpy(own, address, size);
    transport.addresses = shmem_gather(call, NVSHMEM_TEAM_WORLD, own, transport.address_size);
    free(own);
}

void shmem_rma_transport_open(const char *call)
{
    tutti_error err;
    size_t size;
    if (!(transport.inbox = malloc(sizeof(*transport.inbox) + SHMEM_PACKET_BYTES)))
        tutti_shmem_fail(call, "out of host memory");
    if ((transport.alarm = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        tutti_shmem_check(call, tutti_fail(&err, TUTTI_E_SYSTEM, errno, "make an eventfd"), &err);
    transport.tag = address_book()->address.secret[0];
    pthread_mutex_lock(&lock);
    tutti_shmem_check(call, tutti_ucx_open(&address_book()->interface, &lock, &transport.ucx, &err),
                      &err);
    await_packet();
    const void *address = tutti_ucx_address(transport.ucx, &size);
    pthread_mutex_unlock(&lock);
    gather_addresses(call, address, size);
}

void shmem_rma_transport_close(void)
{
    pthread_mutex_lock(&lock);
    tutti_ucx_close(transport.ucx);
    pthread_mutex_unlock(&lock);
    for (struct out_packet *out_packet; (out_packet = transport.out_packets); free(out_packet))
        transport.out_packets = out_packet->next;
    close(transport.alarm);
    free(transport.addresses);
    free(transport.inbox);
    memset(&transport, 0, sizeof(transport));
}
