"""Every call of torch.distributed that communicates."""

import itertools

import torch
import torch.distributed as dist
from support import (
    LAST,
    NEXT,
    OPTIONS,
    PREVIOUS,
    RANK,
    RANKS,
    WORLD,
    check,
    check_if,
    expect,
    gpu_check,
)
from torch.distributed import ReduceOp
from torch_support import COUNT, expect_equal, put, stacked, unwritten, values

REALS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
NUMBERS = [*REALS, torch.int8, torch.uint8, torch.int32, torch.int64]
SOME = [torch.bfloat16, torch.float32, torch.uint8, torch.int64]
REDUCTIONS = {
    ReduceOp.SUM: torch.sum,
    ReduceOp.PRODUCT: torch.prod,
    ReduceOp.MIN: torch.amin,
    ReduceOp.MAX: torch.amax,
    ReduceOp.AVG: torch.mean,
}


def reductions(dtypes, count=COUNT):
    """Yields an operation, this rank's input and the result."""
    for dtype, (op, reduce_rows) in itertools.product(dtypes, REDUCTIONS.items()):
        rows = stacked(count) % 2 + 1 if op == ReduceOp.PRODUCT else stacked(count)
        if dtype.is_floating_point:
            rows = rows.double()
        elif op == ReduceOp.AVG:
            continue
        yield op, put(rows[RANK], dtype), reduce_rows(rows, 0)


@check
def all_reduce():
    for op, tensor, wanted in reductions(NUMBERS):
        dist.all_reduce(tensor, op)
        expect_equal(tensor, wanted, op)


@check
def all_reduce_sizes():
    for count in (1, 7, 65537, 4 << 20):
        rows = stacked(count + 1)
        tensor = put(rows[RANK])
        dist.all_reduce(tensor[1:])
        expect_equal(tensor, torch.cat([rows[RANK, :1], rows.sum(0)[1:]]), count)


@gpu_check
def premul_sum():
    wanted = (stacked() * torch.arange(1, WORLD + 1)[:, None]).sum(0)
    for dtype in (torch.float16, torch.float32, torch.float64):
        for factor in (RANK + 1.0, put(torch.tensor([RANK + 1]), dtype)):
            tensor = put(values(RANK), dtype)
            dist.all_reduce(tensor, dist._make_nccl_premul_sum(factor))
            expect_equal(tensor, wanted, f"a factor of {type(factor)}")


@check
def reduce():
    for index, (op, tensor, wanted) in enumerate(reductions(SOME)):
        dist.reduce(tensor, index % WORLD, op)
        if RANK == index % WORLD:
            expect_equal(tensor, wanted, op)


@check
def reduce_scatter():
    for op, tensor, wanted in reductions(SOME, WORLD * COUNT):
        of_tensor, of_list = unwritten(COUNT, tensor.dtype), unwritten(COUNT, tensor.dtype)
        dist.reduce_scatter_tensor(of_tensor, tensor.clone(), op)
        dist.reduce_scatter(of_list, list(tensor.chunk(WORLD)), op)
        expect_equal(of_tensor, wanted.chunk(WORLD)[RANK], f"{op} of a tensor")
        expect_equal(of_list, wanted.chunk(WORLD)[RANK], f"{op} of a list")


@check
def broadcast():
    for index, dtype in enumerate([*NUMBERS, torch.bool, torch.complex64]):
        tensor = put(values(RANK), dtype)
        dist.broadcast(tensor, index % WORLD)
        expect_equal(tensor, values(index % WORLD), f"from {index % WORLD}")


@check
def all_gather():
    for dtype in SOME:
        whole, pieces = unwritten(WORLD * COUNT, dtype), [unwritten(COUNT, dtype) for _ in RANKS]
        dist.all_gather_into_tensor(whole, put(values(RANK), dtype))
        dist.all_gather(pieces, put(values(RANK), dtype))
        expect_equal(whole, stacked(), "into a tensor")
        expect_equal(torch.cat(pieces), stacked(), "into a list")


