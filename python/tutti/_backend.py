"""PyTorch's Backend interface, for CPU tensors. It only translates, and has PyTorch's names."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch.autograd import _profiler_enabled

from . import _copies, _reductions
from ._nccl import Communicator
from ._reductions import Reduction
from ._state import GroupState, Membership
from ._tensors import require_carried
from ._tracing import ProfilerEvent, hidden_from_dynamo
from ._work import Lane, Work

Tensors = Sequence[Tensor]
Lists = Sequence[Tensors]
Options = Any  # a class for each collective, whose fields differ between releases

# Whether PyTorch's dispatcher can call a backend that is written in Python. From 2.14 it could, but
# the works that it returned never said that they were complete, or whom they had received from.
CAN_BE_REGISTERED = torch.__version__ >= (2, 16)
Base: Any = c10d.Backend if CAN_BE_REGISTERED else object


def only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(f"tutti: expected a list of one, and it has {len(items)} entries")
    return items[0]


def reduction(opts: Options) -> Reduction:
    return Reduction.of(dist.ReduceOp.SUM if opts is None else opts.reduceOp)


def root(opts: Options) -> int:
    return 0 if opts is None else int(opts.rootRank)


def for_each(comm: Communicator, function: Callable[..., None], *columns: Sequence[Any]) -> None:
    if len({len(column) for column in columns}) > 1:
        raise ValueError("tutti: the lists of inputs and outputs differ in length")
    for row in zip(*columns):
        function(comm, *row)


@hidden_from_dynamo
class Backend(Base):
    supports_coalescing = False
    supports_splitting = True

    def __init__(self, membership: Membership, alias: str, call: bytes) -> None:
        """`alias` is what the program calls the backend."""
        if CAN_BE_REGISTERED:
            super().__init__(membership.rank, len(membership.job_ranks))
        self.membership = membership
        self.description = ""
        self.state = GroupState(membership, call)
        self.alias = alias
        weakref.finalize(self, self.state.abandon)

    def _new_work(self, lane: Lane, event: str, inputs: Tensors, outputs: Tensors) -> Work:
        work = Work(lane, list(outputs), self.state)
        if _profiler_enabled():
            work.event = ProfilerEvent(f"{self.alias}:{event}", inputs)
        return work

    def _start(
        self, call: str, opts: Options, inputs: Tensors, outputs: Tensors, *task: object
    ) -> Work:
        """`task` is a function, and its arguments after the communicator."""
        state = self.state
        work = self._new_work(state.lane, call, inputs, outputs)
        if opts is not None:
            work.limit = opts.timeout.total_seconds()
        run = state.comm.run if work.limit <= 0 else state.allowing(work.limit)(state.comm.run)
        job = partial(work.carry_out, run, call.encode(), *task)
        is_awaited = not getattr(opts, "asyncOp", True)
        state.lane.submit(job, at_once=is_awaited and work.limit <= 0)
        return work

    def allreduce(self, tensors: Tensors, opts: Options = None) -> Work:
        task = _reductions.all_reduce, only(tensors), reduction(opts)
        return self._start("all_reduce", opts, tensors, tensors, *task)

    allreduce_sparse = allreduce

    def allreduce_coalesced(self, tensors: Tensors, opts: Options = None) -> Work:
        task = for_each, partial(_reductions.all_reduce, how=reduction(opts)), list(tensors)
        return self._start("all_reduce_coalesced", opts, tensors, tensors, *task)

    def reduce(self, tensors: Tensors, opts: Options = None) -> Work:
        task = _reductions.reduce, only(tensors), reduction(opts), root(opts)
        return self._start("reduce", opts, tensors, tensors, *task)

    def reduce_scatter(
        self, output_tensors: Tensors, input_tensors: Lists, opts: Options = None
    ) -> Work:
        parts = list(only(input_tensors))
        task = _reductions.reduce_scatter, only(output_tensors), parts, reduction(opts)
        return self._start("reduce_scatter", opts, parts, output_tensors, *task)

    def reduce_scatter_single(
        self, outputTensor: Tensor, inputTensor: Tensor, opts: Options = None
    ) -> Work:
        task = _reductions.reduce_scatter_single, outputTensor, inputTensor, reduction(opts)
        return self._start("reduce_scatter_tensor", opts, [inputTensor], [outputTensor], *task)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options = None
    ) -> Work:
        function = partial(_reductions.reduce_scatter_single, how=reduction(opts))
        task = for_each, function, list(outputs), list(inputs)
        return self._start("reduce_scatter_tensor", opts, inputs, outputs, *task)

    def broadcast(self, tensors: Tensors, opts: Options = None) -> Work:
        task = _copies.broadcast, only(tensors), root(opts)
        return self._start("broadcast", opts, tensors, tensors, *task)

    def allgather(
        self, output_tensors: Lists, input_tensors: Tensors, opts: Options = None
    ) -> Work:
        parts = list(only(output_tensors))
        task = _copies.all_gather, parts, only(input_tensors)
        return self._start("all_gather", opts, input_tensors, parts, *task)

    def allgather_coalesced(
        self, output_lists: Lists, input_list: Tensors, opts: Options = None
    ) -> Work:
        outputs = [part for parts in output_lists for part in parts]
        task = for_each, _copies.all_gather, list(zip(*output_lists)), list(input_list)
        return self._start("all_gather_coalesced", opts, input_list, outputs, *task)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Options = None) -> Work:
        task = _copies.all_gather_single, output, input
        return self._start("all_gather_into_tensor", opts, [input], [output], *task)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options = None
    ) -> Work:
        task = for_each, _copies.all_gather_single, list(outputs), list(inputs)
        return self._start("all_gather_into_tensor", opts, inputs, outputs, *task)

    def gather(self, output_tensors: Lists, input_tensors: Tensors, opts: Options = None) -> Work:
        parts = list(only(output_tensors or [[]]))
        task = _copies.gather, parts, only(input_tensors), root(opts)
        return self._start("gather", opts, input_tensors, parts, *task)

    def gather_single(self, output: Tensor, input: Tensor, opts: Options = None) -> Work:
        task = _copies.gather_single, output, input, root(opts)
        return self._start("gather", opts, [input], [output], *task)

    def scatter(self, output_tensors: Tensors, input_tensors: Lists, opts: Options = None) -> Work:
        parts = list(only(input_tensors or [[]]))
        task = _copies.scatter, only(output_tensors), parts, root(opts)
        return self._start("scatter", opts, parts, output_tensors, *task)

    def alltoall(
        self, output_tensors: Tensors, input_tensors: Tensors, opts: Options = None
    ) -> Work:
        task = _copies.all_to_all, list(output_tensors), list(input_tensors)
        return self._start("all_to_all", opts, input_tensors, output_tensors, *task)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Options = None,
    ) -> Work:
        splits = list(output_split_sizes), list(input_split_sizes)
        task = _copies.all_to_all_single, output, input, *splits
        return self._start("all_to_all_single", opts, [input], [output], *task)

    def barrier(self, opts: Options = None) -> Work:
        return self._start("barrier", opts, [], [], Communicator.barrier)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        limit = getattr(timeout, "timeout", timeout)  # the dispatcher passes options
        if limit is None or limit < timedelta(0):
            limit = self.membership.timeout
        self.state.monitored_barrier(limit, wait_all_ranks)

    def send(self, tensors: Tensors, dstRank: int, tag: int = 0) -> Work:
        require_carried(tensor := only(tensors))
        # These become keys, and a tensor of one integer is not the same key as that integer.
        peer, tag = operator.index(dstRank), operator.index(tag)
        outbox = self.state.outbox(peer)
        work = self._new_work(outbox.lane, "send", tensors, tensors)
        outbox.post(work, tensor, tag)
        return work

    def recv(self, tensors: Tensors, srcRank: int, tag: int = 0) -> Work:
        return self._receive("recv", tensors, operator.index(srcRank), tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        # With the only peer named, a deadlock can be found.
        comm = self.state.comm
        source = 1 - comm.rank if comm.size == 2 else None
        return self._receive("recvAnySource", tensors, source, tag)

    def _receive(self, event: str, tensors: Tensors, source: int | None, tag: int) -> Work:
        require_carried(tensor := only(tensors))
        mailbox, tag = self.state.mailbox, operator.index(tag)
        work = self._new_work(mailbox.lane_for(source), event, tensors, tensors)
        mailbox.post(work, tensor, source, tag)
        return work

    def make_part(
        self, store: dist.Store, ranks: Sequence[int], timeout: timedelta | None, group_name: str
    ) -> Backend | None:
        """The backend of a new group of these ranks of ours, if this rank is among them."""
        own = self.membership
        if own.rank not in ranks:
            return None
        job_ranks = [own.job_ranks[rank] for rank in ranks]
        part = Membership(
            store, ranks.index(own.rank), job_ranks, timeout or own.timeout, group_name
        )
        return Backend(part, self.alias, b"split_group")

    def split(self, store: dist.Store, ranks: Sequence[int], opts: Options) -> Backend | None:
        return self.make_part(store, ranks, opts._timeout, opts.group_name)

    @property
    def options(self) -> Options:
        return c10d.Backend.Options(self.name(), self.membership.timeout)

    def describe(self, description: str) -> None:
        self.description = description
        if description != "undefined":
            self.state.comm.rename(f"{description}, group {self.membership.group_name}")

    def set_timeout(self, timeout: timedelta) -> None:
        self.membership = self.membership._replace(timeout=timeout)
        self.state.set_timeout(timeout.total_seconds())

    def shutdown(self) -> None:
        self.state.finish()

    def abort(self) -> None:
        self.state.abort()

    def name(self) -> str:
        """Never the alias: PyTorch casts a backend that is named "gloo" to Gloo's C++ class."""
        return "tutti"

    getBackendName = _get_backend_name = name
