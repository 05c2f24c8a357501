"""The stages of gpu.py that are Python programs of their own, and start their own ranks."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence

from runner import ROOT, Outcome, Runner

# The runner's launcher sets these, and what the programs start would take itself for its rank.
OUTSIDE_A_JOB = ["env", "-uRANK", "-uWORLD_SIZE", "-uLOCAL_RANK", "-uLOCAL_WORLD_SIZE"]


def run_python(runner: Runner, words: Sequence[object], variables: dict[str, str]) -> Outcome:
    return runner.run([*OUTSIDE_A_JOB, sys.executable, "-Bu", *words], 900, variables=variables)


def unit_tests(runner: Runner, folder: str, patterns: Sequence[str]) -> Iterator[str]:
    """Runs tests/FOLDER/test_gpu.py as CTest does, which can't run a build that was copied."""
    tests = ROOT / "tests"
    variables = {
        "PYTHONPATH": os.pathsep.join(
            str(tests / name) for name in (folder, "support", "launchers")
        ),
        "TEST_BUILD": str(runner.build),
        "TEST_CC": "cc",
        "TEST_KERNELS": "1",
        "TEST_NVCC": shutil.which("nvcc") or "",
        "TEST_PYTHON": sys.executable,
    }
    chosen = [word for pattern in patterns for word in ("-k", pattern)]
    outcome = run_python(runner, ["-m", "unittest", "-v", *chosen, "test_gpu"], variables)
    ran = re.search(r"^Ran (\d+) tests? in .*\n\n(.*)", outcome.errors, re.MULTILINE)
    skips = re.findall(r"skipped ['\"](.*)['\"]$", outcome.errors, re.MULTILINE)
    if not ran:
        yield f"FAIL {outcome.failure}"
    elif failures := re.findall(r"^(?:FAIL|ERROR): (.*)", outcome.errors, re.MULTILINE):
        yield f"FAIL {ran[1]} tests: {ran[2]}"
        yield from failures
    else:
        passed = len(re.findall(r"\bok$", outcome.errors, re.MULTILINE))
        yield f"{'PASS' if passed else 'SKIP'} {passed} passed, {len(skips)} skipped"
    yield from (f"SKIP {reason}" for reason in sorted(set(skips)))


def nvshmem_race(runner: Runner, nvidias: str | None) -> Iterator[str]:
    if not nvidias:
        yield "SKIP NVIDIA's NVSHMEM was not found: name its folder with --nvshmem"
        return
    words = [ROOT / "bench/shmem.py", "gpu", "--build", runner.build, "--nvshmem", nvidias]
    outcome = run_python(runner, [*words, "--rounds", 3], {})
    yield from outcome.output.splitlines()
    if outcome.failure:
        yield f"FAIL {outcome.failure}"
