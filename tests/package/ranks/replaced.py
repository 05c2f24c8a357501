"""A program that asks for Gloo in each way, under `tutti run --replace-gloo`."""

import os
import sys

import torch
import torch.distributed as dist

for name in "gloo", "GLOO", "cpu:gloo", "cpu:gloo,cuda:gloo":
    if not dist.is_initialized():
        dist.init_process_group(name)
    for group in dist.new_group(backend=name), dist.new_group(), dist.group.WORLD:
        assert group._get_backend(torch.device("cpu")).name() == "tutti"
        assert dist.get_backend(group) in (name.lower(), "gloo")
        assert group.name() == group._get_backend_name() == "gloo"
        dist.all_reduce(tensor := torch.ones(3), group=group)
        assert tensor.tolist() == [dist.get_world_size()] * 3

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
model(tensor * dist.get_rank()).backward()
assert model.module.weight.grad.tolist() == [[1, 1, 1]]  # the mean of 0 and 2
assert model._get_ddp_logging_data()["backend_name"] == "gloo"
assert dist.new_group(backend="tutti").name() == "tutti"

if not (child := os.fork()):
    sys.exit()
assert os.waitpid(child, 0)[1] == 0

dist.monitored_barrier()
if dist.get_rank() == 0:
    print("replaced")
dist.destroy_process_group()
