/* All ranks of a communicator, and the hosts that they are on. Programs and operations use these
 * numbers. Hosts are numbered in the order of their lowest ranks. */
#ifndef TUTTI_CONTROL_RANK_MAP_H
#define TUTTI_CONTROL_RANK_MAP_H

#include "base/error.h"

#include <stdint.h>

struct tutti_rank_map {
    int rank, size;
    int hosts, host;
    /* Constant once the ranks have met. A rank's place is its position when they are sorted by
     * host, and then by rank. */
    uint16_t *host_of, *place_of; /* by rank */
    uint16_t *rank_at;            /* by place */
    uint16_t *first_place;        /* by host, and one more */
};

/* For `size` ranks, all on host 0 until host_of is filled in. */
tutti_status tutti_rank_map_open(struct tutti_rank_map *rank_map, tutti_error *err);
/* Works out the rest from host_of, and refuses a layout that is past the limits. */
tutti_status tutti_rank_map_arrange(struct tutti_rank_map *rank_map, tutti_error *err);
void tutti_rank_map_close(struct tutti_rank_map *rank_map);

static inline int tutti_rank_map_ranks_on(const struct tutti_rank_map *rank_map, int host)
{
    return rank_map->first_place[host + 1] - rank_map->first_place[host];
}

/* The rank that is number `local_rank` on `host`. */
static inline int tutti_rank_map_rank(const struct tutti_rank_map *rank_map, int host,
                                      int local_rank)
{
    return rank_map->rank_at[rank_map->first_place[host] + local_rank];
}

/* A rank's number on its own host. */
static inline int tutti_rank_map_local_rank(const struct tutti_rank_map *rank_map, int rank)
{
    return rank_map->place_of[rank] - rank_map->first_place[rank_map->host_of[rank]];
}

static inline bool tutti_rank_map_is_local(const struct tutti_rank_map *rank_map, int rank)
{
    return rank_map->host_of[rank] == rank_map->host;
}

/* Appends "rank 3" or "ranks 0-2, 5". */
void tutti_rank_map_append_host(const struct tutti_rank_map *rank_map, int host, tutti_error *err);

#endif
