/* GPUs, NVSwitches and adapters as the PCI bus shows them, whether or not a driver works. */
#include "machine/pci.h"

#include "machine/probes.h"

#include <linux/pci_regs.h>
#include <stdlib.h>

enum {
    NVIDIA = 0x10de,
    MELLANOX = 0x15b3,
    AMAZON = 0x1d0f,
};

const char *tutti_pci_kind(unsigned vendor, unsigned device, unsigned class)
{
    if (vendor == NVIDIA && class >> 8 == 0x03)
        return "gpu";
    if (vendor == NVIDIA && class == 0x0680)
        return "nvswitch";
    bool infiniband = class == 0x0207 || class == 0x0c06;
    bool efa = vendor == AMAZON && device >> 4 == 0xefa;
    return infiniband || efa || (vendor == MELLANOX && class >> 8 == 0x02) ? "nic" : NULL;
}

double tutti_pci_bandwidth(double gts, double width)
{
    double coding = 242.0 / 256;
    if (gts < 8)
        coding = 0.8;
    else if (gts < 64)
        coding = 128.0 / 130;
    return gts * coding * width / 8;
}

void tutti_probe_link(const char *folder, json_t *device)
{
    const char *speed = tutti_read(folder, "current_link_speed");
    const char *max_speed = tutti_read(folder, "max_link_speed");
    long long width = tutti_number(tutti_read(folder, "current_link_width"));
    long long max_width = tutti_number(tutti_read(folder, "max_link_width"));

    /* Virtual functions and emulated devices say "Unknown", 0 or 255. */
    if (tutti_number(speed) <= 0 || width <= 0 || width > 32)
        return;

    json_t *link = tutti_object(device, "link");
    tutti_put_real(link, "gts", strtod(speed, NULL));
    tutti_put_int(link, "width", width);
    if (tutti_number(max_speed) > 0)
        tutti_put_real(link, "max_gts", strtod(max_speed, NULL));
    if (max_width > 0 && max_width <= 32)
        tutti_put_int(link, "max_width", max_width);
}

static unsigned little_endian(const unsigned char *bytes)
{
    return bytes[0] | bytes[1] << 8;
}

/* 1 if the port sends peer-to-peer traffic up to the CPU, or -1: only root sees that far. */
static int pci_redirects(const char *folder)
{
    size_t size;
    const unsigned char *config =
        (const void *)tutti_read_bytes(tutti_text("%s/config", folder), &size);
    if (!config || size <= PCI_CFG_SPACE_SIZE)
        return -1;

    size_t at = PCI_CFG_SPACE_SIZE;
    for (int hops = 0; hops < 256 && at >= PCI_CFG_SPACE_SIZE && at + 8 <= size; hops++) {
        if (little_endian(config + at) == PCI_EXT_CAP_ID_ACS)
            return !!(little_endian(config + at + PCI_ACS_CTRL) & (PCI_ACS_RR | PCI_ACS_CR));
        at = little_endian(config + at + 2) >> 4 & 0xffc;
    }

    return 0;
}

static bool is_pci_folder(const char *folder)
{
    return tutti_match(tutti_name_of(folder), "^[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\\.[0-7]$");
}

/* The ports of the switches above a device. A root port is left out: its traffic is at the CPU. */
static void probe_switch_ports(const char *device, json_t *ports)
{
    const char *port = tutti_folder_of(device);
    for (; is_pci_folder(tutti_folder_of(port)); port = tutti_folder_of(port)) {
        if (tutti_find(ports, "bus_id", tutti_name_of(port)))
            continue;
        json_t *entry = tutti_add(ports);
        int acs = pci_redirects(port);
        tutti_put_str(entry, "bus_id", tutti_name_of(port));
        if (acs >= 0)
            tutti_put_bool(entry, "acs", acs);
    }
}

void tutti_probe_pci(const struct tutti_request *request, json_t *facts)
{
    json_t *devices = tutti_array(facts, "devices"), *ports = tutti_array(facts, "switch_ports");
    for (TUTTI_WORDS(folder, tutti_glob(request->root, "sys/bus/pci/devices/*"))) {
        unsigned class = (unsigned)tutti_number(tutti_read(folder, "class")) >> 8;
        const char *kind = tutti_pci_kind(tutti_number(tutti_read(folder, "vendor")),
                                          tutti_number(tutti_read(folder, "device")), class);
        const char *real = kind ? tutti_real_path(folder) : NULL;
        if (!real)
            continue;
        json_t *device = tutti_add(devices);
        tutti_put_str(device, "bus_id", tutti_name_of(folder));
        tutti_put_str(device, "kind", kind);
        tutti_put_str(device, "driver", tutti_link_name(folder, "driver"));
        tutti_put_str(device, "iommu", tutti_read(folder, "iommu_group/type"));

        tutti_probe_link(folder, device);
        probe_switch_ports(real, ports);
    }
}
