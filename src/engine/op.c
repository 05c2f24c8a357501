#include "engine/op.h"

#include <inttypes.h>

_Static_assert(sizeof(struct tutti_call) == 16, "calls are compared as bytes");

const struct tutti_shape tutti_shapes[TUTTI_KIND_COUNT] = {
    [TUTTI_ALL_REDUCE] = {"all_reduce", .reduces = true},
    [TUTTI_REDUCE] = {"reduce", .root_receives = true, .reduces = true},
    [TUTTI_REDUCE_SCATTER] = {"reduce_scatter", .split = true, .reduces = true},
    [TUTTI_BROADCAST] = {"broadcast", .root_sends = true},
    [TUTTI_ALL_GATHER] = {"all_gather", .join = true},
    [TUTTI_ALLTOALL] = {"alltoall", .split = true, .join = true},
    [TUTTI_GATHER] = {"gather", .root_receives = true, .join = true},
    [TUTTI_SCATTER] = {"scatter", .root_sends = true, .split = true},
    [TUTTI_BARRIER] = {"barrier", .join = true},
    [TUTTI_SEND] = {"send", .op_class = TUTTI_CLASS_PAIR},
    [TUTTI_RECV] = {"recv", .op_class = TUTTI_CLASS_PAIR},
};

/* In the order in which a difference is worth telling. */
enum field {
    NUMBER,
    KIND,
    COUNT,
    TYPE,
    REDOP,
    ROOT,
};

static uint64_t value_of(const struct tutti_call *call, enum field field)
{
    const uint64_t values[] = {call->number, call->kind,  call->count,
                               call->type,   call->redop, call->root};
    return values[field];
}

static void append_value(tutti_error *err, const struct tutti_call *call, enum field field)
{
    if (field == TYPE)
        tutti_error_append(err, "%s", tutti_types[call->type].name);
    else if (field == REDOP)
        tutti_error_append(err, "%s", tutti_redop_names[call->redop]);
    else
        tutti_error_append(err, "%" PRIu64, value_of(call, field));
}

/* Marks the ranks whose call has the same `field` as `like`, and counts them. */
static int mark_alike(const struct tutti_call *const *calls, int ranks, enum field field,
                      const struct tutti_call *like, bool *alike)
{
    int count = 0;
    for (int rank = 0; rank < ranks; rank++) {
        alike[rank] = calls[rank] && value_of(calls[rank], field) == value_of(like, field);
        count += alike[rank];
    }
    return count;
}

/* The call of the smallest camp not yet told, which is the likeliest to be wrong. */
static const struct tutti_call *next_camp(const struct tutti_call *const *calls, int ranks,
                                          enum field field, const bool *told)
{
    const struct tutti_call *smallest = NULL;
    bool alike[TUTTI_MAX_WORLD];
    for (int rank = 0, fewest = ranks + 1; rank < ranks; rank++) {
        int count = calls[rank] && !told[rank] ? mark_alike(calls, ranks, field, calls[rank], alike)
                                               : fewest;
        if (count < fewest) {
            fewest = count;
            smallest = calls[rank];
        }
    }

    return smallest;
}

static void append_camp(tutti_error *err, const struct tutti_call *call, enum field field,
                        bool first)
{
    static const char *const labels[] = {
        [COUNT] = "count", [TYPE] = "type", [REDOP] = "reduction", [ROOT] = "root"};
    if (first || field <= KIND)
        tutti_error_append(err, " called %s", tutti_shapes[call->kind].name);
    if (field == KIND)
        return;

    if (field == NUMBER)
        tutti_error_append(err, " as operation ");
    else if (first)
        tutti_error_append(err, " with %s ", labels[field]);
    else
        tutti_error_append(err, " with ");

    append_value(err, call, field);
}

static enum field first_difference(const struct tutti_call *const *calls, int ranks,
                                   const struct tutti_call *any)
{
    enum field field = NUMBER;
    for (; field < ROOT; field++) {
        for (int rank = 0; rank < ranks; rank++) {
            if (calls[rank] && value_of(calls[rank], field) != value_of(any, field))
                return field;
        }
    }

    return field;
}

static const char memory_hint[] =
    " (an earlier call used host memory in one place and CUDA memory in another)";

tutti_status tutti_calls_mismatch(const struct tutti_call *const *calls, int ranks,
                                  tutti_error *err)
{
    bool told[TUTTI_MAX_WORLD] = {false}, alike[TUTTI_MAX_WORLD];
    const struct tutti_call *camp = next_camp(calls, ranks, NUMBER, told);
    enum field field = first_difference(calls, ranks, camp);

    tutti_error_set(err, TUTTI_E_USAGE, 0, "operation %" PRIu32, camp->number);
    for (bool first = true; (camp = next_camp(calls, ranks, field, told)); first = false) {
        mark_alike(calls, ranks, field, camp, alike);
        tutti_error_append(err, first ? ": " : "; ");
        tutti_error_append_ranks(err, alike, ranks);
        append_camp(err, camp, field, first);
        for (int rank = 0; rank < ranks; rank++)
            told[rank] |= alike[rank];
    }

    if (field == NUMBER)
        tutti_error_append(err, memory_hint);
    return TUTTI_E_USAGE;
}

tutti_status tutti_pair_check(const struct tutti_call *send, int sender,
                              const struct tutti_call *recv, int receiver, tutti_error *err)
{
    if (send->number != recv->number)
        return tutti_fail(err, TUTTI_E_USAGE, 0,
                          "send %" PRIu32 " of %s met recv %" PRIu32 " of %s%s", send->number,
                          tutti_rank_name(sender).text, recv->number,
                          tutti_rank_name(receiver).text, memory_hint);
    if (send->count == recv->count && send->type == recv->type)
        return TUTTI_OK;

    return tutti_fail(err, TUTTI_E_USAGE, 0,
                      "message %" PRIu32 ": %s called send with count %" PRIu64
                      " of %s; %s called recv with count %" PRIu64 " of %s",
                      send->number, tutti_rank_name(sender).text, send->count,
                      tutti_types[send->type].name, tutti_rank_name(receiver).text, recv->count,
                      tutti_types[recv->type].name);
}
