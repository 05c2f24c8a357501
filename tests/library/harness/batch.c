#include "harness/batch.h"

#include "harness/gpu.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    SOURCES,
    TARGETS,
    ARENAS
};

enum {
    LINE = 64, /* also the least length of a guard */
    UNWRITTEN_BYTE = 0xa5,
    MOST_CALLS = 2048,
};

struct arena {
    enum memory memory;
    struct buffer buffer; /* what the library sees */
    struct buffer image;  /* its contents before the calls, and later after them */
    struct buffer wanted;
    size_t used;
};

/* Where one rank keeps one call's data, as offsets. In place, the source is among the targets. */
struct place {
    size_t source, target, scalar;
    size_t end[ARENAS];
};

struct member {
    int rank;
    ncclComm_t comm;
    cu_stream stream;
    struct arena arena[ARENAS];
    struct place *places;
};

struct batch {
    const struct tester *tester;
    uint64_t serial;
    size_t length;
    int hosts[TUTTI_MAX_RANKS]; /* by rank, in a derived tester */
    struct call calls[MOST_CALLS];
    struct member member[];
};

/* For work on the images alone. The library never sees them, and watching them would take much of
 * ThreadSanitizer's time. */
#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreWritesBegin(const char *file, int line); /* and reads */
void AnnotateIgnoreWritesEnd(const char *file, int line);
#define UNWATCHED(call)                                   \
    (AnnotateIgnoreWritesBegin(__FILE__, __LINE__), call, \
     AnnotateIgnoreWritesEnd(__FILE__, __LINE__))
#else
#define UNWATCHED(call) call
#endif

static void *zeroed(size_t size)
{
    void *memory = calloc(1, size);
    require(memory, "can't allocate %zu bytes", size);
    return memory;
}

/* Also makes its GPU current. */
static struct member *visit(struct batch *batch, int i)
{
    tester_turn_to(batch->tester, i);
    return &batch->member[i];
}

static void learn_hosts(struct batch *batch)
{
    const int own = tester_host_of(batch->tester->index);
    int copies[TUTTI_MAX_RANKS][TUTTI_MAX_RANKS];
    require_success(ncclGroupStart());
    for (int i = 0; i < batch->tester->driven; i++)
        require_success(ncclAllGather(&own, i ? copies[i] : batch->hosts, 1, ncclInt,
                                      batch->member[i].comm, NULL));
    require_success(outcome_of(batch->member[0].comm, ncclGroupEnd()));
}

struct batch *batch_open(const struct tester *tester, struct batch_setup setup)
{
    struct batch *batch = zeroed(sizeof(*batch) + tester->driven * sizeof(struct member));
    batch->tester = tester;
    for (int i = 0; i < tester->driven; i++) {
        struct member *member = visit(batch, i);
        member->rank = tester->rank[i];
        member->comm = setup.comms ? setup.comms[i] : tester->comm[i];
        member->stream = setup.null_stream ? NULL : stream_create();
        for (int a = 0; a < ARENAS && setup.memory_count; a++)
            member->arena[a].memory =
                setup.memories[(member->rank + a * setup.turn) % setup.memory_count];
    }
    if (options.hosts > 1 && tester->is_derived)
        learn_hosts(batch);
    return batch;
}

struct batch *batch_open_in(const struct tester *tester, enum memory memory)
{
    return batch_open(tester, (struct batch_setup){.memories = &memory, .memory_count = 1});
}

cu_stream batch_stream(const struct batch *batch, int member)
{
    return batch->member[member].stream;
}

void batch_add(struct batch *batch, struct call call)
{
    require(batch->length < MOST_CALLS, "too many calls in a batch");
    call.seed = hash(options.seed + call.seed, batch->serial++);
    call.hosts = batch->tester->is_derived ? batch->hosts : NULL;
    batch->calls[batch->length++] = call;
}

static void arena_free(struct arena *arena)
{
    buffer_free(&arena->buffer);
    buffer_free(&arena->image);
    buffer_free(&arena->wanted);
}

/* Freeing waits for the whole process's streams, so nobody may queue work meanwhile. */
void batch_free_arenas(struct batch *batch)
{
    tester_doing("free buffers");
    tester_barrier();
    for (int i = 0; i < batch->tester->driven; i++)
        for (int a = 0; a < ARENAS; a++)
            arena_free(&visit(batch, i)->arena[a]);
    tester_barrier();
}

void batch_close(struct batch *batch)
{
    require(!batch->length, "a batch has calls that were never checked");
    batch_free_arenas(batch);
    for (int i = 0; i < batch->tester->driven; i++)
        stream_destroy(batch->member[i].stream);
    free(batch);
}

static size_t block_bytes(const struct call *call)
{
    return call->count * formats[call->type].size;
}

static size_t target_bytes(const struct call *call, int ranks)
{
    return block_bytes(call) * (shapes[call->kind].joins ? ranks : 1);
}

