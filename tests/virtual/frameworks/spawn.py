"""DDP in workers that torch.multiprocessing starts, one for each device that it counts."""

from support import GPUS, expect_equal

import argparse
import os

import torch
import torch.distributed as dist
from ddp import train_and_compare


def work(rank, ranks, hide_others):
    if hide_others:
        os.environ["CUDA_VISIBLE_DEVICES"] = str(rank)
    device = torch.device("cuda", 0 if hide_others else rank)
    torch.cuda.set_device(device)
    expect_equal(torch.cuda.device_count(), 1 if hide_others else ranks, "the worker's devices")

    dist.init_process_group("nccl", rank=rank, world_size=ranks)
    train_and_compare(device)
    dist.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--hide-others", action="store_true", help="each worker sets CUDA_VISIBLE_DEVICES"
    )
    options = parser.parse_args()
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")

    ranks = torch.cuda.device_count()
    expect_equal(ranks, GPUS, "the number of devices")
    torch.multiprocessing.spawn(work, (ranks, options.hide_others), nprocs=ranks)


if __name__ == "__main__":
    main()