@gpu_check
def uneven_lists():
    sizes = [5 + 11 * rank for rank in RANKS]
    pieces, share = [unwritten(size) for size in sizes], unwritten(sizes[RANK])
    dist.all_gather(pieces, put(values(RANK, sizes[RANK])))
    dist.reduce_scatter(share, [put(values(RANK, size)) for size in sizes])
    expect_equal(torch.cat(pieces), torch.cat(list(map(values, RANKS, sizes))), "all_gather")
    expect_equal(share, stacked(sizes[RANK]).sum(0), "reduce_scatter")


@check
def gather_and_scatter():
    for root in (0, LAST):
        pieces = [unwritten(COUNT) for _ in RANKS] if RANK == root else None
        dist.gather(put(values(RANK)), pieces, root)
        if pieces:
            expect_equal(torch.cat(pieces), stacked(), "gather")
        share = unwritten(COUNT)
        dist.scatter(share, list(put(stacked(salt=1))) if RANK == root else None, root)
        expect_equal(share, values(RANK, salt=1), "scatter")


def exchange(size_of):
    """What this rank sends to each rank, and what it should get from each."""
    return (
        [values(RANK, size_of(RANK, peer), salt=peer) for peer in RANKS],
        [values(peer, size_of(peer, RANK), salt=RANK) for peer in RANKS],
    )


@check
def all_to_all():
    sent, wanted = exchange(lambda *_: COUNT)
    for dtype in SOME:
        whole = unwritten(WORLD * COUNT, dtype)
        dist.all_to_all_single(whole, put(torch.cat(sent), dtype))
        expect_equal(whole, torch.cat(wanted), "of a tensor")


@gpu_check
def all_to_all_lists():
    sent, wanted = exchange(lambda source, target: COUNT + source)
    pieces = [unwritten(len(piece)) for piece in wanted]
    dist.all_to_all(pieces, [put(piece) for piece in sent])
    expect_equal(torch.cat(pieces), torch.cat(wanted), "of lists")


@check
def all_to_all_uneven():
    sent, wanted = exchange(lambda source, target: (source + 2 * target) % 3 * 101)
    whole = unwritten(sum(map(len, wanted)))
    dist.all_to_all_single(whole, put(torch.cat(sent)), [*map(len, wanted)], [*map(len, sent)])
    expect_equal(whole, torch.cat(wanted), "with empty pieces")


@check
def asynchronous():
    sums = [put(values(RANK, salt=salt)) for salt in range(16)]
    whole, share, copy = unwritten(WORLD * COUNT), unwritten(COUNT), put(values(RANK))
    works = [dist.all_reduce(tensor, async_op=True) for tensor in sums] + [
        dist.all_gather_into_tensor(whole, put(values(RANK)), async_op=True),
        dist.reduce_scatter_tensor(share, put(values(RANK, WORLD * COUNT)), async_op=True),
        dist.broadcast(copy, LAST, async_op=True),
    ]
    for work in reversed(works):
        work.wait()
    for salt, tensor in enumerate(sums):
        expect_equal(tensor, stacked(salt=salt).sum(0), f"all_reduce {salt}")
    expect_equal(whole, stacked(), "all_gather")
    expect_equal(share, stacked(WORLD * COUNT).sum(0).chunk(WORLD)[RANK], "reduce_scatter")
    expect_equal(copy, values(LAST), "broadcast")


def coalesce(collective, *columns):
    with dist._coalescing_manager(async_ops=True) as manager:
        for arguments in zip(*columns):
            collective(*arguments)
    manager.wait()


