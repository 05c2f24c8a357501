/* Where things lie in the engine's part of the segment: the cells of every route and of captured
 * operations, which the driver pins; a catalog and a seat for each rank; and the slots of every
 * route, touched only where they are used. Route 0 is the collectives', and then comes one for each
 * ordered pair.
 */
#include "engine/shared_gpu/gpu.h"

enum {
    PAIR_CELLS = 2 + 2 * 2,
};

static int collective_cells(int ranks)
{
    return 2 + 3 * ranks;
}

static size_t cells_before(int route, int ranks)
{
    return !route ? 0
                  : (size_t)GPU_COLLECTIVE_DEPTH * collective_cells(ranks) +
                        (size_t)(route - 1) * GPU_PAIR_DEPTH * PAIR_CELLS;
}

static size_t route_bytes(int depth, int parties)
{
    return sizeof(struct gpu_route) +
           depth * (sizeof(struct gpu_slot) + parties * sizeof(struct gpu_record));
}

static size_t route_offset(int route, int ranks)
{
    size_t first = gpu_cells_bytes(ranks) + gpu_replay_bytes(ranks) +
                   ranks * (sizeof(struct cuda_catalog) + sizeof(struct gpu_seat));
    return !route ? first
                  : first + route_bytes(GPU_COLLECTIVE_DEPTH, ranks) +
                        (route - 1) * route_bytes(GPU_PAIR_DEPTH, 2);
}

size_t gpu_cells_bytes(int ranks)
{
    return tutti_round_up(cells_before(1 + ranks * ranks, ranks) * sizeof(uint64_t), TUTTI_PAGE);
}

uint32_t gpu_replays_per_rank(int ranks)
{
    return tutti_min(32768, 262144 / ranks);
}

size_t gpu_replay_bytes(int ranks)
{
    return tutti_round_up((1 + (size_t)ranks * gpu_replays_per_rank(ranks)) *
                              sizeof(struct gpu_replay_cells),
                          TUTTI_PAGE);
}

struct cuda_catalog *gpu_catalogs(const struct gpu_engine *self)
{
    return (struct cuda_catalog *)(self->shared + gpu_cells_bytes(self->size) +
                                   gpu_replay_bytes(self->size));
}

size_t gpu_shared_bytes(int ranks)
{
    return route_offset(1 + ranks * ranks, ranks);
}

static void locate(const struct gpu_engine *self, struct gpu_lane *lane)
{
    int local = 0;
    lane->route = (struct gpu_route *)(self->shared + route_offset(lane->route_index, self->size));
    lane->cells = (_Atomic uint64_t *)self->shared + cells_before(lane->route_index, self->size);
    for (int party = 0; party < lane->parties; party++)
        local += tutti_team_is_local(self->base.team, gpu_rank_of(lane, party));
    lane->local = local == lane->parties;
}

/* Collectives get two thirds of the staging area. Each pair has a part of its own, since any of
 * them may have to advance while the others are stuck. */
void gpu_lanes_plan(const struct gpu_engine *self, struct gpu_lane *lanes)
{
    const size_t unit = 256, staging = self->base.team->agreed->value[TUTTI_SET_GPU_STAGING_BYTES];
    const int others = self->size > 1 ? self->size - 1 : 1;
    const size_t for_collectives = staging / 3 / unit * unit * 2;
    const size_t for_pair = (staging - for_collectives) / (2 * others) / unit * unit;
    lanes[0] = (struct gpu_lane){
        .depth = GPU_COLLECTIVE_DEPTH,
        .parties = self->size,
        .party = self->rank,
        .cells_per_slot = collective_cells(self->size),
        .staging_bytes = for_collectives,
    };
    locate(self, &lanes[0]);
    for (int peer = 0; peer < self->size; peer++) {
        for (int receives = 0; receives < 2; receives++) {
            struct gpu_lane *lane = &lanes[tutti_lane(receives, peer)];
            int sender = receives ? peer : self->rank, receiver = receives ? self->rank : peer;
            *lane = (struct gpu_lane){
                .route_index = 1 + sender * self->size + receiver,
                .depth = GPU_PAIR_DEPTH,
                .parties = 2,
                .party = receives,
                .pair = {sender, receiver},
                .cells_per_slot = PAIR_CELLS,
                .staging_offset =
                    for_collectives + (2 * (peer - (peer > self->rank)) + receives) * for_pair,
                .staging_bytes = for_pair,
            };
            locate(self, lane);
        }
    }
}
