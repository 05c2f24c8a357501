/* Waiting for other ranks: spin, then yield, then sleep.
 *
 *     struct tutti_wait wait = {0};
 *     while (!condition && !tutti_node_failed(node))
 *         tutti_wait_pause(&wait, node, true);
 */
#ifndef TUTTI_CONTROL_WAIT_H
#define TUTTI_CONTROL_WAIT_H

#include "control/node.h"

struct tutti_wait {
    unsigned pauses;
    uint32_t futex_word; /* its value when this waiter asked to be woken, or 0 */
    int64_t since, nap;
};

/* `will_be_woken` promises that whoever ends the wait calls tutti_node_wake(), which allows long
 * naps. */
void tutti_wait_pause(struct tutti_wait *wait, struct tutti_node *node, bool will_be_woken);

void tutti_node_wake_sleepers(struct tutti_node *node, uint32_t futex_word);

/* Call after publishing something that a rank may be waiting for. There is no fence here, to keep
 * it off the fast path. A rank that falls asleep in the same instant may be missed, which is why
 * its first nap is short. */
static inline void tutti_node_wake(struct tutti_node *node)
{
    uint32_t futex_word = atomic_load_explicit(&node->shared->futex_word, memory_order_relaxed);
    if (futex_word & 1)
        tutti_node_wake_sleepers(node, futex_word);
}

#endif
