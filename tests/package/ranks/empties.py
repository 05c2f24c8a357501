"""Empty tensors stay off the GPU in a job whose ranks have all initialised CUDA."""

import ctypes
import os

import torch
import torch.distributed as dist
from job import NEXT, PREVIOUS, RANK, RANKS, SIZE, RankTest, main, sample

os.environ["CUDA_DOUBLE_GPUS"] = "1"
driver = ctypes.CDLL("libcuda.so.1")


class Empties(RankTest):
    def tearDown(self):
        self.assertEqual(driver.doubleLiveObjects(), 0)  # contexts among them

    def test_all_to_all(self):
        dist.all_to_all_single(torch.empty(0), torch.empty(0))
        parts = [torch.empty(peer) for peer in RANKS]
        dist.all_to_all(parts, [sample(peer, (RANK,)) for peer in RANKS])
        self.same(torch.cat(parts), torch.cat([sample(RANK, (peer,)) for peer in RANKS]))

    def test_messages_in_and_out_of_turn(self):
        tensors = [sample(0, (0,)), sample(1, (0,)), sample(2)]
        works = [dist.isend(tensor, NEXT, tag=tag) for tag, tensor in enumerate(tensors)]
        for tag in 0, 2, 1:
            dist.recv(got := torch.empty_like(tensors[tag]), PREVIOUS, tag=tag)
            self.same(got, tensors[tag])
        self.assertTrue(all(work.wait() for work in works))

    def test_collectives(self):
        """These reach the library, which returns from an empty one before it picks an engine."""
        empty = torch.empty(0, dtype=torch.int32)
        parts = [empty] * SIZE
        for op in dist.ReduceOp.SUM, dist.ReduceOp.BXOR:
            dist.all_reduce(empty, op)
            dist.reduce(empty, 0, op)
            dist.reduce_scatter(empty, parts, op)
            dist.reduce_scatter_tensor(empty, empty, op)
        dist.broadcast(empty, 0)
        dist.all_gather(parts, empty)
        dist.all_gather_into_tensor(empty, empty)
        dist.gather(empty, None if RANK else parts, 0)
        dist.scatter(empty, None if RANK else parts, 0)
        dist.all_reduce(tensor := torch.ones(1))
        self.assertEqual(tensor.item(), SIZE)


if __name__ == "__main__":
    if driver.cuInit(0):
        raise SystemExit("the driver's double did not start")
    main("__main__")
