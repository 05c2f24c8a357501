"""Every way to list the devices gives the same machine, and objects know their device."""

from support import GPUS, expect_distinct, expect_equal, run_checks

import ctypes
import functools
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

import pynvml
import torch
import triton
import triton.language as tl
from cuda.bindings import driver

MIB = 1 << 20
INVALID_DEVICE = 101  # in the runtime and in the driver
INDICES = range(GPUS)


class Identity(NamedTuple):
    uuid: str
    pci: tuple  # the domain, the bus and the device
    memory: int


class Properties(ctypes.Structure):
    """The start of cudaDeviceProp, which is the same in CUDA 12 and 13."""

    _fields_ = [
        ("name", ctypes.c_char * 256),
        ("uuid", ctypes.c_ubyte * 16),
        ("luid", ctypes.c_char * 8),
        ("luid_mask", ctypes.c_uint),
        ("memory", ctypes.c_size_t),
        ("rest", ctypes.c_char * 4096),
    ]


class PointerAttributes(ctypes.Structure):
    _fields_ = [("type", ctypes.c_int), ("device", ctypes.c_int), ("rest", ctypes.c_char * 256)]


@functools.cache
def runtime():
    """Finds the runtime that PyTorch has loaded, in the way that vLLM and SGLang do."""
    return ctypes.CDLL(re.search(r"/.*/libcudart[.-].*", Path("/proc/self/maps").read_text())[0])


def call_runtime(name, *arguments):
    expect_equal(getattr(runtime(), name)(*arguments), 0, f"the status of {name}")


def runtime_integer(name, *arguments):
    """For a call whose first argument receives the result."""
    result = ctypes.c_int(-1)
    call_runtime(name, ctypes.byref(result), *arguments)
    return result.value


def call_driver(name, *arguments):
    status, *results = getattr(driver, name)(*arguments)
    expect_equal(int(status), 0, f"the status of {name}")
    return results[0] if results else None


def driver_device(index):
    call_driver("cuInit", 0)
    return call_driver("cuDeviceGet", index)


def nvml_handles():
    pynvml.nvmlInit()
    return [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]


def nvidia_smi(*arguments):
    return subprocess.check_output(["nvidia-smi", *arguments], text=True)


def nvidia_smi_query(fields, *arguments):
    table = nvidia_smi(f"--query-gpu={fields}", "--format=csv,noheader,nounits", *arguments)
    return [line.split(", ") for line in table.splitlines()]


def parse_pci(text):
    """The libraries differ in the width of the domain, and in the case of the digits."""
    return tuple(int(part, 16) for part in re.match(r"(\w+):(\w+):(\w+)\.0", text).groups())


def format_pci(address):
    return "{:04x}:{:02x}:{:02x}.0".format(*address)


def format_uuid(raw):
    return f"GPU-{UUID(bytes=bytes(raw))}"


def torch_identity(index):
    found = torch.cuda.get_device_properties(index)
    address = found.pci_domain_id, found.pci_bus_id, found.pci_device_id
    return Identity(f"GPU-{found.uuid}", address, found.total_memory)


def torch_devices():
    expect_equal(torch.cuda.device_count(), GPUS, "the count before CUDA has started")
    identities = [torch_identity(index) for index in INDICES]
    print(*identities, sep="\n")
    expect_distinct([identity.uuid for identity in identities], "UUIDs")
    expect_distinct([identity.pci for identity in identities], "PCI addresses")
    for index, identity in enumerate(identities):
        expect_equal(torch.cuda.mem_get_info(index)[1], identity.memory, f"the total of {index}")


def runtime_devices():
    expect_equal(runtime_integer("cudaGetDeviceCount"), GPUS, f"the count of {runtime()}")
    for index in INDICES:
        found, address = Properties(), ctypes.create_string_buffer(32)
        call_runtime("cudaGetDeviceProperties", ctypes.byref(found), index)
        call_runtime("cudaDeviceGetPCIBusId", address, len(address), index)
        got = Identity(format_uuid(found.uuid), parse_pci(address.value.decode()), found.memory)
        expect_equal(got, torch_identity(index), f"device {index}")
        expect_equal(runtime_integer("cudaDeviceGetByPCIBusId", address), index, "by PCI address")


