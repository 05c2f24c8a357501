"""What the checks of PyTorch share."""

import os

import torch
import torch.distributed as dist
from support import LOCAL_RANK, OPTIONS, RANKS, expect

DEVICE = torch.device("cpu") if OPTIONS.cpu else torch.device("cuda", LOCAL_RANK)
COUNT = 1003


def start():
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    if OPTIONS.cpu:
        dist.init_process_group("gloo")
        return
    torch.cuda.set_device(LOCAL_RANK)
    dist.init_process_group("nccl", device_id=None if OPTIONS.lazy else DEVICE)


def values(rank, count=COUNT, salt=0):
    """On the host. Whole numbers below 8, so that sums and means are exact in every type."""
    return torch.randint(8, (count,), generator=torch.Generator().manual_seed(100 * salt + rank))


def stacked(count=COUNT, salt=0, ranks=RANKS):
    """Every rank's values, a row each."""
    return torch.stack([values(rank, count, salt) for rank in ranks])


def put(tensor, dtype=torch.float32):
    return tensor.to(dtype, copy=True).to(DEVICE)


def unwritten(count, dtype=torch.float32):
    return put(torch.full((count,), 99), dtype)


def expect_equal(got, wanted, what):
    got = got.cpu().flatten()
    wrong = (got != wanted.flatten().to(got.dtype)).sum().item()
    expect(not wrong, f"{what}: {wrong} of {got.numel()} {got.dtype} values are wrong")
