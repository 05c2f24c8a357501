/* From hwloc's tree, live or exported, to a topology. */
#include "base/clock.h"
#include "machine/pci.h"
#include "machine/probes.h"
#include "machine/topology.h"

#include <hwloc.h>
#include <stdlib.h>
#include <string.h>

enum {
    XML_SECONDS = 10
};

static const char *bus_id(const struct hwloc_obj *object)
{
    const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev; /* a bridge starts with one */
    return tutti_text("%04x:%02x:%02x.%x", pci->domain, pci->bus, pci->dev, pci->func);
}

static const char *hwloc_info(hwloc_obj_t object, const char *name)
{
    return object ? hwloc_obj_get_info_by_name(object, name) : NULL;
}

static const char *bitmap_text(int (*print)(char **, hwloc_const_bitmap_t),
                               hwloc_const_bitmap_t set)
{
    char *made = NULL;
    const char *text = print(&made, set) < 0 ? NULL : tutti_text("%s", made);
    free(made);
    return text;
}

static void add_numa_nodes(hwloc_topology_t tree, json_t *nodes)
{
    hwloc_obj_t package = hwloc_get_obj_by_type(tree, HWLOC_OBJ_PACKAGE, 0);
    for (hwloc_obj_t numa = NULL;
         (numa = hwloc_get_next_obj_by_type(tree, HWLOC_OBJ_NUMANODE, numa));) {
        json_t *node = tutti_add(nodes);
        tutti_put_int(node, "id", numa->os_index);
        tutti_put_str(node, "cpus", bitmap_text(hwloc_bitmap_list_asprintf, numa->cpuset));
        tutti_put_str(node, "arch", hwloc_info(hwloc_get_root_obj(tree), "Architecture"));
        tutti_put_str(node, "vendor", hwloc_info(package, "CPUVendor"));
        tutti_put_int(node, "family", tutti_number(hwloc_info(package, "CPUFamilyNumber")));
        tutti_put_int(node, "model", tutti_number(hwloc_info(package, "CPUModelNumber")));
    }
}

/* `root` is NULL for an export, which has no sysfs behind it. */
static void describe_pci(hwloc_obj_t object, const char *root, json_t *device)
{
    tutti_put_str(device, "bus_id", bus_id(object));
    if (root)
        tutti_probe_link(tutti_text("%s/sys/bus/pci/devices/%s", root, bus_id(object)), device);
}

static bool is_pci_bridge(const struct hwloc_obj *object)
{
    return object->type == HWLOC_OBJ_BRIDGE &&
           object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI;
}

/* A switch shows as two bridges, the port that faces the device and the one that faces the CPU. */
static void describe_place(hwloc_topology_t tree, hwloc_obj_t object, const char *root,
                           json_t *device)
{
    json_t *upstream = tutti_array(device, "upstream");
    hwloc_obj_t above = object->parent;
    for (; is_pci_bridge(above) && is_pci_bridge(above->parent); above = above->parent->parent) {
        json_t *entry = json_object();
        describe_pci(above->parent, root, entry);
        json_array_insert_new(upstream, 0, entry);
    }

    while (is_pci_bridge(above))
        above = above->parent;

    if (above->type == HWLOC_OBJ_BRIDGE)
        tutti_put_str(device, "host_bridge",
                      tutti_text("%04x:%02x", above->attr->bridge.downstream.pci.domain,
                                 above->attr->bridge.downstream.pci.secondary_bus));

    hwloc_obj_t home = hwloc_get_non_io_ancestor_obj(tree, object);
    /* A device that the firmware did not place hangs off the whole machine. */
    if (home->parent || hwloc_bitmap_weight(home->nodeset) == 1)
        tutti_put_int(device, "numa_node", hwloc_bitmap_first(home->nodeset));
}

static hwloc_obj_t child_device(hwloc_obj_t object, hwloc_obj_osdev_type_t type)
{
    for (hwloc_obj_t child = object->io_first_child; child; child = child->next_sibling)
        if (child->type == HWLOC_OBJ_OS_DEVICE && child->attr->osdev.type == type)
            return child;
    return NULL;
}

