/* Signals, waits and tests. */
#include "rig.h"

#include <dlfcn.h>

enum {
    VARIABLES = 5
};

static bool compares(enum type type, int cmp, uint64_t left, uint64_t right)
{
    const tutti_type kind = types[type].reference;
    const uint64_t sign = element_sign_bit(kind), mask = sign | (sign - 1);
    const bool equal = (left & mask) == (right & mask);
    const uint64_t inputs[] = {left & mask, right & mask};
    const bool less = !equal && reference_reduce(kind, TUTTI_MIN, 2, inputs, NULL) == inputs[0];
    const bool outcomes[] = {[NVSHMEM_CMP_EQ] = equal,           [NVSHMEM_CMP_NE] = !equal,
                             [NVSHMEM_CMP_GT] = !less && !equal, [NVSHMEM_CMP_LT] = less,
                             [NVSHMEM_CMP_LE] = less || equal,   [NVSHMEM_CMP_GE] = !less};
    return outcomes[cmp];
}

/* Values on both sides of 0 and of the sign bit, where signed and unsigned order differ. */
static uint64_t awkward(enum type type, uint64_t random)
{
    return (random % 2 ? element_sign_bit(types[type].reference) : 0) + (random >> 1) % 7 - 3;
}

/* An array that only the host reads stays where it is. */
static void *lend(void *array, size_t bytes, size_t offset)
{
    if (rig.form == HOST)
        return array;
    store_bytes(rig.extra + offset, array, bytes);
    return rig.extra + offset;
}

/* What a call should make of its variables. */
struct verdict {
    size_t included, satisfied, indices[VARIABLES];
};

static void check_result(const struct call *call, uint64_t result, const struct verdict *verdict)
{
    const int shape = call->verb < TEST ? call->verb - WAIT : call->verb - TEST;
    size_t indices[VARIABLES];
    if (shape == 0 || shape % 3 == 1) {
        CHECK(result == (call->verb >= TEST && verdict->satisfied == verdict->included));
    } else if (shape % 3 == 2) {
        bool is_right = !verdict->satisfied && result == SIZE_MAX;
        for (size_t i = 0; i < verdict->satisfied; i++)
            is_right |= result == verdict->indices[i];
        CHECK(is_right);
    } else {
        CHECK(result == verdict->satisfied);
        (rig.form == HOST ? (void)memcpy(indices, call->indices, sizeof(indices))
                          : load_bytes(indices, call->indices, sizeof(indices)));
        CHECK(!memcmp(indices, verdict->indices, result * sizeof(*indices)));
    }
}

/* Returns false, having made no call, if it would be a wait that never ends. */
static bool check_condition(enum verb verb, enum type type, uint64_t seed)
{
    const int shape = verb < TEST ? verb - WAIT : verb - TEST;
    const bool vector = shape > 3, masked = shape && seed % 3 == 0;
    uint64_t variables[VARIABLES], values[VARIABLES];
    int status[VARIABLES];
    size_t indices[VARIABLES] = {0};
    struct verdict verdict = {0};
    struct call call = {.verb = verb,
                        .type = type,
                        .dest = rig.dest,
                        .op = hash(seed, 1) % 6,
                        .count = shape ? hash(seed, 2) % (VARIABLES + 1) : 1,
                        .value = awkward(type, hash(seed, 3))};
    for (size_t i = 0; i < VARIABLES; i++) {
        const uint64_t variable = awkward(type, hash(seed, 10 + i));
        const uint64_t value = vector ? awkward(type, hash(seed, 20 + i)) : call.value;
        element_store(types[type].reference, variables, i, variable);
        element_store(types[type].reference, values, i, value);
        status[i] = masked && hash(seed, 30 + i) % 2 ? -1 : 0;
        verdict.included += i < call.count && !status[i];
        if (i < call.count && !status[i] && compares(type, call.op, variable, value))
            verdict.indices[verdict.satisfied++] = i;
    }
    const size_t needed = shape == 0 || shape % 3 == 1 ? verdict.included : !!verdict.included;
    if (verb < TEST && verdict.satisfied < needed)
        return false;
    store_bytes(rig.dest, variables, VARIABLES * types[type].size);
    call.source = vector ? lend(values, VARIABLES * types[type].size, 0) : NULL;
    call.status = masked ? lend(status, sizeof(status), 64) : NULL;
    call.indices = lend(indices, sizeof(indices), 128);
    check_result(&call, perform(call), &verdict);
    return true;
}

