"""Real applies with pip and micromamba. Each downloads up to 1 GB, and needs 3 GB of disk."""

import json
import os
import subprocess
import unittest

import programs
from diagnosis import Test
from support import TUTTI, write
from test_apply import tree


@unittest.skipUnless(os.environ.get("TEST_REGISTRIES"), "TEST_REGISTRIES is not set")
class Real(Test):
    def apply(self, *flags):
        command = [TUTTI, "setup", "--apply", "--json", "--prefix", self.folder / "prefix", *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return json.loads(done.stdout) | {"said": done.stderr}

    def build(self, compiler, name, source):
        """The program runs without env.sh, so its run path has to be right."""
        file = write(self.folder / ("app.cu" if compiler == "nvcc" else "app.c"), source)
        script = f'. prefix/env.sh && {compiler} {file.name} -o app $("$0" flags {name})'
        subprocess.run(["sh", "-c", script, TUTTI], cwd=self.folder, check=True)
        return subprocess.check_output([self.folder / "app"], env={}, text=True).strip()

    def check(self, *flags, nvcc=True):
        report = self.apply(*flags)
        self.assertTrue(report["applied"], report["said"])
        self.assertEqual([f for f in report["findings"] if f["status"] == "fail"], [])
        chosen = report["set"]
        self.assertEqual(self.build("gcc", "nccl", programs.NCCL), chosen["nccl"])
        if nvcc:
            self.assertEqual(self.build("nvcc", "nccl", programs.NCCL), chosen["nccl"])
            self.assertEqual(self.build("nvcc", "nvshmem", programs.NVSHMEM), chosen["nvshmem"])
        before = tree(self.folder / "prefix")
        self.assertIn("installed already", self.apply(*flags)["said"])
        self.assertEqual(tree(self.folder / "prefix"), before)
        return chosen

    def test_pip_and_then_a_failure(self):
        chosen = self.check()
        self.assertFalse(self.apply("--nccl", "2.999.9")["applied"])
        self.assertEqual(self.build("gcc", "nccl", programs.NCCL), chosen["nccl"])

    def test_pip_without_a_compiler(self):
        self.check("--cuda", "12.4", "--nccl", "2.21.5", "--nvshmem", "none", nvcc=False)
        self.check("--cuda", "11.8", "--nvshmem", "none", nvcc=False)

    def test_conda(self):
        self.check("--method", "conda", "--nvshmem", "3.4.5")

    def test_conda_with_the_oldest_compiler(self):
        self.check("--method", "conda", "--cuda", "12.0")
