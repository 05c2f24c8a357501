"""What virtual GPUs cost a program that uses one device: in each step, and to start."""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import runner
import step_cost
from runner import Runner, against

PLAIN, VIRTUAL = "", "--gpus 8"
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


def rows(jobs: Runner, processes: int = 8) -> Iterator[str]:
    try:
        yield start_row(jobs, "start of `true`", "true")
        yield start_row(jobs, "start of CUDA", sys.executable, "-Sc", START_CUDA)
        step = str(step_cost.LAUNCH_BOUND)
        yield f"step: {step_cost.compare(jobs, step, (PLAIN, VIRTUAL), processes, 1.02)}"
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
