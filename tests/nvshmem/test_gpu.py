"""Every form on a real GPU, with 2 and 4 PEs, with and without MPS. Skipped without one."""

import re
import shutil
import unittest

import test_hosts
import test_mistakes
import launchers
from pes import EXAMPLES, HELLOS, NVCC, PATHS, PROGRAMS, REAL_GPU, ShmemTest, run
from support import DOUBLE, ROOT

PROGRAM = PROGRAMS / "shmem_pe_gpu"
MPS = [["--mps"]] if shutil.which("nvidia-cuda-mps-control") else []


def setUpModule():
    if not PROGRAM.exists():
        raise unittest.SkipTest("this build has no kernels")
    if launchers.finish(launchers.start([PROGRAM, "gpu", "t", "!none"], REAL_GPU)).returncode == 77:
        raise unittest.SkipTest("there is no GPU")


class Values(ShmemTest):
    def check(self, pes, flags):
        for forms in "hs", "t", "wb":
            with self.subTest(forms):
                self.assert_cases_pass(pes, [PROGRAM, "gpu"], forms, REAL_GPU, flags=flags)

    def test_2_pes(self):
        self.check(2, [])

    def test_4_pes(self):
        self.check(4, [])

    @unittest.skipUnless(MPS, "MPS is not installed")
    def test_2_pes_under_mps(self):
        self.check(2, ["--mps"])

    @unittest.skipUnless(MPS, "MPS is not installed")
    def test_4_pes_under_mps(self):
        self.check(4, ["--mps"])


class WithoutSharing(ShmemTest):
    def test_the_heap_is_pinned(self):
        env = REAL_GPU | {"LD_AUDIT": DOUBLE / "libno_sharing.so", "TEST_NO_SHARING": 1}
        cases = {"access/": "hst", "waits/signal": "hst", "collectives/sizes": "hs"}
        for prefix, forms in cases.items():
            with self.subTest(prefix):
                self.assert_cases_pass(2, [PROGRAM, "gpu"], forms, env, prefix)


class Hosts(test_hosts.HostsTest):
    """The hosts are on loopback, and share the GPU."""

    def test_values(self):
        for prefix in "reach/", "job/graphs", "waits/signal", "access/", "collectives/sizes":
            with self.subTest(prefix):
                self.check("011", "gpu", "s", prefix, REAL_GPU, PROGRAM)

    def test_host_atomics(self):
        self.check("01", "gpu", "h", "access/atomics", REAL_GPU, PROGRAM)

    def test_kernels(self):
        self.check("01", "gpu", "b", "reach/", REAL_GPU, PROGRAM)

    @unittest.skipUnless(MPS, "MPS is not installed")
    def test_kernels_under_mps(self):
        """Without it, each request would wait for a time slice of the target's helper."""
        apart = ["sh", "-c", 'NCCL_HOSTID=$RANK TEST_LAYOUT=01 exec "$@"', "sh", PROGRAM, "gpu"]
        for prefix in "reach/", "waits/signal", "access/", "collectives/sizes":
            with self.subTest(prefix):
                self.assert_cases_pass(2, apart, "b", REAL_GPU, prefix, ["--mps"])

    @unittest.skipUnless(NVCC and shutil.which(NVCC), "nvcc is not installed")
    def test_a_crowd_of_threads(self):
        source = ROOT / "tests/nvshmem/crowd.cu"
        program = self.compile(NVCC, "-arch=native", source, *PATHS, "-lnvshmem")
        apart = ["sh", "-c", 'NCCL_HOSTID=$RANK exec "$0"', program]
        for flags in [], *MPS:
            with self.subTest(flags=flags):
                self.succeeded(run(2, apart, REAL_GPU, flags))


class Mistakes(test_mistakes.InEveryForm):
    program = PROGRAM
    heaps = (("gpu", REAL_GPU, "s"), ("gpu", REAL_GPU, "b"))


@unittest.skipUnless(NVCC and shutil.which(NVCC), "nvcc is not installed")
class Examples(ShmemTest):
    def build(self, name):
        source = ROOT / "examples" / name
        return self.compile(NVCC, "-rdc=true", "-arch=native", "-x=cu", source, *PATHS, "-lnvshmem")

    def test_hello(self):
        program = self.build("hello.c")
        for name in launchers.NAMES:
            with self.subTest(name):
                out = self.succeeded(launchers.run(name, 4, [program], REAL_GPU))
                self.assertEqual(sorted(re.findall(r"Hello from PE \d of \d", out)), HELLOS)

    def test_ring_and_halo(self):
        for name, expected in EXAMPLES.items():
            program = self.build(f"{name}.cu")
            for flags in [], *MPS:
                with self.subTest(name, flags=flags):
                    self.assertEqual(self.succeeded(run(4, [program], REAL_GPU, flags)), expected)

    def test_nvrtc(self):
        self.succeeded(run(2, self.nvrtc_program("run"), REAL_GPU))