/* Each PE takes other conditions. */
static void test_conditions(void)
{
    enum type type;
    uint64_t seed = (uint64_t)rig.pe << 32;
    for (EACH_TYPE(type, WAIT_TYPES)) {
        for (enum verb verb = WAIT; verb <= TEST_SOME_VECTOR; verb++) {
            if (rig.form == STREAM && verb != WAIT && verb != WAIT_ALL && verb != WAIT_ALL_VECTOR)
                continue;
            for (int checked = 0; checked < (rig.on_gpu ? 2 : 6);)
                checked += check_condition(verb, type, ++seed);
        }
    }
}

/* PE 0 waits while its variable is `before`, and then copies a word that PE 1 changes just ahead of
 * the variable. */
static void check_wait_holds(struct call wait, uint64_t before, uint64_t after)
{
    static uint64_t round;
    const unsigned size = types[wait.type].size;
    uint64_t *word = (uint64_t *)rig.source, *copy = (uint64_t *)rig.extra;
    const bool queued = rig.on_gpu && rig.form == STREAM;
    CHECK(!compares(wait.type, wait.op, before, wait.value));
    CHECK(compares(wait.type, wait.op, after, wait.value));
    wait.dest = wait.flag = (uint64_t *)rig.dest;
    wait.count = 1;
    store_word(rig.dest, size, before);
    round++;
    if (!queued)
        nvshmem_barrier_all();
    if (rig.pe == 0) {
        uint64_t result = begin(wait);
        CHECK(wait.verb != SIGNAL_WAIT || rig.form == STREAM || result == after);
        begin((struct call){
            .verb = GET, .type = TYPE_uint64, .dest = copy, .source = word, .count = 1});
    }
    if (queued)
        nvshmem_barrier_all();
    if (rig.pe == 1) {
        nvshmem_uint64_p(word, round, 0);
        nvshmem_fence();
        size == 8   ? nvshmem_uint64_p(wait.dest, after, 0)
        : size == 4 ? nvshmem_uint32_p(wait.dest, after, 0)
                    : nvshmem_uint16_p(wait.dest, after, 0);
    }
    await_stream();
    CHECK(rig.pe != 0 || load_word(copy, 8) == round);
    nvshmem_barrier_all();
}

static void test_waiting(void)
{
    for (int i = 0; i < 20 && rig.pes > 1; i++) {
        static const enum verb verbs[] = {SIGNAL_WAIT, WAIT, WAIT_ALL, WAIT_ANY};
        check_wait_holds((struct call){.verb = verbs[i % (rig.form == STREAM ? 3 : 4)],
                                       .type = TYPE_uint64,
                                       .op = NVSHMEM_CMP_GT,
                                       .value = 6},
                         6, 9);
    }
}

