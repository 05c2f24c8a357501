/* The software under RDMA ports, and the way from them to the GPUs. */
#include "base/parse.h"
#include "machine/pci.h"
#include "rules/checks.h"

static bool rdma_is_unused(const struct tutti_case *c, json_t *f)
{
    if (!tutti_case_uses_rdma(c))
        tutti_note(f, TUTTI_SKIP, "%s",
                   tutti_case_active_ports(c) ? "no GPU to use RDMA; see --expect-ib"
                                              : "no active RDMA port");
    return !tutti_case_uses_rdma(c);
}

static bool nccl_takes(const struct tutti_case *c, const json_t *port)
{
    return tutti_is(port, "state", "Active") &&
           tutti_name_passes_filter(tutti_case_setting(c, "NCCL_IB_HCA"), tutti_str(port, "device"),
                                    tutti_int(port, "port"));
}

static void judge_stack(const struct tutti_case *c, json_t *f)
{
    const json_t *software = tutti_get(c->facts, "rdma.stack"),
                 *built = tutti_get(software, "built_for");
    const char *name = tutti_trim(
        tutti_text("%s %s", tutti_str(software, "name"), tutti_str(software, "version")));
    const char *kernel = tutti_str(c->facts, "system.kernel");
    bool ports = tutti_len(c->facts, "rdma.ports"), vendor = tutti_get(software, "version");

    tutti_note(f, TUTTI_SKIP, "no RDMA adapter");
    if (vendor && *kernel && json_array_size(built) && !tutti_find(built, "", kernel)) {
        tutti_note(f, ports ? TUTTI_WARN : TUTTI_FAIL,
                   "%s was built for kernel %s, and %s is running", name, tutti_names(built, ""),
                   kernel);
        tutti_fix(f, "%s",
                  tutti_is(software, "name", "MLNX_OFED")
                      ? "sudo ./mlnxofedinstall --add-kernel-support    # or move to its "
                        "successor, doca-ofed"
                      : "sudo dkms autoinstall    # under Secure Boot, sign the modules too");
    } else if (ports && software) {
        tutti_note(f, TUTTI_PASS, "%s", vendor ? name : "the distribution's own RDMA drivers");
    }

    for (TUTTI_EACH(device, ports ? NULL : c->facts, "pci.devices"))
        if (tutti_is(device, "kind", "nic") && !tutti_is(device, "driver", "vfio-pci"))
            tutti_note(f, c->expect_ib ? TUTTI_FAIL : TUTTI_INFO, "adapter %s has no RDMA device%s",
                       tutti_str(device, "bus_id"),
                       tutti_get(c->facts, "system.container") ? " in this container"
                                                               : ": its driver is not loaded");
}

static void judge_verbs(const struct tutti_case *c, json_t *f)
{
    if (rdma_is_unused(c, f))
        return;

    if (tutti_no(c->facts, "rdma.libibverbs"))
        tutti_note(f, TUTTI_FAIL, "libibverbs.so.1 is not installed");
    if (tutti_no(c->facts, "rdma.verbs_devices")) {
        tutti_note(f, TUTTI_FAIL, "there is no /dev/infiniband/uverbs device");
        tutti_fix(f, "%s",
                  tutti_get(c->facts, "system.container")
                      ? "docker run --device /dev/infiniband --ulimit memlock=-1 ..."
                      : "sudo modprobe ib_uverbs");
    }

    const json_t *providers = tutti_get(c->facts, "rdma.providers");
    for (TUTTI_EACH(port, providers ? c->facts : NULL, "rdma.ports")) {
        const char *provider = tutti_match(tutti_str(port, "driver"), "^(mlx[45]|efa)");
        if (provider && nccl_takes(c, port) && !tutti_find(providers, "", provider))
            tutti_note(f, TUTTI_FAIL, "libibverbs has no %s provider", provider);
    }

    if (tutti_yes(c->facts, "rdma.libibverbs"))
        tutti_note(f, TUTTI_PASS, "libibverbs can reach the adapters");
}

