/* A file for NCCL_TOPO_FILE. It says only where each device sits, which is what a virtual machine
 * hides. NCCL finds the NVLinks, ports and the rest at run time. */
#include "machine/topology.h"
#include "report/report.h"
#include "report/tree.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_CPUS = 896, /* a longer mask is over NCCL's limit for a value */
    MASK_WORD = 32,
};

tutti_status tutti_nccl_xml_possible(const json_t *topology, tutti_error *err)
{
    const char *lack = tutti_len(topology, "numa_nodes") ? NULL : "its NUMA nodes";
    for (const struct tutti_branch *node = tutti_topology_tree(topology)->first; node;
         node = node->next) {
        bool intel = tutti_is(node->facts, "vendor", "GenuineIntel");
        if (!node->facts)
            lack = "the NUMA node of every device";
        else if (!tutti_get(node->facts, "arch") ||
                 (tutti_is(node->facts, "arch", "x86_64") && !tutti_get(node->facts, "vendor")) ||
                 (intel && (!tutti_get(node->facts, "family") || !tutti_get(node->facts, "model"))))
            lack = "the CPU's architecture, vendor and model";
    }

    for (json_t **device = tutti_topology_devices(topology); *device; device++)
        if (!tutti_get(*device, "bus_id") && tutti_starts(tutti_str(*device, "name"), "GPU"))
            lack = "the devices' bus ids";

    return lack ? tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                             "NCCL's XML needs %s, which this topology (from %s) does not give",
                             lack, tutti_str(topology, "source"))
                : TUTTI_OK;
}

/* From "16-39" to "000000ff,ffff0000". Without a mask, NCCL reads the node's from sysfs. */
static void write_affinity(FILE *out, const char *cpus)
{
    unsigned words[MOST_CPUS / MASK_WORD] = {0};
    long long top = -1;

    for (TUTTI_WORDS(range, tutti_split(cpus, ","))) {
        long long first = tutti_number(range),
                  last = strchr(range, '-') ? tutti_number(strchr(range, '-') + 1) : first;
        if (first < 0 || last >= MOST_CPUS)
            return;
        for (long long cpu = first; cpu <= last; cpu++)
            words[cpu / MASK_WORD] |= 1U << cpu % MASK_WORD;
        top = last > top ? last : top;
    }

    if (top < 0)
        return;

    fputs(" affinity=\"", out);
    for (long long word = top / MASK_WORD; word >= 0; word--)
        fprintf(out, "%08x%c", words[word], word ? ',' : '"');
}

/* An idle link has slowed down, so its best speed is the one to plan with. A switch always gets
 * both attributes, since NCCL can't look up one that the guest doesn't have; it takes 0 for x16. */
static void write_link(FILE *out, const json_t *facts, bool is_switch)
{
    double gts = tutti_real(facts, tutti_get(facts, "link.max_gts") ? "link.max_gts" : "link.gts");
    long long width = tutti_int(facts, "link.width");
    if (gts > 0 || is_switch)
        fprintf(out, " link_speed=\"%s\"", gts > 0 ? tutti_text("%.1f GT/s PCIe", gts) : "");
    if (width > 0 || is_switch)
        fprintf(out, " link_width=\"%lld\"", width > 0 ? width : 0);
}

static void write_children(FILE *out, const struct tutti_branch *parent, int indent)
{
    const char *last = "";
    for (const struct tutti_branch *branch = parent->first; branch; branch = branch->next) {
        const char *bus_id = tutti_str(branch->facts, "bus_id");
        long long class = branch->first ? 0x060400 : tutti_int(branch->facts, "class");
        if (!*bus_id || tutti_same(bus_id, last)) /* the second port of one adapter */
            continue;
        fprintf(out, "%*s<pci busid=\"%s\"", indent, "", tutti_markup(last = bus_id));
        if (class > 0)
            fprintf(out, " class=\"0x%06llx\"", class);
        write_link(out, branch->facts, branch->first);
        fputs(branch->first ? ">\n" : "/>\n", out);
        write_children(out, branch, indent + 2);
        if (branch->first)
            fprintf(out, "%*s</pci>\n", indent, "");
    }
}

void tutti_write_nccl_xml(FILE *out, const json_t *topology)
{
    fputs("<system version=\"1\">\n", out);
    for (const struct tutti_branch *node = tutti_topology_tree(topology)->first; node;
         node = node->next) {
        const char *arch = tutti_str(node->facts, "arch");
        fprintf(out, "  <cpu numaid=\"%lld\"", tutti_int(node->facts, "id"));
        write_affinity(out, tutti_str(node->facts, "cpus"));
        fprintf(out, " arch=\"%s\"", tutti_same(arch, "aarch64") ? "arm64" : tutti_markup(arch));
        if (tutti_get(node->facts, "vendor"))
            fprintf(out, " vendor=\"%s\"", tutti_markup(tutti_str(node->facts, "vendor")));
        if (tutti_get(node->facts, "family") && tutti_get(node->facts, "model"))
            fprintf(out, " familyid=\"%lld\" modelid=\"%lld\"", tutti_int(node->facts, "family"),
                    tutti_int(node->facts, "model"));
        fputs(">\n", out);
        write_children(out, node, 4);
        fputs("  </cpu>\n", out);
    }

    fputs("</system>\n", out);
}