/* Which waits a stream does by itself, and that none ends early or late at the edges of a type. */
static void test_stream_gates(void)
{
    static const struct {
        enum type type;
        int cmp;
        int64_t value, before, after;
        bool polls;
    } rows[] = {
        {TYPE_uint64, NVSHMEM_CMP_EQ, 7, 8, 7, false},
        {TYPE_uint64, NVSHMEM_CMP_GE, 7, 6, -1, true},
        {TYPE_uint64, NVSHMEM_CMP_GE, 7, 3, 7, true},
        {TYPE_uint64, NVSHMEM_CMP_GE, 8, 7, -1, false},
        {TYPE_uint64, NVSHMEM_CMP_GT, 0, 0, -1, false},
        {TYPE_uint64, NVSHMEM_CMP_NE, 0, 0, INT64_MIN, false},
        {TYPE_uint64, NVSHMEM_CMP_GE, INT64_MIN, INT64_MAX, -1, false},
        {TYPE_uint64, NVSHMEM_CMP_GT, -3, 0, -1, true},
        {TYPE_uint64, NVSHMEM_CMP_LT, 7, -1, 6, true},
        {TYPE_int64, NVSHMEM_CMP_LE, 7, 8, INT64_MIN, true},
        {TYPE_int64, NVSHMEM_CMP_GT, -7, -7, INT64_MAX, true},
        {TYPE_int64, NVSHMEM_CMP_GE, 7, INT64_MIN, 7, true},
        {TYPE_int, NVSHMEM_CMP_EQ, -7, 7, -7, false},
        {TYPE_int, NVSHMEM_CMP_NE, -1, -1, INT32_MAX, false},
        {TYPE_int, NVSHMEM_CMP_NE, 7, 7, 6, true},
        {TYPE_int, NVSHMEM_CMP_GE, 0, INT32_MIN, INT32_MAX, false},
        {TYPE_int, NVSHMEM_CMP_LT, 0, 0, INT32_MIN, false},
        {TYPE_int, NVSHMEM_CMP_GT, 7, INT32_MIN, INT32_MAX, true},
        {TYPE_int, NVSHMEM_CMP_LE, 7, 8, INT32_MIN, true},
        {TYPE_int, NVSHMEM_CMP_LE, -7, INT32_MAX, -7, true},
        {TYPE_uint, NVSHMEM_CMP_GE, 8, 7, -1, false},
        {TYPE_uint, NVSHMEM_CMP_GE, 7, 6, -1, true},
        {TYPE_short, NVSHMEM_CMP_LT, 0, 0, -1, true},
    };
    int (*polling)(void) =
        rig.driver ? (int (*)(void))dlsym(rig.driver, "doublePollingKernels") : NULL;
    for (size_t i = 0; i < COUNT_OF(rows) && rig.pes > 1; i++) {
        const int polled = polling ? polling() : 0;
        check_wait_holds(
            (struct call){
                .verb = WAIT, .type = rows[i].type, .op = rows[i].cmp, .value = rows[i].value},
            rows[i].before, rows[i].after);
        CHECK(!polling || rig.pe != 0 || polling() - polled == rows[i].polls);
    }
    store_word(rig.dest, 4, 3); /* these hold for any value */
    perform((struct call){.verb = WAIT, .type = TYPE_uint, .dest = rig.dest, .op = NVSHMEM_CMP_GE});
    perform((struct call){.verb = WAIT,
                          .type = TYPE_int,
                          .dest = rig.dest,
                          .op = NVSHMEM_CMP_LE,
                          .value = INT32_MAX});
}

/* A program may ask again and again until it has seen every variable that holds. */
static void test_any_is_fair(void)
{
    static const enum verb verbs[] = {WAIT_ANY, TEST_ANY};
    count_up(0, 0);
    for (size_t i = 0; i < COUNT_OF(verbs); i++) {
        unsigned seen = 0;
        for (int calls = 0; seen != (1U << VARIABLES) - 1; calls++) {
            CHECK(calls < 200);
            seen |= 1U << perform((struct call){.verb = verbs[i],
                                                .type = TYPE_int,
                                                .dest = rig.extra,
                                                .op = NVSHMEM_CMP_EQ,
                                                .count = VARIABLES});
        }
    }
}

static void test_signals(void)
{
    struct call signal = {.verb = SIGNAL_OP,
                          .flag = rig.flags,
                          .value = 1000,
                          .op = NVSHMEM_SIGNAL_SET,
                          .pe = rig.pe};
    perform(signal);
    nvshmem_barrier_all();
    signal.op = NVSHMEM_SIGNAL_ADD;
    signal.value = rig.pe + 1;
    for (signal.pe = 0; signal.pe < rig.pes; signal.pe++)
        perform(signal);
    perform((struct call){.verb = FENCE});
    perform((struct call){.verb = QUIET});
    nvshmem_barrier_all();
    CHECK(perform((struct call){.verb = SIGNAL_FETCH, .flag = rig.flags}) ==
          1000U + rig.pes * (rig.pes + 1) / 2);
}

/* A signal that overtook its data would leave an older message's last word. */
static void test_signal_follows_data(void)
{
    const size_t rounds = count_up(1000, 100), count = 4000;
    perform((struct call){.verb = PASS_MESSAGES,
                          .dest = rig.dest,
                          .source = rig.source,
                          .count = count,
                          .flag = rig.flags,
                          .value = rounds,
                          .indices = (size_t *)rig.extra});
    static size_t last[ROOM / sizeof(size_t)];
    load_bytes(last, rig.extra, ROOM);
    for (size_t n = 1; n <= rounds; n++)
        CHECK(last[n - 1] == n + count - 1);
}

const struct test_case wait_cases[] = {
    {"waits/conditions", test_conditions, .forms = "hst"},
    {"waits/waiting", test_waiting, .forms = "hst"},
    {"waits/stream_gates", test_stream_gates, .forms = "s"},
    {"waits/any_is_fair", test_any_is_fair, .forms = "ht"},
    {"waits/signals", test_signals, .forms = "hst"},
    {"waits/signal_follows_data", test_signal_follows_data, .forms = "hstwb"},
    {0},
};