def driver_devices():
    call_driver("cuInit", 0)
    expect_equal(call_driver("cuDeviceGetCount"), GPUS, "the count")
    for index in INDICES:
        device = driver_device(index)
        got = Identity(
            format_uuid(call_driver("cuDeviceGetUuid", device).bytes),
            parse_pci(call_driver("cuDeviceGetPCIBusId", 32, device).split(b"\0")[0].decode()),
            call_driver("cuDeviceTotalMem", device),
        )
        expect_equal(got, torch_identity(index), f"device {index}")
        found = call_driver("cuDeviceGetByPCIBusId", format_pci(got.pci).encode())
        expect_equal(int(found), int(device), "by PCI address")


def nvml_devices():
    handles = nvml_handles()
    expect_equal(len(handles), GPUS, "the count")
    for index, handle in enumerate(handles):
        wanted, pci = torch_identity(index), pynvml.nvmlDeviceGetPciInfo(handle)
        expect_equal(pynvml.nvmlDeviceGetUUID(handle), wanted.uuid, f"the UUID of {index}")
        expect_equal((pci.domain, pci.bus, pci.device), wanted.pci, f"the address of {index}")
        expect_equal(parse_pci(pci.busId), wanted.pci, f"the bus id of {index}")

        # NVML's total includes what the driver reserves, and CUDA's does not.
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
        assert 0 <= memory.total - wanted.memory <= memory.reserved + MIB, f"{memory}, {wanted}"

        by_uuid = pynvml.nvmlDeviceGetHandleByUUID(wanted.uuid)
        by_address = pynvml.nvmlDeviceGetHandleByPciBusId(format_pci(wanted.pci))
        expect_equal(pynvml.nvmlDeviceGetIndex(by_uuid), index, "by UUID")
        expect_equal(pynvml.nvmlDeviceGetIndex(by_address), index, "by PCI address")


def expect_mebibytes(texts):
    totals = [pynvml.nvmlDeviceGetMemoryInfo(handle).total / MIB for handle in nvml_handles()]
    expect_equal(len(texts), len(totals), "the number of totals")
    for text, total in zip(texts, totals):
        assert abs(int(text) - total) <= 1, f"nvidia-smi has {text} MiB, and NVML {total}"


def nvidia_smi_list():
    got = re.findall(r"^GPU (\d+): .+ \(UUID: (\S+)\)$", nvidia_smi("-L"), re.MULTILINE)
    expect_equal(got, [(str(index), torch_identity(index).uuid) for index in INDICES], "the list")


def nvidia_smi_fields():
    rows = nvidia_smi_query("index,uuid,pci.bus_id,memory.total")
    got = [(int(index), uuid, parse_pci(address)) for index, uuid, address, _ in rows]
    expect_equal(got, [(index, *torch_identity(index)[:2]) for index in INDICES], "the rows")
    expect_mebibytes([row[3] for row in rows])
    for name in rows[-1][:3]:
        expect_equal(nvidia_smi_query("index", "-i", name), [rows[-1][:1]], f"-i {name}")


def nvidia_smi_table():
    table = nvidia_smi()
    print(table)
    got = [parse_pci(text) for text in re.findall(r"\w{8}:\w\w:\w\w\.0", table)]
    expect_equal(got, [torch_identity(index).pci for index in INDICES], "the addresses")
    expect_mebibytes(re.findall(r"\d+MiB */ *(\d+)MiB", table))


