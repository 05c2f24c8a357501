/* Tries on scratch memory whether processes can share device memory here. Under WSL2 and in some
 * virtual machines, an export or an import is reported to fail, or to lose the contents.
 *
 * Each process makes an offer, and carries its handle to the others. */
#ifndef TUTTI_MEM_PROBE_H
#define TUTTI_MEM_PROBE_H

#include "cuda/device.h"
#include "mem/mem.h"

/* Starts zeroed, and stays in place. */
struct tutti_mem_probe {
    const struct tutti_device *device;
    cu_address scratch;
    struct tutti_mem_export export; /* has the handle */
    struct tutti_mem_import import;
};

tutti_status tutti_mem_probe_offer(struct tutti_mem_probe *probe, const struct tutti_device *device,
                                   tutti_error *err);

/* Maps another process's offer, and compares its contents. It returns TUTTI_IN_PROGRESS as
 * tutti_mem_import() does. Needs an offer of its own to have been tried. */
tutti_status tutti_mem_probe_check(struct tutti_mem_probe *probe,
                                   const struct tutti_mem_handle *handle, tutti_error *err);

/* Once the others have checked the offer, or have gone. */
void tutti_mem_probe_close(struct tutti_mem_probe *probe);

#endif
