"""The ProcessGroup that a program calls.

PyTorch's own passes each call through its dispatcher to a backend, which takes longer than a small
collective does. This one goes straight to the backend, unless the call needs the dispatcher: for a
tracer, for a tensor subclass, or for another device."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ._backend import CAN_BE_REGISTERED, Backend
from ._replace import lend_gloo_to
from ._short_forms import OPTIONS, SHORT_FORMS, is_short
from ._shortcut import FINISHED, try_all_reduce
from ._tensors import await_results, is_wrapper
from ._tracing import hidden_from_dynamo, is_intercepted, is_traced

CPU = torch.device("cpu")


def tensors_in(arguments: Iterable[object]) -> list[Tensor]:
    tensors = []
    for argument in arguments:
        if isinstance(argument, (list, tuple)):
            tensors += tensors_in(argument)
        elif isinstance(argument, Tensor):
            tensors.append(argument)
    return tensors


def are_ordinary(arguments: Iterable[object]) -> bool:
    """The quick way to rule out a tensor subclass and another device."""
    for argument in arguments:
        kind = type(argument)
        if kind is list:
            if not are_ordinary(argument):  # type: ignore[arg-type]
                return False
        elif kind is Tensor:
            if not argument.is_cpu:  # type: ignore[attr-defined]
                return False
        elif kind is not int and kind not in OPTIONS:
            return False
    return True


def routed(name: str, old_name: str | None = None) -> Callable[..., Any]:
    """The method for the backend's call `name`. All releases' dispatchers know `old_name`."""
    short_form = SHORT_FORMS.get(name)

    def method(self: Group, *args: Any, **kwargs: Any) -> Any:
        arguments = (*args, *kwargs.values()) if kwargs else args
        is_usual = not self._has_other_devices and not is_intercepted() and are_ordinary(arguments)
        if not is_usual and self._needs_dispatcher(tensors_in(arguments)):
            return getattr(self._dispatcher, old_name or name)(*args, **kwargs)
        if short_form and is_short(arguments):
            return getattr(self._backend, name)(*short_form(*args, **kwargs))
        return getattr(self._backend, name)(*args, **kwargs)

    return method


@hidden_from_dynamo
class Group(dist.ProcessGroup):
    _has_other_devices = False

    def __init__(self, backend: Backend) -> None:
        place = backend.membership.store, backend.membership.rank, len(backend.membership.job_ranks)
        super().__init__(*place[1:])
        self._backend = backend
        self._dispatcher = dist.ProcessGroup(*place)
        if CAN_BE_REGISTERED:
            for group in self, self._dispatcher:
                group._register_backend(CPU, self.BackendType.CUSTOM, backend)
                group._set_default_backend(self.BackendType.CUSTOM)
            self._dispatcher._set_group_name(self.group_name)

    def _needs_dispatcher(self, tensors: Sequence[Tensor]) -> bool:
        if self._has_other_devices and not all(tensor.is_cpu for tensor in tensors):
            return True
        if CAN_BE_REGISTERED and tensors and all(tensor.is_meta for tensor in tensors):
            return True  # which has no data to move
        if not is_intercepted() and not any(map(is_wrapper, tensors)):
            return False
        if not CAN_BE_REGISTERED and is_traced(tensors):
            raise NotImplementedError(
                f"tutti: PyTorch {torch.__version__} can't trace this call of a backend that is "
                "written in Python; use torch.compile, functional collectives or a later PyTorch"
            )
        if not CAN_BE_REGISTERED:
            await_results(tensors)
        return CAN_BE_REGISTERED

    def allreduce(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 2 and not kwargs and try_all_reduce(self._backend.state, *args):
            return FINISHED
        return self._routed_allreduce(*args, **kwargs)

    _routed_allreduce = routed("allreduce")
    allreduce_coalesced = routed("allreduce_coalesced")
    reduce = routed("reduce")
    reduce_scatter = routed("reduce_scatter")
    reduce_scatter_single = _reduce_scatter_base = routed(
        "reduce_scatter_single", "_reduce_scatter_base"
    )
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced = routed(
        "reduce_scatter_single_coalesced", "reduce_scatter_tensor_coalesced"
    )
    broadcast = routed("broadcast")
    allgather = routed("allgather")
    allgather_coalesced = routed("allgather_coalesced")
    all_gather_single = _allgather_base = routed("all_gather_single", "_allgather_base")
    all_gather_single_coalesced = allgather_into_tensor_coalesced = routed(
        "all_gather_single_coalesced", "allgather_into_tensor_coalesced"
    )
    gather = routed("gather")
    gather_single = gather_into_tensor = routed("gather_single", "gather_into_tensor")
    scatter = routed("scatter")
    alltoall = routed("alltoall")
    all_to_all_single = alltoall_base = routed("all_to_all_single", "alltoall_base")
    barrier = routed("barrier")
    send = routed("send")
    recv = routed("recv")
    recv_anysource = recvAnysource = routed("recv_anysource")

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        self._backend.monitored_barrier(timeout, wait_all_ranks)

    def split_group(self, ranks: Sequence[int], **options: Any) -> Group | None:
        if not all(0 <= rank < self.size() for rank in ranks) or len(set(ranks)) < len(ranks):
            raise ValueError(f"tutti: {ranks} are not different ranks of a group of {self.size()}")
        name = options.get("group_name") or f"{self.group_name}:split:{list(ranks)}"
        store = dist.PrefixStore(f"{name}/", self.get_group_store())
        backend = self._backend.make_part(store, ranks, options.get("timeout"), name)
        if backend is None:
            return None
        backend.describe(options.get("group_desc") or "undefined")
        return Group(backend)

    def set_timeout(self, timeout: timedelta) -> None:
        self._backend.set_timeout(timeout)

    def shutdown(self) -> None:
        self._backend.shutdown()

    def abort(self) -> None:
        self._backend.abort()

    # The base class would ask its C++ backend for the rest, and in earlier releases has none.

    def _get_backend(self, device: torch.device) -> Any:
        if device.type != "cpu":
            raise RuntimeError(f"tutti: this backend is for CPU tensors, not for {device.type}")
        return self._backend

    @property
    def _device_types(self) -> list[torch.device]:
        # While PyTorch sets a group up, a device would make it attach its flight recorder, which
        # sees only the calls that go through the dispatcher.
        return [CPU] if self in dist.distributed_c10d._world.pg_map else []

    def get_group_store(self) -> dist.Store:
        return self._backend.membership.store

    def getBackendName(self) -> str:
        if self._backend.alias == "gloo":
            lend_gloo_to(self)
        return self._backend.alias

    def getGroupName(self) -> str:
        return self._backend.membership.group_name

    def setGroupName(self, name: str) -> None:
        self._backend.membership = self._backend.membership._replace(group_name=name)

    def getGroupDesc(self) -> str:
        return self._backend.description

    def setGroupDesc(self, description: str) -> None:
        self._backend.describe(description)

    _set_group_name, group_name = setGroupName, property(getGroupName)
    _set_group_desc, group_desc = setGroupDesc, property(getGroupDesc)
