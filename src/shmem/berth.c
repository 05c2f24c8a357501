#include "shmem/berth.h"

#include "cuda/memory.h"
#include "shmem/gpu.h"
#include "shmem/wire.h"

#include <stdlib.h>
#include <sys/mman.h>

enum {
    ORDER_WORDS = sizeof(struct shmem_order) / sizeof(uint64_t),
    /* Each graph keeps its own, so one that moves little pins little. */
    SMALL_BERTH = TUTTI_PAGE,
    LARGE_BERTH = 4 << 20,
};

/* The stream's write of `posted` publishes the order and the data to the steward's exchange, and
 * the steward's store of `answered` hands them back to the stream's wait. */
struct desk {
    uint64_t order[ORDER_WORDS];
    _Atomic uint64_t posted, answered;
    _Atomic uint64_t calls_finished; /* guards no data of the CPU's */
    alignas(256) char data[];
};

/* Work that runs in sequence: a stream's, or its part of one capture. */
struct tenant {
    cu_stream stream;
    pthread_t thread; /* one handle means each thread's own stream */
    uint64_t capture;
};

struct berth {
    /* Constant. */
    struct berth *next;
    struct desk *desk;
    cu_address device_desk;
    size_t bytes;
    /* The calling thread's. The steward only learns from them whether to watch. */
    struct tenant tenant;
    _Atomic uint64_t calls_queued;
    _Atomic int references; /* the list's, and a graph's; whoever drops the last frees it */
    /* The steward's. */
    bool is_hauling;
    struct shmem_haul haul;
    _Atomic int unanswered;
};

/* Its store publishes a new berth to the steward's load. */
static _Atomic(struct berth *) berths;

static bool is_in_use(const struct berth *berth)
{
    return berth->references > 1 || berth->desk->calls_finished != berth->calls_queued;
}

/* ---- The steward's side ---- */

static bool advance(struct berth *berth)
{
    struct desk *desk = berth->desk;
    bool moved = false;
    if (!berth->is_hauling) {
        if (!desk->posted)
            return false;
        desk->posted = 0;
        berth->haul = (struct shmem_haul){.local = desk->data, .local_stride = 1};
        memcpy(&berth->haul.order, desk->order, sizeof(desk->order));
        berth->is_hauling = true;
    }
    if (!berth->haul.is_spent)
        moved = shmem_wire_send(&berth->haul, &berth->unanswered);
    if (!berth->haul.is_spent || berth->unanswered)
        return moved;
    berth->is_hauling = false;
    desk->answered = 1;
    return true;
}

bool shmem_berths_advance(bool *in_use)
{
    bool moved = false;
    for (struct berth *berth = berths; berth; berth = berth->next) {
        moved |= advance(berth);
        *in_use |= is_in_use(berth);
    }
    return moved;
}

/* ---- The calling thread's side ---- */

static void drop(void *berth)
{
    if (--((struct berth *)berth)->references == 0)
        free(berth);
}

/* Pinning returns while streams wait, and unpinning would not, so a berth stays until the end. */
static cu_result build(const char *call, size_t bytes, struct berth **out)
{
    struct berth *berth = calloc(1, sizeof(*berth));
    void *desk = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!berth || desk == MAP_FAILED)
        tutti_shmem_fail(call, "out of host memory");
    *berth = (struct berth){berths, desk, .bytes = bytes, .references = 1};
    berths = *out = berth;
    return tutti_cuda_pin(desk, bytes, &berth->device_desk);
}

/* The tenant's own, or else one that nobody uses. */
static struct berth *find(const struct tenant *tenant, size_t bytes)
{
    struct berth *vacant = NULL;
    for (struct berth *berth = berths; berth; berth = berth->next) {
        if (berth->bytes != bytes)
            continue;
        if (!is_in_use(berth))
            vacant = berth;
        else if (berth->tenant.stream == tenant->stream &&
                 berth->tenant.capture == tenant->capture &&
                 pthread_equal(berth->tenant.thread, tenant->thread))
            return berth;
    }
    return vacant;
}

