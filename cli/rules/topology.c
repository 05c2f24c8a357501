/* What a topology shows: the state of its links, and where its devices sit. */
#include "machine/topology.h"

#include "rules/checks.h"

static bool links_are_alike(const json_t *a, const json_t *b)
{
    return tutti_is(a, "model", tutti_str(b, "model"));
}

/* Its own links where they are listed, and otherwise the sum over its peers. On a healthy board,
 * switched or not, all GPUs have the same figure. */
static long long nvlink_sum(const json_t *topology, const json_t *gpu)
{
    long long sum = 0, widest = 0, unknown = 0;
    for (TUTTI_EACH(bundle, gpu, "nvlinks"))
        sum += tutti_int(bundle, "count") > 0 ? tutti_int(bundle, "count") : 0;

    if (sum)
        return sum;

    for (TUTTI_EACH(peer, topology, "gpus")) {
        const char *path = tutti_topology_path(gpu, peer);
        long long links = tutti_path_nvlinks(path);
        sum += links;
        widest = links > widest ? links : widest;
        unknown += tutti_same(path, "?");
    }

    return sum + unknown * widest; /* rows cut from a paste are no fault of the machine */
}

static const char *nvlink_paths(const json_t *topology, const json_t *gpu)
{
    json_t *kinds = json_array();
    for (TUTTI_EACH(peer, topology, "gpus"))
        if (tutti_path_nvlinks(tutti_topology_path(gpu, peer)))
            tutti_add_str(kinds, tutti_topology_path(gpu, peer));
    const char *text = tutti_names(kinds, "");
    json_decref(kinds);
    return text;
}

static size_t nvlink_peers(const json_t *topology, const json_t *gpu)
{
    size_t peers = 0;
    for (TUTTI_EACH(peer, topology, "gpus"))
        peers += tutti_path_nvlinks(tutti_topology_path(gpu, peer)) > 0;
    return peers;
}

static void note_fewer(const json_t *topology, const json_t *gpu, const json_t *best, bool none,
                       json_t *f)
{
    const char *name = tutti_str(gpu, "name"), *theirs = nvlink_paths(topology, best);
    size_t peers = nvlink_peers(topology, best);

    /* A job may be given any part of a mesh of eight V100s, and a matrix shows only that part. */
    bool part_of_mesh = !tutti_get(best, "nvlinks") && tutti_len(topology, "gpus") < 8 &&
                        tutti_match(theirs, "^(?:NV[12]\\b(?:, )?)+$");
    if (part_of_mesh || (none && peers < 2)) /* a bridge joins two cards, and one is left over */
        tutti_note(f, TUTTI_INFO, "%s has %s NVLinks to the GPUs shown, and %s has %s", name,
                   none ? "no" : "fewer", tutti_str(best, "name"), theirs);
    else if (none)
        tutti_note(f, TUTTI_FAIL, "%s is cut off from NVLink, which joins %zu others", name,
                   peers + 1);
    else
        tutti_note(f, TUTTI_WARN, "%s has fewer NVLinks than %s: %s against %s", name,
                   tutti_str(best, "name"), nvlink_paths(topology, gpu), theirs);
}

static void note_nvlinks(const json_t *topology, json_t **gpus, const long long *sums, size_t self,
                         json_t *f)
{
    const json_t *gpu = gpus[self];
    size_t best = self, count = 0, peers = nvlink_peers(topology, gpu);
    for (; gpus[count]; count++)
        if (links_are_alike(gpu, gpus[count]) && sums[count] > sums[best])
            best = count;

    if (best != self)
        note_fewer(topology, gpu, gpus[best], !sums[self], f);
    else if (peers)
        tutti_note(f, TUTTI_PASS, "%s reaches %s over NVLink (%s)",
                   peers + 1 == count ? "each GPU" : tutti_str(gpu, "name"),
                   peers + 1 == count ? "all others" : tutti_plural(peers, "other"),
                   nvlink_paths(topology, gpu));
    else if (sums[self])
        tutti_note(f, TUTTI_PASS, "the NVLinks are up, and lead to GPUs that are not shown");
    else if (tutti_match(tutti_str(gpu, "model"), "SXM|HBM3|[HB]200$") && count >= 4)
        tutti_note(f, TUTTI_WARN, "no NVLink is up, though %s is built with it",
                   tutti_str(gpu, "model"));
    else
        tutti_note(f, TUTTI_PASS, "no NVLink, as is normal for PCIe cards");
}

