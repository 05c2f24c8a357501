"""Tensors as the library needs them: one run of elements, of a type that it knows."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet, _dispatch_keys
from torch._C._functorch import is_functorch_wrapped_tensor

from ._nccl import UINT8

# In the order of ncclDataType_t.
NAMES = """int8 uint8 int32 uint32 int64 uint64 float16 float32 float64 bfloat16 float8_e4m3fn
           float8_e5m2"""
TYPES = {getattr(torch, name): i for i, name in enumerate(NAMES.split())}
# Any other device, layout or wrapping, and a lazy negation, has a dispatch key of its own.
INFERENCE_KEYS = DispatchKeySet(DispatchKey.CPU).add(DispatchKey.AutocastCPU)
AUTOGRAD_KEYS = INFERENCE_KEYS.add(DispatchKey.ADInplaceOrView).add(DispatchKey.AutogradCPU)
ORDINARY_KEYS = {INFERENCE_KEYS.raw_repr(), AUTOGRAD_KEYS.raw_repr()}


def is_wrapper(tensor: Tensor) -> bool:
    """Only PyTorch's operations reach its values, as in the result of a functional collective."""
    return (
        type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__ or tensor._is_zerotensor()
    )


def await_results(tensors: Sequence[Tensor]) -> None:
    """Waits for those that are results of functional collectives, as the dispatcher would. In
    PyTorch 2.7, such a wait does nothing in any thread but the one that started the collective."""
    for tensor in tensors:
        if is_wrapper(tensor) and hasattr(tensor, "trigger_wait"):
            tensor.trigger_wait()


def require_carried(tensor: Tensor) -> None:
    if not tensor.is_cpu:
        raise ValueError(f"tutti: this backend is for CPU tensors, and one is on {tensor.device}")
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        raise ValueError("tutti: sparse, nested and quantized tensors can't be used in this call")
    if is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor):
        raise ValueError("tutti: a tensor inside a torch.func transform has no memory of its own")
    if not tensor.untyped_storage().nbytes() and tensor.numel() and not is_wrapper(tensor):
        raise ValueError("tutti: a tensor's storage has been freed")


def is_plain(tensor: Tensor) -> bool:
    """The library would hand pinned memory to a GPU, and needs all ranks' memory to be alike."""
    return (
        not is_wrapper(tensor)
        and tensor.is_contiguous()
        and tensor.data_ptr() % tensor.element_size() == 0
        and not (tensor.is_conj() or tensor.is_neg())
        and not (torch.cuda.is_initialized() and tensor.is_pinned())
    )


def is_ordinary(tensor: Tensor) -> bool:
    """Most tensors are. It is a quick test for what the two functions above would find, but for
    pinned memory."""
    return (
        type(tensor) is Tensor
        and tensor.dtype in TYPES
        and _dispatch_keys(tensor).raw_repr() in ORDINARY_KEYS
        and tensor.is_contiguous()
        and tensor.data_ptr() % 8 == 0
        and tensor.untyped_storage().nbytes() != 0
    )


def room_for(tensor: Tensor) -> Tensor:
    """The tensor itself, or a plain stand-in to be passed to store() afterwards."""
    if is_ordinary(tensor) and not torch.cuda.is_initialized():
        return tensor
    require_carried(tensor)
    return tensor if is_plain(tensor) else blank(tensor.shape, tensor.dtype)


def contents(tensor: Tensor) -> Tensor:
    """The same, with the tensor's values."""
    buffer = room_for(tensor)
    store(buffer, tensor)
    return buffer


def blank(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")


def store(tensor: Tensor, values: Tensor) -> None:
    """Unseen by autograd, as the library's own writes are, and in whichever thread."""
    if values is tensor:
        return
    # Inference mode refuses a wrapper's views.
    with torch.no_grad() if is_wrapper(tensor) or is_wrapper(values) else torch.inference_mode():
        tensor.data.copy_(values.reshape(tensor.shape))


def overlaps_other_blocks(block: Tensor, whole: Tensor, rank: int) -> bool:
    """Of plain tensors. The library works in place only on the rank's own block of the whole."""
    offset, size = block.data_ptr() - whole.data_ptr(), block.nbytes
    return -size < offset < whole.nbytes and offset != rank * size


def apart_from(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> list[Tensor]:
    """Of plain tensors. It copies the sources that an arrival could overwrite before they are sent.
    Addresses decide, since two storages may have the same memory."""
    spans = sorted((target.data_ptr(), target.nbytes) for target in targets)
    starts = [start for start, _ in spans]
    furthest_ends = [0, *accumulate((start + size for start, size in spans), max)]

    def is_overwritten(source: Tensor) -> bool:
        start = source.data_ptr()
        return furthest_ends[bisect_left(starts, start + source.nbytes)] > start

    return [source.clone() if is_overwritten(source) else source for source in sources]


def extent(tensor: Tensor) -> tuple[int, int]:
    """The count and the type. A type that the library lacks goes as bytes."""
    if tensor.dtype in TYPES:
        return tensor.numel(), TYPES[tensor.dtype]
    return tensor.nbytes, UINT8


def require_blocks(whole: Tensor, count: int, block: Tensor) -> None:
    if whole.dtype != block.dtype or whole.numel() != count * block.numel():
        raise ValueError(
            f"tutti: expected a tensor with {count * block.numel()} elements of {block.dtype}, "
            f"and got {whole.numel()} of {whole.dtype}"
        )


def require_one_each(tensors: Sequence[Tensor], ranks: int) -> None:
    if len(tensors) != ranks:
        raise ValueError(f"tutti: expected a tensor for each of {ranks} ranks, not {len(tensors)}")
