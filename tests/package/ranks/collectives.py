"""Every collective, against results worked out by each rank alone."""

import functools

import torch
import torch.distributed as dist
from job import LAST, RANK, RANKS, SIZE, RankTest, sample, strided
from torch.distributed import ReduceOp


def types(names):
    return [getattr(torch, name) for name in names.split()]


INTEGERS = types("int8 uint8 int16 uint16 int32 uint32 int64 uint64")
REALS = types("float16 bfloat16 float32 float64")
FLOAT8 = types("float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz")
COMPLEX = types("complex64 complex128")
ARITHMETIC = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}
BITWISE = {
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}
REDUCTIONS = [
    *((dtype, op) for dtype in [torch.bool, *INTEGERS, *REALS, *FLOAT8] for op in ARITHMETIC),
    *((dtype, op) for dtype in [torch.bool, *INTEGERS] for op in BITWISE),
    *((dtype, ReduceOp.SUM) for dtype in COMPLEX),
]
ALL_TYPES = [torch.bool, *INTEGERS, *REALS, *FLOAT8, *COMPLEX]


def reduced(shape, dtype=torch.float32, op=ReduceOp.SUM):
    exact = dtype if dtype.is_complex else torch.int64
    inputs = [sample(rank, shape, dtype).to(exact) for rank in RANKS]
    return functools.reduce((ARITHMETIC | BITWISE)[op], inputs).to(dtype)


class Reductions(RankTest):
    def test_every_type_and_operation(self):
        shape = (SIZE, 7)
        for dtype, op in REDUCTIONS:
            expected, note = reduced(shape, dtype, op), f"{dtype} {op}"
            dist.all_reduce(tensor := sample(RANK, shape, dtype), op)
            self.same(tensor, expected, note)
            dist.reduce(tensor := sample(RANK, shape, dtype), LAST, op)
            self.same(tensor, expected if RANK == LAST else sample(RANK, shape, dtype), note)
            part, whole = torch.empty(7, dtype=dtype), sample(RANK, shape, dtype)
            dist.reduce_scatter_tensor(part, whole.flatten(), op)
            self.same(part, expected[RANK], note)
            self.same(whole, sample(RANK, shape, dtype), note)

    def test_sizes_of_each_route(self):
        for shape in [(), (0,), (1,), (3001,), (300_001,)]:
            dist.all_reduce(tensor := sample(RANK, shape))
            self.same(tensor, reduced(shape))

    def test_average_and_factor(self):
        dist.all_reduce(tensor := sample(RANK), ReduceOp.AVG)
        torch.testing.assert_close(tensor, reduced((5, 3)) / SIZE)
        dist.all_reduce(tensor := sample(RANK), dist._make_nccl_premul_sum(0.5))
        self.same(tensor, reduced((5, 3)) / 2)

    def test_average_of_int16_does_not_wrap(self):
        for dtype in torch.int16, torch.uint16:
            largest = torch.tensor([torch.iinfo(dtype).max], dtype=dtype)
            dist.all_reduce(tensor := largest.clone(), ReduceOp.AVG)
            self.same(tensor, largest)

    def test_each_product_is_rounded_to_the_dtype(self):
        """1.5 * 683 is 1024.5, and a half holds only 1024."""
        tensor = torch.tensor([[683, -682, 0][min(RANK, 2)]], dtype=torch.float16)
        dist.all_reduce(tensor, dist._make_nccl_premul_sum(1.5))
        self.assertEqual(tensor.item(), 1024 - 1023)

    def test_strides_may_differ_between_ranks(self):
        tensor = [sample(RANK).T.contiguous().T, strided(sample(RANK)), sample(RANK)][RANK % 3]
        dist.all_reduce(tensor)
        self.same(tensor, reduced((5, 3)))

    def test_parameters_and_inference_tensors(self):
        with torch.inference_mode():
            frozen = strided(sample(RANK))
        for tensor in [frozen, torch.nn.Parameter(strided(sample(RANK)))]:
            dist.all_reduce(tensor, async_op=True).get_future().wait()
            self.same(tensor, reduced((5, 3)))

    def test_sparse(self):
        inputs = [sample(rank) * (rank > 0) for rank in RANKS]
        for dimensions in 1, 2:
            dist.all_reduce(tensor := inputs[RANK].to_sparse(dimensions))
            self.same(tensor.to_dense(), sum(inputs))

    def test_uneven_reduce_scatter(self):
        parts = [sample(RANK, (rank + 1,)) for rank in RANKS]
        dist.reduce_scatter(output := strided(torch.empty(RANK + 1)), parts)
        self.same(output, reduced((RANK + 1,)))
        self.same(parts[RANK], sample(RANK, (RANK + 1,)))

    def test_coalesced(self):
        tensors = [sample(RANK, (n,)) for n in (2, 9)]
        with dist._coalescing_manager():
            for tensor in tensors:
                dist.all_reduce(tensor)
        self.same(torch.cat(tensors), torch.cat([reduced((2,)), reduced((9,))]))

    def test_functional(self):
        from torch.distributed import _functional_collectives as functional

        world, shape = dist.group.WORLD, (SIZE, 2)
        self.same(functional.all_reduce(sample(RANK), "sum", world) + 0, reduced((5, 3)))
        part = functional.reduce_scatter_tensor(sample(RANK, shape), "sum", 0, world) + 0
        self.same(functional.all_gather_tensor(part, 0, world) + 0, reduced(shape))


