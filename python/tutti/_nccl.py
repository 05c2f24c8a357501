"""Tutti's libnccl.so.2 through ctypes, which lets go of the interpreter's lock for each call."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

# Loading PyTorch first matters too: if it links NVIDIA's NCCL, ours would answer to that name.
from torch.distributed import DistBackendError

LONGEST_TIMEOUT = 1_000_000
INT8, UINT8 = range(2)
SUM, PRODUCT, MAX, MIN, AVG = range(5)


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_ubyte * 128)]


def find_library() -> Path:
    """The package is in PREFIX/lib/PYTHON/SITE, unless the install is an editable one."""
    prefixes = [*list(Path(__file__).absolute().parents)[4:5], Path(sys.prefix)]
    places = [prefix / "lib/tutti/libnccl.so.2" for prefix in prefixes]
    for place in places:
        if place.exists():
            return place
    raise ImportError(f"Tutti's library is not at {' or '.join(map(str, places))}")


BUFFERS = [c_void_p, c_void_p, c_size_t, c_int]  # send, receive, count, type
QUEUE = [c_void_p, c_void_p]  # communicator, stream
SIGNATURES: dict[str, list[type]] = {
    "ncclGetUniqueId": [c_void_p],
    "ncclGetLastError": [c_void_p],
    "ncclCommInitRank": [c_void_p, c_int, UniqueId, c_int],
    "ncclCommGetAsyncError": [c_void_p, c_void_p],
    "ncclCommDestroy": [c_void_p],
    "ncclCommAbort": [c_void_p],
    "ncclAllReduce": [*BUFFERS, c_int, *QUEUE],
    "ncclReduce": [*BUFFERS, c_int, c_int, *QUEUE],
    "ncclReduceScatter": [*BUFFERS, c_int, *QUEUE],
    "ncclBroadcast": [*BUFFERS, c_int, *QUEUE],
    "ncclGather": [*BUFFERS, c_int, *QUEUE],
    "ncclScatter": [*BUFFERS, c_int, *QUEUE],
    "ncclAllGather": [*BUFFERS, *QUEUE],
    "ncclSend": [*BUFFERS[1:], c_int, *QUEUE],
    "ncclRecv": [*BUFFERS[1:], c_int, *QUEUE],
}

library = ctypes.CDLL(str(find_library()))
for name, signature in SIGNATURES.items():
    getattr(library, name).argtypes = signature
library.ncclGetLastError.restype = c_char_p

environment_lock = threading.Lock()


@contextmanager
def default_timeout(seconds: float) -> Iterator[None]:
    """A new id or communicator reads its time limit from the environment, and nowhere else."""
    if os.environ.get("TUTTI_TIMEOUT"):
        yield
        return
    with environment_lock:
        os.putenv("TUTTI_TIMEOUT", str(min(math.ceil(seconds), LONGEST_TIMEOUT)))
        try:
            yield
        finally:
            os.unsetenv("TUTTI_TIMEOUT")


class Communicator:
    """One thread at a time may communicate. Any may close it, which ends that thread's call."""

    def __init__(self, rank: int, size: int, title: str) -> None:
        self.rank = rank
        self.size = size
        self.title = title
        self.closed = False
        self._handle: int | None = None
        self._lock = threading.Lock()  # for changes of the two above

    @property
    def joined(self) -> bool:
        return self._handle is not None

    def make_id(self, timeout: float) -> bytes:
        """This timeout limits every rank's join(). The one given there limits the later calls."""
        unique = UniqueId()
        with default_timeout(timeout):
            self._check(library.ncclGetUniqueId(ctypes.byref(unique)))
        return bytes(unique)

    def join(self, unique: bytes, timeout: float) -> None:
        handle = c_void_p()
        # The wait for the peers comes at the group's end, when the environment is free again.
        with self.together(), default_timeout(timeout):
            library.ncclCommInitRank(
                ctypes.byref(handle), self.size, UniqueId.from_buffer_copy(unique), self.rank
            )
        with self._lock:
            self._handle = handle.value
        if self.closed:
            self.close(abort=True)

    def call(self, function: str, *arguments: int | None) -> None:
        if self._handle is None or getattr(library, function)(*arguments, self._handle, None):
            raise self._failure()

    @contextmanager
    def together(self) -> Iterator[None]:
        """The calls inside advance side by side. The block's end has their results and errors."""
        library.ncclGroupStart()
        try:
            yield
        finally:
            result = library.ncclGroupEnd()
        self._check(result)

    def barrier(self) -> None:
        byte = ctypes.c_uint8()
        self.call("ncclAllReduce", ctypes.addressof(byte), ctypes.addressof(byte), 1, UINT8, SUM)

    def require_healthy(self) -> None:
        state = c_int()
        if self._handle is not None:
            library.ncclCommGetAsyncError(self._handle, ctypes.byref(state))
        self._check(self.closed or state.value)

    def close(self, abort: bool) -> None:
        with self._lock:
            handle, self._handle, self.closed = self._handle, None, True
        if handle is not None:
            (library.ncclCommAbort if abort else library.ncclCommDestroy)(handle)

    def _check(self, result: int) -> None:
        if result:
            raise self._failure()

    def _failure(self) -> Exception:
        if self.closed:
            return DistBackendError(f"{self.title}: the group has been destroyed or aborted")
        cause = library.ncclGetLastError(None).decode(errors="replace")
        return DistBackendError(f"{self.title}: {cause}")
