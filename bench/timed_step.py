"""Times a training step of square layers: `timed_step.py WIDTH [ddp]`.

For each line of its input it runs a batch of steps, and prints the microseconds of one. With `ddp`,
it is the only rank of a job, and all-reduces its gradients in four buckets.
"""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist

LAYERS, STEPS, LIMIT_SECONDS = 16, 10, 300


def main() -> None:
    signal.alarm(LIMIT_SECONDS)
    width = int(sys.argv[1])
    layers = [torch.nn.Linear(width, width) for _ in range(LAYERS)]
    parts = [part for layer in layers for part in (layer, torch.nn.ReLU())]
    model: torch.nn.Module = torch.nn.Sequential(*parts).cuda()
    if "ddp" in sys.argv:
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        bucket_mib = LAYERS // 4 * width * width * 4 / 2**20
        model = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=bucket_mib)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.randn(width, width, device="cuda")

    # The autograd thread and this one take turns, and moving between cores would add noise.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])
    for _ in sys.stdin:
        start = time.perf_counter()
        for _ in range(STEPS):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            optimizer.step()
        torch.cuda.synchronize()
        print("step", 1e6 * (time.perf_counter() - start) / STEPS, flush=True)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
