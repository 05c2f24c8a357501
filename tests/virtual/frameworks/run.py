#!/usr/bin/env python3
"""Runs ordinary multi-GPU programs on virtual GPUs. Exits with 77 if all were skipped."""

import argparse
import importlib.util
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent.parent))
from frameworks.run import EXPANDABLE, LOOPBACK, has_gpu  # noqa: E402

GRACE, TAIL_LINES = 3, 25
ASYNC_ALLOCATOR = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
ONE_QUEUE = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
COMMON = LOOPBACK | {
    "MASTER_ADDR": "127.0.0.1",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
}
TORCHRUN = (
    "-m torch.distributed.run --nproc-per-node {gpus} --master-addr 127.0.0.1 --master-port {port}"
)
# These two launchers count the devices themselves.
ACCELERATE = "-m accelerate.commands.launch --main_process_port {port}"
DEEPSPEED = "-m deepspeed.launcher.runner --master_port {port}"
# After a rank has failed, torchrun's long report would push the cause out of the last lines.
TORCHRUN_REPORT = re.compile(r"^[WE]\d{4} .*distributed/elastic/.*api\.py", re.MULTILINE)


@dataclass
class Case:
    program: str  # with its arguments
    launcher: str = ""  # Python's arguments before the program
    flags: str = "--gpus {gpus}"
    gpus: int = 4
    variables: dict = field(default_factory=dict)
    packages: str = "torch"
    only_by_name: bool = False


SMALL_GPUS = "--gpus {gpus} --gpu-memory 1G"
# JAX takes three quarters of each device, which must leave room for the cases beside it.
JAX = {"flags": "--gpus {gpus} --gpu-memory 2G", "packages": "jax jax_plugins"}
HUGGING_FACE = "torch transformers accelerate"
# The slow cases come first, so that the jobs end at about the same time.
CASES = {
    "ddp/32": Case("ddp.py", TORCHRUN, gpus=32, only_by_name=True),
    "freed_memory": Case("freed_memory.py", flags="-n 2 --nodes 2", only_by_name=True),
    "fsdp_tp": Case("fsdp_tp.py", TORCHRUN, packages="torch triton"),
    "deepspeed": Case("deepspeed_main.py", DEEPSPEED, packages="torch deepspeed"),
    "megatron": Case("megatron_main.py", TORCHRUN, variables=ONE_QUEUE, packages="torch megatron"),
    "trainer": Case("trainer.py", ACCELERATE, packages=HUGGING_FACE),
    "lightning": Case("lightning_main.py", packages="torch lightning"),
    "ddp/4": Case("ddp.py", TORCHRUN),
    "ddp/8": Case("ddp.py", TORCHRUN, gpus=8),
    "ddp/expandable": Case("ddp.py", TORCHRUN, variables=EXPANDABLE),
    "ddp/mps": Case("ddp.py", TORCHRUN, flags="--gpus {gpus} --mps"),
    "ddp/ranks": Case("ddp.py", flags="-n {gpus}"),
    "ddp/nodes": Case("ddp.py", flags="-n {gpus} --nodes 2"),
    "spawn/all_visible": Case("spawn.py"),
    "spawn/one_visible": Case("spawn.py --hide-others"),
    "pipeline/default": Case("pipeline.py", TORCHRUN),
    "pipeline/one_queue": Case("pipeline.py", TORCHRUN, variables=ONE_QUEUE),
    "symmetric_memory": Case("symmetric_memory.py", TORCHRUN),
    "shared_tensors": Case("shared_tensors.py"),
    "device_map": Case("device_map.py", packages=HUGGING_FACE),
    "data_parallel": Case("data_parallel.py"),
    "jax/4": Case("jax_main.py", **JAX),
    "jax/8": Case("jax_main.py", gpus=8, **JAX),
    "identity": Case("identity.py", packages="torch triton pynvml cuda"),
    "memory/default": Case("memory.py", flags=SMALL_GPUS),
    "memory/expandable": Case("memory.py", flags=SMALL_GPUS, variables=EXPANDABLE),
    "memory/async": Case("memory.py", flags=SMALL_GPUS, variables=ASYNC_ALLOCATOR),
}


@dataclass
class Result:
    name: str
    command: str
    failure: str  # empty after a success
    seconds: float
    output: str
    stacks: str


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def command_of(case, build, port):
    flags = case.flags.format(gpus=case.gpus).split()
    launcher = case.launcher.format(gpus=case.gpus, port=port).split()
    program, *arguments = case.program.split()
    tutti = [str(build / "bin/tutti"), "run", "--grace", str(GRACE), *flags, "--"]
    return [*tutti, sys.executable, *launcher, str(HERE / program), *arguments]


