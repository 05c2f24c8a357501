#!/usr/bin/env python3
"""Runs the tests and benchmarks that need a GPU, and prints a short table.

The exit status is 1 if something failed. A missed target is only marked.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import gpu_scripts
import record
import runner
import training
import virtual
from gpu_paths import AS_IT_IS, LINKS, ONE_GPU, GpuPath, gpu_count
from runner import against

MIB = 1 << 20
LATENCY_TARGETS = {"--np 2": 25, "--np 4": 45, "--np 8": 85, "-g 8": 25}  # microseconds
# For N ranks, how many times the table's size must be read or written, out of place.
TRAFFIC = {
    "all_reduce": lambda ranks: 2 * ranks,
    "all_gather": lambda ranks: ranks + 1,
    "reduce_scatter": lambda ranks: ranks + 1,
}
PATHS = {path.name: path for path in ONE_GPU}
LONGEST_TABLE, LONGEST_ROW = 7500, 200

Report = dict[str, Any]


def size_name(size: int) -> str:
    return next(f"{size >> s}{unit}" for s, unit in ((20, "M"), (10, "K"), (0, "B")) if size >> s)


def times_of(report: Report, pick: Any = max) -> dict[int, float]:
    """For each size, the time in place or out of place."""
    return {
        row["size"]: pick(row["out_of_place"]["time"], row["in_place"]["time"])
        for row in report["results"]
    }


def in_nvidias_wheels(name: str) -> str | None:
    """The copy that this Python's PyTorch uses, if there is one."""
    spec = importlib.util.find_spec("nvidia")
    paths = [Path(folder, name) for folder in spec and spec.submodule_search_locations or []]
    return next((str(path) for path in paths if path.exists()), None)


def nvidias_path(ranks: int, mps: bool = False) -> GpuPath:
    """With more blocks than the GPU holds at once, NCCL's ranks would hang."""
    return GpuPath("NCCL", "", f"NCCL_MAX_CTAS={max(128 // ranks, 1)}", mps=mps)


