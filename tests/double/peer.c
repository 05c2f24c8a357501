/* The peer engine's kernel: the GPU's own protocol, with one thread in each block. A block is a
 * coroutine, which gives way whenever it would poll again. */
#include "double/kernels.h"

#include "base/clock.h"
#include "engine/gpu/peer/plan.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#define PEER_CODE static
#define PEER_CODE_APART static
#define PEER_ROLLED

enum {
    PEER_POLLS_PER_LOOK = 4,
    STACK_BYTES = 64 << 10,
    RESIDENT_BLOCKS = DOUBLE_PROCESSORS * TUTTI_PEER_BLOCKS_PER_PROCESSOR,
};

static unsigned peer_thread(void)
{
    return 0;
}

static unsigned peer_threads(void)
{
    return 1;
}

static void peer_sync(void)
{
}

static bool peer_any(bool own)
{
    return own;
}

static _Atomic uint64_t *word_at(uint64_t address)
{
    if (address % sizeof(uint64_t))
        double_abort("a kernel's word is misaligned");
    return memory_reach(address, sizeof(uint64_t), "a kernel's use of a flag");
}

/* These are sequentially consistent, so the double can't show that a fence is missing. */
static uint64_t peer_load(uint64_t address)
{
    return atomic_load(word_at(address));
}

static void peer_store(uint64_t address, uint64_t value)
{
    atomic_store(word_at(address), value);
}

static uint64_t peer_acquire(uint64_t address, bool one_gpu)
{
    (void)one_gpu;
    return peer_load(address);
}

static void peer_publish(uint64_t address, uint64_t value, bool one_gpu)
{
    (void)one_gpu;
    peer_store(address, value);
}

static uint64_t peer_add(uint64_t address, uint64_t value)
{
    return atomic_fetch_add(word_at(address), value);
}

static void peer_fence(bool one_gpu)
{
    (void)one_gpu;
}

static const void *peer_read(uint64_t address, size_t bytes)
{
    return memory_reach(address, bytes, "a kernel's read");
}

static uint64_t peer_now(void)
{
    return tutti_now() * clock_speed();
}

static void peer_pause(bool for_long);

#include "engine/gpu/peer/fast_path.h"

static void peer_reduce(const struct peer_work *work, unsigned sources, uint64_t bytes,
                        unsigned type, unsigned redop)
{
    kernel_reduce(&(struct kernel_reduce){type, redop, bytes, sources, work->source, work->scalar,
                                          work->targets, work->target});
}

static void peer_broadcast(const struct peer_work *work, uint64_t bytes)
{
    for (unsigned i = 0; i < work->targets; i++)
        kernel_copy(work->target[i], work->source[0], bytes);
}

static void peer_copy_each(const struct peer_work *work, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        kernel_copy(work->target[i], work->source[i], work->bytes[i]);
}

static void peer_fill(uint64_t address, uint64_t bytes)
{
    kernel_fill(address, bytes);
}

static void peer_fill_slots(const struct peer_block *b, bool wanted)
{
    const uint64_t share = b->plan->fast_path_share;
    const uint64_t unit =
        (b->op->source | b->op->target) % TUTTI_PEER_VECTOR ? 1 : TUTTI_PEER_VECTOR;
    if (share != peer_share(b->op->bytes, b->op->blocks) ||
        share > peer_min(b->plan->geometry.slot, TUTTI_PEER_THREADS * unit))
        double_abort("a launch does not suit the fast path");
    for (unsigned member = 0; wanted && member < b->members; member++)
        kernel_copy(peer_slot(b, member, b->member, b->round), b->op->source + b->at,
                    b->end - b->at);
}

static void peer_reduce_slots(const struct peer_block *b, const uint64_t *scalars)
{
    uint64_t sources[TUTTI_PEER_RANKS];
    const uint64_t target = b->op->target + b->at;
    for (unsigned member = 0; member < b->members; member++)
        sources[member] = peer_slot(b, b->member, member, b->round);
    kernel_reduce(&(struct kernel_reduce){b->op->type, b->op->redop, b->end - b->at, b->members,
                                          sources, scalars, 1, &target});
}

