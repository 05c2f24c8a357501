#!/usr/bin/env python3
"""Launches the rank programs and judges their output. Exits with 77 if all were skipped."""

import argparse
import ctypes
import importlib.util
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
LOGGING = {"NCCL_DEBUG": "INFO"}
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
NON_BLOCKING = {"TORCH_NCCL_USE_COMM_NONBLOCKING": "1"}
VERDICT = re.compile(r"^\[ *(\d+)\] (PASS|FAIL) (\w+) \S+ ?(.*)$", re.MULTILINE)
ENGINE = re.compile(r"has joined; engines: .*, (\w+)")
HANG = re.compile(r'Timeout \(\d.*?/frameworks/(\w+\.py)", line (\d+) in', re.DOTALL)
MISMATCH = r"operation \d+: rank 0 called all_reduce with count 1024; ranks? 1(-\d)? with 2048"
DEATH = r"rank {last} \(process \d+\) exited or was killed"


@dataclass
class Case:
    command: str
    variables: dict = field(default_factory=dict)
    package: str = "torch"
    prints: str = ""
    sentence: str = ""  # which every surviving rank must get in an exception
    victims: int = 0
    alone: bool = False
    has_static_runtime: bool = False


CASES = {
    "torch/eager": Case("torch_main.py"),
    "torch/lazy": Case("torch_main.py --lazy"),
    "torch/expandable": Case("torch_main.py", EXPANDABLE),
    "torch/nonblocking": Case("torch_main.py", NON_BLOCKING),
    "faults/mismatch": Case("torch_faults.py mismatch", sentence=MISMATCH),
    "faults/killed": Case("torch_faults.py killed", sentence=DEATH, victims=1),
    "cupy": Case("cupy_main.py", package="cupy", has_static_runtime=True),
    "jax": Case("jax_main.py", package="jax"),
    "example": Case("../../examples/train.py", prints="step 100: loss 0."),
    "memory": Case("torch_memory.py", alone=True),
}


@dataclass
class Launch:
    name: str
    ranks: int
    output: str
    status: int
    seconds: float

    def notes(self, verdict):
        found = VERDICT.findall(self.output)
        return {(check, int(rank)): note for rank, word, check, note in found if word == verdict}