class Stages:
    """Each stage yields its rows."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.runner = runner.Runner(options)
        self.failures: list[str] = []
        self.latencies: dict[str, dict[int, float]] = {}
        self.broken: set[str] = set()  # paths that failed their first contact

    def bench(
        self, line: str, *more: str, path: GpuPath = AS_IT_IS, limit: int = 60
    ) -> Iterator[Report]:
        """Yields the report, unless the run failed. On several hosts each has one process."""
        command = [self.runner.tutti, "bench", *line.split(), *more, "--memory", "gpu"]
        command = [*path.as_own_host, *command, "-T", 15, "--json"]
        outcome = self.runner.run(
            command, limit, path.flags(path.hosts), path.environment(self.runner.build)
        )
        report = {} if outcome.failure else json.loads(outcome.output)
        if outcome.failure:
            self.failures.append(
                " ".join(filter(None, ["FAIL", path.name, f"{line}:", outcome.failure]))
            )
        elif path.engine and report["engine"] != path.engine:
            self.failures.append(f"FAIL {path.name} {line}: it ran on {report['engine']}")
        else:
            yield report

    def run_suite(self, path: GpuPath, wrapper: list[str], flags: list[str]) -> Iterator[str]:
        command = [*wrapper, self.runner.build / "tests/library/suite", "gpu", *flags]
        asked = any(pattern[:1] != "^" for pattern in self.options.test)
        command += ["--hosts", path.hosts, *self.options.test, *path.left_out]
        command += [] if asked else path.tests
        start = time.monotonic()
        outcome = self.runner.run(command, 300, path.flags(1), path.environment(self.runner.build))
        text = outcome.output + outcome.errors
        passed = len(re.findall(r"^(ok |\[ +OK \])", text, re.MULTILINE))
        skipped = len(set(re.findall(r"^\[ +SKIPPED +\] +(\S+/\S+)", text, re.MULTILINE)))
        failed = sorted(
            set(re.findall(r"^(?:FAILED|\[ +FAILED +\]) +(\S+/\S+)", text, re.MULTILINE))
        )
        counts = f"{passed} passed, {len(failed)} failed, {skipped} skipped"
        verdict = "FAIL" if outcome.failure else "PASS"
        yield f"{verdict} {path.name}: {counts}, {time.monotonic() - start:.0f} s"
        yield from filter(None, [" ".join(failed), outcome.failure])
        yield from sorted(set(re.findall(r"ERROR SUMMARY.*", text)))

    def on_paths(
        self, paths: Iterable[GpuPath], run: Callable[[GpuPath], Iterator[str]]
    ) -> Iterator[str]:
        for path in paths:
            if path.name in self.broken:
                yield f"SKIP {path.name}: its first contact failed"
            else:
                yield from run(path)

    def chosen_paths(self) -> list[GpuPath]:
        return [path for path in ONE_GPU if path.name in self.options.paths]

    def touch(self, path: GpuPath) -> Iterator[str]:
        layout = "" if path.hosts > 1 else f"--np {gpu_count() if path.all_gpus else 2} "
        self.broken.add(path.name)
        for report in self.bench(
            f"all_reduce {layout}-b 8 -e 32M -f 2048 -n 5 -w 2", path=path, limit=30
        ):
            self.broken.remove(path.name)
            yield f"PASS {path.name:10} on {report['engine']:10} us: {listed(times_of(report))}"

    def test(self, path: GpuPath) -> Iterator[str]:
        flags = ["--seconds", "20", "--failures", str(self.options.failures)]
        return self.run_suite(path, [], flags + ["--quick"] * self.options.quick)

    def contact(self) -> Iterator[str]:
        return self.on_paths(self.chosen_paths(), self.touch)

    def suite(self) -> Iterator[str]:
        return self.on_paths(self.chosen_paths(), self.test)

    def sanitizer(self) -> Iterator[str]:
        # The library finds out what memory is by making calls that may fail.
        flags = "--target-processes all --report-api-errors no --error-exitcode 1"
        return self.run_suite(PATHS["shared"], ["compute-sanitizer", *flags.split()], ["--quick"])

    def latency(self) -> Iterator[str]:
        for layout in [f"--np {ranks}" for ranks in self.options.ranks] + ["-g 8"]:
            # The first and last context switches then add about a microsecond a round.
            for report in self.bench(f"all_reduce {layout} -b 8 -e 1M -f 2 -n 1500 -w 100"):
                times = self.latencies[layout] = times_of(report)
                worst, target = max(times, key=times.__getitem__), LATENCY_TARGETS.get(layout)
                shown = ", ".join(f"{size_name(size)} {times[size]:.1f}" for size in (8, 8192, MIB))
                row = f"{layout:6} us: {shown}; worst {times[worst]:.1f} at {size_name(worst)}"
                yield row + (against(times[worst] <= target, str(target)) if target else "")

    def bandwidth(self) -> Iterator[str]:
        copy = self.runner.run([self.runner.build / "bench/copy_rate"], 30)
        if copy.failure:
            yield f"FAIL copy_rate: {copy.failure}"
            return
        yield f"128M out of place, as a share of a copy's {copy.output.strip()} GB/s"
        for name, traffic in TRAFFIC.items():
            for ranks in self.options.ranks:
                # All types cost less time than starting the processes again for a second one.
                for report in self.bench(f"{name} --np {ranks} -b 128M -e 128M -d all -n 100 -c 0"):
                    floor = traffic(ranks) * 128 * MIB / float(copy.output) / 1000
                    yield f"{name:14} --np {ranks} {shares(report, floor, name)}"

    def init(self) -> Iterator[str]:
        for report in self.bench("all_reduce --np 8 -b 8 -e 128M -f 4096 -n 2"):
            readings = report["library_memory_per_rank"].values()
            yield f"8 ranks: {report['init_ms']:.1f} ms" + against(report["init_ms"] <= 50, "50")
            for kind in ("device", "host"):
                sizes = [reading[f"{kind}_bytes"] / MIB for reading in readings]
                row = f"{kind} MiB a rank: {sizes[0]:.1f} after init, {sizes[1]:.1f} at the end"
                yield row + against(max(sizes) <= 16, "16")

    def peer(self) -> Iterator[str]:
        for ranks in self.options.ranks:
            ours = self.latencies.get(f"--np {ranks}", {})
            line = f"all_reduce --np {ranks} -b 64 -e 128M -f 128 -n 3 -w 1 -c 0"
            for report in self.bench(line, "--lib", self.options.nccl):
                cells = [
                    f"{size_name(size)} {us:.0f}"
                    + (f" ({us / ours[size]:.0f}x)" if size in ours else "")
                    for size, us in times_of(report, min).items()
                ]
                title = f"NCCL {report['nccl_version']} --np {ranks}"
                yield f"{title} us: {', '.join(cells)}; init {report['init_ms']:.0f} ms"

    def race(
        self,
        layout: str,
        theirs: GpuPath,
        ours: list[GpuPath],
        target: float,
        large_target: float = 0,
        first: str = "8",
    ) -> Iterator[str]:
        """With a target of 0, it is no failure if NVIDIA's library does not run."""
        line = f"all_reduce {layout} -b {first} -e 128M -f 2 -n 200 -w 20"
        mark: dict[int, float] = {}
        every = 3 if first == "8" else 1
        for report in self.bench(f"{line} -c 0", "--lib", self.options.nccl, path=theirs):
            mark = times_of(report, min)
            yield f"{layout} NCCL {report['nccl_version']} us: {listed(mark, every)}"
        if not mark and not target:
            yield self.failures.pop().replace("FAIL", "SKIP", 1)
        for path in ours:
            for report in self.bench(line, path=path):
                times = times_of(report)
                yield f"{layout} {path.name} us: {listed(times, every)}"
                if mark:
                    yield f"    {speedups(mark, times, target, large_target)}"

    def mps(self) -> Iterator[str]:
        peer = PATHS["peer-mps"]
        ours = [replace(PATHS["shared"], name="shared-mps", mps=True)]
        ours += [
            peer.varied(setting) for setting in self.options.vary if peer.name not in self.broken
        ]
        for ranks in self.options.ranks:
            yield from self.race(f"--np {ranks}", nvidias_path(ranks, mps=True), ours, 1.2, 1.8)

    def threads(self) -> Iterator[str]:
        for ranks in self.options.ranks:
            yield from self.race(f"-t {ranks}", nvidias_path(ranks), [PATHS["shared"]], 1.2)

    def relay(self) -> Iterator[str]:
        theirs = nvidias_path(2, mps=True).varied("NCCL_P2P_DISABLE=1")
        ours = [replace(PATHS["relay"], mps=True).varied(one) for one in self.options.vary]
        return self.race("--np 2", theirs, ours, 1.0, first="1M")

    def links(self) -> Iterator[str]:
        if gpu_count() < 2:
            yield "SKIP there are fewer than two GPUs"
            return
        yield from self.on_paths(LINKS, self.touch)
        yield from self.on_paths(LINKS, self.test)
        working = [path for path in LINKS if path.name not in self.broken]
        yield from self.race(f"--np {gpu_count()}", GpuPath("NCCL", all_gpus=True), working, 0)

    def run_frameworks(self, path: GpuPath, words: list[str]) -> Iterator[str]:
        options, log = self.options, self.runner.log
        command = [sys.executable, runner.ROOT / "tests/frameworks/run.py", *words]
        command += [f"--build={self.runner.build}", f"--jobs={options.jobs}"]
        command += [f"--ranks={','.join(map(str, options.ranks))}", f"--seconds={options.hang}"]
        command += [f"--log={log.with_name('frameworks.log') if log else '/dev/null'}"]
        outcome = self.runner.run(
            command + ["--cpu"] * options.cpu, 1200, variables=path.environment(self.runner.build)
        )
        for row in outcome.output.splitlines():
            yield row.replace(" torch/eager", f" {path.name}", 1) if path.name else row
        if outcome.failure:
            yield f"FAIL {outcome.failure}"

    def frameworks(self) -> Iterator[str]:
        checks = [f"--check={check}" for check in self.options.check]
        return self.run_frameworks(AS_IT_IS, self.options.case + checks)

    def train_on(self, path: GpuPath) -> Iterator[str]:
        words = ["torch/eager", f"--engine={path.engine}", f"--hosts={path.hosts}"]
        words += [f"--check={check}" for check in self.options.check or ["train_ddp"]]
        return self.run_frameworks(path, words + ["--mps"] * path.mps)

    def ddp(self) -> Iterator[str]:
        digests: dict[str, list[str]] = {}  # by the number of ranks
        for row in self.on_paths(self.chosen_paths(), self.train_on):
            yield row
            passed = re.match(r"PASS (\S+) -n (\d+):", row)
            if passed and PATHS[passed[1]].hosts == 1:
                own = re.findall(r"digest \w+", row)
                if digests.setdefault(passed[2], own) != own:
                    yield f"FAIL {passed[1]} has other bits than an earlier path"

    def training(self) -> Iterator[str]:
        return training.rows(self.runner, self.options)

    def decoding(self) -> Iterator[str]:
        return training.decoding_rows(self.runner, self.options)

    def nvshmem(self) -> Iterator[str]:
        return gpu_scripts.unit_tests(self.runner, "nvshmem", self.options.unit)

    def nvshmem_race(self) -> Iterator[str]:
        return gpu_scripts.nvshmem_race(self.runner, self.options.nvshmem)

    def verify(self) -> Iterator[str]:
        return gpu_scripts.unit_tests(self.runner, "verify", self.options.unit)

    def virtual(self) -> Iterator[str]:
        return gpu_scripts.unit_tests(self.runner, "virtual", self.options.unit)

    def virtual_cost(self) -> Iterator[str]:
        return virtual.rows(self.runner)

    def watch(self) -> Iterator[str]:
        return gpu_scripts.unit_tests(self.runner, "watch", self.options.unit)

    def record_cost(self) -> Iterator[str]:
        yield from record.call_cost(self.runner, self.options.nccl)
        for library in self.options.libraries:
            if library != "gloo":
                yield from record.step_rows(self.runner, library)

    def rows(self, stage: str) -> Iterator[str]:
        start = time.monotonic()
        self.failures = []
        rows = [*getattr(self, stage)(), *self.failures]
        yield f"{stage} ({time.monotonic() - start:.0f} s)"
        yield from (f"  {row[:LONGEST_ROW]}" for row in rows)