static void add_device(hwloc_topology_t tree, hwloc_obj_t object, const char *root,
                       json_t *topology)
{
    const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev;
    hwloc_obj_t verbs = child_device(object, HWLOC_OBJ_OSDEV_OPENFABRICS);
    const char *kind =
        verbs ? "nic" : tutti_pci_kind(pci->vendor_id, pci->device_id, pci->class_id);
    if (tutti_same(kind, "nvswitch") || tutti_same(object->subtype, "NVSwitch")) {
        tutti_add_str(tutti_array(topology, "nvswitches"), bus_id(object));
        return;
    }
    if (!kind)
        return;

    json_t *device = tutti_add(tutti_array(topology, tutti_text("%ss", kind)));
    const char *model = hwloc_info(child_device(object, HWLOC_OBJ_OSDEV_GPU), "GPUModel");
    describe_pci(object, root, device);
    tutti_put_int(device, "class", pci->class_id << 8);
    tutti_put_str(device, "model", model ? model : hwloc_info(object, "PCIDevice"));
    tutti_put_str(device, "device", verbs ? verbs->name : NULL);
    describe_place(tree, object, root, device);
}

static const char *owner_id(hwloc_obj_t object)
{
    if (object && object->type == HWLOC_OBJ_OS_DEVICE)
        object = object->parent;
    return object && object->type == HWLOC_OBJ_PCI_DEVICE ? bus_id(object) : NULL;
}

/* The matrix is in MB/s. A link carries 20 GB/s in NVLink 1, 25 in 2 to 4, and 50 from 5 on, so an
 * export from a B200 counts each link twice; hwloc does not say which it had. */
static void add_nvlinks(const struct hwloc_distances_s *matrix, json_t *topology)
{
    for (unsigned from = 0; from < matrix->nbobjs; from++) {
        json_t *gpu =
            tutti_find(tutti_get(topology, "gpus"), "bus_id", owner_id(matrix->objs[from]));
        for (unsigned to = 0; gpu && to < matrix->nbobjs; to++) {
            hwloc_uint64_t speed = matrix->values[from * matrix->nbobjs + to];
            const char *target = speed && from != to ? owner_id(matrix->objs[to]) : NULL;
            if (!target)
                continue;
            json_t *bundle = tutti_add(tutti_array(gpu, "nvlinks"));
            tutti_put_str(bundle, "target", target);
            tutti_put_int(bundle, "count", speed / (speed % 25000 ? 20000 : 25000));
            tutti_put_bool(bundle, "switch",
                           !tutti_find(tutti_get(topology, "gpus"), "bus_id", target));
        }
    }

    tutti_put_bool(topology, "nvlinks_known", true);
}

/* Runs in a child process, which is why it may change the environment. hwloc's plug-ins would start
 * OpenCL and X11 drivers, and take longer than all the rest. */
static void hwloc_convert(const char *xml, const char *root, json_t *topology)
{
    hwloc_topology_t tree;
    setenv("HWLOC_PLUGINS_PATH", "", 1);
    setenv("HWLOC_COMPONENTS", "-x86,-nvml,-cuda,-opencl,-gl", 1);
    unsetenv("HWLOC_XMLFILE");
    if (root && *root)
        setenv("HWLOC_FSROOT", root, 1);
    if (hwloc_topology_init(&tree) ||
        (xml && hwloc_topology_set_xmlbuffer(tree, xml, strlen(xml) + 1)))
        return;

    hwloc_topology_set_flags(tree, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_topology_set_io_types_filter(tree, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (hwloc_topology_load(tree))
        return;

    add_numa_nodes(tree, tutti_array(topology, "numa_nodes"));
    for (hwloc_obj_t object = NULL; (object = hwloc_get_next_pcidev(tree, object));)
        add_device(tree, object, root, topology);

    struct hwloc_distances_s *matrix;
    unsigned count = 1;
    if (!hwloc_distances_get_by_name(tree, "NVLinkBandwidth", &count, &matrix, 0) && count)
        add_nvlinks(matrix, topology);
}

void tutti_probe_topology(const struct tutti_request *request, json_t *facts)
{
    hwloc_convert(NULL, request->root, facts);
}

static void convert_xml(const void *xml, json_t *topology)
{
    hwloc_convert(xml, NULL, topology);
}

/* hwloc trusts its input, and a damaged file can make it abort. */
tutti_status tutti_topology_of_hwloc_xml(const char *xml, json_t **out, tutti_error *err)
{
    struct tutti_child child = tutti_child_start(convert_xml, xml);
    json_t *found;
    if (tutti_child_finish(&child, tutti_now() + XML_SECONDS * TUTTI_SECOND, &found, err))
        return tutti_error_prefix(err, "the XML is damaged, and hwloc gave up on it");

    bool loaded = tutti_get(found, "numa_nodes");
    if (loaded)
        json_object_update(*out = tutti_topology_new("hwloc XML"), found);
    json_decref(found);
    return loaded ? TUTTI_OK
                  : tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                               "hwloc can't load this XML; export it with `lstopo --of xml` from "
                               "hwloc 1 or 2");
}
