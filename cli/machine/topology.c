#include "machine/topology.h"

#include <string.h>

enum {
    MOST_NVLINKS = 999
};

json_t *tutti_topology_new(const char *source)
{
    return tutti_must(json_pack("{ss s[] s[] s[] s[] s[]}", "source", source, "gpus", "nics",
                                "numa_nodes", "switches", "nvswitches"));
}

json_t **tutti_topology_devices(const json_t *topology)
{
    size_t count = tutti_len(topology, "gpus") + tutti_len(topology, "nics");
    json_t **devices = tutti_pool((count + 1) * sizeof(json_t *)), **next = devices;
    for (TUTTI_WORDS(key, TUTTI_LIST("gpus", "nics")))
        for (TUTTI_EACH(device, topology, key))
            *next++ = device;
    return devices;
}

const char *tutti_topology_path(const json_t *from, const json_t *to)
{
    const json_t *path = json_object_get(tutti_get(from, "paths"), tutti_str(to, "name"));
    if (from == to)
        return "X";
    return json_is_string(path) ? json_string_value(path) : "?";
}

int tutti_path_distance(const char *path)
{
    static const char *const order[] = {"X", "NV", "PIX", "PXB", "PHB", "NODE", "SYS"};
    size_t distance = 0;
    while (distance < TUTTI_COUNT(order) && !tutti_starts(path, order[distance]))
        distance++;
    return distance;
}

long long tutti_path_nvlinks(const char *path)
{
    long long links = tutti_starts(path, "NV") ? tutti_number(path + 2) : 0;
    if (links < 0)
        return 0;
    return links < MOST_NVLINKS ? links : MOST_NVLINKS;
}

/* To the device with that bus id, or to NVSwitches if it is NULL. */
static long long links_to(const json_t *gpu, const char *bus_id)
{
    const json_t *bundles = tutti_get(gpu, "nvlinks");
    long long links = 0;

    for (size_t i = 0; i < json_array_size(bundles) && links < MOST_NVLINKS; i++) {
        const json_t *bundle = json_array_get(bundles, i);
        bool leads =
            bus_id ? *bus_id && tutti_is(bundle, "target", bus_id) : tutti_yes(bundle, "switch");
        if (leads && tutti_int(bundle, "count") > 0)
            links += tutti_int(bundle, "count");
    }

    return links;
}

static const char *pci_path(const json_t *a, const json_t *b)
{
    const json_t *above_a = tutti_get(a, "upstream"), *above_b = tutti_get(b, "upstream");
    size_t shared = 0;
    while (shared < json_array_size(above_a) &&
           json_equal(json_array_get(above_a, shared), json_array_get(above_b, shared)))
        shared++;

    if (shared)
        return shared == json_array_size(above_a) && shared == json_array_size(above_b) ? "PIX"
                                                                                        : "PXB";

    const char *bus_id = tutti_str(a, "bus_id");
    size_t slot = strcspn(bus_id, ".");
    if (slot && !strncmp(bus_id, tutti_str(b, "bus_id"), slot + 1))
        return "PIX"; /* two ports of one card */
    if (tutti_int(a, "numa_node") < 0 || tutti_int(b, "numa_node") < 0)
        return NULL;
    if (tutti_int(a, "numa_node") != tutti_int(b, "numa_node"))
        return "SYS";
    return tutti_is(a, "host_bridge", tutti_str(b, "host_bridge")) ? "PHB" : "NODE";
}

static const char *path_between(const json_t *a, const json_t *b)
{
    long long ours = links_to(a, NULL), theirs = links_to(b, NULL);
    long long links = links_to(a, tutti_str(b, "bus_id")) + (ours < theirs ? ours : theirs);
    return links ? tutti_text("NV%lld", links) : pci_path(a, b);
}

static void list_switches(json_t *topology, const json_t *device)
{
    json_t *switches = tutti_array(topology, "switches");
    for (TUTTI_EACH(above, device, "upstream"))
        if (!tutti_find(switches, "bus_id", tutti_str(above, "bus_id")))
            json_array_append(switches, above);
    for (TUTTI_EACH(bundle, device, "nvlinks"))
        if (tutti_yes(bundle, "switch") && !tutti_is(bundle, "target", "unknown"))
            tutti_add_str(tutti_array(topology, "nvswitches"), tutti_str(bundle, "target"));
}

static void name_devices(json_t *devices, const char *prefix)
{
    size_t number = 0;
    for (TUTTI_EACH(device, devices, "")) {
        while (!*tutti_str(device, "name") && json_is_object(device)) {
            const char *name = tutti_text("%s%zu", prefix, number++);
            if (!tutti_find(devices, "name", name))
                tutti_put_str(device, "name", name);
        }
    }
}