static void adapter_pcie(const struct tutti_case *c, json_t *f)
{
    tutti_note(f, TUTTI_SKIP, "no active port whose PCIe link is known");
    for (TUTTI_EACH(port, c->facts, "rdma.ports")) {
        double gts = tutti_real(port, "link.gts"), width = tutti_real(port, "link.width"),
               rate = tutti_real(port, "rate");
        double carried = 8 * tutti_pci_bandwidth(gts, width);
        if (!tutti_is(port, "state", "Active") || gts <= 0 || width <= 0 || rate <= 0)
            continue;

        /* An adapter that runs at its own best is as its maker meant it. */
        bool at_best =
            gts >= tutti_real(port, "link.max_gts") && width >= tutti_real(port, "link.max_width");
        if (carried < rate)
            tutti_note(f, at_best ? TUTTI_INFO : TUTTI_WARN,
                       "%s has a %g Gbit/s port on a PCIe link of %.0f Gbit/s (%g GT/s x%g)",
                       tutti_str(port, "device"), rate, carried, gts, width);
        else
            tutti_note(f, TUTTI_PASS, "the adapters' PCIe links carry their ports' rates");
    }
}

static const json_t *gid_at(const json_t *port, long long index)
{
    for (TUTTI_EACH(gid, port, "gids"))
        if (tutti_int(gid, "index") == index)
            return gid;
    return NULL;
}

static bool gid_is_routable(const json_t *gid)
{
    return tutti_int(gid, "roce") == 2 && !tutti_is(gid, "address", "link-local");
}

static void note_gids(const struct tutti_case *c, const json_t *port, json_t *f)
{
    const char *name = tutti_str(port, "device");
    long long index = tutti_number(tutti_case_setting(c, "NCCL_IB_GID_INDEX"));
    const json_t *good = NULL, *chosen = gid_at(port, index);
    for (TUTTI_EACH(gid, port, "gids"))
        if (gid_is_routable(gid) &&
            (!good || (tutti_is(gid, "address", "IPv4") && !tutti_is(good, "address", "IPv4"))))
            good = gid;

    if (index >= 0 && !gid_is_routable(chosen)) {
        tutti_note(f, chosen ? TUTTI_WARN : TUTTI_FAIL, "NCCL_IB_GID_INDEX=%lld is %s on %s", index,
                   chosen ? tutti_text("a RoCE v%lld %s GID", tutti_int(chosen, "roce"),
                                       tutti_str(chosen, "address"))
                          : "an empty entry",
                   name);
        if (good)
            tutti_fix(f,
                      "export NCCL_IB_GID_INDEX=%lld    # or unset it: NCCL 2.21 and later choose",
                      tutti_int(good, "index"));
    } else if (!good) {
        tutti_note(f, TUTTI_WARN, "%s has no RoCE v2 GID with a routable address", name);
    } else {
        tutti_note(f, TUTTI_PASS, "the RoCE ports have routable v2 GIDs");
    }
}

/* Ethernet ports beside an InfiniBand fabric are for storage or management. */
static json_t **roce_ports(const struct tutti_case *c, json_t *f)
{
    json_t **ports = tutti_items(rdma_is_unused(c, f) ? NULL : c->facts, "rdma.ports"),
           **kept = ports;
    bool infiniband = false;

    for (json_t **port = ports; *port; port++) {
        infiniband |= nccl_takes(c, *port) && tutti_is(*port, "layer", "InfiniBand");
        if (nccl_takes(c, *port) && tutti_is(*port, "layer", "Ethernet"))
            *kept++ = *port;
    }

    *(infiniband ? ports : kept) = NULL;
    if (!*ports && tutti_case_uses_rdma(c))
        tutti_note(f, TUTTI_SKIP, "the fabric is not RoCE");
    return ports;
}

static void judge_gids(const struct tutti_case *c, json_t *f)
{
    for (json_t **port = roce_ports(c, f); *port; port++)
        if (tutti_get(*port, "gids"))
            note_gids(c, *port, f);
}

static void flow_control(const struct tutti_case *c, json_t *f)
{
    for (json_t **port = roce_ports(c, f); *port; port++) {
        if (tutti_yes(*port, "pfc") || tutti_yes(*port, "pause")) {
            tutti_note(f, TUTTI_PASS, "the RoCE ports have flow control");
        } else if (tutti_no(*port, "pfc") && tutti_no(*port, "pause")) {
            tutti_note(f, TUTTI_WARN, "%s (%s) has neither PFC nor pause frames",
                       tutti_str(*port, "device"), tutti_str(*port, "interface"));
            tutti_fix(f,
                      "sudo dcb pfc set dev %s prio-pfc 3:on    # the priority that your switches "
                      "protect",
                      tutti_shell_word(tutti_str(*port, "interface")));
        }
    }
}

