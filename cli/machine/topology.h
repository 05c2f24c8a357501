/* How the GPUs and NICs of one machine are joined. Whatever its source, a topology is the JSON that
 * `tutti topo --json` prints, and docs/topo.md lists its members.
 *
 * A source describes each device by its NUMA node, the PCIe switches above it and its NVLinks.
 * tutti_topology_finish() works out the rest. */
#ifndef TUTTI_CLI_MACHINE_TOPOLOGY_H
#define TUTTI_CLI_MACHINE_TOPOLOGY_H

#include "base/error.h"
#include "base/facts.h"

enum {
    TUTTI_MOST_DEVICES = 256, /* GPUs and NICs together */
    TUTTI_MOST_SWITCH_LEVELS = 8,
};

json_t *tutti_topology_new(const char *source);

/* Names the devices, lists the switches, and gives each device its "paths" to the others. */
tutti_status tutti_topology_finish(json_t *topology, tutti_error *err);

/* What hwloc and NVML said of a live or recorded machine, finished. The caller owns `*out`. */
tutti_status tutti_topology_of_machine(const json_t *facts, json_t **out, tutti_error *err);

/* Not finished. `xml` must be as hwloc writes it. The caller owns `*out`. */
tutti_status tutti_topology_of_hwloc_xml(const char *xml, json_t **out, tutti_error *err);

/* GPUs, then NICs. The list ends with NULL, and is in the pool. */
json_t **tutti_topology_devices(const json_t *topology);

/* In nvidia-smi's words: X, NV<links>, PIX, PXB, PHB, NODE or SYS; "?" if unknown. */
const char *tutti_topology_path(const json_t *from, const json_t *to);

/* 0 for X, 1 for NVLink, and so on up to SYS. Unknown is farthest. */
int tutti_path_distance(const char *path);

/* 0 for a path over PCIe. */
long long tutti_path_nvlinks(const char *path);

#endif