def wait_for(process, limit):
    """Returns what went wrong. The launcher starts its grace period at the second SIGTERM."""
    try:
        return f"exit status {process.returncode}" if process.wait(limit) else ""
    except subprocess.TimeoutExpired:
        pass
    for stop, seconds in (process.terminate, 1), (process.terminate, 3 * GRACE), (process.kill, 1):
        stop()
        try:
            process.wait(seconds)
            break
        except subprocess.TimeoutExpired:
            pass
    return "stopped at the time limit"


def read_stacks(folder):
    """Each process of the programs writes such a file, shortly before the time limit."""
    dumps = {path.stem: path.read_text() for path in sorted(folder.glob("*.stacks"))}
    return "".join(f"---- {name}\n{text}" for name, text in dumps.items() if text)


def run_case(name, options):
    case, port, start = CASES[name], free_port(), time.monotonic()
    command = command_of(case, options.build, port)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        own = {
            "EXPECTED_GPUS": str(case.gpus),
            "DUMP_STACKS_AT": str(time.time() + options.seconds - GRACE),
            "MASTER_PORT": str(port),
            "TMPDIR": folder,
            "HF_HOME": folder,  # where Accelerate looks for the user's configuration
        }
        process = subprocess.Popen(
            command,
            env=os.environ | COMMON | own | case.variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        failure = wait_for(process, options.seconds)
        output.seek(0)
        text, stacks = output.read().decode(errors="replace"), read_stacks(Path(folder))
    line = shlex.join([*map("=".join, case.variables.items()), *command])
    return Result(name, line, failure, time.monotonic() - start, text, stacks)


def report(result, log):
    title = f"{'FAIL' if result.failure else 'PASS'} {result.name}: {result.seconds:.0f} s"
    if result.failure:
        title += f", {result.failure}"
    print(title, flush=True)
    if result.failure:
        lines = (TORCHRUN_REPORT.split(result.output)[0] + result.stacks).splitlines()
        signals = re.findall(r"Signal (?!15)\d+ \(\w+\) received by PID \d+", result.output)
        for line in (lines + signals[-1:])[-TAIL_LINES:]:
            print(f"    {line[:400]}", flush=True)
    print(f"==== {title}\n{result.command}\n{result.output}{result.stacks}", file=log, flush=True)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--build", type=lambda text: Path(text).resolve(), default=HERE.parents[2] / "build")
    add("--jobs", type=int, default=1, help="cases at a time")
    add("--seconds", type=float, default=180, help="time limit for each case (180)")
    add("--logs", type=Path, metavar="DIR", help="add all output to DIR/virtual-frameworks.log")
    add("cases", nargs="*", metavar="CASE", help=f"the start of one of {', '.join(CASES)}")
    options = parser.parse_args()
    for prefix in options.cases:
        if not any(is_chosen(name, [prefix]) for name in CASES):
            parser.error(f"no case starts with {prefix}")
    if not (options.build / "bin/tutti").exists():
        parser.error(f"there is no {options.build}/bin/tutti; name the build folder with --build")
    return options


def is_chosen(name, prefixes):
    if CASES[name].only_by_name:
        return name in prefixes
    return name.startswith(tuple(prefixes or [""]))


def runnable_cases(prefixes):
    gpu = has_gpu()
    for name, case in CASES.items():
        if not is_chosen(name, prefixes):
            continue
        missing = [word for word in case.packages.split() if not importlib.util.find_spec(word)]
        if not gpu:
            print(f"SKIP {name}: needs a GPU")
        elif missing:
            print(f"SKIP {name}: {missing[0]} is not installed")
        else:
            yield name


def open_log(folder):
    if not folder:
        return open(os.devnull, "w")
    folder.mkdir(parents=True, exist_ok=True)
    return open(folder / "virtual-frameworks.log", "a")


def main():
    options = parse_arguments()
    names, failed = list(runnable_cases(options.cases)), []
    if not names:
        return 77

    with open_log(options.logs) as log, ThreadPoolExecutor(options.jobs) as pool:
        futures = [pool.submit(run_case, name, options) for name in names]
        try:
            for future in as_completed(futures):
                result = future.result()
                report(result, log)
                if result.failure:
                    failed.append(result.name)
        finally:
            pool.shutdown(cancel_futures=True)  # after Ctrl-C, start no further case
    print(f"{len(names) - len(failed)} passed, {len(failed)} failed", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
