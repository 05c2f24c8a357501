"""The torch.distributed backend "tutti", for CPU tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

__all__ = ["register"]


def register() -> None:
    """Makes `init_process_group("tutti")` work. PyTorch calls this through our entry points."""
    # This runs within every `import torch`, so all else is left until a group is made.
    import torch.distributed as dist

    if dist.is_available() and "tutti" not in dist.Backend.backend_list:
        dist.Backend.register_backend("tutti", _make_group, extended_api=True, devices=["cpu"])


def _make_group(options: Any, backend_options: object) -> ProcessGroup:
    import torch

    # Earlier releases drop a Work's Python side when only C++ holds it, as DDP's reducer does.
    if torch.__version__ < (2, 7):
        raise RuntimeError(f"the tutti backend needs PyTorch 2.7 or later, not {torch.__version__}")
    if backend_options is not None:
        raise ValueError("the tutti backend takes no pg_options")
    from ._group import Group

    return Group(options)
