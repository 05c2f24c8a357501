"""The scenarios on a real GPU, with NVIDIA's runtimes where the loader finds them."""

import os
import shutil
import subprocess
import sys
import unittest

import test_devices
import test_memory
import test_waits
from jobs import JobTest
from support import LIBRARY

SEARCH = f"{LIBRARY.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}"


def can_load(name):
    command = [sys.executable, "-c", f"import ctypes; ctypes.CDLL({name!r})"]
    return not subprocess.run(command, capture_output=True, check=False).returncode


class OnGpu(JobTest):
    @classmethod
    def setUpClass(cls):
        if not shutil.which("nvidia-smi"):
            raise unittest.SkipTest("there is no GPU")
        if not can_load(f"libcudart.so.{cls.major}"):
            raise unittest.SkipTest(f"there is no libcudart.so.{cls.major}")

    def setUp(self):
        super().setUp()
        self.machine = {"LD_LIBRARY_PATH": SEARCH, "CUDA_VISIBLE_DEVICES": 0}


class Identity(OnGpu, test_devices.Identity):
    pass


class IdentityOnCuda12(Identity):
    major = 12


class Visibility(OnGpu, test_devices.Visibility):
    pass


class Allocators(OnGpu, test_memory.Allocators):
    pass


class AllocatorsOnCuda12(Allocators):
    major = 12


class Shareable(OnGpu, test_memory.Shareable):
    test_not_with_several_gpus = None


class Processes(OnGpu, test_memory.Processes):
    test_a_child_that_closes_its_files_disturbs_nobody = None  # the real NVML needs its own


class Waits(OnGpu, test_waits.Waits):
    pass


class Collectives(OnGpu, test_waits.Collectives):
    test_several_cards_get_the_engine_for_their_layout = None


SOURCE = r"""
#include <cstdio>
__constant__ int factor;
__global__ void scale(int *value) { *value *= factor; }
int main()
{
    int count = 0, sum = 0;
    cudaGetDeviceCount(&count);
    for (int device = 0, three = 3, *value; device < count; device++) {
        int result = device + 1;
        cudaSetDevice(device);
        cudaMalloc(&value, sizeof(int));
        cudaMemcpy(value, &result, sizeof(int), cudaMemcpyDefault);
        cudaMemcpyToSymbol(factor, &three, sizeof(int));
        scale<<<1, 1>>>(value);
        cudaMemcpy(&result, value, sizeof(int), cudaMemcpyDefault);
        sum += result;
    }
    // The last device begins a new value, and the first contradicts it.
    cudaMemcpyToSymbol(factor, &sum, sizeof(int));
    cudaSetDevice(0);
    printf("%d %d %d\n", count, sum, cudaMemcpyToSymbol(factor, &count, sizeof(int)));
}
"""


@unittest.skipUnless(shutil.which("nvcc"), "there is no nvcc")
class Compiled(OnGpu):
    def build_and_run(self, flags):
        (self.folder / "a.cu").write_text(SOURCE)
        return self.job("--gpus 4", "sh", "-c", f"nvcc -arch=native {flags} a.cu && ./a.out")

    def test_nvcc_in_the_job_links_the_shared_runtime(self):
        self.assertEqual(self.build_and_run("").stdout, "4 30 801\n")

    def test_a_static_runtime_sees_one_device_and_is_named(self):
        result = self.build_and_run("-cudart static")
        self.assertEqual(result.stdout, "1 3 0\n")
        self.assertIn("a.out has CUDA's runtime linked in statically", result.stderr)
