#include "engine/network/plan.h"

#include "base/sys.h"

/* With many ranks or hosts, a round grows rather than have its messages shrink below this. */
enum {
    LEAST_MESSAGE = 4096
};

static bool is_small(const struct net_plan *plan, size_t small)
{
    return plan->bytes <= small &&
           net_plan_outboxes(plan, plan->bytes, 0, plan->rank_map->hosts) <= small;
}

static net_route choose_route(const struct net_plan *plan, size_t small)
{
    const struct tutti_shape *shape = plan->shape;
    if (is_small(plan, small))
        return NET_BRUCK;
    if (shape->split || (shape->join && shape->root_receives))
        return NET_PAIRWISE;

    /* Between two hosts, slices would take a second step and save no bytes. */
    const bool is_swap = plan->rank_map->hosts == 2 && !tutti_is_rooted(shape);
    return shape->join || is_swap ? NET_BRUCK : NET_REDUCE_SCATTER_GATHER;
}

static size_t choose_stride(const struct net_plan *plan, struct net_limits limits)
{
    const bool has_blocks = plan->shape->split || plan->shape->join;
    const size_t parts = has_blocks ? plan->rank_map->size : plan->rank_map->hosts;
    if (is_small(plan, limits.small))
        return plan->bytes;
    size_t least = tutti_min(LEAST_MESSAGE, limits.chunk), part = limits.chunk / parts;
    part = tutti_min(part > least ? part : least, NET_ROOM / parts) / TUTTI_LINE * TUTTI_LINE;
    return plan->route == NET_REDUCE_SCATTER_GATHER ? part * parts : part;
}

struct net_plan net_plan_make(const struct tutti_rank_map *rank_map, const struct tutti_call *call,
                              struct net_limits limits)
{
    struct net_plan plan = {
        .rank_map = rank_map,
        .shape = &tutti_shapes[call->kind],
        .root_host = rank_map->host_of[call->root],
        .bytes = tutti_call_bytes(call),
    };
    plan.route = choose_route(&plan, limits.small);
    plan.stride = choose_stride(&plan, limits);
    return plan;
}

static int count_rows(const struct net_plan *plan, int host)
{
    if (plan->shape->root_sends)
        return host == plan->root_host;
    return plan->shape->reduces ? 1 : tutti_rank_map_ranks_on(plan->rank_map, host);
}

size_t net_plan_outbox(const struct net_plan *plan, size_t chunk, int host)
{
    return count_rows(plan, host) * chunk * (plan->shape->split ? plan->rank_map->size : 1);
}

size_t net_plan_outboxes(const struct net_plan *plan, size_t chunk, int first, int count)
{
    size_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += net_plan_outbox(plan, chunk, (first + i) % plan->rank_map->hosts);
    return bytes;
}

static bool has_receivers(const struct net_plan *plan, int host)
{
    return !plan->shape->root_receives || host == plan->root_host;
}

struct net_span net_plan_slice(const struct net_plan *plan, size_t chunk, int from)
{
    const size_t slice = tutti_round_up(tutti_div_up(chunk, plan->rank_map->hosts), TUTTI_LINE);
    const size_t offset = tutti_min(from * slice, chunk);
    return (struct net_span){offset, tutti_min(slice, chunk - offset)};
}

bool net_plan_needs_slices(const struct net_plan *plan, int to)
{
    return has_receivers(plan, to) && !(plan->shape->root_sends && to == plan->root_host);
}

struct net_span net_plan_piece(const struct net_plan *plan, size_t chunk, int from, int to)
{
    const size_t column = count_rows(plan, from) * chunk;
    if (plan->route == NET_REDUCE_SCATTER_GATHER)
        return column ? net_plan_slice(plan, chunk, to) : (struct net_span){0, 0};
    if (plan->shape->split)
        return (struct net_span){column * plan->rank_map->first_place[to],
                                 column * tutti_rank_map_ranks_on(plan->rank_map, to)};
    return (struct net_span){0, has_receivers(plan, to) ? column : 0};
}
