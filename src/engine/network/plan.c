#include "engine/network/plan.h"

#include "base/sys.h"

/* With many ranks or hosts, a round grows rather than have its messages shrink below this. */
enum {
    LEAST_MESSAGE = 4096
};

static bool is_small(const struct net_plan *plan, size_t small)
{
    return plan->bytes <= small &&
           net_plan_outboxes(plan, plan->bytes, 0, plan->world->hosts) <= small;
}

static net_route choose_route(const struct net_plan *plan, size_t small)
{
    const struct tutti_shape *shape = plan->shape;
    if (is_small(plan, small))
        return NET_SPREAD;
    if (shape->split || (shape->join && shape->root_receives))
        return NET_DEAL;
    /* Between two hosts, slices would take a second step and save no bytes. */
    const bool is_swap = plan->world->hosts == 2 && !tutti_is_rooted(shape);
    return shape->join || is_swap ? NET_SPREAD : NET_SLICE;
}

static size_t choose_stride(const struct net_plan *plan, struct net_limits limits)
{
    const bool has_blocks = plan->shape->split || plan->shape->join;
    const size_t parts = has_blocks ? plan->world->size : plan->world->hosts;
    if (is_small(plan, limits.small))
        return plan->bytes;
    size_t least = tutti_min(LEAST_MESSAGE, limits.chunk), part = limits.chunk / parts;
    part = tutti_min(part > least ? part : least, NET_ROOM / parts) / TUTTI_LINE * TUTTI_LINE;
    return plan->route == NET_SLICE ? part * parts : part;
}

struct net_plan net_plan_make(const struct tutti_world *world, const struct tutti_call *call,
                              struct net_limits limits)
{
    struct net_plan plan = {
        .world = world,
        .shape = &tutti_shapes[call->kind],
        .root_host = world->host_of[call->root],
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
    return plan->shape->reduces ? 1 : tutti_world_ranks_on(plan->world, host);
}

size_t net_plan_outbox(const struct net_plan *plan, size_t window, int host)
{
    return count_rows(plan, host) * window * (plan->shape->split ? plan->world->size : 1);
}

size_t net_plan_outboxes(const struct net_plan *plan, size_t window, int first, int count)
{
    size_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += net_plan_outbox(plan, window, (first + i) % plan->world->hosts);
    return bytes;
}

static bool has_receivers(const struct net_plan *plan, int host)
{
    return !plan->shape->root_receives || host == plan->root_host;
}

struct net_span net_plan_slice(const struct net_plan *plan, size_t window, int from)
{
    const size_t slice = tutti_round_up(tutti_div_up(window, plan->world->hosts), TUTTI_LINE);
    const size_t offset = tutti_min(from * slice, window);
    return (struct net_span){offset, tutti_min(slice, window - offset)};
}

bool net_plan_needs_slices(const struct net_plan *plan, int to)
{
    return has_receivers(plan, to) && !(plan->shape->root_sends && to == plan->root_host);
}

struct net_span net_plan_piece(const struct net_plan *plan, size_t window, int from, int to)
{
    const size_t column = count_rows(plan, from) * window;
    if (plan->route == NET_SLICE)
        return column ? net_plan_slice(plan, window, to) : (struct net_span){0, 0};
    if (plan->shape->split)
        return (struct net_span){column * plan->world->first_place[to],
                                 column * tutti_world_ranks_on(plan->world, to)};
    return (struct net_span){0, has_receivers(plan, to) ? column : 0};
}
