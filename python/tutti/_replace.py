"""Puts the backend in Gloo's place, for `tutti run --replace-gloo`."""

from __future__ import annotations

import ctypes
import functools
import inspect
from contextvars import ContextVar
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

# What the program calls the backend of the group that is being made.
backend_name = ContextVar("backend_name", default="tutti")


def replacement_for(backend: str) -> str | None:
    """None if the group would not use Gloo for CPU tensors. CUDA tensors keep what they had."""
    backends = dict(c10d.BackendConfig(backend).get_device_backend_map())
    if backends.get("cpu") != "gloo":
        return None

    backends["cpu"] = "tutti"
    if backends.get("cuda") == "gloo" and not torch.cuda.is_available():
        del backends["cuda"]
    return ",".join(f"{device}:{name}" for device, name in backends.items())


@functools.cache
def idle_gloo() -> Any:
    """A Gloo of one rank, which never carries anything."""
    options = dist.ProcessGroupGloo._Options()
    options._devices = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
    gloo = dist.ProcessGroupGloo(dist.HashStore(), 0, 1, options)
    # It is never destroyed, or the exit of a forked child would join threads that it lacks.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(gloo))
    return gloo


def lend_gloo_to(group: dist.ProcessGroup) -> None:
    """If a group's name is "gloo", DDP's logger takes the group's backend of that type, casts it to
    Gloo's C++ class and reads its settings. So there must be a real one. It is registered for the
    meta device, whose calls reach no backend."""
    group._register_backend(torch.device("meta"), group.BackendType.GLOO, idle_gloo())


def replace_gloo() -> None:
    """Every call that makes a group goes through this one function of PyTorch's."""
    make = c10d._new_process_group_helper

    @functools.wraps(make)
    def make_without_gloo(*args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(make).bind(*args, **kwargs)
        asked_for = call.arguments["backend"]
        replacement = replacement_for(asked_for)
        if replacement is None:
            return make(*args, **kwargs)

        call.arguments["backend"] = replacement
        if replacement == "cpu:tutti":
            call.arguments["backend_options"] = None  # Gloo's threads and devices
        token = backend_name.set("gloo")
        try:
            group, store = make(*call.args, **call.kwargs)
        finally:
            backend_name.reset(token)

        # Frameworks compare get_backend() with the name that they asked for.
        if group in c10d._world.pg_map:
            c10d._world.pg_map[group] = (asked_for, store)
        return group, store

    c10d._new_process_group_helper = make_without_gloo