def pointers():
    # Some releases of cuda.bindings return 0 for this attribute on any machine.
    ask_driver = ctypes.CDLL("libcuda.so.1").cuPointerGetAttribute
    ordinal = int(driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
    tensors = [torch.zeros(1024, device=f"cuda:{index}") for index in INDICES]
    for index, tensor in enumerate(tensors):
        address, found = tensor[100:].data_ptr(), PointerAttributes()
        call_runtime("cudaPointerGetAttributes", ctypes.byref(found), ctypes.c_void_p(address))
        expect_equal(found.device, index, "the pointer's device in the runtime")
        got = ctypes.c_int()
        expect_equal(ask_driver(ctypes.byref(got), ordinal, ctypes.c_uint64(address)), 0, "status")
        expect_equal(got.value, index, "the pointer's device in the driver")


def streams():
    for index, stream in enumerate([torch.cuda.Stream(index) for index in INDICES]):
        found = ctypes.c_int(-1)
        handle = ctypes.c_void_p(stream.cuda_stream)
        call_runtime("cudaStreamGetDevice", handle, ctypes.byref(found))
        expect_equal(found.value, index, "the stream's device in the runtime")
        got = call_driver("cuStreamGetDevice", driver.CUstream(stream.cuda_stream))
        expect_equal(int(got), index, "the stream's device in the driver")


def in_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(function, *arguments).result()


def contexts():
    def make_current(index):
        call_driver("cuCtxSetCurrent", primaries[index])
        expect_equal(int(call_driver("cuCtxGetDevice")), index, "the context's device")
        expect_equal(torch.cuda.current_device(), index, "the runtime's device in that context")

    primaries = [call_driver("cuDevicePrimaryCtxRetain", driver_device(i)) for i in INDICES]
    for index in INDICES:
        in_another_thread(make_current, index)
    expect_equal(torch.cuda.current_device(), 0, "the first thread's device")


def device_past_the_last():
    try:
        torch.zeros(1, device=f"cuda:{GPUS}")
    except RuntimeError as error:
        assert "invalid device ordinal" in str(error), error
    else:
        raise AssertionError(f"there is a cuda:{GPUS}")

    status = runtime().cudaSetDevice(GPUS)
    runtime().cudaGetLastError()  # or PyTorch would take the error for one of its own
    expect_equal(status, INVALID_DEVICE, "the status of cudaSetDevice")
    expect_equal(int(driver.cuDeviceGet(GPUS)[0]), INVALID_DEVICE, "the status of cuDeviceGet")
    expect_equal(torch.ones(8, device="cuda").sum().item(), 8, "a sum after the errors")


def link_is_active(handle, link):
    try:
        return pynvml.nvmlDeviceGetNvLinkState(handle, link) == pynvml.NVML_FEATURE_ENABLED
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_InvalidArgument):
        return False


def no_nvlink():
    first, *others = handles = nvml_handles()
    for handle in handles:
        links = [
            link for link in range(pynvml.NVML_NVLINK_MAX_LINKS) if link_is_active(handle, link)
        ]
        expect_equal(links, [], "the active links")
    for other in others:
        status = pynvml.nvmlDeviceGetP2PStatus(first, other, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
        assert status != pynvml.NVML_P2P_STATUS_OK, "two devices are joined by NVLink"


def no_multicast():
    multicast = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED
    got = [call_driver("cuDeviceGetAttribute", multicast, driver_device(i)) for i in INDICES]
    expect_equal(got, [0] * GPUS, "the multicast attributes")


@triton.jit
def double_values(pointer, COUNT: tl.constexpr):
    addresses = pointer + tl.arange(0, COUNT)
    tl.store(addresses, 2 * tl.load(addresses))


def triton_kernel():
    with torch.cuda.device(GPUS - 1):
        values = torch.arange(128.0, device="cuda")
        double_values[(1,)](values, 128)
    expect_equal(values.device.index, GPUS - 1, "the device")
    expect_equal(values.tolist(), list(range(0, 256, 2)), "the values")


def capture_during_wait_for_another_device():
    values = torch.zeros(4, device="cuda:1").add_(1).mul_(2)  # loads the kernels
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(1):
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
            values.add_(1)
            in_another_thread(torch.cuda.synchronize, 0)
            values.mul_(2)
        graph.replay()
        graph.replay()
    expect_equal(values.tolist(), [14] * 4, "the values after two replays")


if __name__ == "__main__":
    run_checks(
        torch_devices,
        runtime_devices,
        driver_devices,
        nvml_devices,
        nvidia_smi_list,
        nvidia_smi_fields,
        nvidia_smi_table,
        pointers,
        streams,
        contexts,
        no_nvlink,
        no_multicast,
        triton_kernel,
        device_past_the_last,
        capture_during_wait_for_another_device,
    )
