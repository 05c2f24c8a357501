/* The engines for CUDA memory, as engine/gpu/choice.c sees them. */
#ifndef TUTTI_ENGINE_GPU_COMMON_ENGINES_H
#define TUTTI_ENGINE_GPU_COMMON_ENGINES_H

#include "cuda/topology.h"
#include "engine/engine.h"

extern const struct tutti_engine_ops tutti_peer_gpu_engine, tutti_relay_engine;

/* These come before formed(). The topology is by rank of the node, and lasts as long as that. */
void tutti_peer_gpu_brief(struct tutti_engine *engine, const struct cuda_gpu_info *topology);
void tutti_relay_brief(struct tutti_engine *engine, const struct cuda_gpu_info *topology);

/* Says why the peer engine can't serve these ranks over links that are at least `needed`. */
tutti_status tutti_peer_gpu_check(const struct cuda_gpu_info *topology, int ranks, cuda_link needed,
                                  tutti_error *err);

#endif
