"""What virtual GPUs cost a program that uses one device: in each step, and to start."""

from __future__ import annotations

import argparse
import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import runner
from runner import ROOT, Runner, against

PLAIN, VIRTUAL = "", "--gpus 8"
BATCHES = 40
START_CUDA = """
import ctypes
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert not driver.cuInit(0) and not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
"""


def run_milliseconds(jobs: Runner, flags: str, *command: object) -> float:
    start = time.perf_counter()
    if failure := jobs.run(command, 120, flags).failure:
        raise RuntimeError(failure)
    return 1e3 * (time.perf_counter() - start)


def alternate(measure: Callable[[str], float], rounds: int) -> tuple[list[float], list[float]]:
    """Which of the two goes first changes with each round."""
    results: dict[str, list[float]] = {PLAIN: [], VIRTUAL: []}
    for number in range(rounds):
        for flags in (VIRTUAL, PLAIN) if number % 2 else (PLAIN, VIRTUAL):
            results[flags].append(measure(flags))
    return results[PLAIN], results[VIRTUAL]


def start_row(jobs: Runner, name: str, *command: object) -> str:
    times = alternate(lambda flags: run_milliseconds(jobs, flags, *command), 10)
    plain, virtual = map(statistics.median, times)
    verdict = against(virtual - plain <= 50, "50 ms")
    return f"{name}: {plain:.0f} ms, and {virtual - plain:+.0f} ms on virtual GPUs{verdict}"


def start_stepper(jobs: Runner, flags: str) -> subprocess.Popen[str]:
    script = ROOT / "bench/virtual_step.py"
    command = [str(jobs.tutti), "run", *flags.split(), "--", sys.executable, str(script)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def batch_microseconds(stepper: subprocess.Popen[str]) -> float:
    assert stepper.stdin and stepper.stdout
    print(file=stepper.stdin, flush=True)
    if not (line := stepper.stdout.readline()):
        raise RuntimeError(f"the training step ended with status {stepper.wait()}")
    return float(line)


def step_row(jobs: Runner, processes: int) -> str:
    """The machine's speed drifts by more than the cost, and each process has a speed of its own. So
    several of each kind take turns on the same cores, and the medians of their best batches count."""
    with contextlib.ExitStack() as stack:
        steppers = [
            stack.enter_context(start_stepper(jobs, flags))
            for flags in [PLAIN, VIRTUAL] * processes
        ]
        turns = [[batch_microseconds(stepper) for stepper in steppers] for _ in range(BATCHES)]

    best = [min(times) for times in zip(*turns)]
    plain, virtual = best[::2], best[1::2]
    ratio = statistics.median(virtual) / statistics.median(plain)
    spreads = (
        f"{min(plain):.0f} to {max(plain):.0f} us, and {min(virtual):.0f} to {max(virtual):.0f}"
    )
    return f"step: {spreads} on virtual GPUs: {ratio:.3f}x{against(ratio <= 1.02, '1.02x')}"


def rows(jobs: Runner, processes: int = 8) -> Iterator[str]:
    try:
        yield start_row(jobs, "start of `true`", "true")
        yield start_row(jobs, "start of CUDA", sys.executable, "-Sc", START_CUDA)
        yield step_row(jobs, processes)
    except RuntimeError as failure:
        yield f"FAIL {failure}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    runner.add_flags(parser, ranks="1")
    parser.add_argument("--processes", type=int, default=8, help="of each kind, for the step (8)")
    options = parser.parse_args()
    table = list(rows(Runner(options), options.processes))
    print(*table, sep="\n")
    sys.exit(any(row.startswith("FAIL") for row in table))


if __name__ == "__main__":
    main()