static cu_result tie(struct berth *berth, cu_graph graph)
{
    berth->references++;
    return tutti_graph_tie(graph, berth, drop);
}

static cu_result rent(const struct shmem_errand *errand, size_t data_bytes, struct berth **out)
{
    const size_t bytes = sizeof(struct desk) + data_bytes > SMALL_BERTH ? LARGE_BERTH : SMALL_BERTH;
    struct tenant tenant = {errand->outlet.stream, pthread_self(), 0};
    cu_graph graph = NULL;
    int capturing = 0;
    cu_result result =
        tutti_cu.capture_info(tenant.stream, &capturing, &tenant.capture, &graph, NULL, NULL);
    tenant.capture = capturing ? tenant.capture : 0;
    if (!result && !(*out = find(&tenant, bytes)))
        result = build(errand->call, bytes, out);
    if (result)
        return result;
    (*out)->tenant = tenant;
    if (!capturing)
        (*out)->calls_queued++;
    else if ((*out)->references == 1)
        result = tie(*out, graph);
    shmem_wire_rouse();
    return result;
}

#define FLAG_OP(berth, verb, member, word)                                        \
    ((cu_mem_op){.operation = TUTTI_CU_STREAM_MEM_OP_##verb##_VALUE_64,           \
                 .address = (berth)->device_desk + offsetof(struct desk, member), \
                 .value = (word)})

static cu_result queue_order(const struct berth *berth, cu_stream stream,
                             const struct shmem_order *order)
{
    cu_mem_op ops[] = {[ORDER_WORDS] = FLAG_OP(berth, WRITE, answered, 0),
                       FLAG_OP(berth, WRITE, posted, 1),
                       FLAG_OP(berth, WAIT, answered, 1)};
    for (size_t i = 0; i < ORDER_WORDS; i++) {
        const size_t offset = i * sizeof(uint64_t);
        ops[i] = FLAG_OP(berth, WRITE, order,
                         tutti_shmem_bits((const char *)order + offset, sizeof(uint64_t)));
        ops[i].address += offset;
    }
    return tutti_cu.stream_mem_ops(stream, sizeof(ops) / sizeof(*ops), ops, 0);
}

static cu_result queue_part(const struct berth *berth, const struct shmem_outlet *outlet,
                            const struct shmem_haul *part)
{
    char *data = (char *)(uintptr_t)(berth->device_desk + offsetof(struct desk, data));
    const bool puts = part->order.verb == SHMEM_PUT;
    const struct shmem_shape shape = shmem_order_shape(&part->order, part->local_stride, puts);
    cu_result result = puts ? shmem_submit_copy(outlet, data, part->local, &shape) : 0;
    if (!result)
        result = queue_order(berth, outlet->stream, &part->order);
    if (!result && part->order.verb == SHMEM_GET)
        result = shmem_submit_copy(outlet, part->local, data, &shape);
    return result;
}

void shmem_berth_queue(struct tutti_shmem_caller here, struct shmem_haul haul)
{
    const struct shmem_errand errand = shmem_errand_begin(here);
    struct berth *berth = NULL;
    cu_result result = rent(&errand, shmem_order_bytes(&haul.order), &berth);
    while (!result && !haul.is_spent) {
        const struct shmem_haul part = shmem_haul_cut(&haul, berth->bytes - sizeof(struct desk));
        result = queue_part(berth, &errand.outlet, &part);
    }
    if (!result && !berth->tenant.capture)
        result =
            tutti_cu.stream_mem_ops(errand.outlet.stream, 1,
                                    &FLAG_OP(berth, WRITE, calls_finished, berth->calls_queued), 0);
    shmem_errand_end(&errand, result, errand.from_host);
}

void shmem_berths_close(const char *call)
{
    const struct shmem_errand errand = shmem_errand_begin(shmem_from_host(call));
    for (struct berth *berth; (berth = berths); drop(berth)) {
        berths = berth->next;
        tutti_cu.host_unregister(berth->desk);
        munmap(berth->desk, berth->bytes);
    }
    shmem_errand_end(&errand, 0, false);
}
