"""A healthy server as files: two sockets, each with two PCIe switches that hold a GPU and a NIC."""

from diagnosis import DRIVER
from support import write

GPUS = 4
KERNEL = "6.8.0-45-generic"
LIMITS = """Limit                     Soft Limit           Hard Limit           Units
Max open files            1024                 1048576              files
Max locked memory         {0:<20} {0:<20} bytes"""
ENVIRONMENT = {"LD_LIBRARY_PATH": DRIVER, "CUDA_DOUBLE_GPUS": GPUS, "NVML_DOUBLE_HGX": 1}


def fill(folder, **files):
    for name, content in files.items():
        write(folder / name, content)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def config(vendor, kind, buses=None, acs=0):
    """PCI configuration space, whose second extended capability is ACS."""
    space = bytearray(4096)
    space[0:2] = vendor.to_bytes(2, "little")
    space[0x0A:0x0C] = kind.to_bytes(2, "little")
    if buses:
        space[0x0E] = 1
        space[0x18:0x1B] = bytes(buses)
    space[0x100:0x104] = (0x0001 | 0x148 << 20).to_bytes(4, "little")
    space[0x148:0x150] = bytes([0x0D, 0, 1, 0, 0x1F, 0, acs, 0])
    return bytes(space)


def pci(root, parent, bus, slot, vendor, kind, node, buses=None):
    folder = parent / f"0000:{bus:02x}:{slot:02x}.0"
    fill(folder, vendor=hex(vendor), device="0x1021", config=config(vendor, kind, buses))
    fill(folder, local_cpus=1 << node, numa_node=node, **{"class": f"0x{kind:04x}00"})
    for which in ("current", "max"):
        fill(folder, **{f"{which}_link_speed": "32.0 GT/s PCIe", f"{which}_link_width": 16})
    link(root / "sys/bus/pci/devices" / folder.name, folder)
    return folder


def adapter(root, device, name):
    folder = device / "infiniband" / name
    fill(folder, hca_type="MT4129", fw_ver="28.39.1002")
    fill(folder / "ports/1", state="4: ACTIVE", phys_state="5: LinkUp", lid="0x4b")
    fill(folder / "ports/1", rate="400 Gb/sec (4X NDR)", link_layer="InfiniBand")
    link(folder / "device", device)
    link(root / "sys/class/infiniband" / name, f"../../{folder.relative_to(root / 'sys')}")
    (root / "sys/bus/pci/drivers/mlx5_core").mkdir(parents=True, exist_ok=True)
    link(device / "driver", root / "sys/bus/pci/drivers/mlx5_core")


def rail(root, index):
    bus, node = 0x10 * (index + 1), index // 2
    top = root / f"sys/devices/pci0000:{bus:02x}"
    port = pci(root, top, bus, 1, 0x8086, 0x0604, node, (bus, bus + 1, bus + 4))
    switch = pci(root, port, bus + 1, 0, 0x1000, 0x0604, node, (bus + 1, bus + 2, bus + 4))
    for slot, (vendor, kind) in enumerate([(0x10DE, 0x0302), (0x15B3, 0x0207)]):
        own = bus + 3 + slot
        down = pci(root, switch, bus + 2, slot, 0x1000, 0x0604, node, (bus + 2, own, own))
        device = pci(root, down, own, 0, vendor, kind, node)
        fill(device / "iommu_group", type="identity")
    adapter(root, device, f"mlx5_{index}")
    fill(root / "dev", **{f"nvidia{index}": "", f"infiniband/uverbs{index}": ""})


def processors(root):
    system, described = root / "sys/devices/system", ""
    for cpu in range(2):
        masks = dict.fromkeys(["core_cpus", "package_cpus", "thread_siblings"], 1 << cpu)
        fill(system / f"cpu/cpu{cpu}/topology", core_id=0, physical_package_id=cpu, **masks)
        fill(system / f"node/node{cpu}", cpumap=1 << cpu, meminfo=f"Node {cpu} MemTotal: 64 kB")
        described += f"processor\t: {cpu}\nvendor_id\t: GenuineIntel\ncpu family\t: 6\n"
        described += "model\t\t: 143\nflags\t\t: fpu sse2\n\n"
    fill(system, **{"cpu/online": "0-1", "node/online": "0-1"})
    write(root / "proc/cpuinfo", described)
    write(root / "proc/hwloc-nofile-info", "Architecture: x86_64")  # in place of uname()


def server(root):
    processors(root)
    for index in range(GPUS):
        rail(root, index)
    banner = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build"
    files = {
        "etc/os-release": 'PRETTY_NAME="Ubuntu 24.04.1 LTS"',
        "proc/sys/kernel/hostname": "node1",
        "proc/sys/kernel/osrelease": KERNEL,
        "proc/self/limits": LIMITS.format("unlimited"),
        "proc/driver/nvidia/version": banner,
        "proc/4242/comm": "nv-fabricmanage",
        "dev/nvidiactl": "",
        "dev/nvidia-nvswitch0": "",
    }
    fill(root, **files)
    for name in ("libibverbs.so.1", "libibverbs/libmlx5-rdmav34.so"):  # any library will do
        write(root / "usr/lib" / name, (DRIVER / "libcuda.so.1").read_bytes())
