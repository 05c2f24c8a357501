/* The GPUs and their driver. */
#include "machine/machine.h"
#include "machine/topology.h"
#include "rules/checks.h"

enum {
    NVML_DRIVER_NOT_LOADED = 9,
    NVML_NO_PERMISSION = 4,
    NVML_VERSION_MISMATCH = 18,
    CUDA_NOT_READY = 802,
    CUDA_DRIVER_MISMATCH = 803,
    CUDA_COMPAT_UNSUPPORTED = 804,
    BUSY_PERCENT = 50,
};

static long long on_bus(const struct tutti_case *c, const char *kind)
{
    long long count = 0;
    for (TUTTI_EACH(device, c->facts, "pci.devices"))
        count += tutti_is(device, "kind", kind) && !tutti_is(device, "driver", "vfio-pci");
    return count;
}

/* True, and the finding says why, if there are fewer than `least` GPUs to judge. */
static bool too_few(const struct tutti_case *c, json_t *f, long long least)
{
    long long count = tutti_len(c->facts, "nvml.gpus");
    if (count < least)
        tutti_note(f, TUTTI_SKIP, "%s", count ? "only one GPU" : "no GPU to ask");
    return count < least;
}

static void none_usable(const struct tutti_case *c, json_t *f)
{
    long long present = on_bus(c, "gpu");
    tutti_verdict verdict = c->expect_gpus ? TUTTI_FAIL : TUTTI_INFO;
    if (!present) {
        tutti_note(f, verdict, "no NVIDIA GPU found");
        return;
    }

    bool container = tutti_get(c->facts, "system.container");
    tutti_note(f, container || c->expect_gpus ? verdict : TUTTI_WARN,
               "%s on the PCI bus, but none is usable here", tutti_plural(present, "NVIDIA GPU"));
    tutti_why(f, "Without a working driver, CUDA sees no device.");
    if (container)
        tutti_fix(f, "docker run --gpus all ...    # needs NVIDIA's container toolkit on the host");
    else if (tutti_find(tutti_get(c->facts, "pci.devices"), "driver", "nouveau"))
        tutti_fix(f, "nouveau holds the GPU. Install NVIDIA's driver package, which blacklists it, "
                     "and reboot.");
    else
        tutti_fix(f,
                  "sudo modprobe nvidia; sudo dmesg | grep NVRM    # or install NVIDIA's driver");
}

static void judge_count(const struct tutti_case *c, json_t *f)
{
    long long found = tutti_case_gpus(c);
    const json_t *gpus = tutti_get(c->facts, "nvml.gpus"), *first = json_array_get(gpus, 0);
    const json_t *probe = tutti_find(tutti_get(c->facts, "probes"), "name", "nvml");
    if (!found &&
        (tutti_get(probe, "trouble") || (!tutti_get(c->facts, "nvml") && !c->expect_gpus)))
        return;
    if (!found) {
        none_usable(c, f);
        return;
    }

    if (found < c->expect_gpus)
        tutti_note(f, TUTTI_FAIL, "%s found, %lld expected", tutti_plural(found, "GPU"),
                   c->expect_gpus);
    if (tutti_case_is_virtual(c))
        tutti_cite(f, "these are the virtual GPUs of `tutti run`");

    bool alike = first;
    for (TUTTI_EACH(gpu, gpus, "")) {
        alike &= tutti_is(gpu, "model", tutti_str(first, "model"));
        if (tutti_get(gpu, "error"))
            tutti_note(f, tutti_int(gpu, "status") == NVML_NO_PERMISSION ? TUTTI_INFO : TUTTI_FAIL,
                       "%s does not answer: %s", tutti_str(gpu, "name"), tutti_str(gpu, "error"));
        else
            tutti_cite(f, "%s: %s, compute capability %s, %lld MiB, at %s", tutti_str(gpu, "name"),
                       tutti_str(gpu, "model"), tutti_str(gpu, "capability"),
                       tutti_int(gpu, "memory_bytes") / (1 << 20), tutti_str(gpu, "bus_id"));
    }

    tutti_note(f, TUTTI_PASS, "%s",
               alike ? tutti_text("%lld x %s, compute capability %s", found,
                                  tutti_str(first, "model"), tutti_str(first, "capability"))
                     : tutti_plural(found, "GPU"));
}

