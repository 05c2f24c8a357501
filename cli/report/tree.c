#include "report/tree.h"

/* The child that has equal facts, or a new one. */
static struct tutti_branch *tree_child(struct tutti_branch *parent, const char *kind,
                                       const json_t *facts)
{
    struct tutti_branch **link = &parent->first;
    while (*link && (*link)->facts != facts && !json_equal((*link)->facts, facts))
        link = &(*link)->next;

    if (!*link) {
        *link = tutti_pool(sizeof(**link));
        **link = (struct tutti_branch){.kind = kind, .facts = facts};
    }
    return *link;
}

static struct tutti_branch *numa_node(struct tutti_branch *root, long long id)
{
    for (struct tutti_branch *node = root->first; node && id >= 0; node = node->next)
        if (tutti_int(node->facts, "id") == id)
            return node;
    return tree_child(root, "numa", NULL);
}

struct tutti_branch *tutti_topology_tree(const json_t *topology)
{
    struct tutti_branch *root = tutti_pool(sizeof(*root));
    for (TUTTI_EACH(node, topology, "numa_nodes"))
        tree_child(root, "numa", node);

    for (TUTTI_WORDS(kind, TUTTI_LIST("gpus", "nics", "other_devices"))) {
        for (TUTTI_EACH(device, topology, kind)) {
            struct tutti_branch *parent = numa_node(root, tutti_int(device, "numa_node"));
            for (TUTTI_EACH(above, device, "upstream"))
                parent = tree_child(parent, "switch", above);
            tree_child(parent, kind, device);
        }
    }

    return root;
}
