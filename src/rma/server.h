/* Carries out other hosts' requests on this rank's regions. For one thread at a time. */
#ifndef TUTTI_RMA_SERVER_H
#define TUTTI_RMA_SERVER_H

#include "cuda/gpu_helper.h"
#include "mem/mem.h"
#include "rma/packet.h"

/* Starts zeroed. */
struct tutti_rma_server {
    struct tutti_gpu_helper helper; /* it runs if the regions are on a GPU */
    struct tutti_rma_served_region {
        cu_address mapping; /* the helper's, or 0 */
        size_t mapping_bytes;
        char *base; /* in the helper, if that runs */
        size_t size;
    } regions[TUTTI_RMA_REGIONS];
};

/* These three are as those of rma/transport.h. A *stop other than 0 ends a wait for the helper. */
tutti_status tutti_rma_server_use_gpu(struct tutti_rma_server *server, const cu_uuid *gpu,
                                      const _Atomic uint32_t *stop, tutti_error *err);
tutti_status tutti_rma_server_expose(struct tutti_rma_server *server, int region, char *base,
                                     const struct tutti_mem_export *export, tutti_error *err);
void tutti_rma_server_hide(struct tutti_rma_server *server, int region);

/* Carries out the requests of one packet in order, and fills in the data of their answers. It makes
 * no driver call, and its work is complete when it returns. */
tutti_status tutti_rma_server_serve(struct tutti_rma_server *server, int count,
                                    struct tutti_rma_entry *const *requests,
                                    struct tutti_rma_entry *const *answers, tutti_error *err);

void tutti_rma_server_close(struct tutti_rma_server *server);

#endif