@check
def coalesced():
    inputs = [stacked(WORLD * count) for count in (1, 50, COUNT)]
    tensors = [put(rows[RANK]) for rows in inputs]
    wholes = [unwritten(rows.numel()) for rows in inputs]
    shares = [unwritten(len(tensor) // WORLD) for tensor in tensors]
    coalesce(dist.all_gather_into_tensor, wholes, tensors)
    coalesce(dist.reduce_scatter_tensor, shares, tensors)
    coalesce(dist.all_reduce, tensors)
    for rows, whole, share, tensor in zip(inputs, wholes, shares, tensors):
        expect_equal(whole, rows, "all_gather")
        expect_equal(share, rows.sum(0).chunk(WORLD)[RANK], "reduce_scatter")
        expect_equal(tensor, rows.sum(0), "all_reduce")


@check
def barrier():
    store = dist.distributed_c10d._get_default_store()
    store.add("arrivals", 1)
    dist.barrier()
    expect(store.add("arrivals", 0) == WORLD, "this rank left before all had arrived")


def ring(send, receive):
    """Even ranks send first, so that blocking calls can't wait for each other."""
    return [call() for call in ((receive, send) if RANK % 2 else (send, receive))]


@check
def send_and_recv():
    sent, first, second = put(values(RANK)), unwritten(COUNT), unwritten(COUNT)
    ring(lambda: dist.send(sent, NEXT), lambda: dist.recv(first, PREVIOUS))
    for work in ring(lambda: dist.isend(sent, NEXT), lambda: dist.irecv(second, PREVIOUS)):
        work.wait()
    expect_equal(first, values(PREVIOUS), "recv")
    expect_equal(second, values(PREVIOUS), "irecv")


@check
def batch_isend_irecv():
    sent, wanted = exchange(lambda source, target: COUNT + source + 2 * target)
    received = {peer: unwritten(len(wanted[peer])) for peer in RANKS if peer != RANK}
    operations = [dist.P2POp(dist.irecv, tensor, peer) for peer, tensor in received.items()]
    operations += [dist.P2POp(dist.isend, put(sent[peer]), peer) for peer in received]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    for peer, tensor in received.items():
        expect_equal(tensor, wanted[peer], f"from {peer}")


@check
def objects():
    things = [{"rank": rank, "text": "x" * 37 * rank} for rank in RANKS]
    everyone, at_root = [None] * WORLD, None if RANK else [None] * WORLD
    copy, share, received = [things[RANK]], [None], [None]
    dist.all_gather_object(everyone, things[RANK])
    dist.gather_object(things[RANK], at_root, 0)
    dist.broadcast_object_list(copy, LAST)
    dist.scatter_object_list(share, None if RANK else things, 0)
    ring(
        lambda: dist.send_object_list([things[RANK]], NEXT),
        lambda: dist.recv_object_list(received, PREVIOUS),
    )
    expect(everyone == things, "all_gather_object")
    expect(RANK or at_root == things, "gather_object")
    expect(copy == [things[LAST]], "broadcast_object_list")
    expect(share == [things[RANK]], "scatter_object_list")
    expect(received == [things[PREVIOUS]], "recv_object_list")


def use_and_destroy(group, members):
    total, copy, overall = (put(values(RANK)) for _ in range(3))
    if RANK in members:
        dist.all_reduce(total, group=group)
        dist.broadcast(copy, members[-1], group=group)
        expect_equal(total, stacked(ranks=members).sum(0), f"all_reduce in {members}")
        expect_equal(copy, values(members[-1]), f"broadcast in {members}")
        dist.destroy_process_group(group)
    dist.all_reduce(overall)
    expect_equal(overall, stacked().sum(0), f"all_reduce after {members}")


@check
def new_group():
    for members in (list(RANKS[::2]), list(RANKS[1:]), list(RANKS)):
        use_and_destroy(dist.new_group(members), members)


@check_if(not OPTIONS.cpu and not OPTIONS.lazy)
def split_group():
    halves = [list(RANKS[::2]), list(RANKS[1::2])]
    use_and_destroy(dist.split_group(split_ranks=halves), halves[RANK % 2])
