#!/usr/bin/env python3
"""Times `tutti status` on 128 ranks and on made-up records of 4,096. gpu.py's stage record_cost
times what the record adds to a call of NVIDIA's NCCL and to a training step."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import runner
import step_cost
from runner import ROOT, Runner, against


def call_cost(run: Runner, nccl: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = [run.build / "bench/record_call", nccl]
        outcome = run.run(command, 30, f"-n 1 --lib nvidia --record {folder}", step_cost.LOOPBACK)
    if outcome.failure:
        yield f"FAIL record_call: {outcome.failure}"
        return

    times = [float(word) / 1000 for word in outcome.output.splitlines()[-1].split()]
    for title, (bare, layered) in ("back to back", times[:2]), ("with its events", times[2:]):
        row = f"a call {title}: {bare:.2f} us, and {layered - bare:.2f} more with the layer"
        yield row + against(layered - bare <= 1, "1 us")


def step_rows(run: Runner, library: str) -> Iterator[str]:
    """One rank, since two that share NVIDIA's NCCL would hide the cost in their waits."""
    bare, layered = ("--no-preload", "--lib nvidia") if library == "nccl" else ("", "")
    for width, processes in (step_cost.GPU_BOUND, 2), (step_cost.LAUNCH_BOUND, 8):
        title = f"a step of width {width} on {library}"
        with tempfile.TemporaryDirectory() as folder:
            flags = bare, f"{layered} --record {folder}"
            try:
                yield f"{title}: {step_cost.compare(run, f'{width} ddp', flags, processes, 1.01)}"
            except RuntimeError as failure:
                yield f"FAIL {title}: {failure}"


def time_status(run: Runner, target: object, ranks: int) -> float:
    """The longest of three, or infinity if the answer lacks a rank."""
    longest = 0.0
    for _ in range(3):
        start = time.monotonic()
        command = [str(run.tutti), "status", "--json", str(target)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        longest = max(longest, time.monotonic() - start)
        if not result.stdout or len(json.loads(result.stdout)["jobs"][0]["pids"]) != ranks:
            return float("inf")
    return longest


def live_status(run: Runner, ranks: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        program = [run.build / "tests/watch/watch_rank", "host", "loader", folder]
        command = [run.tutti, "run", "-n", ranks, "--no-preload", "--", *program]
        with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as job:
            Path(folder, "go").touch()
            while len(list(Path(folder).glob("ready.*"))) < ranks and job.poll() is None:
                time.sleep(0.1)
            seconds = time_status(run, job.pid, ranks)
            job.terminate()
    return f"{ranks} running ranks: {seconds:.2f} s" + against(seconds <= 1, "1 s")


def stored_status(run: Runner, ranks: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        maker = [sys.executable, "-B", str(ROOT / "tests/watch/records.py"), folder, str(ranks)]
        subprocess.run(maker, check=True)
        megabytes = sum(entry.stat().st_size for entry in os.scandir(folder)) / 1e6
        seconds = time_status(run, folder, ranks)
    row = f"records of {ranks} ranks, {megabytes:.0f} MB: {seconds:.2f} s"
    return row + against(seconds <= 5, "5 s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    runner.add_flags(parser, ranks="128,4096")
    options = parser.parse_args()
    run = Runner(options)
    for ranks in options.ranks:
        print(live_status(run, ranks) if ranks <= 128 else stored_status(run, ranks), flush=True)


if __name__ == "__main__":
    main()
