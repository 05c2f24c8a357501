"""The collectives that only move data. Each returns when its result is there."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from torch import Tensor

from ._nccl import INT8, UINT8, Communicator
from ._tensors import (
    apart_from,
    blank,
    contents,
    extent,
    overlaps_other_blocks,
    require_blocks,
    require_carried,
    require_one_each,
    room_for,
    store,
)

TOKEN_OUT, TOKEN_IN = ctypes.c_int8(), ctypes.c_int8()  # nobody looks at their values


def broadcast(comm: Communicator, tensor: Tensor, root: int) -> None:
    buffer = contents(tensor) if comm.rank == root else room_for(tensor)
    comm.call("ncclBroadcast", buffer.data_ptr(), buffer.data_ptr(), *extent(buffer), root)
    if comm.rank != root:
        store(tensor, buffer)


def all_gather_single(comm: Communicator, output: Tensor, tensor: Tensor) -> None:
    require_blocks(output, comm.size, tensor)
    source, target = contents(tensor), room_for(output)
    if overlaps_other_blocks(source, target, comm.rank):
        source = source.clone()
    comm.call("ncclAllGather", source.data_ptr(), target.data_ptr(), *extent(source))
    store(output, target)


def all_gather(comm: Communicator, outputs: Sequence[Tensor], tensor: Tensor) -> None:
    """A broadcast from each rank needs no copy of the whole, and lets the sizes differ."""
    require_one_each(outputs, comm.size)
    require_blocks(outputs[comm.rank], 1, tensor)
    source, targets = contents(tensor), [room_for(output) for output in outputs]
    is_in_place = source.data_ptr() == targets[comm.rank].data_ptr()
    written = targets[: comm.rank] + targets[comm.rank + 1 :] if is_in_place else targets
    [source] = apart_from([source], written)
    with comm.together():
        for root, target in enumerate(targets):
            comm.call("ncclBroadcast", source.data_ptr(), target.data_ptr(), *extent(target), root)
    for output, target in zip(outputs, targets):
        store(output, target)


def gather_single(comm: Communicator, output: Tensor, tensor: Tensor, root: int) -> None:
    if comm.rank == root:
        require_blocks(output, comm.size, tensor)
    source, target = contents(tensor), room_for(output)
    if overlaps_other_blocks(source, target, comm.rank):
        source = source.clone()
    comm.call("ncclGather", source.data_ptr(), target.data_ptr(), *extent(source), root)
    if comm.rank == root:
        store(output, target)


def rows_for(comm: Communicator, parts: Sequence[Tensor], like: Tensor, root: int) -> Tensor:
    """Room for the root's list of tensors in one piece. The other ranks have no list."""
    if comm.rank == root:
        require_one_each(parts, comm.size)
    for part in parts:
        require_carried(part)
        require_blocks(part, 1, like)
    return blank([len(parts), like.numel()], like.dtype)


def gather(comm: Communicator, outputs: Sequence[Tensor], tensor: Tensor, root: int) -> None:
    rows = rows_for(comm, outputs, tensor, root)
    gather_single(comm, rows, tensor, root)
    for output, row in zip(outputs, rows):
        store(output, row)


def scatter(comm: Communicator, output: Tensor, tensors: Sequence[Tensor], root: int) -> None:
    rows, target = rows_for(comm, tensors, output, root), room_for(output)
    for row, tensor in zip(rows, tensors):
        store(row, tensor)
    comm.call("ncclScatter", rows.data_ptr(), target.data_ptr(), *extent(target), root)
    store(output, target)


def as_message(part: Tensor, token: ctypes.c_int8) -> tuple[int, int, int]:
    """The address, count and type. The library may hand an empty message to a GPU, and leaving it
    out would let a peer that expects data take the next call's. So a token goes in its place, in a
    type that data never has."""
    count, dtype = extent(part)
    if not count:
        return ctypes.addressof(token), 1, INT8
    return part.data_ptr(), count, UINT8 if dtype == INT8 else dtype


def all_to_all(comm: Communicator, outputs: Sequence[Tensor], tensors: Sequence[Tensor]) -> None:
    require_one_each(outputs, comm.size)
    require_one_each(tensors, comm.size)
    targets = [room_for(output) for output in outputs]
    sources = apart_from([contents(tensor) for tensor in tensors], targets)
    with comm.together():
        for peer, (source, target) in enumerate(zip(sources, targets)):
            comm.call("ncclSend", *as_message(source, TOKEN_OUT), peer)
            comm.call("ncclRecv", *as_message(target, TOKEN_IN), peer)
    for output, target in zip(outputs, targets):
        store(output, target)


def split_rows(tensor: Tensor, rows: Sequence[int], ranks: int) -> Sequence[Tensor]:
    length = len(tensor)
    parts = list(rows) or [length // ranks] * ranks
    if len(parts) != ranks or sum(parts) != length or min(parts) < 0:
        how = f"as {parts}" if rows else "evenly"
        raise ValueError(f"tutti: {length} rows can't be split {how} among {ranks} ranks")
    return tensor.detach().split(parts)


def all_to_all_single(
    comm: Communicator, output: Tensor, tensor: Tensor, output_rows: list[int], rows: list[int]
) -> None:
    """No rank knows whether the others split evenly, so even parts too go as messages."""
    target = room_for(output)
    sources = split_rows(contents(tensor), rows, comm.size)
    all_to_all(comm, split_rows(target, output_rows, comm.size), sources)
    store(output, target)
