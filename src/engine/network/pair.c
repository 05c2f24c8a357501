/* Send and receive between hosts. The call travels ahead of the data, and the receiver compares
 * it with its own before it offers its buffer. */
#include "engine/network/network.h"

enum phase {
    UNPOSTED,
    HEADER,
    PAYLOAD,
};

_Static_assert(offsetof(struct net_pair, data) ==
                   offsetof(struct net_pair, header) + sizeof(struct tutti_call),
               "they are sent as one");

static bool step_send(struct net_engine *self, struct net_pair *pair, struct tutti_op *op)
{
    const size_t bytes = tutti_call_bytes(&op->call), riding = bytes <= NET_HEADER_DATA ? bytes : 0;
    if (op->phase != UNPOSTED)
        return false;

    pair->header = op->call;
    if (riding)
        memcpy(pair->data, op->send, riding);
    if (!net_send(self, op->peer, NET_TAG_HEADER, 0, &pair->header, sizeof(pair->header) + riding,
                  op->seq % NET_UNCONFIRMED_SENDS == 0, &pair->transfers[0]))
        return false;

    if (bytes > riding)
        net_send(self, op->peer, NET_TAG_PAYLOAD, 0, op->send, bytes, false, &pair->transfers[1]);
    op->phase = PAYLOAD;
    return true;
}

static bool step_receive(struct net_engine *self, struct net_pair *pair, struct tutti_op *op)
{
    const size_t bytes = tutti_call_bytes(&op->call);
    tutti_error err;
    if (op->phase == UNPOSTED) {
        net_receive(self, op->peer, NET_TAG_HEADER, 0, &pair->header,
                    sizeof(pair->header) + sizeof(pair->data), &pair->transfers[0]);
        op->phase = HEADER;
    }

    if (op->phase != HEADER || net_unfinished(pair->transfers, 1))
        return false;
    if (tutti_pair_check(&pair->header, op->peer, &op->call, self->rank_map->rank, &err)) {
        tutti_node_fail(self->base.node, &err);
        return false;
    }

    if (bytes > NET_HEADER_DATA)
        net_receive(self, op->peer, NET_TAG_PAYLOAD, 0, op->recv, bytes, &pair->transfers[1]);
    else if (bytes)
        memcpy(op->recv, pair->data, bytes);

    op->phase = PAYLOAD;
    return true;
}

tutti_step net_pair_step(struct net_engine *self, struct net_lane *lane, struct tutti_op *op)
{
    tutti_error err;
    if (!lane->pair) {
        lane->pair = tutti_sys_alloc(sizeof(*lane->pair), &err);
        if (!lane->pair)
            return tutti_step_fail(self->base.node, &err);
        lane->pair->peer = op->peer;
        lane->pair->next = self->pairs;
        self->pairs = lane->pair;
    }

    struct net_pair *pair = lane->pair;
    bool moved = pair->op && tutti_ucx_progress(self->ucx);
    moved |= (op->call.kind == TUTTI_SEND ? step_send : step_receive)(self, pair, op);

    bool done = op->phase == PAYLOAD && !net_unfinished(pair->transfers, 2);
    pair->op = done ? NULL : op;
    if (done)
        return TUTTI_STEP_DONE;
    return moved ? TUTTI_STEP_MOVED : TUTTI_STEP_POLLING;
}