STAGES = ["contact", "suite", "sanitizer", "latency", "bandwidth", "init", "peer", "frameworks"]
STAGES += ["ddp", "training", "decoding", "verify", "nvshmem", "nvshmem_race"]
STAGES += ["mps", "threads", "relay", "links", "virtual", "virtual_cost", "watch", "record_cost"]


def listed(times: dict[int, float], every: int = 1) -> str:
    shown = list(times.items())[::every]
    return ", ".join(f"{size_name(size)} {us:.{int(us < 100)}f}" for size, us in shown)


def speedups(
    theirs: dict[int, float], ours: dict[int, float], target: float, large_target: float
) -> str:
    ratios = {size: theirs[size] / us for size, us in ours.items()}
    worst = min(ratios, key=ratios.__getitem__)
    large = min(ratio for size, ratio in ratios.items() if size >= 16 * MIB)
    verdict = against(ratios[worst] >= target, f"{target}x") if target else ""
    row = f"least {ratios[worst]:.2f}x, at {size_name(worst)}{verdict}; from 16M {large:.2f}x"
    return row + (against(large >= large_target, f"{large_target}x") if large_target else "")


def shares(report: Report, floor: float, operation: str) -> str:
    """`floor` is the microseconds that the traffic would take at the rate of a copy."""
    times = {row["type"]: row["out_of_place"]["time"] for row in report["results"]}
    judged, slowest = ["float", "bfloat16"], max(times, key=times.__getitem__)
    many_ranks = 0.9 if operation == "all_reduce" else 0.7
    target = 0.8 if report["ranks"] == 2 else many_ranks
    cells = ", ".join(f"{name} {times[name]:.0f} us {floor / times[name]:.0%}" for name in judged)
    verdict = against(all(floor / times[name] >= target for name in judged), f"{target:.0%}")
    return f"{cells}{verdict}; least {floor / times[slowest]:.0%} for {slowest}"