static void judge_driver(const struct tutti_case *c, json_t *f)
{
    const char *module = tutti_str(c->facts, "driver.module");
    const char *user = tutti_str(c->facts, "driver.libnvml.version");
    long long status = tutti_int(c->facts, "nvml.status");

    bool differ = *module && *user && tutti_version_compare(module, user);
    if (status == NVML_VERSION_MISMATCH || (differ && status)) {
        tutti_note(f, TUTTI_FAIL,
                   "the loaded kernel module (%s) and the driver's libraries (%s) differ",
                   *module ? module : "unknown", *user ? user : "unknown");
        tutti_why(f, "They must be of one release. An upgrade replaces the libraries at once, and "
                     "the module only at the next boot.");
        tutti_fix(f, "sudo reboot    # then hold the driver's packages, so that unattended "
                     "upgrades leave them");
    } else if (!status) {
        tutti_note(f, TUTTI_PASS, "driver %s%s", tutti_str(c->facts, "nvml.driver"),
                   tutti_yes(c->facts, "driver.open") ? ", open kernel module" : "");
    } else if (status > 0 && status != NVML_DRIVER_NOT_LOADED && (on_bus(c, "gpu") || *module)) {
        tutti_note(f, TUTTI_FAIL, "NVML does not start: %s", tutti_str(c->facts, "nvml.error"));
    } else {
        tutti_note(f, TUTTI_SKIP, "no driver to ask");
    }
}

/* Codes from cuda.h. 802, 803 and 804 have checks of their own. */
static void cuda_starts(const struct tutti_case *c, json_t *f)
{
    long long code = tutti_int(c->facts, "cuda_driver.init");
    const char *visible = tutti_case_setting(c, "CUDA_VISIBLE_DEVICES");
    if (code && too_few(c, f, 1))
        return;

    if (!code) {
        tutti_note(f, TUTTI_PASS, "CUDA starts and sees %s; the driver offers CUDA %s",
                   tutti_plural(tutti_int(c->facts, "cuda_driver.devices"), "GPU"),
                   tutti_str(c->facts, "cuda_driver.version"));
    } else if (code == 34) {
        tutti_note(f, TUTTI_FAIL, "libcuda.so.1 is the toolkit's stub, %s",
                   tutti_str(c->facts, "driver.libcuda.path"));
        tutti_fix(f, "Take the stubs folder out of LD_LIBRARY_PATH. It is for linking only.");
    } else if ((code == 100 || code == 101) && visible) {
        tutti_note(f, c->expect_gpus ? TUTTI_FAIL : TUTTI_WARN,
                   "CUDA_VISIBLE_DEVICES=%s leaves CUDA no GPU", tutti_shell_word(visible));
        tutti_fix(f, "unset CUDA_VISIBLE_DEVICES");
    } else if (code >= CUDA_NOT_READY && code <= CUDA_COMPAT_UNSUPPORTED) {
        tutti_note(f, TUTTI_SKIP, "CUDA does not start (error %lld); see %s", code,
                   code == CUDA_NOT_READY ? "fabric-manager" : "forward-compatibility");
    } else if (code > 0) {
        tutti_note(f, TUTTI_FAIL, "CUDA does not start: cuInit returns error %lld", code);
    } else if (tutti_get(c->facts, "cuda_driver")) {
        tutti_note(f, TUTTI_FAIL, "NVML sees a GPU, but libcuda.so.1 does not load");
        tutti_fix(f, "Install the driver's compute libraries. In a container, set "
                     "NVIDIA_DRIVER_CAPABILITIES=compute,utility.");
    }
}

