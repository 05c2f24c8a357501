"""Memory that was all-reduced comes back at once, although a peer waits in the next collective.

It fills the real GPU, so nothing else may use that.
"""

from support import expect_equal, run_checks

import os
import time

import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])


def free_and_take_most():
    small = torch.ones(1, device="cuda")
    room = torch.tensor([torch.cuda.mem_get_info()[0]], device="cuda")
    dist.all_reduce(room, dist.ReduceOp.MIN)
    part = room.item() // 10

    # Rank 1 comes last, so it maps rank 0's tensor.
    large = torch.ones(3 * part, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    time.sleep(RANK)
    dist.all_reduce(large)
    expect_equal(large[-1].item(), 2, "the sum")

    if RANK == 0:
        time.sleep(1)
        del large  # PyTorch keeps it, and frees it only when the next allocation fails
        start = time.monotonic()
        most = torch.ones(int(6.5 * part), dtype=torch.uint8, device="cuda")
        print(
            f"freed {3 * part >> 30} GiB, and got {len(most) >> 30} in {time.monotonic() - start:.2f} s"
        )
    dist.all_reduce(small)
    expect_equal(small.cpu().item(), 2, "the sum that rank 1 has waited for")


if __name__ == "__main__":
    dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
    run_checks(free_and_take_most, dist.destroy_process_group)
