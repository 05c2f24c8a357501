"""PyTorch's ProcessGroup interface. It only translates, and knows each release's names."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from . import _copies, _reductions
from ._messages import Inbox, Outbox
from ._nccl import Communicator
from ._reductions import Reduction
from ._state import GroupState
from ._work import Work

Tensors = Sequence[Tensor]
Lists = Sequence[Tensors]
Options = Any  # a class for each collective, whose fields differ between releases


def only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(f"tutti: expected a list of one, and it has {len(items)} entries")
    return items[0]


def reduction(opts: Options) -> Reduction:
    return Reduction.of(dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts))


def root(opts: Options) -> int:
    return 0 if opts is None else int(opts.rootRank)


def for_each(comm: Communicator, function: Callable[..., None], *columns: Sequence[Any]) -> None:
    if len({len(column) for column in columns}) > 1:
        raise ValueError("tutti: the lists of inputs and outputs differ in length")
    for row in zip(*columns):
        function(comm, *row)


class Group(dist.ProcessGroup):
    supports_coalescing = supports_splitting = False

    def __init__(self, options: Options) -> None:
        super().__init__(options.group_rank, options.group_size)
        # PyTorch gives no list of ranks for the default group.
        job_ranks = options.global_ranks_in_group or range(options.group_size)
        call = b"new_group" if dist.is_initialized() else b"init_process_group"
        timeout = options.timeout.total_seconds()
        comm = Communicator(options.group_rank, job_ranks, timeout, f"group {options.group_id}")

        self._store: dist.Store = options.store
        self._state = GroupState(options.store, comm, call)
        self._name = self._description = ""
        self._monitored_barriers = 0
        weakref.finalize(self, self._state.abandon)

    def _start(
        self,
        call: bytes,
        opts: Options,
        outputs: Tensors,
        function: Callable[..., None],
        *arguments: object,
    ) -> Work:
        state = self._state
        work = Work(state.lane, list(outputs), state.abort)
        job = partial(work.carry_out, state.comm.run, call, function, *arguments)
        state.lane.submit(job, at_once=not getattr(opts, "asyncOp", True))
        return work

    def allreduce(self, tensors: Tensor | Tensors, opts: Options = None) -> Work:
        tensor = tensors if isinstance(tensors, Tensor) else only(tensors)
        return self._start(
            b"all_reduce", opts, [tensor], _reductions.all_reduce, tensor, reduction(opts)
        )

    def allreduce_coalesced(self, tensors: Tensors, opts: Options = None) -> Work:
        function = partial(_reductions.all_reduce, how=reduction(opts))
        return self._start(
            b"all_reduce_coalesced", opts, tensors, for_each, function, list(tensors)
        )

    def reduce(self, tensors: Tensors, opts: Options = None) -> Work:
        arguments = only(tensors), reduction(opts), root(opts)
        return self._start(b"reduce", opts, tensors, _reductions.reduce, *arguments)

    def reduce_scatter(self, outputs: Tensors, inputs: Lists, opts: Options = None) -> Work:
        arguments = only(outputs), list(only(inputs)), reduction(opts)
        return self._start(b"reduce_scatter", opts, outputs, _reductions.reduce_scatter, *arguments)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Work:
        arguments = output, tensor, reduction(opts)
        return self._start(
            b"reduce_scatter_tensor", opts, [output], _reductions.reduce_scatter_single, *arguments
        )

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options = None
    ) -> Work:
        function = partial(_reductions.reduce_scatter_single, how=reduction(opts))
        return self._start(
            b"reduce_scatter_tensor", opts, outputs, for_each, function, list(outputs), list(inputs)
        )

    def broadcast(self, tensors: Tensors, opts: Options = None) -> Work:
        return self._start(
            b"broadcast", opts, tensors, _copies.broadcast, only(tensors), root(opts)
        )

    def allgather(self, outputs: Lists, inputs: Tensors, opts: Options = None) -> Work:
        parts = list(only(outputs))
        return self._start(b"all_gather", opts, parts, _copies.all_gather, parts, only(inputs))

    def allgather_coalesced(self, outputs: Lists, inputs: Tensors, opts: Options = None) -> Work:
        by_input, every = list(zip(*outputs)), [part for parts in outputs for part in parts]
        return self._start(
            b"all_gather_coalesced",
            opts,
            every,
            for_each,
            _copies.all_gather,
            by_input,
            list(inputs),
        )

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Work:
        return self._start(
            b"all_gather_into_tensor", opts, [output], _copies.all_gather_single, output, tensor
        )

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options = None
    ) -> Work:
        arguments = _copies.all_gather_single, list(outputs), list(inputs)
        return self._start(b"all_gather_into_tensor", opts, outputs, for_each, *arguments)

    def gather(self, outputs: Lists, inputs: Tensors, opts: Options = None) -> Work:
        parts = list(only(outputs or [[]]))
        return self._start(b"gather", opts, parts, _copies.gather, parts, only(inputs), root(opts))

    def gather_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Work:
        return self._start(
            b"gather", opts, [output], _copies.gather_single, output, tensor, root(opts)
        )

    def scatter(self, outputs: Tensors, inputs: Lists, opts: Options = None) -> Work:
        parts = list(only(inputs or [[]]))
        return self._start(
            b"scatter", opts, outputs, _copies.scatter, only(outputs), parts, root(opts)
        )

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Work:
        return self._start(
            b"all_to_all", opts, outputs, _copies.all_to_all, list(outputs), list(inputs)
        )

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_rows: Sequence[int],
        rows: Sequence[int],
        opts: Options = None,
    ) -> Work:
        arguments = output, tensor, list(output_rows), list(rows)
        return self._start(
            b"all_to_all_single", opts, [output], _copies.all_to_all_single, *arguments
        )

    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    gather_into_tensor = gather_single
    alltoall_base = all_to_all_single

    def barrier(self, opts: Options = None) -> Work:
        if opts and opts.timeout > timedelta(0) and not getattr(opts, "asyncOp", True):
            return self._barrier_within(opts.timeout)
        return self._start(b"barrier", opts, [], Communicator.barrier)

    def _barrier_within(self, timeout: timedelta) -> Work:
        state = self._state
        work = Work(state.lane, [], state.abort)
        state.lane.submit(partial(work.carry_out, state.comm.run, b"barrier", Communicator.barrier))
        work.wait(timeout)
        return work

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:
        self._monitored_barriers += 1
        keys = [f"barrier {self._monitored_barriers}/{rank}" for rank in range(self.size())]
        self._state.store.set(keys[self.rank()], b"1")
        try:
            self._barrier_within(timeout)
        except dist.DistBackendError as error:
            absent = [rank for rank, key in enumerate(keys) if not self._state.store.check([key])]
            raise dist.DistBackendError(f"{error}; ranks {absent} missed the barrier") from None

    def _post(self, box: Inbox | Outbox, tensors: Tensors, tag: int) -> Work:
        work = Work(box.lane, list(tensors), self._state.abort)
        box.post(work, only(tensors), tag)
        return work

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._post(self._state.link(Outbox, peer), tensors, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        work = self._post(self._state.link(Inbox, peer), tensors, tag)
        work.source = peer
        return work

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        if self.size() != 2:
            raise NotImplementedError("tutti: among more than two ranks, a receive needs its src")
        return self.recv(tensors, 1 - self.rank(), tag)

    def set_timeout(self, timeout: timedelta) -> None:
        raise NotImplementedError("tutti: a group's timeout is fixed when the group is made")

    def shutdown(self) -> None:
        self._state.finish()

    def abort(self) -> None:
        self._state.abort()

    # The base class would ask its C++ backend for the rest, and this group has none.

    def _get_backend(self, device: torch.device) -> Group:
        if device.type != "cpu":
            raise RuntimeError(f"tutti: this backend is for CPU tensors, not for {device.type}")
        return self

    @property
    def _device_types(self) -> list[torch.device]:
        # While it sets a group up, PyTorch takes any device as proof of a C++ backend.
        return [torch.device("cpu")] if self in dist.distributed_c10d._world.pg_map else []

    def get_group_store(self) -> dist.Store:
        return self._store

    def getBackendName(self) -> str:
        return "tutti"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
        if description != "undefined":
            self._state.comm.rename(f"{description}, group {self._name}")

    _set_group_name, group_name = setGroupName, property(getGroupName)
    _set_group_desc, group_desc = setGroupDesc, property(getGroupDesc)
