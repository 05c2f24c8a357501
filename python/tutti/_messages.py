"""Send and receive.

Messages must move independently of collectives and of each other, and a communicator takes one
call at a time. So each sender and receiver get a link of their own at first use: a communicator
of two, with its lane. A message is an envelope and then the data. The receiver keeps a message
whose tag nobody has asked for yet."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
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
Envelope = ctypes.c_int64 * 2  # a message's tag and size
Tagged = TypeVar("Tagged", bound=tuple[Any, ...])


@dataclass(frozen=True)
class Rendezvous:
    """Where the two ends of a link find each other."""

    store: dist.Store
    timeout: float
    require_healthy: Callable[[], None]  # raises if the whole group has failed


class Link:
    end: int

    def __init__(self, rendezvous: Rendezvous, rank: int, peer: int) -> None:
        sender, receiver = (rank, peer) if self.end == SENDER else (peer, rank)
        self.comm = Communicator(self.end, 2, f"tutti: link from rank {sender} to rank {receiver}")
        self.lane = Lane()
        self._rendezvous = rendezvous
        self._key = f"{sender}-{receiver}"

    def _connect(self) -> None:
        """Joining blocks, so it begins only once both ends are there."""
        if self.comm.joined:
            return
        shelf, timeout = self._rendezvous.store, self._rendezvous.timeout
        self._require_healthy()
        if self.end == SENDER:
            shelf.set(f"{self._key}/id", self.comm.make_id(timeout))
            self._await_key("ready")
        else:
            self._await_key("id")
            shelf.set(f"{self._key}/ready", b"1")
        try:
            self.comm.join(shelf.get(f"{self._key}/id"), timeout)
        except dist.DistBackendError:
            self.comm.close(abort=True)  # or each queued message would wait as long again
            raise

    def _require_healthy(self) -> None:
        self._rendezvous.require_healthy()
        self.comm.require_healthy()

    def _await_key(self, name: str) -> None:
        """It polls, since a wait in the store would hold up the process's other users of it."""
        start = time.monotonic()
        while not self._rendezvous.store.check([f"{self._key}/{name}"]):
            self._require_healthy()
            waited = time.monotonic() - start
            if waited > self._rendezvous.timeout:
                self.comm.close(abort=True)
                missing = "receive" if self.end == SENDER else "send"
                raise dist.DistBackendError(f"{self.comm.title}: no {missing} in {waited:.0f} s")
            time.sleep(min(waited / 4, LONGEST_NAP))

    def _move(self, address: int, size: int) -> None:
        """The library may hand an empty message to a GPU, so its envelope goes alone."""
        if size:
            function = "ncclSend" if self.end == SENDER else "ncclRecv"
            self.comm.call(function, address, size, UINT8, 1 - self.end)


class Outbox(Link):
    end = SENDER

    def post(self, work: Work, tensor: Tensor, tag: int) -> None:
        require_carried(tensor)
        self.lane.submit(partial(work.carry_out, self._send, tensor, tag))

    def _send(self, tensor: Tensor, tag: int) -> None:
        self._connect()
        source = contents(tensor)
        envelope = Envelope(tag, source.nbytes)
        self._move(ctypes.addressof(envelope), ctypes.sizeof(envelope))
        self._move(source.data_ptr(), source.nbytes)


class Inbox(Link):
    """Each receive that has to wait queues one job, and each job completes one such receive."""

    end = RECEIVER

    def __init__(self, rendezvous: Rendezvous, rank: int, peer: int) -> None:
        super().__init__(rendezvous, rank, peer)
        self._lock = threading.Lock()  # for both lists, which never have a tag in common
        self._receives: list[tuple[int, Work, Tensor]] = []
        self._unclaimed: list[tuple[int, Tensor]] = []

    def post(self, work: Work, tensor: Tensor, tag: int) -> None:
        require_carried(tensor)
        with self._lock:
            early = take_first(self._unclaimed, tag)
            if not early:
                self._receives.append((tag, work, tensor))
        if early:
            work.carry_out(self._unpack, tensor, early[1])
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
            tag, size = envelope
            with self._lock:
                if receive := take_first(self._receives, tag):
                    return receive[1], partial(self._receive, receive[2], size)
            data = self._fetch(size)
            with self._lock:
                if receive := take_first(self._receives, tag):
                    return receive[1], partial(self._unpack, receive[2], data)
                self._unclaimed.append((tag, data))

    def _fetch(self, size: int) -> Tensor:
        data = blank([size], torch.uint8)
        self._move(data.data_ptr(), size)
        return data

    def _receive(self, tensor: Tensor, size: int) -> None:
        if size != tensor.nbytes:
            return self._unpack(tensor, self._fetch(size))
        target = room_for(tensor)
        self._move(target.data_ptr(), size)
        store(tensor, target)

    def _unpack(self, tensor: Tensor, data: Tensor) -> None:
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
