"""The links that carry sends and receives.

Messages must move independently of collectives and of each other, and a communicator takes one
call at a time. So each sender and receiver get a link of their own at first use: a communicator
of two, with its lane. A message is an envelope and then the data."""

from __future__ import annotations

import ctypes
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor

from ._nccl import RECV, SEND, UINT8, Communicator
from ._tensors import blank, contents
from ._work import Lane, Work

SENDER, RECEIVER = 0, 1
LONGEST_NAP = 0.02


class Envelope(ctypes.Structure):
    _fields_ = [("tag", ctypes.c_int64), ("size", ctypes.c_int64), ("dtype", ctypes.c_char * 32)]


def dtype_name(tensor: Tensor) -> bytes:
    return str(tensor.dtype).encode()


def sender_key(receiver: int, number: int) -> str:
    """The store lists a rank's senders, from 1, for its receives from any source."""
    return f"senders to {receiver}/{number}"


class Link:
    end: int
    call: bytes

    def __init__(self, key_store: dist.Store, group: Communicator, peer: int) -> None:
        group.require_rank(peer)
        ranks = (group.rank, peer) if self.end == SENDER else (peer, group.rank)
        job_ranks = [group.job_ranks[rank] for rank in ranks]
        title = "tutti: link from rank {} to rank {}".format(*job_ranks)
        self.comm = Communicator(self.end, job_ranks, group.timeout, group.name, link_title=title)
        self.lane = Lane(may_idle=True)
        self.peer = peer
        self._key_store = key_store
        self._key = "{}-{}".format(*ranks)
        self._group = group

    def _connect(self) -> None:
        """Joining blocks, so it begins only once both ends are there."""
        if self.comm.joined:
            return
        self._group.require_healthy()
        self.comm.require_healthy()
        try:
            self._meet()
            with self.lane.awaited():
                self.comm.join(self._key_store.get(f"{self._key}/id"), self.call)
        except dist.DistBackendError:
            self.comm.close(abort=True)  # or each queued message would wait as long again
            raise
        except dist.DistNetworkError as error:
            raise dist.DistBackendError(
                f"{self.comm.title}: the first message needs the job's store, which can't be "
                "reached; if rank 0 has ended, let all ranks meet in a barrier before it does"
            ) from error

    def _meet(self) -> None:
        store = self._key_store
        if self.end == SENDER:
            store.set(f"{self._key}/id", self.comm.make_id())
            number = store.add(sender_key(self.peer, 0), 1)
            store.set(sender_key(self.peer, number), str(self._group.rank))
            self._await_key("ready")
        else:
            self._await_key("id")
            store.set(f"{self._key}/ready", b"1")

    def _await_key(self, name: str) -> None:
        """It polls, since a wait in the store would hold up the process's other links."""
        is_set = partial(self._key_store.check, [f"{self._key}/{name}"])
        self._group.wait_for(self.peer, self.call, is_set, LONGEST_NAP)

    def move(self, address: int, size: int) -> None:
        kind = SEND if self.end == SENDER else RECV
        self.comm.launch(kind, address, address, size, UINT8, other=1 - self.end)


class Outbox(Link):
    end, call = SENDER, b"send"

    def post(self, work: Work, tensor: Tensor, tag: int) -> None:
        self.lane.submit(partial(work.carry_out, self._send, tensor, tag))

    def _send(self, tensor: Tensor, tag: int) -> None:
        self._connect()
        source = contents(tensor)
        envelope = Envelope(tag, source.nbytes, dtype_name(source))
        self.move(ctypes.addressof(envelope), ctypes.sizeof(envelope))
        self.move(source.data_ptr(), source.nbytes)


class Inbox(Link):
    end, call = RECEIVER, b"recv"

    # These belong to the mailbox.
    has_sender = False  # as the store's list says
    is_reading = False  # a job that reads one message is queued or running
    error: Exception | None = None

    def read_envelope(self) -> Envelope:
        self._connect()
        envelope = Envelope()
        self.move(ctypes.addressof(envelope), ctypes.sizeof(envelope))
        return envelope

    def read_bytes(self, size: int) -> Tensor:
        data = blank([size], torch.uint8)
        self.move(data.data_ptr(), size)
        return data