static tutti_status check_size(const json_t *topology, tutti_error *err)
{
    if (tutti_len(topology, "gpus") + tutti_len(topology, "nics") > TUTTI_MOST_DEVICES ||
        tutti_len(topology, "other_devices") > TUTTI_MOST_DEVICES)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "the topology has more than %d devices",
                          TUTTI_MOST_DEVICES);

    for (TUTTI_WORDS(key, TUTTI_LIST("gpus", "nics", "other_devices")))
        for (TUTTI_EACH(device, topology, key))
            if (tutti_len(device, "upstream") > TUTTI_MOST_SWITCH_LEVELS ||
                tutti_len(device, "nvlinks") > TUTTI_MOST_DEVICES)
                return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                                  "a device is under more than %d switches, or has NVLinks to more "
                                  "than %d others",
                                  TUTTI_MOST_SWITCH_LEVELS, TUTTI_MOST_DEVICES);

    return TUTTI_OK;
}

tutti_status tutti_topology_finish(json_t *topology, tutti_error *err)
{
    if (check_size(topology, err))
        return err->status;

    name_devices(tutti_array(topology, "gpus"), "GPU");
    name_devices(tutti_array(topology, "nics"), "NIC");
    tutti_array(topology, "numa_nodes");

    for (TUTTI_EACH(device, topology, "other_devices"))
        list_switches(topology, device);

    json_t **devices = tutti_topology_devices(topology);
    for (json_t **from = devices; *from; from++) {
        list_switches(topology, *from);
        if (tutti_get(*from, "paths"))
            continue;
        json_t *paths = tutti_object(*from, "paths");
        for (json_t **to = devices; *to; to++)
            if (from != to)
                tutti_put_str(paths, tutti_str(*to, "name"), path_between(*from, *to));
    }

    return TUTTI_OK;
}

static void merge_gpu(json_t *gpu, const json_t *seen, const json_t *facts)
{
    for (TUTTI_WORDS(
             key, TUTTI_LIST("name", "model", "bus_id", "capability", "mig", "nvlinks", "virtual")))
        tutti_put_copy(gpu, key, tutti_get(seen, key));

    /* In a guest, sysfs shows an emulated link and NVML the real one. */
    if (tutti_int(seen, "pcie_width") > 0 && tutti_int(seen, "pcie_max_width") > 0) {
        tutti_put_int(tutti_object(gpu, "link"), "width", tutti_int(seen, "pcie_width"));
        tutti_put_int(tutti_object(gpu, "link"), "max_width", tutti_int(seen, "pcie_max_width"));
    }

    for (TUTTI_EACH(bundle, gpu, "nvlinks")) { /* an older NVML does not say what a link ends at */
        const json_t *end =
            tutti_find(tutti_get(facts, "pci.devices"), "bus_id", tutti_str(bundle, "target"));
        if (tutti_is(end, "kind", "nvswitch"))
            tutti_put_bool(bundle, "switch", true);
    }

    const json_t *nodes = tutti_get(facts, "topology.numa_nodes");
    if (!tutti_get(gpu, "numa_node") && json_array_size(nodes) == 1)
        tutti_put_copy(gpu, "numa_node", tutti_get(json_array_get(nodes, 0), "id"));
}

/* NVML decides which GPUs there are: a container's sysfs also shows those that it was not given. */
static void merge_nvml(json_t *topology, const json_t *facts)
{
    json_t *gpus = json_array();
    for (TUTTI_EACH(seen, facts, "nvml.gpus")) {
        if (!*tutti_str(seen, "bus_id"))
            continue;
        json_t *gpu = tutti_add(gpus);
        json_object_update(
            gpu, tutti_find(tutti_get(topology, "gpus"), "bus_id", tutti_str(seen, "bus_id")));
        merge_gpu(gpu, seen, facts);
    }

    json_object_set_new(topology, "gpus", gpus);
    tutti_put_bool(topology, "nvlinks_known", true);
}

tutti_status tutti_topology_of_machine(const json_t *facts, json_t **out, tutti_error *err)
{
    json_t *topology =
        tutti_topology_new(tutti_get(facts, "nvml.gpus") ? "hwloc and NVML" : "hwloc");
    for (TUTTI_WORDS(key, TUTTI_LIST("gpus", "nics", "numa_nodes", "nvswitches")))
        if (tutti_len(tutti_get(facts, "topology"), key))
            tutti_put_copy(topology, key, tutti_get(tutti_get(facts, "topology"), key));

    if (tutti_len(facts, "nvml.gpus"))
        merge_nvml(topology, facts);
    if (tutti_topology_finish(topology, err)) {
        json_decref(topology);
        return err->status;
    }

    *out = topology;
    return TUTTI_OK;
}
