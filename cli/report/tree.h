/* A topology as the tree that the picture and NCCL's XML both show. */
#ifndef TUTTI_CLI_REPORT_TREE_H
#define TUTTI_CLI_REPORT_TREE_H

#include "base/facts.h"

/* The root's children are NUMA nodes, and under those are switches and devices. In the pool. */
struct tutti_branch {
    const char *kind;    /* "numa", "switch", "gpus", "nics" or "other_devices" */
    const json_t *facts; /* NULL for the node of devices whose NUMA node is unknown */
    struct tutti_branch *first, *next;
};

struct tutti_branch *tutti_topology_tree(const json_t *topology);

#endif