class Copies(RankTest):
    def each_form(self):
        """Gives makers of a rank's values and of room for them, for each type and two layouts."""
        for dtype, lay in [(dtype, torch.clone) for dtype in ALL_TYPES] + [(torch.int16, strided)]:
            yield (
                lambda rank, shape=(5, 3), dtype=dtype, lay=lay: lay(sample(rank, shape, dtype)),
                lambda shape=(5, 3), dtype=dtype, lay=lay: lay(torch.zeros(shape, dtype=dtype)),
            )

    def all_same(self, got, expected):
        self.assertEqual(len(got), len(expected))
        for pair in zip(got, expected):
            self.same(*pair)

    def test_broadcast(self):
        for values, _ in self.each_form():
            dist.broadcast(tensor := values(RANK), LAST)
            self.same(tensor, values(LAST))

    def test_all_gather(self):
        for values, room in self.each_form():
            dist.all_gather(parts := [room((n, 2)) for n in RANKS], values(RANK, (RANK, 2)))
            self.all_same(parts, [values(rank, (rank, 2)) for rank in RANKS])
            dist.all_gather_into_tensor(whole := room((SIZE * 5, 3)), values(RANK))
            self.all_same(whole.split(5), [values(rank) for rank in RANKS])

    def test_gather_and_scatter(self):
        for values, room in self.each_form():
            parts = [room() for _ in RANKS] if RANK == LAST else None
            dist.gather(values(RANK), parts, LAST)
            self.all_same(parts or [], [values(rank) for rank in RANKS if parts])
            dist.scatter(tensor := room(), parts and parts[::-1], LAST)
            self.same(tensor, values(LAST - RANK))

    def test_all_to_all(self):
        for values, room in self.each_form():
            parts = [room((peer, RANK + 1)) for peer in RANKS]
            dist.all_to_all(parts, [values(peer, (RANK, peer + 1)) for peer in RANKS])
            self.all_same(parts, [values(RANK, (peer, RANK + 1)) for peer in RANKS])
            dist.all_to_all_single(whole := room((SIZE, 4)), values(RANK, (SIZE, 4)))
            self.all_same(whole, [values(peer, (SIZE, 4))[RANK] for peer in RANKS])

    def test_all_to_all_unevenly_and_in_place(self):
        rows = [RANK + peer for peer in RANKS]
        tensor = torch.full((sum(rows), 50_000), RANK)
        dist.all_to_all_single(tensor, tensor, rows, rows)
        self.same(tensor, torch.cat([torch.full((n, 50_000), p) for p, n in enumerate(rows)]))

    def test_lazy_conjugate(self):
        dist.broadcast(tensor := sample(RANK, dtype=torch.complex64), 0)
        whole = torch.empty(SIZE * 5, 3, dtype=tensor.dtype)
        dist.group.WORLD._allgather_base(whole, tensor.conj()).wait()
        self.same(whole[-5:], tensor.conj().resolve_conj())

    def test_objects(self):
        dist.all_gather_object(words := [None] * SIZE, "é" * RANK)
        self.assertEqual(words, ["é" * rank for rank in RANKS])
        dist.broadcast_object_list(box := [{"from": RANK}], LAST)
        self.assertEqual(box, [{"from": LAST}])


