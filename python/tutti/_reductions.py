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
    overlaps_other_blocks,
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
    Kind.PREMUL_SUM: _nccl.PREMUL_SUM,
}
BITWISE = {Kind.BAND: _nccl.AND, Kind.BOR: _nccl.OR, Kind.BXOR: _nccl.XOR}
LOGICAL = {
    **dict.fromkeys([Kind.SUM, Kind.MAX], _nccl.OR),
    **dict.fromkeys([Kind.PRODUCT, Kind.MIN], _nccl.AND),
}
SCALED = (Kind.AVG, Kind.PREMUL_SUM)
# The library has these for host memory only, and without the scaled reductions.
SHORTS = {torch.int16: len(TYPES), torch.uint16: len(TYPES) + 1}
FNUZ = (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)  # which it lacks


class Reduction(NamedTuple):
    kind: ReduceOp.RedOpType
    factor: float = 1  # of PREMUL_SUM, for this rank's input

    @staticmethod
    def of(op: ReduceOp | ReduceOp.RedOpType) -> Reduction:
        kind = getattr(op, "op", op)
        return PLAIN.get(kind) or Reduction(kind, float(op.__getstate__()[1]))


PLAIN = {kind: Reduction(kind) for kind in [*ARITHMETIC, *BITWISE] if kind != Kind.PREMUL_SUM}


def is_integer(dtype: torch.dtype) -> bool:
    return dtype in SHORTS or (dtype in TYPES and not dtype.is_floating_point)


@functools.cache
def native_form(dtype: torch.dtype, kind: ReduceOp.RedOpType) -> tuple[int, int, int] | None:
    """The library's type and operation, and its elements to one of ours, if it has them."""
    if kind in BITWISE:
        has_bits = is_integer(dtype) or dtype == torch.bool
        return (_nccl.UINT8, BITWISE[kind], dtype.itemsize) if has_bits else None
    if dtype in TYPES:
        return TYPES[dtype], ARITHMETIC[kind], 1
    if dtype in SHORTS and kind not in SCALED:
        return SHORTS[dtype], ARITHMETIC[kind], 1
    if dtype == torch.bool and kind in LOGICAL:
        return _nccl.UINT8, LOGICAL[kind], 1
    if dtype.is_complex and kind in (Kind.SUM, *SCALED):
        return TYPES[dtype.to_real()], ARITHMETIC[kind], 2
    return None


def rounded(values: Tensor, dtype: torch.dtype) -> Tensor:
    """The library's fp8 saturates, where PyTorch's conversion would give a NaN."""
    if dtype.itemsize == 1:
        values = values.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return values.to(dtype)


def as_element(factor: float, dtype: torch.dtype) -> Tensor:
    return rounded(torch.tensor([factor], dtype=torch.float64, device="cpu"), dtype)


def scalar_bits(factor: float, dtype: torch.dtype) -> int:
    """As in NCCL, a factor is an element of the tensor's type."""
    if not is_integer(dtype):
        element = as_element(factor, dtype.to_real())
        return int.from_bytes(element.view(torch.uint8).tolist(), "little")
    if factor % 1:
        raise TypeError(f"tutti: PREMUL_SUM of {dtype} needs a whole factor, not {factor}")
    return int(factor) % (1 << 8 * dtype.itemsize)


def combine(
    comm: Communicator, kind: int, output: Tensor, tensor: Tensor, how: Reduction, root: int = 0
) -> None:
    """Runs the library's collective on any type and reduction. Only a root's output changes."""
    comm.require_rank(root)
    source = contents(tensor)
    if output is not tensor:
        require_carried(output)

    if form := native_form(source.dtype, how.kind):
        result = source if output is tensor else room_for(output)
        if kind == _nccl.REDUCE_SCATTER and overlaps_other_blocks(result, source, comm.rank):
            result = blank(output.shape, output.dtype)
        dtype, op, parts = form
        count = result.numel() * parts
        scalar = scalar_bits(how.factor, source.dtype) if op == _nccl.PREMUL_SUM else 0
        comm.launch(kind, source.data_ptr(), result.data_ptr(), count, dtype, op, scalar, root)
    elif source.dtype in (*SHORTS, *FNUZ) and how.kind in ARITHMETIC:
        reduce_wider = reduce_fnuz if source.dtype in FNUZ else reduce_shorts
        result = reduce_wider(comm, kind, output.shape, source.detach(), how, root)
    else:
        raise TypeError(f"tutti: {how.kind.name} is not defined for {source.dtype}")

    if result is not output and (kind != _nccl.REDUCE or comm.rank == root):
        store(output, result)


def reduce_shorts(
    comm: Communicator, kind: int, shape: torch.Size, source: Tensor, how: Reduction, root: int
) -> Tensor:
    """A scaled sum. The low 16 bits of a wider one are those of the wrapped sum."""
    wide = blank(shape, torch.int32)
    factor = scalar_bits(how.factor, source.dtype)
    combine(comm, kind, wide, source.int(), Reduction(Kind.PREMUL_SUM, factor), root)
    total = wide.to(source.dtype)
    return total.int().div(comm.size, rounding_mode="trunc") if how.kind == Kind.AVG else total


def reduce_fnuz(
    comm: Communicator, kind: int, shape: torch.Size, source: Tensor, how: Reduction, root: int
) -> Tensor:
    """As the library reduces its own fp8: in float32, with a factor of the element type."""
    if how.kind in SCALED:
        factor = 1 / comm.size if how.kind == Kind.AVG else how.factor
        how = Reduction(Kind.PREMUL_SUM, as_element(factor, source.dtype).item())
    wide = blank(shape, torch.float32)
    combine(comm, kind, wide, source.float(), how, root)
    return rounded(wide, source.dtype)


def all_reduce(comm: Communicator, tensor: Tensor, how: Reduction) -> None:
    if tensor.is_sparse and tensor.is_cpu:
        all_reduce_sparse(comm, tensor, how)
    else:
        combine(comm, _nccl.ALL_REDUCE, tensor, tensor, how)


def all_reduce_sparse(comm: Communicator, tensor: Tensor, how: Reduction) -> None:
    """For the gradients of sparse embeddings. The ranks agree on the entries that any of them has,
    and then add their values as a dense tensor."""
    if how.kind != Kind.SUM:
        raise TypeError("tutti: sparse tensors can only be summed")
    own = tensor.detach().coalesce()
    counts = blank([comm.size], torch.int64)
    _copies.all_gather_single(comm, counts, own.indices().new_tensor(len(own.values())))
    indices = blank([int(counts.sum()), own.sparse_dim()], torch.int64)
    _copies.all_gather(comm, indices.split(counts.tolist()), own.indices().T)

    values = own.values().new_zeros(len(indices), *own.values().shape[1:])
    values.split(counts.tolist())[comm.rank].copy_(own.values())
    total = torch.sparse_coo_tensor(indices.T, values, own.shape, check_invariants=True).coalesce()
    all_reduce(comm, total.values(), how)
    with torch.inference_mode() if tensor.is_inference() else torch.no_grad():
        tensor.copy_(total)


def reduce(comm: Communicator, tensor: Tensor, how: Reduction, root: int) -> None:
    combine(comm, _nccl.REDUCE, tensor, tensor, how, root)


def reduce_scatter_single(
    comm: Communicator, output: Tensor, tensor: Tensor, how: Reduction
) -> None:
    require_blocks(tensor, comm.size, output)
    combine(comm, _nccl.REDUCE_SCATTER, output, tensor, how)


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
        combine(comm, _nccl.REDUCE, result if root == comm.rank else tensor, tensor, how, root)
    store(output, result)
