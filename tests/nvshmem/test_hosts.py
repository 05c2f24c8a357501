"""PEs on several hosts. It runs under `hosts.sh 3` of tests/network.

A layout has a digit for each PE, which is its host.
"""

import contextlib
import itertools
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import launchers
from pes import ON_DOUBLE, EXAMPLES, HERE, NO_GPU, PROGRAMS, ShmemTest, sample_jobs
from support import SANITIZED, not_sampled

sys.path.append(str(HERE.parent / "network"))

from cluster import MPIRUN_BETWEEN_HOSTS, NAMESPACES, cut_off, on  # noqa: E402

PE = PROGRAMS / "shmem_pe"
HEAPS = {"host": NO_GPU, "gpu": ON_DOUBLE}
ports = itertools.count(20000)


@contextlib.contextmanager
def job(layout, program, env, namespaces=NAMESPACES):
    """Gives the PEs' processes, which nothing stops while the block lasts."""
    meeting = {
        "MASTER_ADDR": f"10.77.0.{int(layout[0]) + 1}" if namespaces else "127.0.0.1",
        "MASTER_PORT": next(ports) if namespaces else launchers.free_ports(1)[0],
        "WORLD_SIZE": len(layout),
        "TEST_LAYOUT": layout,
        "NCCL_IB_DISABLE": 1,
    }
    with contextlib.ExitStack() as stack:
        pes = []
        for pe, host in enumerate(layout):
            apart = {} if namespaces else {"NCCL_HOSTID": host, "NCCL_SOCKET_IFNAME": "lo"}
            line = [*(on(host) if namespaces else []), *program]
            pes.append(
                stack.enter_context(launchers.start(line, env | meeting | apart | {"RANK": pe}))
            )
            stack.callback(pes[-1].kill)
        yield pes


def run_on(layout, program, env, **options):
    with job(layout, program, env, **options) as pes, ThreadPoolExecutor(len(pes)) as pool:
        return list(pool.map(launchers.finish, pes))


class HostsTest(ShmemTest):
    def all_succeeded(self, results):
        errors = "".join(result.stderr[-2000:] for result in results)
        self.assertEqual({result.returncode for result in results}, {0}, errors)
        self.assertNotRegex(errors, "Sanitizer|CUDA double")  # nobody sees an RMA helper's status
        return "".join(result.stdout for result in results)

    def check(self, layout, heap, forms, prefix="", env=None, program=PE, **options):
        line = [program, heap, forms, prefix]
        out = self.all_succeeded(run_on(layout, line, env or HEAPS[heap], **options))
        self.assertEqual(set(re.findall(r"^passed \S+ (.)$", out, re.MULTILINE)), set(forms))
        return out

    def assert_ended(self, result, message, status=1):
        self.assertRegex(result.stderr, message)
        self.assertEqual(result.returncode, status, result.stderr)


class Values(HostsTest):
    def test_host_memory(self):
        self.check("001", "host", "h", "access/" if SANITIZED == "thread" else "")
        self.check("01", "host", "s", "reach/")

    @not_sampled
    def test_host_memory_on_three_hosts(self):
        self.check("01201", "host", "h")

    def test_the_double(self):
        if SANITIZED:
            for prefix in "reach/", "waits/signal", "job/graphs":
                self.check("01", "gpu", "s", prefix)
        else:
            self.check("011", "gpu", "hs")

    @not_sampled
    def test_the_double_on_three_hosts(self):
        for prefix in "reach/", "teams/strided", "waits/signal":
            self.check("0122", "gpu", "s", prefix)

    def test_kernels(self):
        if SANITIZED == "thread":
            self.skipTest("ThreadSanitizer knows no fences, and starts threads slowly")
        self.check("01", "host", "b", "reach/" if SANITIZED else "")

    @not_sampled
    def test_kernels_with_near_and_far_pes(self):
        self.check("010", "host", "tw", "collectives/")
        self.check("010", "host", "t", "access/")

    @not_sampled
    def test_predefined_teams(self):
        # For each PE: its shared team, its node, and those with its rank in their nodes.
        layouts = {
            "00011": ["012 012 03", "012 012 14", "012 012 2", "34 34 03", "34 34 14"],
            "01010": ["024 024 01", "13 13 01", "024 024 23", "13 13 23", "024 024 4"],
            "00101": ["013 013 02", "013 013 14", "24 24 02", "013 013 3", "24 24 14"],
        }
        for layout, expected in layouts.items():
            with self.subTest(layout):
                out = self.check(layout, "host", "h", "teams/predefined", namespaces=False)
                self.assertEqual(re.findall(r"teams: (.*)", out), expected)

    @not_sampled
    def test_mpirun(self):
        if not NAMESPACES:
            self.skipTest("there are no network namespaces")
        words, needed = launchers.command("mpirun", 4)
        line = [*words, "--host", "host0:1,host1:3", PROGRAMS / "example_halo"]
        result = launchers.finish(launchers.start(line, needed | MPIRUN_BETWEEN_HOSTS))
        self.assertEqual(self.succeeded(result), EXAMPLES["halo"])