class Groups(RankTest):
    def test_subgroups(self):
        members = [0, LAST]
        group = dist.new_group(members)
        if RANK in members:
            self.assertEqual(dist.get_backend(group), "tutti")
            dist.all_reduce(tensor := sample(RANK), group=group)
            self.same(tensor, sample(0) + sample(LAST))
            dist.broadcast(tensor := sample(RANK), LAST, group)
            self.same(tensor, sample(LAST))
        dist.destroy_process_group(group)

    def test_group_of_one(self):
        group, _ = dist.new_subgroups(1)
        dist.all_reduce(tensor := sample(RANK), group=group)
        self.same(tensor, sample(RANK))

    def test_work_does_not_block_its_caller(self):
        other, tensors = dist.new_group(), [sample(RANK) for _ in range(20)]
        if RANK:
            dist.barrier(other)
        works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
        if not RANK:
            self.assertFalse(works[0].is_completed())
            dist.barrier(other)
        dist.barrier()  # behind the others
        self.assertTrue(all(work.is_completed() for work in works))
        self.same(works[-1].get_future().wait()[0], reduced((5, 3)))

    def test_callback_may_wait_for_a_collective(self):
        def again(future):
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

        futures = [
            dist.all_reduce(sample(RANK, (n,)), async_op=True).get_future().then(again)
            for n in range(1, 9)
        ]
        for n, future in enumerate(futures, 1):
            self.same(future.wait(), SIZE * reduced((n,)))

    def test_distributed_tensors(self):
        from torch.distributed import tensor

        mesh = dist.device_mesh.init_device_mesh("cpu", (SIZE,))
        sharded = tensor.distribute_tensor(sample(RANK, (7, 3)), mesh, [tensor.Shard(0)])
        self.same((sharded.T @ sharded).full_tensor(), sample(0, (7, 3)).T @ sample(0, (7, 3)))

    def test_bad_arguments_leave_the_group_usable(self):
        tensor = sample(RANK)
        for cause, call in {
            "one is on meta": lambda: dist.broadcast(tensor.to("meta"), 0),
            "sparse, nested": lambda: dist.broadcast(tensor.to_sparse(), 0),
            "only be summed": lambda: dist.all_reduce(tensor.to_sparse(), ReduceOp.MAX),
            "BAND is not defined for torch.float32": lambda: dist.all_reduce(tensor, ReduceOp.BAND),
            f"with {SIZE * 15} elements": lambda: dist.all_gather_into_tensor(tensor, tensor),
            f"each of {SIZE} ranks, not 1": lambda: dist.all_gather([tensor], tensor),
            "5 rows can't be split evenly": lambda: dist.all_to_all_single(tensor, tensor),
            "no pg_options": lambda: dist.new_group(pg_options=object()),
        }.items():
            with self.assertRaisesRegex((ValueError, TypeError, RuntimeError), cause):
                call()
        dist.all_reduce(tensor)
        self.same(tensor, reduced((5, 3)))
