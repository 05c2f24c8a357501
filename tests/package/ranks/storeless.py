"""Rank 0 ends early, and takes the job's store with it."""

import os
import time

import torch.distributed as dist
from job import RANK, TIME_LIMIT, RankTest, sample

check = RankTest()
dist.init_process_group("tutti", timeout=TIME_LIMIT)
if RANK == 2:
    dist.send(sample(2), 1)
elif RANK == 1:
    dist.recv(sample(1), 2)
dist.barrier()
if RANK == 0:
    dist.destroy_process_group()
    os._exit(0)

with check.assertRaises(dist.DistNetworkError):
    for _ in range(TIME_LIMIT.seconds * 50):
        dist.group.WORLD.get_group_store().check(["any key"])
        time.sleep(0.02)

if RANK == 2:
    time.sleep(0.1)
    dist.send(sample(7), 1)
else:
    check.assertEqual(dist.recv(tensor := sample(1)), 2)
    check.same(tensor, sample(7))
    check.assertRaisesRegex(dist.DistBackendError, "needs the job's store", dist.send, tensor, 2)
dist.destroy_process_group()
