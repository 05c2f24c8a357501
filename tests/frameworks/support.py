"""What every rank program shares: its place in the job, its flags and the loop over its checks."""

import argparse
import ctypes
import faulthandler
import os
import sys
import time
import traceback

RANK = int(os.environ["RANK"])
WORLD = int(os.environ["WORLD_SIZE"])
LOCAL_RANK = int(os.environ["LOCAL_RANK"])
RANKS = range(WORLD)
NEXT, PREVIOUS, LAST = (RANK + 1) % WORLD, (RANK - 1) % WORLD, WORLD - 1

parser = argparse.ArgumentParser()
parser.add_argument("--cpu", action="store_true", help="try the checks themselves, with no GPU")
parser.add_argument("--lazy", action="store_true", help="give PyTorch no device_id")
parser.add_argument("--seconds", type=float, default=60, help="after which a step counts as hung")
parser.add_argument("prefixes", nargs="*", metavar="CHECK", help="the start of a check's name")
OPTIONS = parser.parse_args()
if WORLD not in (2, 4, 8):
    parser.error("the expected values are exact only for 2, 4 or 8 ranks")

checks = []
complaints = []


def check(function):
    """Adds a check. What it returns is printed after the verdict."""
    checks.append(function)
    return function


def check_if(condition):
    return check if condition else lambda function: function


gpu_check = check_if(not OPTIONS.cpu)


def expect(condition, complaint):
    """Does not raise, since a rank that left a check early would leave the others waiting."""
    if not condition:
        complaints.append(complaint)


def watch(factor=1):
    """Restarts the watchdog, which needs neither the interpreter's lock nor the main thread."""
    faulthandler.dump_traceback_later(factor * OPTIONS.seconds, exit=True)


def tutti_is_loaded():
    by_name, first_in_scope = ctypes.CDLL("libnccl.so.2"), ctypes.CDLL(None)
    ours, bound = (ctypes.cast(x.ncclAllReduce, ctypes.c_void_p) for x in (by_name, first_in_scope))
    expect(ours.value == bound.value, "calls are bound to another library")
    by_name.tuttiGetVersion.restype = ctypes.c_char_p
    return by_name.tuttiGetVersion().decode()


def run_check(function):
    watch()
    complaints.clear()
    start, note = time.monotonic(), ""
    try:
        note = function() or ""
    except Exception as error:  # noqa: BLE001 - the other checks should still run
        traceback.print_exc()
        complaints.append(f"{type(error).__name__}: {error}")
    if complaints:
        note = " ".join("; ".join(complaints[:3]).split())
    verdict = "FAIL" if complaints else "PASS"
    print(f"{verdict} {function.__name__} {time.monotonic() - start:.2f}s {note}", flush=True)
    return not complaints


def run_checks():
    """Returns the exit status."""
    prefixes = tuple(OPTIONS.prefixes or [""])
    chosen = [function for function in checks if function.__name__.startswith(prefixes)]
    if not chosen:
        sys.exit(f"the checks are {', '.join(function.__name__ for function in checks)}")
    passed = [run_check(function) for function in [tutti_is_loaded, *chosen]]
    watch()
    return int(not all(passed))


faulthandler.enable()
watch(factor=3)  # the first import may read gigabytes from a cold disk
