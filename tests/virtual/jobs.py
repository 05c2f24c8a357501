"""Jobs on virtual GPUs, over the doubles of the runtime, the driver and NVML."""

import os
import subprocess
from pathlib import Path

from support import BUILD, DOUBLE, LIBRARY, TIME_LIMIT, CommandTest

PROGRAMS = BUILD / "tests/virtual"
MACHINE = DOUBLE / "machine"
VIRTUAL = LIBRARY.with_name("libtutti_virtual.so")
SMI = Path(__file__).resolve().parent.parent / "double"
OUT_OF_MEMORY = "2\n"


class JobTest(CommandTest):
    """`self.major` is the release of CUDA that the program was built for."""

    major = 13

    def setUp(self):
        super().setUp()
        self.scenarios = PROGRAMS / f"program{self.major}"
        self.machine = {
            "gpus": 1,
            "LD_LIBRARY_PATH": f"{MACHINE}:{LIBRARY.parent}",
            "PATH": f"{SMI}:{os.environ['PATH']}",
            # Our libraries come before the sanitizer's, and the double's objects are never freed.
            "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0",
        }

    def launch(self, flags, *command, **env):
        return self.start("run", *flags.split(), "--", *command, env=self.machine | env)

    def job(self, flags, *command, status=0, **env):
        return self.finish(self.launch(flags, *command, **env), status)

    def scenario(self, flags, *arguments, **options):
        return self.job(flags, self.scenarios, *arguments, **options)

    def holder(self, flags, device, mebibytes):
        """Starts a job that holds memory. Returns it, and the id of its process."""
        job = self.launch(flags, self.scenarios, "hold", device, mebibytes)
        return job, int(job.stdout.readline())

    def join(self, pid, *command, **variables):
        """Starts a further process in the job of that one."""
        words = Path(f"/proc/{pid}/environ").read_text().split("\0")[:-1]
        env = dict(word.split("=", 1) for word in words) | variables
        process = subprocess.Popen(
            [*map(str, command)], env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def ask(self, pid, *command, **variables):
        process = self.join(pid, *command, **variables)
        out, err = process.communicate(timeout=TIME_LIMIT)
        self.assertEqual(process.returncode, 0, err)
        return out

    def gpus(self, flags, *arguments, **env):
        """(index, UUID, PCI address, MiB) of each device that the program sees."""
        lines = self.scenario(flags, "identity", *arguments, **env).stdout.splitlines()
        return [tuple(line.split(", ")) for line in lines]
