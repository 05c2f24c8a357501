"""What virtual GPUs cost a program that uses one device: in each step, and to start."""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import runner
from runner import ROOT, Runner, against

PLAIN, VIRTUAL = "", "--gpus 8"
START_CUDA = """
import ctypes
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert not driver.cuInit(0) and not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
"""


def output_of(jobs: Runner, flags: str, *command: object) -> str:
    outcome = jobs.run(command, 120, flags)
    if outcome.failure:
        raise RuntimeError(outcome.failure)
    return outcome.output


def step_microseconds(jobs: Runner, flags: str) -> float:
    return float(output_of(jobs, flags, sys.executable, ROOT / "bench/virtual_step.py"))


def run_milliseconds(jobs: Runner, flags: str, *command: object) -> float:
    start = time.perf_counter()
    output_of(jobs, flags, *command)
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


def step_row(jobs: Runner, rounds: int) -> str:
    """A process keeps its own speed, which varies by some percent, so the best of each counts."""
    plain, virtual = alternate(lambda flags: step_microseconds(jobs, flags), rounds)
    ratio = min(virtual) / min(plain)
    spreads = (
        f"{min(plain):.0f} to {max(plain):.0f} us, and {min(virtual):.0f} to {max(virtual):.0f}"
    )
    return f"step: {spreads} on virtual GPUs: {ratio:.3f}x{against(ratio <= 1.02, '1.02x')}"


def rows(jobs: Runner, rounds: int = 4) -> Iterator[str]:
    try:
        yield start_row(jobs, "start of `true`", "true")
        yield start_row(jobs, "start of CUDA", sys.executable, "-Sc", START_CUDA)
        yield step_row(jobs, rounds)
    except RuntimeError as failure:
        yield f"FAIL {failure}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    runner.add_flags(parser, ranks="1")
    parser.add_argument("--rounds", type=int, default=4, help="processes for each step's time (4)")
    options = parser.parse_args()
    table = list(rows(Runner(options), options.rounds))
    print(*table, sep="\n")
    sys.exit(any(row.startswith("FAIL") for row in table))


if __name__ == "__main__":
    main()
