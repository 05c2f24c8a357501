"""Tutti's libnccl.so.2 through ctypes, which lets go of the interpreter's lock for each call."""

from __future__ import annotations

import ctypes
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

# Loading PyTorch first matters too: if it links NVIDIA's NCCL, ours would answer to that name.
from torch.distributed import DistBackendError

LONGEST_TIMEOUT = 1_000_000_000  # in seconds; as nanoseconds it fits 64 bits
INT8, UINT8 = range(2)
SUM, PRODUCT, MAX, MIN, AVG = range(5)


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_ubyte * 128)]


class GroupInfo(ctypes.Structure):
    """The struct tutti_backend_group of src/api/nccl/backend.h."""

    _fields_ = [
        ("rank", c_int32),
        ("size", c_int32),
        ("job_ranks", POINTER(c_int32)),
        ("timeout_seconds", c_int64),
        ("name", c_char_p),
    ]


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
    "tuttiBackendInit": [c_void_p, c_char_p, c_void_p, c_char_p],
    "tuttiBackendSetName": [c_void_p, c_char_p],
    "tuttiBackendSetCall": [c_void_p, c_char_p],
    "tuttiBackendBarrier": [c_void_p],
    "tuttiBackendMarkThread": [c_void_p],
    "tuttiBackendWaitBegin": [c_void_p, c_void_p, c_void_p, c_char_p, c_int],
    "tuttiBackendWaitCheck": [c_void_p],
    "tuttiBackendWaitEnd": [c_void_p],
}

library = ctypes.CDLL(str(find_library()))
for name, signature in SIGNATURES.items():
    getattr(library, name).argtypes = signature
library.ncclGetLastError.restype = c_char_p


class Communicator:
    """One thread at a time may communicate. Any may close it, which ends that thread's call."""

    def __init__(
        self, rank: int, job_ranks: Sequence[int], timeout: float, name: str, title: str = "tutti"
    ) -> None:
        self.rank = rank
        self.size = len(job_ranks)
        self.job_ranks = job_ranks
        self.timeout = timeout
        self.name = name
        self.title = title
        self.closed = False
        self._handle: int | None = None
        self._waits: list[c_void_p] = []
        # For changes of the three above. A signal handler may close the group within a wait.
        self._lock = threading.RLock()
        self._call = b""  # the library points to it

    @property
    def joined(self) -> bool:
        return self._handle is not None

    def _describe(self) -> GroupInfo:
        job_ranks = (c_int32 * self.size)(*self.job_ranks)
        seconds = min(math.ceil(self.timeout), LONGEST_TIMEOUT)
        return GroupInfo(self.rank, self.size, job_ranks, seconds, self.name.encode())

    def make_id(self) -> bytes:
        unique = UniqueId()
        self._check(library.ncclGetUniqueId(byref(unique)))
        return bytes(unique)

    def join(self, unique: bytes, call: bytes) -> None:
        handle, info = c_void_p(), self._describe()
        id_bytes = bytes(UniqueId.from_buffer_copy(unique))
        self._check(library.tuttiBackendInit(byref(handle), id_bytes, byref(info), call))
        with self._lock:
            self._handle = handle.value
        if self.closed:
            self.close(abort=True)
        self._set_call(call)

    def rename(self, name: str) -> None:
        self.name = name
        if self._handle is not None:
            library.tuttiBackendSetName(self._handle, name.encode())

    def _set_call(self, call: bytes) -> None:
        if self._handle is not None:
            library.tuttiBackendSetCall(self._handle, call)
            self._call = call

    def run(self, call: bytes, function: Callable[..., None], *arguments: object) -> None:
        """Reports name the program's `call` for the operations that `function` makes."""
        if call != self._call:
            self._set_call(call)
        function(self, *arguments)

    def wait_for(
        self, peer: int, call: bytes, has_come: Callable[[], bool], longest_nap: float
    ) -> None:
        """Polls for something outside the library, which reports the wait and times it out."""
        wait, info, start = c_void_p(), self._describe(), time.monotonic()
        try:
            with self._lock:
                self._check(self.closed)
                self._waits.append(wait)
                self._check(
                    library.tuttiBackendWaitBegin(
                        byref(wait), self._handle, byref(info), call, peer
                    )
                )
            while not has_come():
                self.require_healthy()
                with self._lock:
                    self._check(library.tuttiBackendWaitCheck(byref(wait)))
                time.sleep(min((time.monotonic() - start) / 4, longest_nap))
        finally:
            with self._lock:
                library.tuttiBackendWaitEnd(byref(wait))
                self._waits = [other for other in self._waits if other is not wait]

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
        if self._handle is None or library.tuttiBackendBarrier(self._handle):
            raise self._failure()

    def require_healthy(self) -> None:
        state = c_int()
        if self._handle is not None:
            library.ncclCommGetAsyncError(self._handle, byref(state))
        self._check(self.closed or state.value)

    def close(self, abort: bool) -> None:
        with self._lock:
            handle, self._handle, self.closed = self._handle, None, True
            for wait in self._waits:
                library.tuttiBackendWaitEnd(byref(wait))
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
