#include "control/rank_map.h"

#include "base/sys.h"
#include "base/types.h"

#include <stdlib.h>

tutti_status tutti_rank_map_open(struct tutti_rank_map *rank_map, tutti_error *err)
{
    rank_map->host_of = tutti_sys_alloc((4 * (size_t)rank_map->size + 1) * sizeof(uint16_t), err);
    if (!rank_map->host_of)
        return TUTTI_E_SYSTEM;
    rank_map->place_of = rank_map->host_of + rank_map->size;
    rank_map->rank_at = rank_map->place_of + rank_map->size;
    rank_map->first_place = rank_map->rank_at + rank_map->size;
    return TUTTI_OK;
}

tutti_status tutti_rank_map_arrange(struct tutti_rank_map *rank_map, tutti_error *err)
{
    uint16_t *counts = rank_map->first_place + 1;
    rank_map->hosts = 0;

    for (int rank = 0; rank < rank_map->size; rank++) {
        int host = rank_map->host_of[rank];
        if (host > rank_map->hosts)
            return tutti_fail(err, TUTTI_E_INTERNAL, 0, "the hosts are numbered out of order");
        if (counts[host] == TUTTI_MAX_RANKS)
            return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                              "%s is one too many for its host, which takes %d %ss",
                              tutti_rank_name(rank).text, TUTTI_MAX_RANKS, tutti_rank_noun);
        rank_map->hosts += host == rank_map->hosts;
        rank_map->place_of[rank] = counts[host]++;
    }

    for (int host = 0; host < rank_map->hosts; host++)
        rank_map->first_place[host + 1] += rank_map->first_place[host];

    for (int rank = 0; rank < rank_map->size; rank++) {
        rank_map->place_of[rank] += rank_map->first_place[rank_map->host_of[rank]];
        rank_map->rank_at[rank_map->place_of[rank]] = rank;
    }

    rank_map->host = rank_map->host_of[rank_map->rank];
    return TUTTI_OK;
}

void tutti_rank_map_close(struct tutti_rank_map *rank_map)
{
    free(rank_map->host_of);
    rank_map->host_of = NULL;
}

void tutti_rank_map_append_host(const struct tutti_rank_map *rank_map, int host, tutti_error *err)
{
    bool chosen[TUTTI_MAX_WORLD];
    for (int rank = 0; rank < rank_map->size; rank++)
        chosen[rank] = rank_map->host_of[rank] == host;
    tutti_error_append_ranks(err, chosen, rank_map->size);
}
