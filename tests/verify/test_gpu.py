"""On a real GPU, with nvcc, NVIDIA's libraries, and in TEST_PYTHON an interpreter with PyTorch."""

import os
import subprocess
import unittest
from pathlib import Path

from stack import StackTest
from support import TUTTI, JsonReport

PYTHON = os.environ.get("TEST_PYTHON")
STEPS = ["nccl-program", "nvshmem-program", "all-reduce", "pytorch"]


@unittest.skipUnless(PYTHON and Path("/dev/nvidiactl").exists(), "needs a GPU and TEST_PYTHON")
class Gpu(StackTest):
    def real(self, line, status=0, **env):
        done = subprocess.run(
            [TUTTI, *line.split(), "--json", "--python", PYTHON],
            env=os.environ | {"NCCL_SOCKET_IFNAME": "lo", "TMPDIR": str(self.scratch)} | env,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
        report = JsonReport(done.stdout)
        for finding in report["findings"]:
            print(f"{finding['status']} {finding['id']}: {finding['summary']}")
            print("".join(f"    {line}\n" for line in finding["evidence"]), end="")
        self.assertEqual(done.returncode, status, report["verdict"])
        return report

    def passes(self, lib):
        report = self.real(f"verify --timeout 60 --lib {lib}")
        for step in [*STEPS, "copy-speed", "virtual-gpus"]:
            self.assertNotIn(report.steps[step]["status"], ["fail", "skip"], step)
        self.assertEqual({report.steps[step]["lib"] for step in STEPS[:3]}, {lib})
        self.assert_finding(report.ids["nvshmem-program"], "pass", "from a kernel")

    def test_nvidias_libraries(self):
        self.passes("nvidia")

    def test_our_libraries(self):
        self.passes("tutti")

    def test_virtual_gpus(self):
        finding = self.real("verify virtual-gpus --timeout 60").ids["virtual-gpus"]
        self.assert_finding(finding, "pass", "NVML show the same 4", "Tutti's NCCL", "PyTorch")

    def test_inside_a_job_with_virtual_gpus(self):
        report = self.real(f"run --gpus 2 -- {TUTTI} verify --timeout 60")
        self.assert_finding(report.ids["virtual-gpus"], "skip", "already")
        self.assert_finding(report.ids["all-reduce"], "pass", "2 ranks on virtual GPUs")

    def test_a_bad_interface_name(self):
        line = "verify doctor all-reduce --timeout 30"
        report = self.real(line, status=1, NCCL_SOCKET_IFNAME="absent0")
        self.assert_finding(report.ids["interface"], "fail", "absent0")
        self.assertEqual(report.ids["all-reduce"]["cause"], "no-interface")

    def test_a_shadowing_library(self):
        old, new = self.nccl("old", "2.18.1"), self.nccl("new")
        path = f"{old}/lib:{new}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
        report = self.real("verify doctor", status=1, LD_LIBRARY_PATH=path)
        self.assert_finding(report.ids["shadowing"], "fail", str(old))

    def test_tune_on_nvidias_nccl(self):
        report = self.real("tune --lib nvidia -b 1M -e 4M --budget 45")
        self.assertTrue(any("gain" in candidate for candidate in report["candidates"]))
