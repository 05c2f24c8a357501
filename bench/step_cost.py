"""What some flags of `tutti run` add to the step of timed_step.py."""

from __future__ import annotations

import contextlib
import os
import statistics
import subprocess
import sys

from runner import ROOT, Runner, against

BATCHES = 25
LAUNCH_BOUND, GPU_BOUND = 64, 2048  # widths
LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_RAS_ENABLE": "0"}


def start_stepper(jobs: Runner, flags: str, step: str) -> subprocess.Popen[str]:
    script = ROOT / "bench/timed_step.py"
    command = [
        str(jobs.tutti),
        "run",
        *flags.split(),
        "--",
        sys.executable,
        str(script),
        *step.split(),
    ]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | LOOPBACK)


def batch_microseconds(stepper: subprocess.Popen[str]) -> float:
    assert stepper.stdin and stepper.stdout
    print(file=stepper.stdin, flush=True)
    for line in stepper.stdout:
        if line.startswith("step "):
            return float(line.removeprefix("step "))
    raise RuntimeError(f"the training step ended with status {stepper.wait()}")


def compare(jobs: Runner, step: str, flags: tuple[str, str], processes: int, target: float) -> str:
    """The machine's speed drifts by more than the cost, and each process has a speed of its own. So
    several of each kind take turns on the same cores, and the medians of their best batches count."""
    with contextlib.ExitStack() as stack:
        steppers = [
            stack.enter_context(start_stepper(jobs, own, step)) for own in flags * processes
        ]
        turns = [[batch_microseconds(stepper) for stepper in steppers] for _ in range(BATCHES)]
        for stepper in steppers:
            assert stepper.stdin
            stepper.stdin.close()  # so that all end at the same time

    best = [min(times) for times in zip(*turns)]
    kinds = best[::2], best[1::2]
    ratio = statistics.median(kinds[1]) / statistics.median(kinds[0])
    spreads = ", and then ".join(f"{min(times):.0f} to {max(times):.0f} us" for times in kinds)
    return f"{spreads}: {ratio:.3f}x{against(ratio <= target, f'{target}x')}"
