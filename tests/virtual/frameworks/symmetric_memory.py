"""PyTorch's symmetric memory, in which kernels read, write and wait for other ranks' buffers."""

import training
from support import expect_equal

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symmetric_memory

COUNT = 4096


def values(rank):
    """On the host. Whole numbers, so that their sums are exact."""
    return torch.randint(1000, (COUNT,), generator=torch.Generator().manual_seed(rank)).float()


def expect_values(got, wanted, what):
    expect_equal((got.cpu() != wanted).sum().item(), 0, f"wrong values in {what}")


def main():
    device = training.join_job()
    rank, ranks = dist.get_rank(), dist.get_world_size()
    buffer = symmetric_memory.empty(COUNT, dtype=torch.float32, device=device)
    handle = symmetric_memory.rendezvous(buffer, dist.group.WORLD)
    training.expect_device_for_each_rank(buffer.device)
    expect_equal((handle.rank, handle.world_size), (rank, ranks), "the handle's rank and size")
    expect_equal(handle.multicast_ptr, 0, "the multicast address")
    peers = [handle.get_buffer(peer, (COUNT,), torch.float32) for peer in range(ranks)]

    buffer.copy_(values(rank))
    handle.barrier()
    for peer in range(ranks):
        expect_values(peers[peer], values(peer), f"the buffer of rank {peer}")
    handle.barrier()

    total = torch.ops.symm_mem.one_shot_all_reduce(buffer, "sum", dist.group.WORLD.group_name)
    expect_values(total, sum(values(peer) for peer in range(ranks)), "the sum")
    handle.barrier()

    peers[(rank + 1) % ranks].copy_(-values(rank))
    handle.barrier()
    expect_values(buffer, -values((rank - 1) % ranks), "what the previous rank wrote")

    dist.barrier()
    dist.destroy_process_group()
    print("reads, writes and the sum are exact")


if __name__ == "__main__":
    main()