static void forward_compatibility(const struct tutti_case *c, json_t *f)
{
    const char *path = tutti_str(c->facts, "driver.libcuda.path");
    const char *library = tutti_str(c->facts, "driver.libcuda.version");
    const char *module = tutti_str(c->facts, "driver.module");

    long long code = tutti_int(c->facts, "cuda_driver.init");
    if (code == CUDA_COMPAT_UNSUPPORTED) {
        tutti_note(f, TUTTI_FAIL, "this GPU does not support the forward-compatibility library %s",
                   path);
    } else if (code == CUDA_DRIVER_MISMATCH) {
        tutti_note(f, TUTTI_FAIL, "%s does not work with kernel module %s", path, module);
        if (!tutti_match(path, "/compat"))
            tutti_fix(
                f, "sudo reboot    # if the driver was upgraded; otherwise remove that stray copy");
    } else if (!code && *library && *module && tutti_version_compare(library, module) > 0) {
        tutti_note(f, TUTTI_INFO, "forward compatibility is in use: libcuda %s on kernel module %s",
                   library, module);
    } else {
        tutti_note(f, code ? TUTTI_SKIP : TUTTI_PASS, "%s",
                   code ? "no running driver" : "libcuda works with the loaded kernel module");
    }
}

static void fabric_manager(const struct tutti_case *c, json_t *f)
{
    long long code = tutti_int(c->facts, "cuda_driver.init");
    bool waiting = false,
         switched = on_bus(c, "nvswitch") || tutti_get(c->facts, "driver.fabric_manager");
    for (TUTTI_EACH(gpu, c->facts, "nvml.gpus")) {
        waiting |= tutti_no(gpu, "fabric_ready");
        switched |= tutti_yes(gpu, "fabric_ready");
    }

    /* A container can't see the service, and a guest's runs on the host. CUDA itself knows best. */
    bool stopped =
        tutti_no(c->facts, "driver.fabric_manager") && !tutti_get(c->facts, "system.container");
    if (code == CUDA_NOT_READY || (code && (waiting || stopped))) {
        tutti_note(f, TUTTI_FAIL, "the NVSwitch fabric is not up%s",
                   stopped ? ": fabric manager is not running" : "");
        tutti_fix(f, "sudo systemctl enable --now nvidia-fabricmanager");
        tutti_fix(f, "Its package must have exactly the driver's version, %s.",
                  tutti_shell_word(tutti_str(c->facts, "nvml.driver")));
    } else if (!switched) {
        tutti_note(f, TUTTI_SKIP, "no NVSwitch");
    } else if (!code) {
        tutti_note(f, TUTTI_PASS, "the NVSwitch fabric is up");
    }
}

static void memory_errors(const struct tutti_case *c, json_t *f)
{
    if (!too_few(c, f, 1))
        tutti_note(f, TUTTI_SKIP, "ECC is off, or not reported");

    for (TUTTI_EACH(gpu, c->facts, "nvml.gpus")) {
        const char *name = tutti_str(gpu, "name");
        long long errors = tutti_int(gpu, "uncorrected_errors");
        if (tutti_yes(gpu, "remap_failed")) {
            tutti_note(f, TUTTI_FAIL, "%s could not replace a bad row of memory", name);
            tutti_fix(f, "Take %s out of service and have it replaced.", tutti_shell_word(name));
        } else if (errors > 0 || tutti_yes(gpu, "remap_pending")) {
            tutti_note(f, errors > 0 ? TUTTI_FAIL : TUTTI_WARN, "%s has %s", name,
                       errors > 0 ? tutti_plural(errors, "uncorrected ECC error")
                                  : "a bad row of memory that a reset will replace");
            tutti_fix(f, "sudo nvidia-smi --gpu-reset -i %s    # with no job on it",
                      tutti_shell_word(tutti_str(gpu, "bus_id")));
        } else if (!errors) {
            tutti_note(f, TUTTI_PASS, "no uncorrected ECC errors since the driver was loaded");
        }
    }
}

static void judge_modes(const struct tutti_case *c, json_t *f)
{
    too_few(c, f, 1);
    for (TUTTI_EACH(gpu, c->facts, "nvml.gpus")) {
        const char *name = tutti_str(gpu, "name"), *id = tutti_shell_word(tutti_str(gpu, "bus_id"));
        long long mode = tutti_int(gpu, "compute_mode");
        if (mode == TUTTI_MODE_PROHIBITED) {
            tutti_note(f, TUTTI_FAIL, "%s is in compute mode Prohibited", name);
            tutti_why(f, "No process may use it.");
            tutti_fix(f, "sudo nvidia-smi -i %s -c DEFAULT", id);
        } else if (tutti_yes(gpu, "mig")) {
            tutti_note(f, TUTTI_WARN, "%s is split by MIG", name);
            tutti_fix(f, "sudo nvidia-smi -i %s -mig 0    # if jobs need the whole GPU", id);
        } else if (mode == TUTTI_MODE_EXCLUSIVE) {
            tutti_note(
                f, TUTTI_INFO,
                "%s takes one process at a time (Exclusive_Process), so ranks can't share it",
                name);
        } else if (!mode) {
            tutti_note(f, TUTTI_PASS, "default compute mode, no MIG");
        }
    }
}

