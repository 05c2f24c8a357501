"""Plans run against stand-ins for the package managers. PATH has no real one, and no curl."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

from diagnosis import Test, environment, tutti
from machines import machine
from support import TUTTI, sample, write

FAKES = "python3 micromamba apt-get apt-mark dpkg dpkg-query dnf rpm curl install id sudo"
TOOLS = "sh cat cp env flock grep ln mkdir mktemp mv rm sed sleep tail uname"
HOSTILE = "a b'c\"d$(touch hit)`touch hit`;touch hit;\\*é #END"
ARCH = {"system": {"arch": os.uname().machine}}


def tree(folder):
    """What is there, and when each part last changed."""
    return {p: p.lstat().st_mtime_ns for p in [folder, *folder.rglob("*")]}


class Applying(Test):
    def setUp(self):
        super().setUp()
        self.prefix, self.bin = self.folder / "prefix", self.folder / "bin"
        self.bin.mkdir()
        for name in FAKES.split():
            (self.bin / name).symlink_to(Path(__file__).with_name("fake_manager.sh").resolve())
        for name in TOOLS.split():
            (self.bin / name).symlink_to(shutil.which(name))
        write(self.folder / "installed", "")
        self.snapshot = write(self.folder / "node.json", machine("580.65.06 H100", **ARCH))
        self.variables = {"PATH": self.bin, "FAKE": self.folder, "HOME": self.folder}
        self.variables["TMPDIR"] = self.folder
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)

    def command(self, *flags):
        return ["setup", self.snapshot, "--prefix", self.prefix, *flags]

    def apply(self, *flags, **variables):
        done = tutti(*self.command("--apply", "--json", *flags), **self.variables | variables)
        return json.loads(done.stdout) | {"status": done.returncode, "said": done.stderr.decode()}

    def shell(self, script, **variables):
        env = environment(**self.variables | variables)
        return subprocess.run(
            ["/bin/sh"], input=script, env=env, capture_output=True, timeout=60, check=False
        )

    def run_plan(self, *flags, **variables):
        """As a user who has saved the plan. With no tutti on PATH, it ends without the doctor."""
        return self.shell(tutti(*self.command(*flags)).stdout, **variables)

    def setting(self, name, file=None):
        done = self.shell(
            f'. "$file"; printf %s "${name}"'.encode(), file=file or self.prefix / "env.sh"
        )
        return done.stdout.decode()

    def calls(self, name):
        log = self.folder / "log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [line for line in lines if line.startswith(name)]

    def stacks(self):
        return sorted(p.name for p in (self.prefix / "stacks").glob("[!.]*"))


class Prefix(Applying):
    def test_plan_changes_nothing(self):
        before = tree(self.folder)
        done = tutti("setup", "--prefix", self.prefix, **self.variables)
        self.assertTrue(done.stdout.startswith(b"#!/bin/sh\n# CUDA "))
        self.assertEqual(tree(self.folder), before)

    def test_apply_ends_with_env_sh_and_the_doctor_on_it(self):
        report = self.apply()
        self.assertTrue(report["applied"])
        self.assertIn("Installing wheels", report["said"])
        home = Path(self.setting("NCCL_HOME"))
        self.assertEqual(os.readlink(home / "lib/libnccl.so"), "libnccl.so.2")
        self.assertIn(f"{home}/lib", self.setting("LD_LIBRARY_PATH").split(":"))
        self.assertNotIn("", self.setting("LD_LIBRARY_PATH").split(":"))
        (homes,) = [f for f in report["findings"] if f["id"] == "library-homes"]
        self.assertIn(f"NCCL_HOME is {home}", homes["summary"])
        self.assertIn("--only-binary :all:", self.calls("python3 -m pip install")[0])

    def test_twice_changes_nothing(self):
        for method, installer in (("pip", "python3 -m pip install"), ("conda", "micromamba")):
            self.assertEqual(self.run_plan("--method", method).returncode, 0)
            before, installs = tree(self.prefix), self.calls(installer)
            self.assertIn("installed already", self.apply("--method", method)["said"])
            self.assertEqual((tree(self.prefix), self.calls(installer)), (before, installs))

    def test_sets_sit_side_by_side(self):
        self.run_plan("--cuda", "12.4")
        first = self.setting("CUDA_HOME")
        self.assertTrue(Path(first, "include/crt/host_config.h").exists())
        self.run_plan()
        self.assertNotEqual(self.setting("CUDA_HOME"), first)
        older = self.prefix / "stacks" / self.stacks()[0] / "env.sh"
        self.assertEqual(self.setting("CUDA_HOME", older), first)
        self.run_plan("--cuda", "12.4")
        self.assertEqual(self.setting("CUDA_HOME"), first)
        self.assertEqual(len(self.calls("python3 -m pip install")), 2)

    def test_usual_prefix_is_that_of_whoever_runs_the_plan(self):
        self.shell(tutti("setup", self.snapshot, HOME="/elsewhere").stdout)
        home = self.setting("NCCL_HOME", self.folder / ".tutti/env.sh")
        self.assertTrue(home.startswith(f"{self.folder}/.tutti/stacks/"))

    def test_users_own_env_sh_is_kept(self):
        write(self.prefix / "env.sh", "export MINE=1")
        before = tree(self.prefix)
        self.assertIn(b"not ours to replace", self.run_plan().stderr)
        self.assertEqual(tree(self.prefix), before)

    def test_hostile_text_stays_text(self):
        self.prefix = self.folder / HOSTILE
        lines = f"{HOSTILE}\ntouch hit\rtouch hit\\"
        program = {"name": lines, "version": lines, "cuda": "12.4\ntouch hit", "nccl_wanted": lines}
        facts = machine(
            "",
            system=ARCH["system"] | {"hostname": lines},
            nvml={"driver": f"580.65.06{lines}", "gpus": [{"model": lines, "capability": "6.0"}]},
            cuda={"toolkits": [{"version": "12.4", "path": "/$(touch hit)"}]},
            rdma={"ports": [{}], "stack": {"name": lines, "version": lines}},
            programs={"list": [program]},
        )
        write(self.snapshot, facts)
        self.assertTrue(self.apply()["applied"])
        home = Path(self.setting("NCCL_HOME"))
        self.assertEqual(home.parents[4], self.prefix)
        self.assertTrue((home / "lib/libnccl.so").exists())
        self.assertEqual(list(self.folder.rglob("hit")), [])


class Failing(Applying):
    def setUp(self):
        super().setUp()
        self.run_plan("--nccl", "2.28.9")
        self.working = self.state()

    def state(self):
        (first, *_) = self.stacks()
        return tree(self.prefix / "stacks" / first), (self.prefix / "env.sh").read_text()

    def test_failure_leaves_the_prefix_working(self):
        for method, mode in sample([("pip", "fail"), ("pip", "empty"), ("conda", "fail")], 2):
            report = self.apply("--method", method, FAKE_MODE=mode)
            self.assertEqual((report["status"], report["applied"]), (1, False))
            self.assertIn("is still in use", report["said"])
            self.assertEqual((self.state(), len(self.stacks())), (self.working, 1))

    def test_missing_manager_is_named(self):
        for method, name in (("pip", "python3"), ("conda", "micromamba")):
            (self.bin / name).unlink()
            self.assertIn(f"this needs {name}", self.run_plan("--method", method).stderr.decode())
        self.assertEqual((self.state(), len(self.stacks())), (self.working, 1))

    def start_hanging(self):
        process = subprocess.Popen(
            [TUTTI, *self.command("--apply")],
            env=environment(FAKE_MODE="hang", **self.variables),
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: [signal.signal(s, signal.SIG_DFL) for s in (1, 2, 15)],
        )
        self.addCleanup(process.stderr.close)
        next(line for line in process.stderr if line.startswith(b"waiting "))
        return process

    def test_interruption_leaves_the_prefix_working(self):
        for send, number in ((os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)):
            process = self.start_hanging()
            send(process.pid, number)
            self.assertIn(b"is still in use", process.stderr.read())  # so no child is left
            self.assertEqual(process.wait(), 128 + number)
            self.assertEqual((self.state(), len(self.stacks())), (self.working, 1))

    def test_signal_at_the_start_of_undoing_does_not_cut_it_short(self):
        start = b"undo() {\n"
        signal_once = b'[ "${sent:-}" ] || { sent=1; kill -TERM $$; }\n'
        before, after = tutti(*self.command()).stdout.split(start)
        done = self.shell(before + start + signal_once + after, FAKE_MODE="fail")
        self.assertEqual((done.returncode, done.stderr.count(b"is still in use")), (1, 1))
        self.assertEqual((self.state(), len(self.stacks())), (self.working, 1))

    def test_second_apply_is_kept_out_and_a_killed_one_is_redone(self):
        process = self.start_hanging()
        self.assertIn(b"another setup is at work", self.run_plan().stderr)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        subprocess.run(["flock", self.prefix / "stacks/.lock", "true"], check=True)
        self.assertEqual((self.state(), len(self.stacks())), (self.working, 2))
        self.assertEqual(self.run_plan().returncode, 0)
        self.assertIn("nccl2.32.7", self.setting("NCCL_HOME"))


class System(Applying):
    def test_apt(self):
        self.assertEqual(self.run_plan("--method", "apt", FAKE_MODE="fail").returncode, 1)
        self.assertFalse((self.prefix / "env.sh").exists())
        self.assertEqual(self.run_plan("--method", "apt").returncode, 0)
        steps = ["dpkg -i", "apt-get update", "env DEBIAN_FRONTEND=noninteractive"]
        steps += [*steps[1:], "apt-mark hold"]
        self.assertEqual([" ".join(call.split()[1:3]) for call in self.calls("sudo")], steps)
        self.assertIn("cuda-keyring_1.1-1_all.deb", *self.calls("curl"))
        self.assertEqual(self.setting("CUDA_HOME"), "/usr/local/cuda-13.0")
        self.assert_second_run_is_idle("apt")
        self.run_plan("--method", "apt", "--nccl", "2.28.9")
        self.assertIn("libnccl-dev=2.28.9-1+cuda13.0", self.calls("apt-get install")[-1])
        self.run_plan("--method", "apt")  # its folder is complete, but the packages have changed
        self.assertIn("libnccl-dev=2.32.6", self.calls("apt-get install")[-1])

    def test_dnf(self):
        write(self.snapshot, machine("580.65.06 H100 rocky9"))
        self.assertEqual(self.run_plan("--method", "dnf").returncode, 0)
        self.assertIn("/etc/yum.repos.d/cuda-rhel9.repo", *self.calls("install"))
        self.assertIn("cuda-toolkit-13-0-13.0.2-1", *self.calls("dnf install"))
        self.assertEqual(
            os.readlink(self.setting("NVSHMEM_HOME") + "/lib"), "/usr/lib64/nvshmem/13"
        )
        self.assert_second_run_is_idle("dnf")

    def assert_second_run_is_idle(self, method):
        before = tree(self.prefix), self.calls("sudo"), self.calls("curl")
        self.assertEqual(self.run_plan("--method", method).returncode, 0)
        self.assertEqual((tree(self.prefix), self.calls("sudo"), self.calls("curl")), before)
        self.assertEqual(list(self.folder.glob("tmp.*")), [])