static bool takes_part(const struct call *call, int rank)
{
    return call_has_source(call, rank) || call_has_target(call, rank);
}

static size_t carve(struct member *member, int a, const struct call *call, size_t bytes)
{
    size_t size = formats[call->type].size, start = member->arena[a].used + LINE;
    if (call->unaligned)
        start += hash(call->seed, ARENAS * member->rank + a) % (LINE / size) * size;
    member->arena[a].used = (start + bytes + 2 * (size_t)LINE - 1) / LINE * LINE;
    return start;
}

static void place_buffers(struct member *member, const struct call *call, int ranks,
                          struct place *place)
{
    const struct shape *shape = &shapes[call->kind];
    size_t block = block_bytes(call), own = member->rank * block;
    if (call->scalar_in_memory)
        place->scalar = carve(member, SOURCES, call, formats[call->type].size);
    if (call->in_place) {
        size_t start =
            carve(member, TARGETS, call, block * (shape->splits || shape->joins ? ranks : 1));
        place->source = start + (shape->joins && !shape->splits ? own : 0);
        place->target = start + (shape->splits && !shape->joins ? own : 0);
    } else {
        place->source = carve(member, SOURCES, call, block * (shape->splits ? ranks : 1));
        place->target = carve(member, TARGETS, call, target_bytes(call, ranks));
    }
}

static void lay_out(const struct batch *batch, struct member *member)
{
    member->places = zeroed((batch->length + 1) * sizeof(struct place));
    for (int a = 0; a < ARENAS; a++)
        member->arena[a].used = LINE;
    for (size_t i = 0; i < batch->length; i++) {
        if (takes_part(&batch->calls[i], member->rank))
            place_buffers(member, &batch->calls[i], batch->tester->ranks, &member->places[i]);
        for (int a = 0; a < ARENAS; a++)
            member->places[i].end[a] = member->arena[a].used;
    }
}

static void arena_fit(struct arena *arena)
{
    if (arena->used > arena->image.size) {
        size_t size = arena->used + arena->used / 4;
        arena_free(arena);
        arena->buffer = buffer_alloc(arena->memory, size);
        arena->image = buffer_alloc_image(size);
        arena->wanted = buffer_alloc(MEMORY_PAGEABLE, size);
    }
}

static struct arena *source_arena(struct member *member, const struct call *call)
{
    return &member->arena[call->in_place ? TARGETS : SOURCES];
}

static void write_images(const struct batch *batch, struct member *member)
{
    const struct call *calls = batch->calls;
    const struct place *places = member->places;
    int ranks = batch->tester->ranks, rank = member->rank;
    for (struct arena *arena = member->arena; arena < member->arena + ARENAS; arena++)
        memset(arena->image.base, UNWRITTEN_BYTE, arena->used);
    for (size_t i = 0; i < batch->length; i++) {
        if (call_has_source(&calls[i], rank))
            call_write_input(&calls[i], ranks, rank,
                             source_arena(member, &calls[i])->image.base + places[i].source);
        if (places[i].scalar)
            element_store(calls[i].type, member->arena[SOURCES].image.base + places[i].scalar, 0,
                          call_scalar(&calls[i], rank));
    }
    for (struct arena *arena = member->arena; arena < member->arena + ARENAS; arena++)
        memcpy(arena->wanted.base, arena->image.base, arena->used);
    for (size_t i = 0; i < batch->length; i++)
        if (call_has_target(&calls[i], rank))
            call_write_result(&calls[i], ranks, rank,
                              member->arena[TARGETS].wanted.base + places[i].target);
}

void batch_prepare(struct batch *batch)
{
    tester_doing("prepare %zu calls", batch->length);
    tester_barrier();
    for (int i = 0; i < batch->tester->driven; i++) {
        lay_out(batch, visit(batch, i));
        for (int a = 0; a < ARENAS; a++)
            arena_fit(&batch->member[i].arena[a]);
        UNWATCHED(write_images(batch, &batch->member[i]));
    }
    tester_barrier();
}

void batch_upload(struct batch *batch)
{
    for (int i = 0; i < batch->tester->driven; i++) {
        struct member *member = visit(batch, i);
        for (struct arena *arena = member->arena; arena < member->arena + ARENAS; arena++)
            buffer_copy(&arena->buffer, arena->buffer.base, arena->image.base, arena->used,
                        member->stream);
    }
}

static void note_call(const struct batch *batch, size_t index)
{
    char text[128];
    call_describe(&batch->calls[index], text, sizeof(text));
    tester_doing("call %zu of %zu (%s)", index, batch->length, text);
}