static void pcie_generation(const struct tutti_case *c, json_t *f)
{
    too_few(c, f, 1);
    for (TUTTI_EACH(gpu, c->facts, "nvml.gpus")) {
        const char *name = tutti_str(gpu, "name");
        long long now = tutti_int(gpu, "pcie_generation"),
                  slot = tutti_int(gpu, "pcie_slot_generation");
        long long best = tutti_int(gpu, "pcie_max_generation");
        if (now <= 0 || slot <= 0)
            continue;

        if (now < slot && tutti_int(gpu, "busy_percent") >= BUSY_PERCENT)
            tutti_note(f, TUTTI_WARN, "%s is busy, yet its link runs at PCIe %lld of %lld", name,
                       now, slot);
        else if (slot < best)
            tutti_note(f, TUTTI_INFO, "%s can do PCIe %lld, and its slot PCIe %lld", name, best,
                       slot);
        else
            tutti_note(f, TUTTI_PASS, "PCIe %lld%s", slot,
                       now < slot ? ", slowed down while idle, as it should be" : "");
    }
}

static void peer_access(const struct tutti_case *c, json_t *f)
{
    too_few(c, f, 2);
    const json_t *placed = tutti_get(c->topology, "gpus");
    for (json_t **gpu = tutti_items(c->facts, "nvml.gpus"); *gpu; gpu++) {
        for (json_t **peer = gpu + 1; *peer; peer++) {
            const char *a = tutti_str(*gpu, "name"), *b = tutti_str(*peer, "name");
            const json_t *access = json_object_get(tutti_get(*gpu, "peer_access"), b);
            if (json_is_true(access))
                tutti_note(f, TUTTI_PASS, "the GPUs can reach each other's memory");
            if (!json_is_false(access))
                continue;

            if (tutti_path_nvlinks(tutti_topology_path(tutti_find(placed, "name", a),
                                                       tutti_find(placed, "name", b))))
                tutti_note(f, TUTTI_FAIL, "%s and %s are joined by NVLink but have no peer access",
                           a, b);
            else if (tutti_finding_verdict(f) > TUTTI_INFO)
                tutti_note(f, TUTTI_INFO,
                           "%s and %s have no peer access, as is usual for GeForce cards and "
                           "across sockets; such pairs copy through the host",
                           a, b);
        }
    }
}

/* ACS and the IOMMU matter only to devices that talk to each other over PCIe, on bare metal. */
static bool pcie_peers_matter(const struct tutti_case *c, json_t *f)
{
    if (tutti_case_is_virtual(c)) {
        tutti_note(f, TUTTI_SKIP, "virtual GPUs are on no PCI bus");
        return false;
    }

    bool peers = tutti_case_gpus(c) && tutti_case_active_ports(c);
    const json_t *placed = tutti_get(c->topology, "gpus");
    for (TUTTI_EACH(gpu, placed, "")) {
        const json_t *seen =
            tutti_find(tutti_get(c->facts, "nvml.gpus"), "name", tutti_str(gpu, "name"));
        for (TUTTI_EACH(peer, placed, "")) {
            const json_t *access =
                json_object_get(tutti_get(seen, "peer_access"), tutti_str(peer, "name"));
            peers |= json_is_true(access) && !tutti_path_nvlinks(tutti_topology_path(gpu, peer));
        }
    }
    bool guest = tutti_yes(c->facts, "system.virtual");
    if (!peers || guest)
        tutti_note(f, TUTTI_SKIP, "%s",
                   peers ? "in a virtual machine, this is the host's business"
                         : "no peer-to-peer traffic over PCIe");
    return peers && !guest;
}

