/* A heap in GPU memory. What the host asks for runs on a stream of the library's own, and the call
 * waits for that unless it is non-blocking. */
#ifndef TUTTI_SHMEM_GPU_H
#define TUTTI_SHMEM_GPU_H

#include "cuda/access.h"
#include "cuda/device.h"
#include "shmem/job.h"

/* gpu.c */
/* The calling thread's GPU, or -1. It never starts CUDA. */
int shmem_gpu_chosen(void);
/* It starts CUDA, but makes no context. 0 without a driver. */
int shmem_gpu_count(void);
/* All PEs call it. Turns the host's `view` into the kernels'. */
void shmem_gpu_open(const char *call, int ordinal, struct tutti_shmem_view *view);
/* Waits for all of the GPU's work. */
void shmem_gpu_drain(const char *call);
void shmem_gpu_close(void);
void shmem_gpu_stop_helper(void);
/* The PEs whose kernels run on this GPU at the same time. */
int shmem_gpu_sharers(void);
/* Copies a part of the job's directory to the GPU. */
void shmem_gpu_mirror(const char *call, const void *part, size_t bytes);
const char *shmem_gpu_publish(const struct tutti_shmem_module *module,
                              const struct tutti_shmem_view *view);

/* A call's stay in the GPU's context. */
struct shmem_gpu_scope {
    const char *call;
    struct tutti_access_queue outlet;
    bool from_host;
    struct tutti_saved_context before;
};

struct shmem_gpu_scope shmem_gpu_scope_begin(struct tutti_shmem_caller here);
/* Fails the job unless `result` is 0. With `finish`, waits for the stream. */
void shmem_gpu_scope_end(const struct shmem_gpu_scope *scope, cu_result result, bool finish);
/* As tutti_access_launch(), for a wait or a reduction. A reduction's segments are the host's. */
cu_result shmem_gpu_scope_request(const struct shmem_gpu_scope *scope,
                                  struct tutti_access_request request, size_t items);
/* The word that the latest atomic has fetched. */
uint64_t shmem_gpu_answer(void);

/* gpu_work.c */
extern const struct shmem_path shmem_gpu_path;
void shmem_gpu_launch(struct tutti_shmem_caller here, nvshmem_team_t team, struct tutti_op *op);
void shmem_gpu_barrier(struct tutti_shmem_caller here, nvshmem_team_t team);
/* For the reductions that the engines' kernels lack. */
void shmem_gpu_reduce(struct tutti_shmem_caller here, nvshmem_team_t team,
                      struct tutti_shmem_reduction reduction);

/* stream_wait.c */
void shmem_stream_wait(struct tutti_shmem_caller here,
                       const struct tutti_shmem_condition *condition);

#endif