static void issue_for(struct member *member, const struct call *call, const struct place *place)
{
    struct operands operands = {
        .source = source_arena(member, call)->buffer.base + place->source,
        .target = member->arena[TARGETS].buffer.base + place->target,
        .scalar = member->arena[SOURCES].buffer.base + place->scalar,
        .comm = member->comm,
        .stream = member->stream,
    };
    if (call->null_unused && (!call->count || !call_has_source(call, member->rank)))
        operands.source = NULL;
    if (call->null_unused && (!call->count || !call_has_target(call, member->rank)))
        operands.target = NULL;
    call_issue(call, member->rank, &operands);
}

void batch_issue(struct batch *batch, size_t index)
{
    const struct call *call = &batch->calls[index];
    bool grouped =
        batch->tester->driven > 1 || (call->kind == TRANSFER && call->root == call->peer);
    note_call(batch, index);
    if (grouped)
        require_success(ncclGroupStart());
    for (int i = 0; i < batch->tester->driven; i++)
        issue_for(&batch->member[i], call, &batch->member[i].places[index]);
    if (grouped)
        require_success(ncclGroupEnd());
}

void batch_issue_all(struct batch *batch)
{
    bool in_group = false;
    for (size_t i = 0; i < batch->length; i++) {
        bool joins_next = batch->calls[i].joins_next && i + 1 < batch->length;
        if (joins_next && !in_group)
            require_success(ncclGroupStart());
        batch_issue(batch, i);
        if (in_group && !joins_next)
            require_success(ncclGroupEnd());
        in_group = joins_next;
    }
}

/* A copy that waits for a spinning kernel holds up its hardware queue. So no neighbour may still
 * have to queue what that kernel waits for. */
void batch_download(struct batch *batch)
{
    if (gpu_has_neighbours_on("peer_gpu"))
        tester_barrier();
    for (int i = 0; i < batch->tester->driven; i++) {
        struct member *member = visit(batch, i);
        for (struct arena *arena = member->arena; arena < member->arena + ARENAS; arena++) {
            buffer_copy(&arena->buffer, arena->image.base, arena->buffer.base, arena->used,
                        member->stream);
            buffer_scribble(&arena->buffer, arena->used, member->stream);
        }
    }
}

/* Fails on a wrong element. What may differ is then made equal, for the comparison of bytes. */
static void check_result(const struct call *call, int ranks, int rank, const char *got,
                         char *wanted)
{
    size_t bytes = target_bytes(call, ranks);
    bool computes = shapes[call->kind].reduces && (ranks > 1 || call->op == TUTTI_PREMULSUM);
    bool undefined = call->kind == ALL_TO_ALL && call->in_place;
    for (size_t i = 0; i < bytes / formats[call->type].size && !undefined; i++) {
        uint64_t is = element_load(call->type, got, i), want = element_load(call->type, wanted, i);
        require(is == want || (computes && element_is_nan(call->type, is) &&
                               element_is_nan(call->type, want)),
                "element %zu on rank %d is %#" PRIx64 ", not %#" PRIx64, i, rank, is, want);
    }
    memcpy(wanted, got, bytes);
}

static void check_arena(const struct batch *batch, const struct member *member, int a)
{
    const char *got = member->arena[a].image.base;
    char *wanted = member->arena[a].wanted.base;
    for (size_t i = 0, at = 0; i < batch->length; at = member->places[i++].end[a]) {
        const struct place *place = &member->places[i];
        if (!memcmp(got + at, wanted + at, place->end[a] - at))
            continue;
        note_call(batch, i);
        if (a == TARGETS && call_has_target(&batch->calls[i], member->rank))
            check_result(&batch->calls[i], batch->tester->ranks, member->rank, got + place->target,
                         wanted + place->target);
        for (; at < place->end[a]; at++)
            require(got[at] == wanted[at], "rank %d had byte %td from its %s overwritten",
                    member->rank, (ptrdiff_t)(at - (a == TARGETS ? place->target : place->source)),
                    a == TARGETS ? "target" : "source");
    }
}

static void compare(struct batch *batch)
{
    tester_doing("wait for the streams after %zu calls", batch->length);
    for (int i = 0; i < batch->tester->driven; i++) {
        struct member *member = visit(batch, i);
        stream_wait(member->stream);
        for (int a = 0; a < ARENAS; a++)
            UNWATCHED(check_arena(batch, member, a));
    }
}

void batch_clear(struct batch *batch)
{
    for (int i = 0; i < batch->tester->driven; i++)
        free(batch->member[i].places);
    batch->length = 0;
}

void batch_check(struct batch *batch)
{
    compare(batch);
    batch_clear(batch);
}

void batch_check_and_redraw(struct batch *batch)
{
    compare(batch);
    for (size_t i = 0; i < batch->length; i++)
        batch->calls[i].draw++;
    for (int i = 0; i < batch->tester->driven; i++)
        UNWATCHED(write_images(batch, &batch->member[i]));
}

void batch_run(struct batch *batch)
{
    batch_prepare(batch);
    batch_upload(batch);
    batch_issue_all(batch);
    batch_download(batch);
    batch_check(batch);
}