static void judge_acs(const struct tutti_case *c, json_t *f)
{
    if (!pcie_peers_matter(c, f) || !tutti_get(c->facts, "pci.switch_ports"))
        return;

    /* Grace systems route between GPU and NIC by ACS on purpose. */
    tutti_verdict verdict = tutti_is(c->facts, "system.arch", "aarch64") ? TUTTI_INFO : TUTTI_WARN;
    bool unread = false;
    for (TUTTI_EACH(port, c->facts, "pci.switch_ports")) {
        unread |= !tutti_get(port, "acs");
        if (!tutti_yes(port, "acs"))
            continue;
        tutti_note(f, verdict, "ACS is on at PCIe switch port %s", tutti_str(port, "bus_id"));
        if (verdict == TUTTI_WARN)
            tutti_fix(f,
                      "sudo setpci -s %s ECAP_ACS+0x6.w=0000    # until the next boot; for good, "
                      "in the BIOS",
                      tutti_shell_word(tutti_str(port, "bus_id")));
    }

    tutti_note(f, unread ? TUTTI_SKIP : TUTTI_PASS, "%s",
               unread ? "only root can read ACS: run `sudo tutti doctor`"
                      : "no PCIe switch redirects peer-to-peer traffic");
}

static void judge_iommu(const struct tutti_case *c, json_t *f)
{
    if (!pcie_peers_matter(c, f))
        return;

    for (TUTTI_EACH(device, c->facts, "pci.devices")) {
        if (!tutti_is(device, "kind", "gpu"))
            continue;
        if (tutti_starts(tutti_str(device, "iommu"), "DMA") &&
            tutti_is(c->facts, "system.arch", "x86_64"))
            tutti_note(f, TUTTI_WARN, "the IOMMU translates the addresses of GPU %s",
                       tutti_str(device, "bus_id"));
        else
            tutti_note(f, TUTTI_PASS, "the IOMMU is not in the way of peer-to-peer traffic");
    }
}

const struct tutti_check tutti_gpu_checks[] = {
    {"driver", judge_driver, "No program can use the GPUs until the driver starts.",
     "sudo dmesg | grep -E 'NVRM|Xid'    # gives the reason"},
    {"gpus", judge_count,
     "A GPU that is missing has fallen off the bus, or was not given to this container or job.",
     "lspci -d 10de: ; sudo dmesg | grep -E 'NVRM|Xid'    # on the host"},
    {"cuda-starts", cuda_starts, "Every CUDA program will fail in its first call.",
     "sudo modprobe nvidia-uvm; ls -l /dev/nvidia-uvm; sudo dmesg | grep NVRM"},
    {"forward-compatibility", forward_compatibility,
     "A cuda-compat library works only on data-centre GPUs and some others, and only over an older "
     "kernel module. CUDA won't start.",
     "Remove the cuda-compat package or take its folder off the library path. If the program then "
     "needs a newer driver, upgrade that."},
    {"fabric-manager", fabric_manager,
     "On an NVSwitch machine, CUDA answers \"system not yet initialized\" until fabric manager has "
     "set up the switches.",
     NULL},
    {"ecc", memory_errors,
     "Jobs that touch the bad memory are killed, and the other ranks then hang.", NULL},
    {"gpu-modes", judge_modes,
     "MIG slices have no peer access, and most NCCL releases refuse two ranks on one physical GPU.",
     NULL},
    {"pcie-generation", pcie_generation,
     "Each generation lost halves the speed to the host and to the NICs.",
     "Reseat the card and its riser, and check the slot's speed in the BIOS."},
    {"peer-access", peer_access,
     "NCCL refuses to start, since this usually means a hardware fault.",
     "nvidia-smi topo -p2p n; sudo dmesg | grep -E 'Xid|SXid'    # then reset the GPUs or reboot"},
    {"acs", judge_acs,
     "ACS sends traffic between devices up through the CPU, which slows GPUDirect or hangs it.",
     NULL},
    {"iommu", judge_iommu,
     "Peer-to-peer copies over PCIe can then hang or lose data, with no error.",
     "Add iommu=pt to the kernel's command line, or turn off VT-d or AMD-Vi in the BIOS.\n"
     "NCCL_P2P_DISABLE=1 shows whether this is the cause of a hang."},
    {0},
};
