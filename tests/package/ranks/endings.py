"""A job whose second rank drops out. The first prints the error that it gets."""

import os
import signal
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from job import RANK

how, call = sys.argv[1:]
store = dist.FileStore(f"{how}.store")
dist.init_process_group("tutti", store=store, rank=RANK, world_size=2)
dist.destroy_process_group()
dist.init_process_group("tutti", store=store, rank=RANK, world_size=2)  # among the first's keys
group = dist.new_group(timeout=timedelta(seconds=3)) if how == "stalls" else None

if RANK == 0:
    store.set("ready", "yes")
    try:
        if call == "recv":
            dist.recv(torch.ones(1), 1)
        else:
            dist.barrier(group)
    except RuntimeError as error:
        print(error)
    store.set("over", "yes")
else:
    store.wait(["over" if how == "stalls" else "ready"])
    if how == "raises":
        raise KeyError("planted")
    if how == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