static void judge_nvlink(const struct tutti_case *c, json_t *f)
{
    json_t **gpus = tutti_items(c->topology, "gpus");
    long long sums[TUTTI_MOST_DEVICES] = {0};
    if (!gpus[0] || !gpus[1]) {
        tutti_note(f, TUTTI_SKIP, "fewer than two GPUs");
        return;
    }
    if (tutti_case_is_virtual(c)) {
        tutti_note(f, TUTTI_SKIP, "virtual GPUs have no NVLink");
        return;
    }
    if (!tutti_yes(c->topology, "nvlinks_known")) {
        tutti_note(f, TUTTI_SKIP, "no NVLinks are listed, which does not mean that there are none");
        return;
    }

    for (size_t i = 0; gpus[i]; i++)
        sums[i] = nvlink_sum(c->topology, gpus[i]);

    for (size_t i = 0; gpus[i]; i++)
        if (!tutti_yes(gpus[i], "mig")) /* MIG turns the links off */
            note_nvlinks(c->topology, gpus, sums, i, f);
}

/* A file gives no maximum, so there a GPU is held to the widest of its kind. */
static long long full_width(const json_t *topology, const json_t *device)
{
    long long full = tutti_int(device, "link.max_width");
    for (TUTTI_EACH(other,
                    full > 0 || !tutti_starts(tutti_str(device, "name"), "GPU") ? NULL : topology,
                    "gpus"))
        if (links_are_alike(device, other) && tutti_int(other, "link.width") > full)
            full = tutti_int(other, "link.width");
    return full;
}

static void pcie_width(const struct tutti_case *c, json_t *f)
{
    tutti_note(f, TUTTI_SKIP, "no link widths are known");
    for (json_t **device = tutti_topology_devices(c->topology); *device; device++) {
        const char *name = tutti_str(*device, "name");
        long long width = tutti_int(*device, "link.width"), full = full_width(c->topology, *device);

        /* Grace reaches its GPU over NVLink-C2C, and keeps one PCIe lane for management. */
        if (width <= 0 || tutti_match(tutti_str(*device, "model"), "\\bG[HB]\\d"))
            continue;

        /* The doctor holds an adapter to its rate instead, in adapter-pcie. */
        if (c->facts && !tutti_starts(name, "GPU"))
            continue;

        if (width < full)
            tutti_note(f, TUTTI_WARN, "%s (%s) has a PCIe link of x%lld, not x%lld", name,
                       tutti_str(*device, "bus_id"), width, full);
        else
            tutti_note(f, TUTTI_PASS, "no PCIe link is narrower than its device");

        for (TUTTI_EACH(above, *device, "upstream")) {
            long long lanes = tutti_int(above, "link.width");
            if (lanes > 0 && lanes < width)
                tutti_note(f, TUTTI_WARN, "switch %s above %s has a link of only x%lld",
                           tutti_str(above, "bus_id"), name, lanes);
        }
    }
}

static void judge_overview(const struct tutti_case *c, json_t *f)
{
    const json_t *t = c->topology;
    const char *parts = tutti_text("%s, %s", tutti_plural(tutti_len(t, "gpus"), "GPU"),
                                   tutti_plural(tutti_len(t, "nics"), "NIC"));
    static const char *const more[][2] = {{"numa_nodes", "NUMA node"},
                                          {"switches", "PCIe switch"},
                                          {"nvswitches", "NVSwitch"},
                                          {"other_devices", "unclassed device"}};

    for (size_t i = 0; i < TUTTI_COUNT(more); i++)
        if (tutti_len(t, more[i][0]))
            parts = tutti_join(parts, tutti_plural(tutti_len(t, more[i][0]), more[i][1]));
    tutti_note(f, TUTTI_INFO, "%s (from %s)", parts, tutti_str(t, "source"));
}