static void peer_admit_next(void)
{
}

struct block {
    struct peer_block state;
    ucontext_t context;
    void *stack;
    bool ended;
};

struct peer_launch {
    struct work work;
    struct tutti_peer_plan plan;
    unsigned block_count, live;
    struct block *blocks; /* made at its first attempt */
};

/* Only the GPU's thread uses these. */
static struct peer_launch *running;
static unsigned running_block, random_state;
static ucontext_t scheduler;
static void *spare_stacks[4 * RESIDENT_BLOCKS];
static size_t spare_count;

/* AddressSanitizer warns of swapcontext() itself. */
static void switch_context(ucontext_t *from, const ucontext_t *to)
{
    volatile bool resumed = false;
    getcontext(from);
    if (resumed)
        return;
    resumed = true;
    setcontext(to);
}

static void peer_pause(bool for_long)
{
    (void)for_long;
    switch_context(&running->blocks[running_block].context, &scheduler);
}

static void run_block(void)
{
    struct block *block = &running->blocks[running_block];
    if (!running->plan.fast_path_share ||
        !peer_try_fast_path(&running->plan, running_block, block->state.work.scalar))
        peer_run_block(&block->state, &running->plan, running_block, running->block_count);
    block->ended = true;
}

static void begin_block(struct block *block)
{
    block->stack = spare_count ? spare_stacks[--spare_count] : malloc(STACK_BYTES);
    if (!block->stack)
        double_abort("can't allocate a stack");
#ifdef __SANITIZE_ADDRESS__
    ASAN_UNPOISON_MEMORY_REGION(block->stack, STACK_BYTES);
#endif
    getcontext(&block->context);
    block->context.uc_stack = (stack_t){.ss_sp = block->stack, .ss_size = STACK_BYTES};
    block->context.uc_link = &scheduler;
    makecontext(&block->context, run_block, 0);
}

static void end_block(const struct block *block)
{
    if (spare_count < sizeof(spare_stacks) / sizeof(*spare_stacks))
        spare_stacks[spare_count++] = block->stack;
    else
        free(block->stack);
}

/* Gives each block one go, starting from a random one. */
static bool attempt_peer(struct work *work)
{
    struct peer_launch *launch = running = (struct peer_launch *)work;
    const unsigned start = rand_r(&random_state);
    if (!launch->blocks)
        launch->blocks = double_alloc(launch->block_count * sizeof(*launch->blocks));
    for (unsigned i = 0; i < launch->block_count; i++) {
        running_block = (start + i) % launch->block_count;
        struct block *block = &launch->blocks[running_block];
        const uint64_t round = block->state.round;
        if (block->ended)
            continue;
        if (!block->stack)
            begin_block(block);
        switch_context(&scheduler, &block->context);
        work->stirred |= block->state.round != round;
        if (block->ended) {
            end_block(block);
            launch->live--;
        }
    }
    if (!launch->live)
        free(launch->blocks);
    return !launch->live;
}

struct work *peer_work(const struct grid *grid, const void *plan)
{
    if (grid->threads != TUTTI_PEER_THREADS || grid->blocks > RESIDENT_BLOCKS)
        double_abort("tutti_peer can't run as %u blocks of %u", grid->blocks, grid->threads);
    struct peer_launch *launch = work_create(sizeof(*launch), attempt_peer);
    memcpy(&launch->plan, plan, sizeof(launch->plan));
    launch->block_count = launch->live = grid->blocks;
    return &launch->work;
}

struct note_launch {
    struct work work;
    struct tutti_peer_note note;
};

static bool attempt_note(struct work *work)
{
    const struct tutti_peer_note *note = &((struct note_launch *)work)->note;
    const size_t bytes = note->count * sizeof(*note->entries);
    memcpy(memory_reach(note->to, bytes, "a kernel's write"), note->entries, bytes);
    return true;
}

struct work *note_work(const struct grid *grid, const void *note)
{
    struct note_launch *launch = work_create(sizeof(*launch), attempt_note);
    memcpy(&launch->note, note, sizeof(launch->note));
    if (launch->note.count > grid->threads)
        double_abort("tutti_note has too few threads");
    return &launch->work;
}
