"""`tutti status`, `trace`, `run --record` and `run --lib nvidia` on real processes."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from cases import RANK, STAND_IN, Job, alarms, await_true, check_together, on_stand_in
from support import (
    BUILD,
    FAKE_NCCL,
    LIBRARY,
    SANITIZED,
    TIME_LIMIT,
    TUTTI,
    CommandTest,
    JsonReport,
    compile_c,
    environment,
    library,
    write,
)

unsanitized = unittest.skipIf(SANITIZED, "a sanitized layer needs a sanitized program")
OURS, THEIRS = ["--no-preload"], ["--lib", "nvidia"]


class JobTest(CommandTest):
    def job(self, name, flags=OURS, memory="host", env=None, title=None, **options):
        env = env or (on_stand_in() if flags == THEIRS else environment())
        job = Job(name, self.folder / (title or name), flags, [RANK, memory], env, **options)
        self.addCleanup(job.__exit__)
        return job


class Status(JobTest):
    def test_a_job_is_found_by_any_of_its_processes(self):
        stuck, other = self.job("loader", record=False), self.job("healthy", record=False)
        other.await_all("ready")
        stuck.check()
        pids = stuck.last["jobs"][0]["pids"]
        for pid in pids.values():
            self.assertEqual(alarms(stuck.report(pid)), [("rank-busy", (1,))])
        self.assertEqual(list(other.report(other.launcher.pid).ids), ["healthy"])

        everything = stuck.ask("status").stdout
        self.assertIn(f"rank-busy: the job of process {pids['0']}: rank 1 is", everything)
        self.assertRegex(everything, r"\n0-2 +outside +\S+ m?s +after all_reduce of 1024 float32")
        self.assertRegex(everything, r"\n0 +waits +\S+ s +in operation 2 \(all_reduce of 1024")
        patient = stuck.ask("status", "--stall", 1000, pids["0"])
        self.assertEqual(patient.returncode, 0, patient.stdout)

        watch = self.start("status", "--watch", pids["0"])
        for _ in range(2):
            next(line for line in watch.stdout if "rank-busy" in line)

    def test_the_stack_of_the_rank_at_fault(self):
        frames = ['Thread 7 (idle): "worker"', "    run (a.py:1)"]
        frames += ['Thread 5 (idle): "MainThread"', "    load\033[2J (loader.py:7)"]
        write(self.folder / "bin/dump", "\n".join(frames))
        script = f'#!/bin/sh\necho "$@" > {self.folder}/asked; cat {self.folder}/bin/dump'
        write(self.folder / "bin/py-spy", script, 0o755)
        job = self.job("absent")
        job.check()

        path = f"{self.folder}/bin:{os.environ['PATH']}"
        text = self.tutti("status", job.launcher.pid, status=1, env={"PATH": path}).stdout
        self.assertIn("load\\x1b[2J (loader.py:7)", text)
        self.assertNotIn("a.py", text)
        *flags, pid = (self.folder / "asked").read_text().split()
        self.assertEqual(flags, ["dump", "--nonblocking", "--pid"])
        with open(f"/proc/{pid}/environ", "rb") as variables:
            self.assertIn(b"RANK=1", variables.read().split(b"\0"))

    def test_verdicts_outlast_the_job(self):
        def check(job):
            job.check()
            await_true(
                lambda: job.case.finding in job.report(job.records, "explain").ids, job.describe
            )
            pids = job.pids()
            if job.name == "abort":
                job.tell("stop")
                await_true(lambda: "exited with status 1" in job.log(), job.describe)
            for pid in pids[job.name == "abort" :]:
                os.kill(pid, signal.SIGKILL)
            job.launcher.wait()
            for command in "status", "explain":
                verdict = alarms(job.report(job.records, command))
                self.assertEqual(verdict, [(job.case.finding, job.case.at_fault)], job.describe())

        jobs = {name: self.job(name, THEIRS, "gpu") for name in ("order", "abort")}
        check_together(self, jobs | {"ours": self.job("loader")}, check)

    def test_wrong_usage(self):
        self.refused("there is no process", "status", 999999999)
        self.refused("has a communicator", "status", self.start("explain", "-").pid)
        self.refused("has no record", "status", self.folder)
        self.refused("No such file", "trace", "nothing")
        self.refused("one process id or one folder", "status", 1, 2)
        self.refused("Not a directory", "run", "--record", write(self.folder / "file", ""), "true")
        self.refused("neither --no-preload", "run", *THEIRS, "--no-preload", "true")


class Record(JobTest):
    def test_a_full_disk_does_not_harm_the_job(self):
        """A folder in the place of the draft makes each write fail, as a full disk would."""
        job = self.job("healthy")
        job.await_all("ready")
        await_true(lambda: len(list(job.records.glob("[!.]*"))) == 3, job.describe)
        for path in job.records.glob("[!.]*"):
            await_true(
                lambda p=path: subprocess.call(["mkdir", p.with_name(f".{p.name}")]) == 0,
                job.describe,
            )
        job.go()
        job.await_all("done")
        job.tell("stop")
        self.assertEqual(job.launcher.wait(), 0)
        self.assertEqual(job.log().count("the job goes on, but its record is not kept"), 3)
        self.assertNotIn("record-unread", job.report(job.records).ids)

    def kill_under_launcher(self, flags, kill):
        """As torchrun does, the launcher ends the other ranks a moment after the first."""
        script = f"""if True:
            import os, subprocess, sys, time
            ranks = []
            for rank in "012":
                group = ranks[0].pid if ranks else 0
                join = lambda: os.setpgid(0, group)
                ranks += [subprocess.Popen(sys.argv[1:], env=os.environ | dict(RANK=rank), preexec_fn=join)]
            while not all(os.path.exists(f"{{sys.argv[-1]}}/done.{{rank}}") for rank in "012"):
                time.sleep(0.05)
            time.sleep(1.5)
            {kill}
            time.sleep(0.3)
            os.killpg(group, 15)"""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        write(folder / "go", "")
        memory, env = ("gpu", on_stand_in()) if flags == THEIRS else ("host", environment())
        command = [TUTTI, "run", *flags, "--record", folder, "--", sys.executable, "-c", script]
        command += [RANK, memory, "healthy", folder]
        env |= {"WORLD_SIZE": "3", "NCCL_SOCKET_IFNAME": "lo"}
        subprocess.run(command, env=env, check=True, timeout=TIME_LIMIT, start_new_session=True)
        return JsonReport(self.start("status", "--json", folder).communicate()[0])

    def test_the_rank_that_was_killed_first_is_named(self):
        """A loaded machine may keep `tutti run` from seeing it, so the job may be run again."""

        def is_named(flags):
            report = self.kill_under_launcher(flags, "ranks[1].kill()")
            self.assertIn(alarms(report), [[("rank-died", (1,))], [("job-killed", (0, 1, 2))]])
            return "rank-died" in report.ids and "got signal 9" in report.text("rank-died")

        with ThreadPoolExecutor() as pool:
            together = pool.submit(self.kill_under_launcher, THEIRS, "os.killpg(group, 9)")
            for flags in OURS, THEIRS:
                await_true(partial(is_named, flags), partial(str, flags))
        self.assertEqual(alarms(together.result()), [("job-killed", (0, 1, 2))])

    def test_a_later_signal_is_not_blamed_for_a_death_that_was_missed(self):
        kill = "ranks[1].kill(); ranks[1].wait(); time.sleep(0.2); ranks[0].terminate()"
        report = self.kill_under_launcher(THEIRS, kill)
        self.assertIn(alarms(report), [[("rank-died", (1,))], [("job-killed", (0, 1, 2))]])

    def test_trace_of_a_late_rank(self):
        name = "<b>\033]0;x\a"
        job = self.job("late", THEIRS, "gpu", more=[name])
        job.check()
        job.await_all("done")
        job.tell("stop")
        self.assertEqual(job.launcher.wait(), 0)

        text = self.tutti("trace", job.records, "--html", "page.html").stdout
        page = (self.folder / "page.html").read_text()
        self.assertIn("waits for rank 1", page)
        self.assertIn("(&#60;b&#62;\\x1b]0;x\\x07)", page)
        self.assertFalse({"\033", "\a"} & set(text + page))

        events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]
        calls = [e for e in events if e["ph"] == "X" and e["name"] == "all_reduce"]
        self.assertEqual(sorted(e["pid"] for e in calls), [1] * 50 + [2] * 50)
        self.assertEqual({e["args"]["state"] for e in calls}, {"done"})
        starts, ends = ({e["id"]: e for e in events if e["ph"] == phase} for phase in "sf")
        self.assertEqual(len(starts), 51)  # with the split
        for flow, start in starts.items():
            self.assertNotEqual(start["pid"], ends[flow]["pid"])
            self.assertLessEqual(start["ts"], ends[flow]["ts"])

    def test_nvshmem(self):
        flags = ["-n", 2, "--no-preload", "--record", "new/folder"]
        job = self.start("run", *flags, "--", BUILD / "tests/watch/watch_pe", "go")

        def seen():
            return self.start("status", job.pid).communicate()[0]

        await_true(lambda: "in nvshmem_long_wait_until" in seen(), seen)
        write(self.folder / "go", "")
        self.finish(job, 0)

        report = JsonReport(self.tutti("trace", "--json", "new/folder").stdout)
        calls = {row["call"]: row["bytes"] for row in report["operations"]}
        self.assertEqual(report.alarms, {})
        self.assertEqual((calls["nvshmem_long_put"], calls["nvshmem_long_sum_reduce"]), (8, 16))
        self.assertIn("nvshmem_barrier_all", calls)


class Layer(JobTest):
    def test_results_are_unchanged(self):
        """The benchmark opens the library by name, and checks every value."""
        for name in "all_reduce", "reduce", "reduce_scatter", "all_gather", "broadcast", "sendrecv":
            bench = [TUTTI, "bench", name, "--lib", FAKE_NCCL, "--np", 2, "--memory", "host"]
            command = [
                "run",
                *THEIRS,
                "--record",
                name,
                "--",
                *bench,
                "-b64",
                "-e64",
                "-n1",
                "--json",
            ]
            env = {"ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0"}
            self.assert_all_right(json.loads(self.tutti(*command, env=env).stdout), 1)

    @unsanitized
    def test_a_program_finds_only_what_its_library_has(self):
        script = f"""if True:
            from ctypes import CDLL, RTLD_GLOBAL
            assert not hasattr(CDLL(None), "ncclAllReduce")
            nccl = CDLL("{STAND_IN}/libnccl.so.2", RTLD_GLOBAL)
            assert hasattr(CDLL(None), "ncclAllReduce") and not hasattr(CDLL(None), "ncclAlltoAll")
            assert not hasattr(nccl, "ncclAlltoAll")
            assert CDLL("{LIBRARY}").ncclGroupEnd() == 5"""
        self.tutti("run", *THEIRS, "--", sys.executable, "-c", script)

    @unsanitized
    def test_each_module_reaches_its_own_copy(self):
        """As with PyTorch's, neither copy is in the global scope. All arguments arrive."""
        declared = "int ncclReduceConfig(long a, long b, long c, int d, int e, int f, long g, long h, long i)"
        for copy in 1, 2:
            sum_of = f"{{ return {copy} * (a + 2*b + 3*c + 4*d + 5*e + 6*f + 7*g + 8*h + 9*i); }}"
            source = f"{declared} {sum_of} int ncclGetVersion(int *v) {{ return 0; }}"
            nccl = library(self.folder / f"libnccl-{copy}.so", source)
            call = f"{declared}; int run(void) {{ return ncclReduceConfig(1, 2, 3, 4, 5, 6, 7, 8, 9); }}"
            library(self.folder / f"user{copy}.so", call, nccl, f"-Wl,-rpath,{self.folder}")
        main = """#include <dlfcn.h>
            #include <stdio.h>
            int main(int n, char **v) {
                while (*++v) printf("%d ", ((int (*)(void))dlsym(dlopen(*v, RTLD_NOW), "run"))());
            }"""
        program = compile_c(self.folder / "main", main)
        result = self.tutti("run", *THEIRS, "--", program, "./user1.so", "./user2.so")
        self.assertEqual(result.stdout, "285 570 ")

    def test_a_stall_that_comes_back_is_printed_again(self):
        """Each rank is stopped in turn, so that a line shows when the last stall has ended."""
        job = self.job("healthy", THEIRS, "gpu")
        job.await_all("ready")
        pids = job.pids()
        for lines, pid in enumerate([pids[0], pids[1], pids[0]], 1):
            os.kill(pid, signal.SIGSTOP)
            try:
                await_true(lambda n=lines: job.log().count(" is stopped") == n, job.describe, 0.05)
            finally:
                os.kill(pid, signal.SIGCONT)

    def test_our_own_library_is_recorded_once(self):
        env = on_stand_in() | {"LD_LIBRARY_PATH": environment()["LD_LIBRARY_PATH"]}
        job = self.job("loader", THEIRS, env=env)
        job.check()
        self.assertEqual(len(list(job.records.glob("[!.]*"))), 2)
