"""Prints the microseconds of a training step so small that launching its kernels is all its time."""

import os
import time

import torch

LAYERS, WIDTH, STEPS, BATCHES = 16, 64, 25, 40


def main() -> None:
    # The autograd thread and this one take turns, and moving between cores would add noise.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])
    layers = [torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)]
    model = torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.ReLU())))
    optimizer = torch.optim.SGD(model.cuda().parameters(), lr=0.01)
    inputs = torch.randn(WIDTH, WIDTH, device="cuda")

    times = []
    for _ in range(BATCHES):
        start = time.perf_counter()
        for _ in range(STEPS):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            optimizer.step()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / STEPS)
    print(1e6 * min(times))


if __name__ == "__main__":
    main()
