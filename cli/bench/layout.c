#include "bench/layout.h"

#include <string.h>

void bench_facts_end_texts(struct bench_rank_facts *facts, int ranks)
{
    for (struct bench_rank_facts *rank = facts; rank < facts + ranks; rank++) {
        rank->hostname[sizeof(rank->hostname) - 1] = '\0';
        rank->device.name[sizeof(rank->device.name) - 1] = '\0';
        rank->device.bus_id[sizeof(rank->device.bus_id) - 1] = '\0';
        rank->device.card_bus_id[sizeof(rank->device.card_bus_id) - 1] = '\0';
    }
}

int bench_count_hosts(const struct bench_rank_facts *facts, int ranks)
{
    int hosts = 0;
    for (int rank = 0, first; rank < ranks; rank++) {
        for (first = 0; facts[first].host != facts[rank].host;)
            first++;
        hosts += first == rank;
    }
    return hosts;
}

/* By the host's name, since simulated hosts share their GPUs. */
int bench_count_sharers(const struct bench_rank_facts *facts, int ranks, int rank)
{
    int sharers = 0;
    for (int other = 0; other < ranks; other++)
        sharers += !strcmp(facts[other].device.card_bus_id, facts[rank].device.card_bus_id) &&
                   !strcmp(facts[other].hostname, facts[rank].hostname);
    return sharers;
}