class Mistakes(HostsTest):
    def each(self, jobs):
        """Takes layout, heap, form and mistake. The jobs mostly sleep, so they run side by side."""

        def run(row):
            layout, heap, form, name = row
            return run_on(layout, [PE, heap, form, f"!{name}"], HEAPS[heap])

        jobs = sample_jobs(jobs)
        with ThreadPoolExecutor(3) as pool:
            return zip(jobs, pool.map(run, jobs))

    def test_a_dead_pe(self):
        names = "killed_in_barrier", "killed_in_wait", "killed_in_get", "killed_unawaited"
        jobs = [("012", *heap, name) for name in names for heap in [("host", "h"), ("gpu", "s")]]
        jobs += [("012", "host", "b", name) for name in ("killed_in_barrier", "killed_in_get")]
        for row, results in self.each([*jobs, ("011", "host", "h", "killed_in_get")]):
            with self.subTest(row):
                for pe in 0, 2:
                    dead = rf"tutti: PE {pe}: .*PE 1 \(process \d+.*\) exited or was killed"
                    self.assert_ended(results[pe], dead)

    def test_a_pe_that_is_done(self):
        program = PROGRAMS / "shmem_leaving"
        out = self.all_succeeded(run_on("012", [program, "go_on"], NO_GPU))
        self.assertEqual(out.count("done"), 2)
        for name in "barrier", "wait", "get", "team":
            with self.subTest(name):
                done, left_behind = run_on("01", [program, name], NO_GPU)
                self.assertEqual(done.returncode, 0, done.stderr)
                self.assert_ended(left_behind, r"PE 1: nvshmemx?_.*PE 0 \(process .*\) exited")

    def test_kernels_and_a_pe_that_is_done(self):
        jobs = ("01", "host", "b", "put_and_exit"), ("012", "host", "b", "outlive")
        for row, results in self.each([*jobs, ("01", "host", "b", "returns")]):
            with self.subTest(row):
                if row in jobs:
                    self.all_succeeded(results)
                else:
                    self.assert_ended(results[0], r"PE 0: .*PE 1 .*exited")

    def test_all_hosts_hear_why(self):
        messages = {
            ("host", "b", "pe"): "nvshmem_int_p in a kernel: PE 3 is not in 0 to 2",
            ("host", "h", "address"): "PE 1.* nvshmem_int_put: the data at .* lies outside",
            ("host", "h", "sizes"): "PE 1 allocates 200 bytes",
            ("host", "h", "counts"): "PE 1 called all_reduce with count 2",
        }
        for (_, *key), results in self.each(("001", *key) for key in messages):
            with self.subTest(key):
                for result in results:
                    self.assert_ended(result, messages[tuple(key)])

    def test_global_exit(self):
        for row, results in self.each(("012", "host", "h", f"exit_{n}") for n in (0, 7)):
            with self.subTest(row):
                for result in results:
                    self.assert_ended(result, "^$", int(row[-1][-1]))

    def test_exit_without_finalize_keeps_its_status(self):
        for result in run_on("01", [PE, "host", "h", "!no_finalize"], NO_GPU):
            self.assert_ended(result, "^$", 3)

    @not_sampled
    def test_a_stopped_pe(self):
        env = NO_GPU | {"TUTTI_TIMEOUT": 5}
        with job("01", [PE, "host", "h", "!stopped_in_get"], env) as pes:
            self.assert_ended(
                launchers.finish(pes[0]),
                r"\(TUTTI_TIMEOUT\) in nvshmem_int_get .* answer from PE 1",
            )

    @not_sampled
    def test_a_dead_gpu_helper(self):
        with job("01", [PE, "gpu", "s", "!endless_gets"], ON_DOUBLE) as pes:
            pes[1].stdout.readline()
            children = Path(f"/proc/{pes[1].pid}/task/{pes[1].pid}/children")
            if not children.exists():
                self.skipTest("this kernel does not list a process's children")
            os.kill(int(children.read_text()), signal.SIGKILL)
            for pe in pes:
                self.assert_ended(launchers.finish(pe), "tutti-helper, which works on .* has ended")

    @not_sampled
    def test_a_cut_link(self):
        if not NAMESPACES:
            self.skipTest("there are no network namespaces")
        env = NO_GPU | {"TUTTI_NET_SILENCE_SECONDS": 2}
        with job("02", [PE, "host", "h", "!endless_gets"], env) as pes:
            for pe in pes:
                pe.stdout.readline()
            with cut_off(2):
                results = [launchers.finish(pe) for pe in pes]
        for pe, result in enumerate(results):
            self.assert_ended(
                result, rf"host of PE {1 - pe} .* is dead or cut off|reach PE {1 - pe}"
            )