def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def launch(name, ranks, options):
    case = CASES[name]
    command = [options.build / "bin/tutti", "run", "-n", ranks, "--tag", "--grace", 3]
    command += ["--nodes", ranks] * case.has_static_runtime
    command += ["--keep-going"] * bool(case.sentence) + ["--mps"] * options.mps + ["--"]
    if options.hosts > 1:
        host = f"host$((RANK * {options.hosts} / WORLD_SIZE))"
        command += ["sh", "-c", f'NCCL_HOSTID={host} exec "$@"', "sh"]
    command += [sys.executable]
    command += case.command.split() + options.check * (case.command.startswith("torch_main"))
    command += ["--seconds", options.seconds] + ["--cpu"] * options.cpu
    start = time.monotonic()
    # The ranks' watchdogs should come first, but the example has none.
    result = subprocess.run(
        ["timeout", str(10 * options.seconds), *map(str, command)],
        cwd=HERE,
        env=os.environ | LOOPBACK | case.variables | (LOGGING if options.engine else {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    return Launch(name, ranks, result.stdout, result.returncode, time.monotonic() - start)


def problems_of(run, digests, engine):
    """`digests` holds those of the launches before this one."""
    case = CASES[run.name]
    failed = {check: f"rank {rank}: {note}" for (check, rank), note in run.notes("FAIL").items()}
    problems = [f"{check} on {note}" for check, note in failed.items()]
    if hang := HANG.search(run.output):
        problems.append(f"hung at {hang[1]}:{hang[2]}")
    if run.status != (128 + signal.SIGKILL if case.victims else 0):
        said = re.findall(r"tutti: (?!peak memory)(.*)", run.output)
        problems.append(f"exit status {run.status}: {''.join(said[:1])}")
    for (check, rank), note in run.notes("PASS").items():
        if note.startswith("digest") and digests.setdefault((check, rank, run.ranks), note) != note:
            problems.append(f"{check} on rank {rank} has other bits than in an earlier launch")
    if engine and (used := set(ENGINE.findall(run.output))) != {engine}:
        problems.append(f"it ran on {', '.join(sorted(used)) or 'no engine'}, not on {engine}")
    if case.prints not in run.output:
        problems.append(f"it did not print '{case.prints}'")
    sentence = case.sentence.format(last=run.ranks - 1)
    for rank in range(run.ranks - case.victims) if sentence else []:
        if not re.search(rf"^\[ *{rank}\] PASS .*{sentence}", run.output, re.MULTILINE):
            problems.append(f"rank {rank} did not get the sentence in an exception")
    return problems


def report(run, digests, options):
    """Returns whether the launch passed."""
    known, log = set(digests), options.log
    problems, passed = problems_of(run, digests, options.engine), run.notes("PASS")
    checks = {check for check, _ in passed} - {check for check, _ in run.notes("FAIL")}
    facts = [f"{len(checks)} checks passed"] * bool(checks) + [f"{run.seconds:.0f} s"]
    if not problems and any((*key, run.ranks) in known for key in passed):
        facts.append("same bits as before")
    shown = ("peak", "digest") if options.engine else "peak"
    facts += [note for (_, rank), note in passed.items() if not rank and note.startswith(shown)]
    title = f"{'FAIL' if problems else 'PASS'} {run.name} -n {run.ranks}: {', '.join(facts)}"
    print(title, *(f"    {problem[:200]}" for problem in problems[:4]), sep="\n", flush=True)
    if log or problems:
        print(f"==== {title}\n{run.output}", file=log or sys.stdout, flush=True)
    return not problems


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--build", type=lambda text: Path(text).resolve(), default=HERE.parent.parent / "build")
    add("--ranks", default="2,4,8", help="rank counts, with commas")
    add("--check", action="append", default=[], help="run only these checks of torch/")
    add("--hosts", type=int, default=1, help="present the ranks as this many hosts")
    add("--mps", action="store_true", help="run under a private MPS daemon")
    add("--engine", help="which must serve CUDA memory; digests are then shown")
    add("--jobs", type=int, default=1, help="launches at a time")
    add("--seconds", type=float, default=60, help="after which a check counts as hung")
    add("--log", type=argparse.FileType("a"), help="where the ranks' output goes")
    add("--cpu", action="store_true", help="try the checks themselves, with no GPU")
    add("cases", nargs="*", metavar="CASE", help=f"the start of one of {', '.join(CASES)}")
    options = parser.parse_args()
    for prefix in options.cases:
        if not any(name.startswith(prefix) for name in CASES):
            parser.error(f"no case starts with {prefix}")
    return options


def runnable_cases(options):
    for name, case in CASES.items():
        if not name.startswith(tuple(options.cases or [""])):
            continue
        if not importlib.util.find_spec(case.package):
            print(f"SKIP {name}: {case.package} is not installed")
        elif (case.sentence or case.prints) if options.cpu else not has_gpu():
            print(f"SKIP {name}: needs a GPU")
        else:
            yield name


def main():
    options = parse_arguments()
    names, digests, passed = list(runnable_cases(options)), {}, []
    for alone in (False, True):
        with ThreadPoolExecutor(1 if alone else options.jobs) as pool:
            launches = [
                pool.submit(launch, name, int(ranks), options)
                for ranks in options.ranks.split(",")
                for name in names
                if CASES[name].alone == alone
            ]
            passed += [report(future.result(), digests, options) for future in launches]
    return int(not all(passed)) if passed else 77


if __name__ == "__main__":
    sys.exit(main())
