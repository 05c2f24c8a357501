"""Groups that have another backend for another device. Gloo stands in for NCCL, with no tensors."""

import unittest

import torch
import torch.distributed as dist
from job import NEXT, PREVIOUS, RANK, RANKS, TIME_LIMIT, RankTest, sample
from training import Model, train
from tutti._backend import Backend

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


class Mixed(RankTest):
    def test_each_device_has_its_backend(self):
        for name in "cpu:tutti,cuda:gloo", "cuda:gloo,cpu:tutti":
            groups_before = len(dist.distributed_c10d._world.pg_map)
            group = dist.new_group(backend=name)
            self.assertIsInstance(group._get_backend(CPU), Backend)
            self.assertIsInstance(group._get_backend(CUDA), dist.ProcessGroupGloo)

            dist.all_reduce(tensor := sample(RANK), group=group)
            self.same(tensor, sum(map(sample, RANKS)))
            sent = dist.isend(sample(RANK), NEXT, group)
            self.assertEqual(dist.recv(tensor, group=group), PREVIOUS)
            self.same(tensor, sample(PREVIOUS))
            sent.wait()
            dist.barrier(group)
            group.monitored_barrier(TIME_LIMIT)

            dist.destroy_process_group(group)
            self.assertEqual(len(dist.distributed_c10d._world.pg_map), groups_before)

    def test_ddp(self):
        group = dist.new_group(backend="cpu:tutti,cuda:gloo")
        model = torch.nn.parallel.DistributedDataParallel(Model(RANK), process_group=group)
        torch.testing.assert_close(train(model), train(Model(0), rows=slice(None)))

    @unittest.skipUnless(hasattr(dist.ProcessGroup, "split_group"), "needs a later PyTorch")
    def test_split(self):
        for name in "tutti", "cpu:tutti,cuda:gloo":
            group = dist.new_group(backend=name)
            part = group.split_group([RANK], timeout=TIME_LIMIT, group_name=f"{name} {RANK}")
            self.assertEqual((part.rank(), part.size()), (0, 1))
            part.allreduce(tensor := sample(RANK)).wait()
            self.same(tensor, sample(RANK))
            part.shutdown()

    def test_split_needs_no_name_but_real_ranks(self):
        world = dist.group.WORLD
        part = world.split_group(list(reversed(RANKS)))
        part.broadcast(tensor := sample(RANK), 0).wait()
        self.same(tensor, sample(RANKS[-1]))
        part.shutdown()
        for ranks in [RANK, -1], [RANK, RANK]:
            self.assertRaisesRegex(ValueError, "not different ranks", world.split_group, ranks)