def shorten(table: list[str]) -> str:
    """Failures are the long rows, and the logs have them in full."""
    width = LONGEST_ROW + 2
    while len(text := "\n".join(row[:width] for row in table)) > LONGEST_TABLE and width > 20:
        width -= 5
    return text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    runner.add_flags(parser, ranks="2,4,8")
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=f"some of {', '.join(STAGES)}; else all")
    add(
        "--paths",
        type=training.some_of(*PATHS),
        default=",".join(PATHS),
        help="contact, suite, ddp: some of %(default)s",
    )
    add("--test", action="append", default=[], help="suite, sanitizer, links: a pattern of tests")
    add("--quick", action="store_true", help="suite, links: only the quick part")
    add("--failures", type=int, default=3, help="suite, links: after which a path is left (3)")
    nccl = in_nvidias_wheels("nccl/lib/libnccl.so.2") or "nccl"
    add("--nccl", default=nccl, help="NVIDIA's library, for the stages that race it")
    add("--nvshmem", default=in_nvidias_wheels("nvshmem"), help="nvshmem_race: NVIDIA's folder")
    add("--unit", action="append", default=[], help="nvshmem, verify, virtual: in a test's name")
    add("--case", action="append", default=[], help="frameworks: the start of a case's name")
    add("--check", action="append", default=[], help="frameworks, ddp: the start of a check's name")
    add("--jobs", type=int, default=1, help="frameworks: launches at a time (1)")
    add("--hang", type=float, default=60, help="frameworks: seconds for a check (60)")
    training.add_flags(parser)
    options = parser.parse_intermixed_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"no stage {unknown.pop()}")
    return options


def main() -> None:
    options = parse_arguments()
    stages = Stages(options)
    table: list[str] = []
    for stage in options.stages or STAGES:
        table += stages.rows(stage)
        if options.logs:  # in case this run is cut short
            (options.logs / "table.txt").write_text("\n".join(table) + "\n")
    print(shorten(table))
    sys.exit(any(row.startswith("  FAIL") for row in table))


if __name__ == "__main__":
    main()
