"""When `tutti run` makes virtual GPUs, and what the job is told."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

from jobs import MACHINE, VIRTUAL, JobTest
from support import BUILD, DOUBLE, LIBRARY, TUTTI

PLACE = (
    "echo $RANK $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK/$GROUP_WORLD_SIZE "
    "${CUDA_VISIBLE_DEVICES-all} ${TUTTI_VIRTUAL_GPUS:+virtual}"
)
DRIVER_ALONE = {"LD_LIBRARY_PATH": DOUBLE}


class Layouts(JobTest):
    def places(self, flags, **env):
        lines = self.job(flags, "sh", "-c", PLACE, **env).stdout.splitlines()
        return [line.partition(" ")[2] for line in sorted(lines, key=lambda x: int(x.split()[0]))]

    def test_ranks_that_outnumber_the_gpus_get_one_each(self):
        result = self.job("-n 3", "sh", "-c", PLACE, gpus=2)
        lines = sorted(result.stdout.splitlines())
        self.assertEqual(lines, [f"{rank} {rank}/3 0/1 all virtual" for rank in range(3)])
        self.assertEqual(result.stderr, "")
        self.assertEqual(len(self.scenario("-n 3", "identity").stdout.splitlines()), 3 * 3)

    def test_nodes_with_too_few_gpus_get_virtual_ones(self):
        expected = ["0/2 0/2 0,1", "1/2 0/2 0,1", "0/2 1/2 2,3", "1/2 1/2 2,3"]
        self.assertEqual(self.places("-n 4 --nodes 2"), [f"{place} virtual" for place in expected])

    def test_other_nodes_take_the_real_gpus_in_turn(self):
        self.assertEqual(
            self.places("-n 3 --nodes 3", gpus=2), ["0/1 0/3 0", "0/1 1/3 1", "0/1 2/3 0"]
        )
        self.assertEqual(self.places("-n 4 --nodes 2", gpus=3)[1:3], ["1/2 0/2 0,1", "0/2 1/2 2,0"])
        self.assertEqual(self.places("-n 2 --nodes 2", gpus=0), ["0/1 0/2 all", "0/1 1/2 all"])

    def test_nodes_divide_the_gpus_that_were_asked_for(self):
        places = self.places("-n 2 --nodes 2 --gpus 6")
        self.assertEqual(places, ["0/1 0/2 0,1,2 virtual", "0/1 1/2 3,4,5 virtual"])

    def test_more_ranks_than_the_gpus_that_were_asked_for(self):
        self.assertIn("4 ranks have 2 virtual GPUs", self.job("-n 4 --gpus 2", "true").stderr)
        self.assertEqual(self.job("-n 2 --gpus 2", "true").stderr, "")

    def test_where_there_can_be_none_each_rank_is_a_node(self):
        for flags, ranks in [("-n 2 --no-preload", 2), ("-n 65", 65)]:
            result = self.job(flags, "sh", "-c", PLACE)
            self.assertIn(f"1 0/1 1/{ranks} 0\n", result.stdout)
            self.assertRegex(result.stderr, f"{ranks} ranks share 1 GPU.*local_rank == 0")

    def test_what_cannot_be_laid_out_is_refused(self):
        for flags, cause in {
            "--gpus 65": "64",
            "--gpus 0": "--gpus",
            "--gpu-memory 24": "--gpu-memory",
            "--nodes 2": "need -n",
            "-n 4 --nodes 3": "must divide",
            "-n 4 --nodes 2 --gpus 3": "must divide",
            "--gpus 2 --no-preload": "need Tutti's NCCL",
            "-n 4 --nodes 2 --no-preload": "use more --nodes",
            "-n 66 --nodes 1": "at most 64 virtual GPUs",
        }.items():
            self.refused(cause, "run", *flags.split(), "true", env=self.machine)

    def test_a_launcher_inside_the_job_takes_them_for_real(self):
        inner = [TUTTI, "run", "-n", 2, "--nodes", 2, "--", self.scenarios, "identity"]
        lines = self.job("--gpus 4", *inner).stdout.splitlines()
        self.assertEqual(sorted(line[0] for line in lines), ["0", "1"])
        result = self.job("--gpus 2", TUTTI, "run", "-n", 3, "true", status=2)
        self.assertIn("has 2 virtual GPUs already", result.stderr)


class Variables(JobTest):
    def value(self, name, **env):
        return self.job("--gpus 2", "sh", "-c", f"echo ${name}", **env).stdout.strip()

    def test_servers_are_kept_off_spinning_kernels_unless_the_user_chose(self):
        for name, ours, theirs in [
            ("VLLM_ALLREDUCE_USE_FLASHINFER", "0", "1"),
            ("VLLM_ALLREDUCE_USE_SYMM_MEM", "0", "1"),
            ("SGLANG_SKIP_P2P_CHECK", "1", "0"),
        ]:
            self.assertEqual([self.value(name), self.value(name, **{name: theirs})], [ours, theirs])

    def toolkit(self, runtime):
        home = self.folder / "cuda"
        for name in ("bin/nvcc", f"lib64/{runtime}"):
            (home / name).parent.mkdir(parents=True)
            (home / name).touch(0o755)
        return home, {"PATH": f"{home}/bin:{self.machine['PATH']}"}

    def test_nvcc_links_the_shared_runtime(self):
        home, env = self.toolkit("libcudart.so")
        flags = self.value("NVCC_PREPEND_FLAGS", NVCC_PREPEND_FLAGS="-O2", **env)
        self.assertEqual(flags, f"-cudart=shared -Xlinker=-rpath={home}/lib64 -O2")
        chosen = {"NVCC_PREPEND_FLAGS": "-cudart static"}
        self.assertEqual(self.value("NVCC_PREPEND_FLAGS", **env, **chosen), "-cudart static")

    def test_also_behind_a_script(self):
        home, _ = self.toolkit("libcudart.so")
        script = self.folder / "local/bin/nvcc"
        script.parent.mkdir(parents=True)
        script.write_text(f"#!/bin/sh\necho '#$ _HERE_={home}/bin' >&2")
        script.chmod(0o755)
        flags = self.value("NVCC_PREPEND_FLAGS", PATH=f"{script.parent}:{self.machine['PATH']}")
        self.assertEqual(flags, f"-cudart=shared -Xlinker=-rpath={home}/lib64")

    def test_also_that_of_a_wheel(self):
        home, env = self.toolkit("libcudart.so.13")
        flags = self.value("NVCC_PREPEND_FLAGS", **env)
        self.assertEqual(flags, f"-L{home}/lib64 -l:libcudart.so.13 -Xlinker=-rpath={home}/lib64")

    def test_a_preloaded_driver_does_not_get_in_front(self):
        gpus = self.gpus("--gpus 3", LD_PRELOAD=MACHINE / "libcuda.so.1")
        self.assertEqual(len(gpus), 3)

    def test_descendants_that_close_their_files_and_change_session(self):
        script = "import subprocess, sys; subprocess.run(sys.argv[1:], start_new_session=True)"
        command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", script]
        result = self.job("--gpus 3", *command, self.scenarios, "identity")
        self.assertEqual(len(result.stdout.splitlines()), 3)

    def test_an_install_in_a_folder_with_an_odd_name(self):
        library = Path(self.stage("my $tools: 1", LIBRARY))
        shutil.copy(VIRTUAL, library.parent)
        shutil.copytree(BUILD / "lib/tutti/virtual", library.parent / "virtual")
        result = self.job("--gpus 3", "sh", "-c", f"{self.scenarios} identity; nvidia-smi -L")
        self.assertEqual(len(result.stdout.splitlines()), 6)

    def test_the_mps_daemon_sees_the_real_gpu(self):
        mock = Path(__file__).resolve().parent.parent / "cli/mock"
        env = {"PATH": f"{mock}:{self.machine['PATH']}", "MOCK_JOURNAL": self.folder / "journal"}
        gpus = self.gpus("--gpus 3 --mps", gpus=2, CUDA_VISIBLE_DEVICES=1, **env)
        self.assertEqual(len(gpus), 3)
        start = (self.folder / "journal").read_text().splitlines()[0]
        self.assertEqual(start, "start GPU-43554441-2064-6f75-626c-650000000001")


class SickMachines(JobTest):
    def test_no_gpu(self):
        for env in (
            {"gpus": 0},
            {"CUDA_VISIBLE_DEVICES": ""},
            DRIVER_ALONE | {"CUDA_DOUBLE_INIT": 999},
        ):
            arguments = ["run", "--gpus", 2, "touch", "started"]
            self.refused("`tutti doctor` says what is missing", *arguments, env=self.machine | env)
        self.assertFalse((self.folder / "started").exists())

    def test_no_driver(self):
        (self.folder / "libcuda.so.1").write_text("not a library")
        env = self.machine | {"LD_LIBRARY_PATH": self.folder}
        self.refused("no NVIDIA driver", "run", "--gpus", 2, "true", env=env)

    def test_a_driver_that_fails_only_in_the_job(self):
        result = self.scenario("--gpus 2", "identity", CUDA_DOUBLE_INIT=999)
        self.assertIn("CUDA could not start on the real GPU (error 999)", result.stderr)

    def test_a_driver_that_hangs(self):
        """All at once, since each takes its 20 s. With NVML, only the job meets the hang."""
        start, hangs = time.monotonic(), {"CUDA_DOUBLE_INIT": -1}
        jobs = [
            self.launch("--gpus 2", "true", **hangs, **DRIVER_ALONE),
            self.launch("-n 2", "true", **hangs, **DRIVER_ALONE),
            self.launch("--gpus 2", self.scenarios, "identity", **hangs),
        ]
        script = f"timeout 1 {self.scenarios} identity; echo $$; exec sleep 600"
        survivor = self.launch("--gpus 2", "sh", "-c", script, **hangs)

        for job in jobs:
            self.assertIn("driver has not answered for 20 s", self.finish(job, 2).stderr)
        self.assertLess(time.monotonic() - start, 30)

        # A process that was killed while it started CUDA says nothing about the driver.
        time.sleep(1)
        os.kill(int(survivor.stdout.readline()), signal.SIGKILL)
        self.assertEqual(self.finish(survivor, 137).stderr, "")
