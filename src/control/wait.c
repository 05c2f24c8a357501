#include "control/wait.h"

#include "base/clock.h"

enum {
    /* Some microseconds' worth. Even with a core for each rank, two may find themselves on one. */
    PAUSES_PER_YIELD = 256,
    POLLS_PER_YIELD = 64, /* of the network, each a system call */
    YIELDS_PER_CLOCK = 16,
};

static const int64_t first_nap = 50 * TUTTI_US;
static const int64_t longest_nap = 100 * TUTTI_MS;

static void wait_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static void wait_nap(struct tutti_wait *wait, struct tutti_node *node, bool will_be_woken)
{
    _Atomic uint32_t *futex_word = &node->shared->futex_word;
    if (wait->futex_word) {
        /* With no wake-up to end it, a nap is a small part of the wait so far. */
        int64_t longest =
            will_be_woken ? longest_nap
                          : tutti_min(first_nap / 2 + (tutti_now() - wait->since) / 256, TUTTI_MS);
        wait->nap = wait->nap < longest ? wait->nap : longest;
        tutti_sys_futex_wait(futex_word, wait->futex_word, wait->nap);
        wait->nap *= 2;
    }
    /* Pairs with the exchange in tutti_node_wake_sleepers(). The caller looks at its condition once
     * more before it sleeps, and a wake-up in between changes the word. */
    uint32_t rearmed = atomic_fetch_or(futex_word, 1) | 1;
    if (rearmed != wait->futex_word)
        wait->nap = first_nap;
    wait->futex_word = rearmed;
}

void tutti_wait_pause(struct tutti_wait *wait, struct tutti_node *node, bool will_be_woken)
{
    if (wait->nap) {
        wait_nap(wait, node, will_be_woken);
        return;
    }
    wait->pauses++;
    if (!node->oversubscribed && wait->pauses % (node->rpc ? POLLS_PER_YIELD : PAUSES_PER_YIELD)) {
        wait_relax();
        return;
    }
    sched_yield();
    if (wait->pauses % YIELDS_PER_CLOCK)
        return;
    int64_t now = tutti_now();
    if (!wait->since)
        wait->since = now;
    if (now - wait->since >= (int64_t)node->settings.value[TUTTI_SET_SPIN_US] * TUTTI_US)
        wait->nap = first_nap;
}

void tutti_node_wake_sleepers(struct tutti_node *node, uint32_t futex_word)
{
    if (atomic_compare_exchange_strong(&node->shared->futex_word, &futex_word, futex_word + 1))
        tutti_sys_futex_wake(&node->shared->futex_word);
}
