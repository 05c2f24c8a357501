/* Where the ranks are. */
#ifndef TUTTI_CLI_BENCH_LAYOUT_H
#define TUTTI_CLI_BENCH_LAYOUT_H

#include "bench/device.h"

/* Travels between hosts as it is. */
struct bench_rank_facts {
    uint64_t host; /* as the library tells hosts apart */
    char hostname[72];
    int pid;
    struct bench_device_facts device;
};

/* After they have come through the library, which may have damaged them. */
void bench_facts_end_texts(struct bench_rank_facts *facts, int ranks);

int bench_count_hosts(const struct bench_rank_facts *facts, int ranks);

/* How many ranks use the real GPU of `rank`, itself among them. */
int bench_count_sharers(const struct bench_rank_facts *facts, int ranks, int rank);

#endif
