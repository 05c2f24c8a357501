"""The tables of src/virtual against NVIDIA's headers.

It takes the toolkit's, and those that scripts/headers has downloaded.
"""

import os
import re
import subprocess
import unittest
from pathlib import Path

from headers import CC, SOURCE, Header, read_table

# Calls that name a device or a context, and are not wrapped. Each key is a pattern.
LEFT_OUT = {
    r"cuMulticast(?!Create)\w+|cuLogicalEndpoint\w+|cuFabricCpyBatchAsync": (
        "they need an object whose creation is refused, or only give a size"
    ),
    r"cuCheckpointProcess\w+": "they act on another process, and name the real GPUs",
    r"cu(da)?Dev(ResourceGenerateDesc|SmResourceSplit\w*)|cu\w+GetDevResource"
    r"|cuda\w+GetDevResource": "the device is in a resource that CUDA wrote and only CUDA reads",
    r"cuGraph(Kernel|BatchMemOp)NodeGetParams\w*|cu(da)?GraphNodeGetParams": (
        "they return the real context or card, which the calls that set parameters accept"
    ),
    r"cu(da)?MemGetLocationInfo": "pages have a place on the card only",
    r"cu(da)?LaunchCooperativeKernelMultiDevice": "it counts streams, and CUDA refuses two of a card",
}

# What the parameter at a rule's position must look like.
PARAMETERS = {
    "DEVICE": r"^(CUdevice|int) \w+$",
    "DEVICE_OUT": r"^(CUdevice|int) ?\* ?\w+$",
    "CONTEXT": r"^CUcontext \w+$",
    "LOCATION": r"[mM]emLocation \w+$",
    "LOCATIONS": r"[mM]emLocation ?\*",
    "ALLOCATION_PROPERTIES": r"CUmemAllocationProp ?\*",
    "POOL_PROPERTIES": r"[mM]emPoolProps ?\*",
    "COPY_ATTRIBUTES": r"[mM]emcpyAttributes ?\*",
    "BATCH_COPIES": r"(MEMCPY3D_BATCH_OP|Memcpy3DBatchOp) ?\*",
    "DRIVER_PEER_COPY": r"CUDA_MEMCPY3D_PEER ?\*",
    "RUNTIME_PEER_COPY": r"cudaMemcpy3DPeerParms ?\*",
    "ARRAY_MAPPINGS": r"CUarrayMapInfo ?\*",
    "KERNEL_NODE": r"CUDA_KERNEL_NODE_PARAMS ?\*",
    "MEM_OP_NODE": r"CUDA_BATCH_MEM_OP_NODE_PARAMS ?\*",
    "ALLOC_NODE": r"(MEM_ALLOC_NODE_PARAMS|MemAllocNodeParams) ?\*",
    "GRAPH_NODE": r"[gG]raphNodeParams ?\*",
    "NVML_DEVICE": r"nvmlDevice_t \w+$",
}

# The parameters that a handler translates by itself, with no rule.
HANDLED = r"CUcontext ?\*|AccessDesc ?\*|DeviceProp ?\*|PointerAttributes ?\*|device_arr"
# A resource that only CUDA reads, and the properties that cudaChooseDevice() looks for.
NOT_ORDINALS = r"[dD]evResource ?\*|const struct cudaDeviceProp"
HANDLERS_OF_THEIR_OWN = {
    "virtual_refuse",
    "virtual_get_ordinal",
    "virtual_get_by_bus_id",
    "virtual_get_alloc_node",
    "virtual_physical_get_properties",
}