static void nic_distance(const struct tutti_case *c, json_t *f)
{
    if (tutti_case_is_virtual(c)) {
        tutti_note(f, TUTTI_SKIP, "virtual GPUs are on no PCI bus");
        return;
    }

    tutti_note(f, TUTTI_SKIP, "no GPU, or no RDMA NIC");
    for (TUTTI_EACH(gpu, c->topology, "gpus")) {
        const char *nearest = "?", *name = tutti_str(gpu, "name");
        for (TUTTI_EACH(nic, c->topology, "nics"))
            if (tutti_path_distance(tutti_topology_path(gpu, nic)) < tutti_path_distance(nearest))
                nearest = tutti_topology_path(gpu, nic);

        if (tutti_same(nearest, "SYS"))
            tutti_note(f, TUTTI_WARN, "%s has no NIC on its own NUMA node", name);
        else if (tutti_among(nearest, TUTTI_LIST("PHB", "NODE")))
            tutti_note(f, TUTTI_INFO,
                       "%s reaches its nearest NIC through the CPU (%s), where NCCL leaves "
                       "GPUDirect RDMA off",
                       name, nearest);
        else if (!tutti_same(nearest, "?"))
            tutti_note(f, TUTTI_PASS, "every GPU has a NIC under its own PCIe switch");
    }
}

static void pcie_pairs(const struct tutti_case *c, json_t *f)
{
    const char *pairs = "";
    for (json_t **gpu = tutti_items(c->topology, "gpus"); *gpu; gpu++)
        for (json_t **peer = gpu + 1; *peer; peer++)
            if (tutti_among(tutti_topology_path(*gpu, *peer), TUTTI_LIST("PIX", "PXB")))
                pairs = tutti_join(
                    pairs, tutti_text("%s-%s", tutti_str(*gpu, "name"), tutti_str(*peer, "name")));

    if (!*pairs || !tutti_yes(c->topology, "nvlinks_known")) {
        tutti_note(f, TUTTI_SKIP, "no two GPUs are known to talk through a PCIe switch");
        return;
    }

    tutti_note(f, TUTTI_INFO,
               "%s talk through PCIe switches; if just those pairs hang, suspect ACS or the IOMMU",
               pairs);
    tutti_fix(f, "sudo tutti doctor    # checks both; NCCL_P2P_DISABLE=1 confirms it");
}

void tutti_note_nccl_xml(const json_t *topology, json_t *f)
{
    tutti_note(f, TUTTI_PASS, "NCCL can load the topology file");
    for (TUTTI_EACH(defect, topology, "defects"))
        tutti_note(f, TUTTI_FAIL, "%s", tutti_str(defect, ""));
}

static void nccl_file(const struct tutti_case *c, json_t *f)
{
    if (tutti_get(c->topology, "defects"))
        tutti_note_nccl_xml(c->topology, f);
    else
        tutti_note(f, TUTTI_SKIP, "not a file for NCCL");
}

const struct tutti_check tutti_link_checks[] = {
    {"nvlink", judge_nvlink,
     "A collective goes at the pace of its slowest GPU, and PCIe is several times slower than "
     "NVLink.",
     "nvidia-smi nvlink --status; sudo dmesg | grep -E 'Xid|SXid'\nReset the GPUs or reboot. If "
     "the links stay down, the hardware needs service."},
    {"pcie-width", pcie_width,
     "Half the lanes give half the speed to the host, to other GPUs and to the network. Idling "
     "lowers a link's speed, and not its width.",
     "sudo lspci -vv | grep -E '^[0-9a-f]|LnkCap:|LnkSta:'\nReseat the card, or move it to a slot "
     "that has all its lanes wired."},
    {0},
};

const struct tutti_check tutti_placement_checks[] = {
    {"topology", judge_overview, NULL, NULL},
    {"topo-file", nccl_file,
     "With this as its NCCL_TOPO_FILE, NCCL fails at init with an internal error.",
     "Mend the file or update the package that ships it, or unset NCCL_TOPO_FILE."},
    {"nic-distance", nic_distance,
     "Its traffic to other machines crosses the link between sockets, without GPUDirect RDMA.",
     "Put a NIC on each socket, or run multi-node jobs on the GPUs that are near one."},
    {"pcie-peers", pcie_pairs, NULL, NULL},
    {0},
};
