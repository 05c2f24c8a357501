"""Send and receive.

Messages must move independently of collectives and of each other, and a communicator takes one
call at a time. So each sender and receiver get a link of their own at first use: a communicator
of two, with its lane. A message is an envelope and then the data. The receiver keeps a message
whose tag nobody has asked for yet."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ._nccl import UINT8, Communicator
from ._tensors import blank, contents, require_carried, room_for, store
from ._work import Lane, Work

SENDER, RECEIVER = 0, 1
LONGEST_NAP = 0.02
Tagged = TypeVar("Tagged", bound=tuple[Any, ...])


class Envelope(ctypes.Structure):
    _fields_ = [("tag", ctypes.c_int64), ("size", ctypes.c_int64), ("dtype", ctypes.c_char * 32)]


def dtype_name(tensor: Tensor) -> bytes:
    return str(tensor.dtype).encode()


class Link:
    end: int
    call: bytes

    def __init__(self, key_store: dist.Store, group: Communicator, peer: int) -> None:
        ranks = (group.rank, peer) if self.end == SENDER else (peer, group.rank)
        job_ranks = [group.job_ranks[rank] for rank in ranks]
        title = "tutti: link from rank {} to rank {}".format(*job_ranks)
        self.comm = Communicator(self.end, job_ranks, group.timeout, group.name, title)
        self.lane = Lane()
        self._key_store = key_store
        self._key = "{}-{}".format(*ranks)
        self._group = group
        self._peer = peer

    def _connect(self) -> None:
        """Joining blocks, so it begins only once both ends are there."""
        if self.comm.joined:
            return
        self._group.require_healthy()
        self.comm.require_healthy()
        try:
            if self.end == SENDER:
                self._key_store.set(f"{self._key}/id", self.comm.make_id())
                self._await_key("ready")
            else:
                self._await_key("id")
                self._key_store.set(f"{self._key}/ready", b"1")
            self.comm.join(self._key_store.get(f"{self._key}/id"), self.call)
        except dist.DistBackendError:
            self.comm.close(abort=True)  # or each queued message would wait as long again
            raise

    def _await_key(self, name: str) -> None:
        """It polls, since a wait in the store would hold up the process's other users of it."""
        is_set = partial(self._key_store.check, [f"{self._key}/{name}"])
        self._group.wait_for(self._peer, self.call, is_set, LONGEST_NAP)

    def _move(self, address: int, size: int) -> None:
        """The library may hand an empty message to a GPU, so its envelope goes alone."""
        if size:
            function = "ncclSend" if self.end == SENDER else "ncclRecv"
            self.comm.call(function, address, size, UINT8, 1 - self.end)


class Outbox(Link):
    end, call = SENDER, b"send"

    def post(self, work: Work, tensor: Tensor, tag: int) -> None:
        require_carried(tensor)
        self.lane.submit(partial(work.carry_out, self._send, tensor, tag))

    def _send(self, tensor: Tensor, tag: int) -> None:
        self._connect()
        source = contents(tensor)
        envelope = Envelope(tag, source.nbytes, dtype_name(source))
        self._move(ctypes.addressof(envelope), ctypes.sizeof(envelope))
        self._move(source.data_ptr(), source.nbytes)


class Inbox(Link):
    """Each receive that has to wait queues one job, and each job completes one such receive."""

    end, call = RECEIVER, b"recv"

    def __init__(self, key_store: dist.Store, group: Communicator, peer: int) -> None:
        super().__init__(key_store, group, peer)
        self._lock = threading.Lock()  # for both lists, which never have a tag in common
        self._receives: list[tuple[int, Work, Tensor]] = []
        self._unclaimed: list[tuple[int, Envelope, Tensor]] = []

    def post(self, work: Work, tensor: Tensor, tag: int) -> None:
        require_carried(tensor)
        with self._lock:
            early = take_first(self._unclaimed, tag)
            if not early:
                self._receives.append((tag, work, tensor))
        if early:
            work.carry_out(self._unpack, tensor, *early[1:])
        else:
            self.lane.submit(self._complete_one)

    def _complete_one(self) -> None:
        try:
            self._connect()
            work, deliver = self._await_match()
        except BaseException as error:
            with self._lock:
                _, work, _ = self._receives.pop(0)
            work.fail(error)
        else:
            work.carry_out(deliver)

    def _await_match(self) -> tuple[Work, Callable[[], None]]:
        while True:
            envelope = Envelope()
            self._move(ctypes.addressof(envelope), ctypes.sizeof(envelope))
            tag = envelope.tag
            with self._lock:
                if receive := take_first(self._receives, tag):
                    return receive[1], partial(self._receive, receive[2], envelope)
            data = self._fetch(envelope.size)
            with self._lock:
                if receive := take_first(self._receives, tag):
                    return receive[1], partial(self._unpack, receive[2], envelope, data)
                self._unclaimed.append((tag, envelope, data))

    def _fetch(self, size: int) -> Tensor:
        data = blank([size], torch.uint8)
        self._move(data.data_ptr(), size)
        return data

    def _receive(self, tensor: Tensor, envelope: Envelope) -> None:
        if (envelope.size, envelope.dtype) != (tensor.nbytes, dtype_name(tensor)):
            return self._unpack(tensor, envelope, self._fetch(envelope.size))
        target = room_for(tensor)
        self._move(target.data_ptr(), envelope.size)
        store(tensor, target)

    def _unpack(self, tensor: Tensor, envelope: Envelope, data: Tensor) -> None:
        if envelope.dtype != dtype_name(tensor):
            sent = envelope.dtype.decode()
            raise dist.DistBackendError(
                f"{self.comm.title}: {sent} was sent to a tensor of {tensor.dtype}"
            )
        if len(data) != tensor.nbytes:
            raise dist.DistBackendError(
                f"{self.comm.title}: {len(data)} bytes were sent to a tensor of {tensor.nbytes}"
            )
        if len(data):
            store(tensor, data.view(tensor.dtype))


def take_first(entries: list[Tagged], tag: int) -> Tagged | None:
    for i, entry in enumerate(entries):
        if entry[0] == tag:
            return entries.pop(i)
    return None
