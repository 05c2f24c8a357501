"""Each device has 1 GiB of its own, which all processes share."""

from support import GPUS, expect_equal, run_checks

import subprocess
import sys
import time

import torch

MIB = 1 << 20
TOTAL, BLOCK, MOST = 1024, 64, 640  # in MiB, like all sizes here
SLACK = 64  # for the allocators' rounding
CHILD = f"""
import sys, torch
held = torch.ones({MOST * MIB}, dtype=torch.uint8, device="cuda:2")
print(held[-1].item(), flush=True)
sys.stdin.read()
"""


def free_memory(index):
    return torch.cuda.mem_get_info(index)[0] // MIB


def expect_free(index, wanted, when):
    free = free_memory(index)
    assert abs(free - wanted) <= SLACK, f"{when}, cuda:{index} has {free} MiB free, not {wanted}"


def allocate(index, size):
    """Returns None if the device is too full."""
    try:
        tensor = torch.ones(size * MIB, dtype=torch.uint8, device=f"cuda:{index}")
    except torch.OutOfMemoryError as error:
        print(error)
        return None
    expect_equal(tensor[-1].item(), 1, f"the last byte of a tensor on cuda:{index}")
    return tensor


def expect_room(index, when):
    assert allocate(index, MOST) is not None, f"{when}, cuda:{index} has no room for {MOST} MiB"
    torch.cuda.empty_cache()


def totals():
    print(f"the allocator is {torch.cuda.get_allocator_backend()}")
    expect_equal(torch.cuda.device_count(), GPUS, "the number of devices")
    for index in range(GPUS):
        expect_equal(torch.cuda.get_device_properties(index).total_memory, TOTAL * MIB, "the total")
        expect_equal(torch.cuda.mem_get_info(index)[1], TOTAL * MIB, "the total beside the free")
        assert MOST < free_memory(index) <= TOTAL, f"{free_memory(index)} MiB are free"


def full_device():
    before, blocks = [free_memory(index) for index in range(GPUS)], []
    while (block := allocate(1, BLOCK)) is not None:
        blocks.append(block)
        assert len(blocks) * BLOCK <= TOTAL, "cuda:1 gave more than it has"
        expect_free(1, before[1] - len(blocks) * BLOCK, f"with {len(blocks)} blocks")
    assert free_memory(1) <= BLOCK + SLACK, f"cuda:1 is full with {free_memory(1)} MiB free"

    for index in set(range(GPUS)) - {1}:
        expect_free(index, before[index], "with cuda:1 full")
        expect_room(index, "with cuda:1 full")

    blocks.clear()
    torch.cuda.empty_cache()
    expect_free(1, before[1], "with the blocks freed")
    expect_room(1, "with the blocks freed")


def killed_child():
    torch.cuda.empty_cache()
    before, pipe = free_memory(2), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", CHILD], stdin=pipe, stdout=pipe) as child:
        expect_equal(child.stdout.readline(), b"1\n", "the child's answer")
        expect_free(2, before - MOST, "with the child running")
        assert allocate(2, MOST) is None, "cuda:2 gave memory that the child holds"
        expect_room(3, "with the child on cuda:2")
        child.kill()

    deadline = time.monotonic() + 5
    while free_memory(2) < before - SLACK and time.monotonic() < deadline:
        time.sleep(0.1)
        torch.cuda.empty_cache()  # an allocator may keep what it got before it ran out
    expect_free(2, before, "with the child killed")
    expect_room(2, "with the child killed")


if __name__ == "__main__":
    run_checks(totals, full_device, killed_child)
