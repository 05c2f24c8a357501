"""The torch.distributed backend, under the Python in TUTTI_TEST_PYTHON or else this one."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

from support import BUILD, ROOT, CommandTest

PYTHON = os.environ.get("TUTTI_TEST_PYTHON", sys.executable)
RANKS = Path(__file__).resolve().parent / "ranks"
VARIABLES = {
    "PYTHONPATH": BUILD / "lib/python3/dist-packages",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": 1,
}


class Backend(CommandTest):
    def job(self, ranks, program, *arguments, flag="--tag", status=0):
        words = ["run", "-n", ranks, "--no-preload", flag, "--", PYTHON, "-B", RANKS / program]
        process = self.start(*words, *arguments, env=VARIABLES)
        out, err = process.communicate(timeout=600)
        self.assertEqual(process.returncode, status, f"\n{out}\n{err}")
        return out

    def test_three_ranks(self):
        self.job(3, "job.py", "collectives", "messages", "wrappers", "faults", "training")

    def test_ddp_has_the_bits_of_gloo(self):
        self.job(2, "job.py", "training", "tracing", "mixed")

    def test_replacing_gloo(self):
        """The flag brings the package too, so PYTHONPATH does not have it."""
        for program, last_line in [
            (RANKS / "replaced.py", "replaced"),
            (ROOT / "examples/train_cpu.py", r"step 100: loss 0\.\d+ over 2 ranks"),
        ]:
            words = ["run", "-n", 2, "--replace-gloo", "--", PYTHON, "-B", program]
            process = self.start(*words, env={**VARIABLES, "PYTHONPATH": ""})
            out, err = process.communicate(timeout=600)
            self.assertEqual(process.returncode, 0, err)
            self.assertRegex(out, f"{last_line}\n$")

    def test_replacing_gloo_needs_entry_points(self):
        variables = {"TORCH_DEVICE_BACKEND_AUTOLOAD": 0}
        process = self.start("run", "--replace-gloo", "--", "true", env=variables)
        self.assertIn("unset TORCH_DEVICE_BACKEND_AUTOLOAD", process.communicate(timeout=60)[1])
        self.assertEqual(process.returncode, 2)

    def test_empty_tensors_with_cuda_initialised(self):
        self.job(2, "empties.py")

    def test_a_rank_drops_out(self):
        for how, call, status, cause in [
            ("dies", "barrier", 137, r"rank 1 \(process \d+\) exited or was killed"),
            ("raises", "recv", 1, "rank 1 .*aborted"),
            ("leaves", "barrier", 0, "rank 1, which has destroyed"),
            ("stalls", "barrier", 0, r"rank 0 has waited 3 s \(the group's timeout\) in barrier"),
        ]:
            with self.subTest(how):
                out = self.job(2, "endings.py", how, call, flag="--keep-going", status=status)
                self.assertRegex(out, cause)

    def test_links_outlast_the_store(self):
        self.job(3, "storeless.py")

    def test_reports(self):
        self.job(3, "job.py", "reports")


if __name__ == "__main__":
    probe = "import importlib.util as u, sys; sys.exit(not u.find_spec('torch'))"
    if subprocess.run([PYTHON, "-c", probe], check=False).returncode:
        print(f"skipped: {PYTHON} has no PyTorch; TUTTI_TEST_PYTHON names another")
        sys.exit(77)
    unittest.main()
