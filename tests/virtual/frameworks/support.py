"""What all the programs share. They import it first, so that a hang in an import shows too."""

import faulthandler
import os
import sys
import tempfile
import time
import traceback

GPUS = int(os.environ.get("EXPECTED_GPUS", "4"))
TOLERANCE = 1e-4  # as a share of the largest value


def expect_equal(got, wanted, what):
    assert got == wanted, f"{what}: got {got}, expected {wanted}"


def expect_close(got, wanted, what):
    """Takes tensors or NumPy's arrays, and returns the error."""
    expect_equal(tuple(got.shape), tuple(wanted.shape), f"the shape of {what}")
    error = float(abs(got - wanted).max() / abs(wanted).max())
    assert error < TOLERANCE, f"{what}: off by {error:.1e} of the largest value"
    return error


def expect_distinct(values, what):
    assert len(values) == len(set(values)) == GPUS, f"expected {GPUS} distinct {what}: {values}"


def run_checks(*checks):
    """Runs them all, whichever fail, and exits."""
    failed = []
    for check in checks:
        try:
            check()
            print(f"PASS {check.__name__}", flush=True)
        except Exception as error:  # noqa: BLE001 - the other checks should still run
            traceback.print_exc()
            failed.append(f"FAIL {check.__name__}: {' '.join(repr(error).split())[:400]}")
    sys.exit("\n".join(failed) or 0)


def schedule_stack_dump(when):
    """Each process has a file of its own, since they all write at the same moment."""
    descriptor, _ = tempfile.mkstemp(prefix=f"process-{os.getpid()}-", suffix=".stacks")
    faulthandler.dump_traceback_later(max(when - time.time(), 0.1), file=descriptor)


faulthandler.enable()
if "DUMP_STACKS_AT" in os.environ:
    schedule_stack_dump(float(os.environ["DUMP_STACKS_AT"]))