static void judge_gpudirect(const struct tutti_case *c, json_t *f)
{
    const char *dmabuf = tutti_case_setting(c, "NCCL_DMABUF_ENABLE");
    if (rdma_is_unused(c, f) || !tutti_case_gpus(c))
        return;

    if (tutti_yes(c->facts, "driver.peermem"))
        tutti_note(f, TUTTI_PASS, "GPUDirect RDMA through nvidia-peermem");
    else if (tutti_yes(c->facts, "driver.open") && !tutti_same(dmabuf, "0") &&
             tutti_version_compare(tutti_str(c->facts, "system.kernel"), "5.12") >= 0)
        tutti_note(f, TUTTI_PASS, "GPUDirect RDMA through DMA-BUF");
    else if (tutti_match(tutti_names(tutti_get(c->facts, "nvml.gpus"), "model"), "GeForce"))
        tutti_note(f, TUTTI_INFO,
                   "GeForce cards have no GPUDirect RDMA; network data goes through host memory");
    else if (tutti_no(c->facts, "driver.peermem"))
        tutti_note(f, TUTTI_WARN,
                   "nvidia-peermem is not loaded, and DMA-BUF is not available (it takes the open "
                   "driver and Linux 5.12)");
}

static const char *reason_for_tcp(const struct tutti_case *c)
{
    const char *net = tutti_case_setting(c, "NCCL_NET");
    bool taken = false, only_efa = true;
    for (TUTTI_EACH(port, c->facts, "rdma.ports")) {
        taken |= nccl_takes(c, port);
        only_efa &= tutti_is(port, "driver", "efa");
    }

    if (tutti_match(net, "(?i)^socket$"))
        return "NCCL_NET is Socket";
    if (tutti_no(c->facts, "rdma.libibverbs") || tutti_no(c->facts, "rdma.verbs_devices"))
        return "the verbs library or its devices are missing";
    if (only_efa)
        return tutti_no(c->facts, "rdma.net_plugin") && !tutti_case_setting(c, "NCCL_NET_PLUGIN")
                   ? "EFA needs the aws-ofi-nccl plug-in, which the loader does not find"
                   : NULL;
    if (tutti_number(tutti_case_setting(c, "NCCL_IB_DISABLE")) > 0)
        return "NCCL_IB_DISABLE is set";
    return taken ? NULL : "NCCL_IB_HCA matches no active port";
}

static void tcp_fallback(const struct tutti_case *c, json_t *f)
{
    if (rdma_is_unused(c, f))
        return;

    const char *reason = reason_for_tcp(c);
    if (reason)
        tutti_note(f, c->expect_ib ? TUTTI_FAIL : TUTTI_WARN,
                   "NCCL will use TCP, not the RDMA ports: %s", reason);
    else
        tutti_note(f, TUTTI_PASS, "NCCL will use RDMA between machines");
}

const struct tutti_check tutti_rdma_checks[] = {
    {"rdma-stack", judge_stack,
     "Kernel modules load only into the kernel that they were built for, and without them there is "
     "no RDMA.",
     "sudo modprobe mlx5_ib ib_uverbs    # the distribution's drivers will do"},
    {"libibverbs", judge_verbs,
     "NCCL then finds no adapter, and says so only with NCCL_DEBUG=INFO.",
     "sudo apt install libibverbs1 ibverbs-providers    # or dnf install libibverbs; in the image, "
     "for a container"},
    {"adapter-pcie", adapter_pcie, "The port can't go faster than the slot feeds it.",
     "Reseat the adapter, or move it to a slot with its full width and generation."},
    {"roce-gid", judge_gids,
     "Packets from that address do not cross a router, so the first transfer times out (completion "
     "error 12).",
     "Give the port's Ethernet interface an IP address, or leave the port out of NCCL_IB_HCA."},
    {"roce-flow-control", flow_control,
     "Unless the fabric is built for lossy RoCE, congestion drops packets, and collectives stall "
     "or time out.",
     NULL},
    {"gpudirect", judge_gpudirect,
     "Network data then takes a detour through host memory, and NVSHMEM has no transport between "
     "machines.",
     "sudo modprobe nvidia-peermem    # on the host; reinstall the GPU driver if OFED came after "
     "it"},
    {"tcp-fallback", tcp_fallback,
     "It gives no error, and jobs that span machines run many times slower.",
     "Remove that cause. With NCCL_NET=IB, NCCL fails rather than falls back."},
    {0},
};
