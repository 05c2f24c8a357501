#include "formats/nccl_xml.h"

#include "formats/xml.h"
#include "machine/topology.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    NCCL_LONGEST_VALUE = 254,
    MOST_DEFECTS = 16,
    MOST_NUMA_NODES = 256,
};

struct level {
    json_t *pci; /* NULL unless the element is a <pci> */
    bool is_switch, is_gpu, is_listed;
};

struct state {
    json_t *topology;
    long long numa_node;
    struct level levels[TUTTI_XML_LEVELS];
};

static void nccl_xml_defect(struct state *state, const char *text)
{
    json_t *defects = tutti_array(state->topology, "defects");
    if (json_array_size(defects) < MOST_DEFECTS)
        tutti_add_str(defects, text);
}

static long long nccl_xml_number(const char **attributes, const char *name)
{
    return tutti_number(tutti_xml_attribute(attributes, name));
}

static const char *lower_case(const char *text)
{
    char *copy = tutti_text("%.32s", text ? text : "");
    for (char *at = copy; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return copy;
}

/* From "000000ff,ffff0000" to "16-39". */
static const char *cpu_list(const char *mask)
{
    char list[4 * NCCL_LONGEST_VALUE * sizeof("1000,")] = "";
    int cpu = 0, first = -1, used = 0;
    for (size_t at = strnlen(mask, NCCL_LONGEST_VALUE) + 1; at-- > 0;) {
        if (at && !isxdigit((unsigned char)mask[at - 1]))
            continue;

        long digit = at ? strtol((char[]){mask[at - 1], '\0'}, NULL, 16) : 0;
        for (int bit = 0; bit < 4; bit++, cpu++) {
            bool set = digit >> bit & 1;
            if (!set && first >= 0)
                used += snprintf(list + used, sizeof(list) - used,
                                 first == cpu - 1 ? "%s%d" : "%s%d-%d", used ? "," : "", first,
                                 cpu - 1);
            if (!set)
                first = -1;
            else if (first < 0)
                first = cpu;
        }
    }

    return tutti_slice(list, used);
}

static void open_cpu(struct state *state, const char **attributes)
{
    json_t *nodes = tutti_array(state->topology, "numa_nodes");
    const char *arch = tutti_xml_attribute(attributes, "arch"),
               *vendor = tutti_xml_attribute(attributes, "vendor");
    const char *mask = tutti_xml_attribute(attributes, "affinity");
    if (json_array_size(nodes) == MOST_NUMA_NODES)
        return;

    json_t *node = tutti_add(nodes);
    /* A guest with no NUMA information has numaid="-1". */
    state->numa_node =
        nccl_xml_number(attributes, "numaid") < 0 ? 0 : nccl_xml_number(attributes, "numaid");
    tutti_put_int(node, "id", state->numa_node);
    tutti_put_str(node, "cpus", mask ? cpu_list(mask) : NULL);
    tutti_put_str(node, "arch", arch);
    tutti_put_str(node, "vendor", vendor);
    tutti_put_int(node, "family", nccl_xml_number(attributes, "familyid"));
    tutti_put_int(node, "model", nccl_xml_number(attributes, "modelid"));

    /* What ncclTopoAddCpu() asks for. */
    if (!tutti_xml_attribute(attributes, "numaid"))
        nccl_xml_defect(state, "a <cpu> element has no numaid attribute");

    const char *missing = NULL;
    if (!arch)
        missing = vendor ? "arch" : "arch or vendor";
    else if (tutti_same(arch, "x86_64") && !vendor)
        missing = "vendor";

    if (missing)
        nccl_xml_defect(state, tutti_text("a <cpu> element has no %s attribute", missing));
    else if (tutti_same(vendor, "GenuineIntel") &&
             (!tutti_get(node, "family") || !tutti_get(node, "model")))
        nccl_xml_defect(state, "an Intel <cpu> element has no familyid or modelid attribute");
}

static void open_pci(struct state *state, int level, const char **attributes)
{
    const char *speed = tutti_xml_attribute(attributes, "link_speed");
    json_t *pci = state->levels[level].pci = json_object();
    state->levels[level - 1].is_switch = true;
    tutti_put_str(pci, "bus_id", lower_case(tutti_xml_attribute(attributes, "busid")));
    tutti_put_int(pci, "class", nccl_xml_number(attributes, "class"));
    if (tutti_number(speed) > 0)
        tutti_put_real(tutti_object(pci, "link"), "gts", strtod(speed, NULL));
    if (nccl_xml_number(attributes, "link_width") > 0)
        tutti_put_int(tutti_object(pci, "link"), "width",
                      nccl_xml_number(attributes, "link_width"));
    if (!tutti_get(pci, "bus_id"))
        nccl_xml_defect(state, "a <pci> element has no busid attribute");
}

/* Lists the innermost <pci> at or above `level`. One over the limit is kept, to be refused later.
 */
static json_t *list_device(struct state *state, int level, const char *key)
{
    json_t *list = tutti_array(state->topology, key);
    if (json_array_size(list) > TUTTI_MOST_DEVICES)
        return NULL;

    json_t *device = tutti_add(list);
    while (level && !state->levels[level].pci)
        level--;

    state->levels[level].is_listed = true;
    json_object_update(device, state->levels[level].pci);
    tutti_put_int(device, "numa_node", state->numa_node);

    json_t *upstream = tutti_array(device, "upstream");
    for (int above = 0; above < level; above++)
        json_array_append(upstream, state->levels[above].pci);
    return device;
}

static void open_net(struct state *state, int level, const char **attributes)
{
    json_t *nic = list_device(state, level, "nics");
    const char *name = tutti_xml_attribute(attributes, "name");
    tutti_put_str(nic, "device", name);
    if (nccl_xml_number(attributes, "speed") > 0)
        tutti_put_real(nic, "rate", (double)nccl_xml_number(attributes, "speed") / 1000);
    if (nccl_xml_number(attributes, "gdr") >= 0)
        tutti_put_bool(nic, "gpudirect", nccl_xml_number(attributes, "gdr"));
}

static void open_gpu(struct state *state, int level, const char **attributes)
{
    json_t *gpu = list_device(state, level, "gpus");
    long long sm = nccl_xml_number(attributes, "sm"), index = nccl_xml_number(attributes, "dev");
    state->levels[level].is_gpu = gpu;

    const char *name = tutti_text("GPU%lld", index);
    if (index >= 0 && !tutti_find(tutti_get(state->topology, "gpus"), "name", name))
        tutti_put_str(gpu, "name", name);
    if (sm > 0)
        tutti_put_str(gpu, "capability", tutti_text("%lld.%lld", sm / 10, sm % 10));
}

static void open_nvlink(struct state *state, const char **attributes)
{
    const json_t *gpus = tutti_get(state->topology, "gpus");
    json_t *bundle =
        tutti_add(tutti_array(json_array_get(gpus, json_array_size(gpus) - 1), "nvlinks"));
    const char *target = lower_case(tutti_xml_attribute(attributes, "target"));

    tutti_put_str(bundle, "target", tutti_starts(target, "fffffff") ? "unknown" : target);
    tutti_put_int(bundle, "count", nccl_xml_number(attributes, "count"));
    tutti_put_bool(bundle, "switch", nccl_xml_number(attributes, "tclass") == 0x068000);
    tutti_put_bool(state->topology, "nvlinks_known", true);
}

static void on_open(void *arg, int level, const char *name, const char **attributes)
{
    struct state *state = arg;
    state->levels[level] = (struct level){0};

    for (const char **attribute = attributes; *attribute; attribute += 2)
        if (strlen(attribute[1]) > NCCL_LONGEST_VALUE)
            nccl_xml_defect(state,
                            tutti_text("the value of %.32s is longer than NCCL's limit of %d",
                                       *attribute, NCCL_LONGEST_VALUE));

    if (!level) {
        if (!tutti_same(name, "system") || nccl_xml_number(attributes, "version") != 1)
            nccl_xml_defect(state, "the root is not <system version=\"1\">");
    } else if (tutti_same(name, "cpu")) {
        open_cpu(state, attributes);
    } else if (tutti_same(name, "pci")) {
        open_pci(state, level, attributes);
    } else if (tutti_same(name, "net")) {
        open_net(state, level, attributes);
    } else if (tutti_same(name, "gpu")) {
        open_gpu(state, level, attributes);
    } else if (tutti_same(name, "nvlink") && state->levels[level - 1].is_gpu) {
        open_nvlink(state, attributes);
    }
}

/* A file may leave a device's class, or all but its place, for NCCL to detect. */
static const char *list_of_class(long long class)
{
    switch (class >> 16) {
    case 0x02:
        return "nics";
    case 0x03:
        return "gpus";
    default:
        return "other_devices";
    }
}

static void on_close(void *arg, int level, const char *name)
{
    struct state *state = arg;
    struct level *closed = &state->levels[level];
    long long class = tutti_int(closed->pci, "class");
    (void)name;
    if (closed->pci && !closed->is_switch && !closed->is_listed && class >> 16 != 0x06)
        list_device(state, level, list_of_class(class));
    json_decref(closed->pci);
    closed->pci = NULL;
}

tutti_status tutti_nccl_xml_read(const char *text, json_t **topology, tutti_error *err)
{
    static const struct tutti_xml_handler handler = {on_open, on_close, NULL};
    struct state state = {.topology = tutti_topology_new("NCCL XML"), .numa_node = -1};
    tutti_array(state.topology, "defects");

    tutti_status status = tutti_xml_parse(text, &handler, &state, err);
    for (int level = 0; level < TUTTI_XML_LEVELS; level++)
        json_decref(state.levels[level].pci);

    if (status)
        json_decref(state.topology);
    else
        *topology = state.topology;
    return status;
}
