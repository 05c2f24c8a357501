"""Every collective, against results worked out by each rank alone."""

import functools

import torch
import torch.distributed as dist
from job import LAST, RANK, RANKS, SIZE, TIME_LIMIT, RankTest, sample, strided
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

    def test_average_of_integers_divides_the_wrapped_sum(self):
        for dtype, value, average in [
            (torch.int8, 100, (300 - 256) // 3),
            (torch.int16, 20_000, -((65536 - 60_000) // 3)),
            (torch.uint16, 30_000, (90_000 - 65536) // 3),
        ]:
            dist.all_reduce(tensor := torch.tensor([value], dtype=dtype), ReduceOp.AVG)
            self.assertEqual(tensor.item(), average, dtype)

    def test_a_scaled_sum_is_rounded_once(self):
        """In each case the first product needs one bit more than its type has."""
        for dtype, first in [
            (torch.float16, 683),
            (torch.bfloat16, 171),
            (torch.float8_e4m3fn, 11),
            (torch.float8_e4m3fnuz, 11),
        ]:
            tensor = torch.tensor([[first, 1 - first, 0][RANK]]).to(dtype)
            dist.all_reduce(tensor, dist._make_nccl_premul_sum(1.5))
            self.assertEqual(tensor.item(), 1.5, dtype)

    def test_each_rank_has_its_own_factor(self):
        for dtype, value in [(torch.int64, 2**55 + 1), (torch.int16, -7), (torch.float64, 0.5)]:
            tensor = torch.tensor([value], dtype=dtype)
            dist.all_reduce(tensor, dist._make_nccl_premul_sum(1.0 - 2 * RANK))
            self.assertEqual(tensor.item(), -3 * value, dtype)

    def test_fp8_saturates_and_rounds_the_reciprocal(self):
        for dtype in FLOAT8:
            largest = torch.finfo(dtype).max
            dist.all_reduce(tensor := torch.tensor([largest, -largest]).to(dtype))
            self.assertEqual(tensor.tolist(), [largest, -largest], dtype)

        for dtype in torch.float8_e4m3fn, torch.float8_e4m3fnuz:
            dist.all_reduce(tensor := torch.tensor([14.0 + RANK // 2]).to(dtype), ReduceOp.AVG)
            self.assertEqual(tensor.item(), 15, dtype)  # 43 * 0.34375, where 43 / 3 gives 14

    def test_sparse_values_are_rounded_once(self):
        tensor = torch.tensor([0, [256, 1, 1][RANK]], dtype=torch.bfloat16).to_sparse()
        dist.all_reduce(tensor)
        self.assertEqual(tensor.to_dense().tolist(), [0, 258])

    def test_lazy_negation(self):
        dist.all_reduce(tensor := torch._neg_view(sample(RANK)), ReduceOp.MAX)
        self.same(tensor.resolve_neg(), -reduced((5, 3), op=ReduceOp.MIN))

    def test_a_blocking_call_keeps_its_place_behind_others(self):
        tensor = sample(RANK)
        works = [dist.all_reduce(tensor, async_op=True) for _ in range(3)]
        dist.all_reduce(tensor)
        self.assertTrue(all(work.is_completed() for work in works))
        self.same(tensor, reduced((5, 3)) * SIZE**3)

    def test_unaligned_elements(self):
        tensor = torch.frombuffer(bytearray(61), dtype=torch.float32, offset=1).view(5, 3)
        dist.all_reduce(tensor.copy_(sample(RANK)))
        self.same(tensor, reduced((5, 3)))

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

    def test_sparse_inference_tensor(self):
        with torch.inference_mode():
            tensor = sample(RANK).to_sparse()
        dist.all_reduce(tensor, async_op=True).get_future().wait()
        self.same(tensor.to_dense(), reduced((5, 3)))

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


class Overlaps(RankTest):
    """An output may share memory with the input, at any place."""

    LENGTH = 1 << 19

    def values(self, rank, blocks=1):
        return torch.arange(self.LENGTH * blocks + 5) * SIZE + rank

    def test_all_gather(self):
        n = self.LENGTH
        for start in 0, 5, RANK * n:
            expected = torch.arange(n) * SIZE + torch.arange(SIZE).view(-1, 1)
            for as_list in False, True:
                whole = torch.zeros(SIZE * n, dtype=torch.int64)
                own = whole[start : start + n].copy_(expected[RANK])
                if as_list:
                    dist.all_gather(list(whole.split(n)), own)
                else:
                    dist.all_gather_into_tensor(whole, own)
                self.assertTrue(torch.equal(whole, expected.flatten()), (start, as_list))

    def test_reduce_scatter(self):
        n = self.LENGTH
        expected = sum(self.values(rank, SIZE) for rank in RANKS)[RANK * n :][:n]
        for start in 0, 5, RANK * n:
            memory = self.values(RANK, SIZE)
            dist.reduce_scatter_tensor(part := memory[start : start + n], memory[:-5])
            self.assertTrue(torch.equal(part, expected), start)

    def test_all_to_all_between_two_storages_of_one_memory(self):
        n, memory = self.LENGTH, self.values(RANK, SIZE)
        output = torch.from_dlpack(memory[5:])
        dist.all_to_all_single(output, memory[:-5])
        expected = [self.values(peer, SIZE)[RANK * n :][:n] for peer in RANKS]
        self.assertTrue(torch.equal(output, torch.cat(expected)))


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

    def test_short_forms(self):
        world, every = dist.group.WORLD, torch.stack([sample(rank) for rank in RANKS])
        world.allreduce(tensor := sample(RANK)).wait()
        self.same(tensor, every.sum(0))
        world.allreduce([tensor := sample(RANK)], ReduceOp.MAX).wait()
        self.same(tensor, every.amax(0))
        world.broadcast(tensor := sample(RANK), root=LAST, timeout=TIME_LIMIT).wait()
        self.same(tensor, every[LAST])
        world.reduce(tensor := sample(RANK), LAST, ReduceOp.MIN).wait()
        self.same(tensor, every.amin(0) if RANK == LAST else every[RANK])
        world.reduce_scatter(tensor, list(every), op=ReduceOp.SUM).wait()
        self.same(tensor, every[RANK] * SIZE)

        world.allgather(list(rows := every * 0), sample(RANK)).wait()
        self.same(rows, every)
        world.gather([] if RANK else list(rows.zero_()), sample(RANK), 0).wait()
        self.same(rows, every)
        world.scatter(tensor, [] if RANK else list(every), 0).wait()
        self.same(tensor, every[RANK])
        world.alltoall_base(rows, every, [], [], TIME_LIMIT).wait()
        self.same(rows, every[RANK].expand_as(rows))
        self.assertTrue(world.barrier(TIME_LIMIT).wait() and world.barrier().wait())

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
        tensor, half = sample(RANK), dist._make_nccl_premul_sum(0.5)
        for cause, call in {
            "one is on meta": lambda: dist.all_gather([tensor] * SIZE, tensor.to("meta")),
            "sparse, nested": lambda: dist.broadcast(tensor.to_sparse(), 0),
            "only be summed": lambda: dist.all_reduce(tensor.to_sparse(), ReduceOp.MAX),
            "BAND is not defined for torch.float32": lambda: dist.all_reduce(tensor, ReduceOp.BAND),
            f"with {SIZE * 15} elements": lambda: dist.all_gather_into_tensor(tensor, tensor),
            f"each of {SIZE} ranks, not 1": lambda: dist.all_gather([tensor], tensor),
            "5 rows can't be split evenly": lambda: dist.all_to_all_single(tensor, tensor),
            "needs a whole factor": lambda: dist.all_reduce(tensor.int(), half),
            "rank 9 is not in": lambda: dist.group.WORLD.reduce(tensor, 9).wait(),
            "no pg_options": lambda: dist.new_group(pg_options=object()),
        }.items():
            with self.assertRaisesRegex((ValueError, TypeError, RuntimeError), cause):
                call()
        dist.all_reduce(tensor)
        self.same(tensor, reduced((5, 3)))
