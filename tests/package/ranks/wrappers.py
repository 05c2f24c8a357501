"""Tensors whose values are not simply at their address."""

import time

import torch
import torch.distributed as dist
from job import NEXT, PREVIOUS, RANK, RANKS, SIZE, RankTest, needs_dispatcher, sample
from torch.distributed import _functional_collectives as functional
from tutti._tensors import is_ordinary

TOTAL = sum(sample(rank) for rank in RANKS)


def wrapped(tensor):
    """The ranks' sum, as a tensor-parallel layer returns it: in a wrapper, and maybe unfinished."""
    return functional.all_reduce(tensor, "sum", dist.group.WORLD)


class Transposed(torch.Tensor):
    """It has no storage, and knows one operator."""

    def __new__(cls, inner):
        self = cls._make_wrapper_subclass(cls, inner.T.shape)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args, kwargs=None):
        assert operator is torch.ops.c10d.allreduce_.default
        return args[0], operator([args[0][0].inner], *args[1:], **kwargs)[1]


class Wrappers(RankTest):
    def test_in_place(self):
        for rows in slice(None), slice(1, None):
            for async_op in False, True:
                tensor = wrapped(sample(RANK))[rows]
                if work := dist.all_reduce(tensor, async_op=async_op):
                    work.wait()
                self.same(tensor + 0, TOTAL[rows] * SIZE)

    def test_as_input_and_output(self):
        output = wrapped(torch.zeros(SIZE * 5, 3))
        dist.all_gather_into_tensor(output, wrapped(sample(RANK)))
        self.same(output + 0, TOTAL.repeat(SIZE, 1))

        parts = [wrapped(sample(RANK) * rank) for rank in RANKS]
        dist.scatter(part := wrapped(sample(RANK)), parts if RANK == 0 else None, 0)
        self.same(part + 0, TOTAL * RANK)
        self.same(sum(parts), TOTAL * sum(RANKS))

    def test_messages(self):
        dist.barrier()
        time.sleep(0.1 * (RANK == 0))  # so that the other ranks' sums are unfinished
        source, target = wrapped(sample(RANK).requires_grad_()), wrapped(torch.zeros(5, 3))
        sent = dist.isend(source, NEXT)
        dist.recv(target, PREVIOUS)
        sent.wait()
        self.same(target + 0, TOTAL)

    def test_subclass_with_storage(self):
        dist.all_reduce(tensor := sample(RANK).as_subclass(type("Marked", (torch.Tensor,), {})))
        self.same(tensor, TOTAL)

    @needs_dispatcher
    def test_a_wrapper_sees_the_call_as_an_operator(self):
        dist.all_reduce(tensor := Transposed(sample(RANK)))
        self.same(tensor.inner, TOTAL)

    @needs_dispatcher
    def test_meta_tensors_have_nothing_to_move(self):
        if RANK == 0:
            dist.all_reduce(tensor := torch.ones(3, device="meta"))
            dist.broadcast(tensor, 0, async_op=True).wait()
        dist.all_reduce(tensor := sample(RANK))
        self.same(tensor, TOTAL)

    def test_zeros_that_have_no_storage(self):
        output = torch.ones(SIZE * 5)
        dist.all_gather_into_tensor(output, torch._efficientzerotensor(5))
        self.same(output, torch.zeros(SIZE * 5))

    def test_tensors_of_a_transform_are_refused(self):
        for transform in torch.func.functionalize, torch.func.vmap:
            with self.assertRaisesRegex(ValueError, "no memory of its own"):
                transform(lambda tensor: dist.all_reduce(tensor[1:]))(sample(RANK))

    def test_usual_tensors_take_the_quick_way(self):
        with torch.inference_mode():
            frozen = sample(RANK)
        self.assertTrue(is_ordinary(sample(RANK)) and is_ordinary(frozen))

    def test_freed_storage_is_refused(self):
        tensor = sample(RANK)[1:]
        tensor.untyped_storage().resize_(0)
        parts = [tensor] * SIZE
        for call in [
            lambda: dist.all_reduce(tensor),
            lambda: dist.send(tensor, NEXT),
            lambda: dist.reduce_scatter(tensor, [sample(RANK)[1:]] * SIZE),
            lambda: dist.scatter(sample(RANK)[1:], parts, RANK),
        ]:
            self.assertRaisesRegex(ValueError, "storage has been freed", call)