def header_sets(name):
    """For each release that has that header, the folders to compile it with."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
    sets = [[toolkit]]
    for release in sorted(SOURCE.parent.glob("build-headers/[0-9]*")):
        sets.append(sorted(release.glob("nvidia/*/include")))
    return [folders for folders in sets if any((path / name).exists() for path in folders)]


def cuda_major(folders):
    text = next((path / "cuda.h").read_text() for path in folders if (path / "cuda.h").exists())
    return int(re.search(r"#define CUDA_VERSION (\d+)", text)[1]) // 1000


class Headers(unittest.TestCase):
    def sets(self, name):
        sets = header_sets(name)
        if not sets:
            self.skipTest(f"there is no {name}")
        return sets

    def check_row(self, header, name, handler, rules):
        parameters = header.functions[name]
        self.assertLessEqual(len(parameters), 9, name)
        for parameter in filter(header.is_structure_by_value, parameters):
            self.assertRegex(parameter, "[mM]emLocation|cudaExtent|[iI]pcMemHandle", name)
        for position, (kind, count) in rules.items():
            self.assertRegex(parameters[position], PARAMETERS[kind], name)
            if count is not None:
                self.assertRegex(parameters[count], r"(size_t|unsigned int) (num|count)", name)

        for position, parameter in enumerate(parameters):
            if header.holds_device(parameter) and position not in rules:
                is_handled = handler != "virtual_forward" and re.search(HANDLED, parameter)
                is_opaque = re.search(NOT_ORDINALS, parameter)
                covered = is_handled or is_opaque or handler in HANDLERS_OF_THEIR_OWN
                self.assertTrue(covered, f"{name} does not translate `{parameter}`")

    def check(self, header, rows):
        named = {
            name
            for name, parameters in header.functions.items()
            if any(map(header.holds_device, parameters))
        }
        self.assertGreater(len(named), 30)
        excused = re.compile("|".join(f"(?:{pattern})(_pt..)?" for pattern in LEFT_OUT))
        missing = [name for name in named - set(rows) if not excused.fullmatch(name)]
        self.assertEqual(sorted(missing), [], "wrap these, or add them to LEFT_OUT")
        for name in set(rows) & set(header.functions):
            self.check_row(header, name, *rows[name])

    def check_cuda(self, name, rows_for, *more_flags):
        for folders in self.sets(name):
            for flags in [[], ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"], *more_flags]:
                with self.subTest(folders=folders, flags=flags):
                    header, rows = Header(name, folders, *flags), rows_for(cuda_major(folders))
                    self.check(header, rows)
                    # A function with a form for per-thread streams must be wrapped in both.
                    forms = [name for name in header.functions if re.search("_pt(sz|ds)$", name)]
                    self.assertEqual([x for x in forms if x[:-5] in rows and x not in rows], [])

    def test_the_driver(self):
        rows = read_table("driver_functions.h", "VIRTUAL_DRIVER_FUNCTIONS")
        older_versions = ["-D__CUDA_API_VERSION_INTERNAL"]
        self.check_cuda("cuda.h", lambda major: rows, older_versions)

    def test_the_runtime(self):
        def rows_for(major):
            own = "SINCE_13" if major >= 13 else "BEFORE_13"
            lists = ["VIRTUAL_RUNTIME_FUNCTIONS", f"VIRTUAL_RUNTIME_FUNCTIONS_{own}"]
            return read_table("runtime_functions.h", *lists)

        self.check_cuda("cuda_runtime_api.h", rows_for)

    def test_nvml(self):
        rows = read_table("nvml_functions.h", "VIRTUAL_NVML_FUNCTIONS")
        for folders in self.sets("nvml.h"):
            header = Header("nvml.h", folders, "-DNVML_NO_UNVERSIONED_FUNC_DEFS")
            for name in set(rows) & set(header.functions):
                self.check_row(header, name, "virtual_refuse", rows[name][1])
            # A handle that one of these gave out would show the real GPU.
            finders = {name for name in header.functions if "DeviceGetHandleBy" in name}
            self.assertEqual(finders - set(rows), set())

    def test_values_and_structures(self):
        source = Path(__file__).with_name("abi.c")
        sets = [(folders, []) for folders in self.sets("cuda_runtime_api.h")]
        sets += [(folders, ["-DTEST_NVML"]) for folders in header_sets("nvml.h")]
        for folders, flags in sets:
            includes = [f"-I{path}" for path in [SOURCE, *folders]]
            subprocess.run([CC, "-fsyntax-only", *includes, *flags, source], check=True)
