"""The collectives that combine data. Each returns when its result is there."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from . import _copies, _nccl
from ._nccl import Communicator
from ._tensors import (
    TYPES,
    blank,
    contents,
    require_blocks,
    require_carried,
    require_one_each,
    room_for,
    store,
)

Kind = ReduceOp.RedOpType
ARITHMETIC = {
    Kind.SUM: _nccl.SUM,
    Kind.PRODUCT: _nccl.PRODUCT,
    Kind.MAX: _nccl.MAX,
    Kind.MIN: _nccl.MIN,
    Kind.AVG: _nccl.AVG,
}
LOGICAL = {
    **dict.fromkeys([Kind.SUM, Kind.MAX, Kind.BOR], _nccl.MAX),
    **dict.fromkeys([Kind.PRODUCT, Kind.MIN, Kind.BAND], _nccl.MIN),
}
BITWISE = {Kind.BAND: torch.bitwise_and, Kind.BOR: torch.bitwise_or, Kind.BXOR: torch.bitwise_xor}
# Types that the library lacks, and the ones that they are reduced in.
WIDER = {
    **dict.fromkeys([torch.int16, torch.uint16], torch.int32),
    **dict.fromkeys([torch.float8_e4m3fnuz, torch.float8_e5m2fnuz], torch.float32),
}


class Reduction(NamedTuple):
    kind: ReduceOp.RedOpType
    factor: float | Tensor | None = None  # by which this rank's input is multiplied first

    @staticmethod
    def of(op: ReduceOp | ReduceOp.RedOpType) -> Reduction:
        kind = getattr(op, "op", op)
        return PLAIN.get(kind) or Reduction(Kind.SUM, op.__getstate__()[1])


PLAIN = {kind: Reduction(kind) for kind in [*ARITHMETIC, *BITWISE]}


@functools.cache
def native_form(dtype: torch.dtype, kind: ReduceOp.RedOpType) -> tuple[int, int, int] | None:
    """The library's type and operation, and its elements to one of ours, if it has them."""
    if dtype in TYPES and kind in ARITHMETIC:
        return TYPES[dtype], ARITHMETIC[kind], 1
    if dtype == torch.bool and kind in LOGICAL:
        return _nccl.UINT8, LOGICAL[kind], 1
    if dtype.is_complex and kind in (Kind.SUM, Kind.AVG):
        return TYPES[dtype.to_real()], ARITHMETIC[kind], 2
    return None


def combine(
    comm: Communicator, function: str, output: Tensor, tensor: Tensor, how: Reduction, *root: int
) -> None:
    """Runs the library's `function` on any type and reduction. Only a root's output changes."""
    if how.factor is not None:
        tensor = (contents(tensor).detach() * how.factor).to(tensor.dtype)
    source = contents(tensor)
    if output is not tensor:
        require_carried(output)
    if form := native_form(source.dtype, how.kind):
        result = source if output is tensor else room_for(output)
        dtype, op, parts = form
        count = result.numel() * parts
        comm.call(function, source.data_ptr(), result.data_ptr(), count, dtype, op, *root)
    elif how.kind in BITWISE and not (source.is_floating_point() or source.is_complex()):
        result = fold_bits(comm, source, how.kind, output.numel())
    elif how.kind in ARITHMETIC and source.dtype in WIDER:
        result = blank(output.shape, WIDER[source.dtype])
        combine(comm, function, result, source.to(result.dtype), PLAIN[how.kind], *root)
    else:
        raise TypeError(f"tutti: {how.kind.name} is not defined for {source.dtype}")
    if result is not output and (not root or comm.rank in root):
        store(output, result)


def fold_bits(comm: Communicator, source: Tensor, kind: ReduceOp.RedOpType, count: int) -> Tensor:
    """The library has no such loops, so each rank fetches `count` elements of everybody's."""
    mine = source.reshape(-1).view(torch.uint8)
    rows = blank([comm.size, count * source.element_size()], torch.uint8)
    if count == source.numel():
        _copies.all_gather_single(comm, rows, mine)
    else:
        _copies.all_to_all_single(comm, rows, mine, [], [])
    return functools.reduce(BITWISE[kind], rows).view(source.dtype)


def all_reduce(comm: Communicator, tensor: Tensor, how: Reduction) -> None:
    if tensor.is_sparse and tensor.is_cpu:
        all_reduce_sparse(comm, tensor, how)
    else:
        combine(comm, "ncclAllReduce", tensor, tensor, how)


def all_reduce_sparse(comm: Communicator, tensor: Tensor, how: Reduction) -> None:
    """For the gradients of sparse embeddings: every rank fetches all entries, and adds them up."""
    if how.kind != Kind.SUM or how.factor is not None:
        raise TypeError("tutti: sparse tensors can only be summed")
    own = tensor.detach().coalesce()
    counts = blank([comm.size], torch.int64)
    _copies.all_gather_single(comm, counts, own.indices().new_tensor(len(own.values())))

    def joined(entries: Tensor) -> Tensor:
        whole = blank([int(counts.sum()), *entries.shape[1:]], entries.dtype)
        _copies.all_gather(comm, whole.split(counts.tolist()), entries)
        return whole

    indices, values = joined(own.indices().T).T, joined(own.values())
    total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=True)
    with torch.no_grad():
        tensor.copy_(total.coalesce())


def reduce(comm: Communicator, tensor: Tensor, how: Reduction, root: int) -> None:
    combine(comm, "ncclReduce", tensor, tensor, how, root)


def reduce_scatter_single(
    comm: Communicator, output: Tensor, tensor: Tensor, how: Reduction
) -> None:
    require_blocks(tensor, comm.size, output)
    combine(comm, "ncclReduceScatter", output, tensor, how)


def reduce_scatter(
    comm: Communicator, output: Tensor, tensors: Sequence[Tensor], how: Reduction
) -> None:
    """A reduction to each rank needs no copy of the whole, and lets the sizes differ."""
    require_one_each(tensors, comm.size)
    require_carried(output)
    require_blocks(tensors[comm.rank], 1, output)
    # The own part's turn may come while `output` still holds another rank's input.
    result = blank(output.shape, output.dtype)
    for root, tensor in enumerate(tensors):
        combine(comm, "ncclReduce", result if root == comm.rank else tensor, tensor, how, root)
    store(output, result)
