"""Matches a group's receives with its messages.

An inbox is read while some receive could take its next message. A message goes to the oldest
receive with its tag and with its source or none, and is kept if there is no such receive yet.

While a receive from any source is open, all inboxes are read, and the listener opens one for each
new sender. The inboxes that lose the race stay in their reads, and so may fail when their senders
leave. That matters only to a receive that names the sender."""

from __future__ import annotations

import threading
from collections import Counter
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple, TypeVar

import torch.distributed as dist
from torch import Tensor

from ._links import Envelope, Inbox, dtype_name, sender_key
from ._nccl import Communicator
from ._tensors import room_for, store
from ._work import Job, Lane, Work

LISTENER_NAP = 0.02


class Receive(NamedTuple):
    source: int | None
    work: Work
    tensor: Tensor


class Message(NamedTuple):
    source: int
    envelope: Envelope
    data: Tensor


Entry = TypeVar("Entry", Receive, Message)


def take_first(by_tag: dict[int, list[Entry]], tag: int, source: int | None) -> Entry | None:
    entries = by_tag.get(tag, [])
    for i, entry in enumerate(entries):
        if source is None or entry.source in (source, None):
            if len(entries) == 1:
                del by_tag[tag]
            return entries.pop(i)
    return None


class Mailbox:
    def __init__(self, key_store: dist.Store, group: Communicator) -> None:
        self.inboxes: dict[int, Inbox] = {}
        self.listener = Lane(may_idle=True)
        self._key_store = key_store
        self._group = group
        self._senders = 0  # that the listener has found
        self._is_store_gone = False  # so no new sender can come
        self._lock = threading.Lock()  # for the inboxes and their flags, and for all below
        self._receives: dict[int, list[Receive]] = {}  # by tag
        self._messages: dict[int, list[Message]] = {}
        self._open: Counter[int | None] = Counter()  # receives, by source
        self._matched_any = 0  # receives from any source that have found their messages
        self._is_listening = False

    def lane_for(self, source: int | None) -> Lane:
        """Where a receive's time is kept while the program waits for it."""
        return self.listener if source is None else self._inbox(source).lane

    def _inbox(self, peer: int) -> Inbox:
        with self._lock:
            if peer not in self.inboxes:
                self.inboxes[peer] = Inbox(self._key_store, self._group, peer)
            return self.inboxes[peer]

    def post(self, work: Work, tensor: Tensor, source: int | None, tag: int) -> None:
        with self._lock:
            message = take_first(self._messages, tag, source)
            if not message:
                self._receives.setdefault(tag, []).append(Receive(source, work, tensor))
                self._open[source] += 1

        if message:
            work.source = message.source
            work.carry_out(self._unpack, tensor, message)
        elif source is not None:
            self._resume_reading(self.inboxes[source])
        else:
            work.may_run_in_waiter = False  # the listener's job only polls
            for inbox in list(self.inboxes.values()):
                self._resume_reading(inbox)
            self._resume_listening()

    def _take_receive(self, source: int, tag: int) -> Receive | None:
        """The caller holds the lock."""
        receive = take_first(self._receives, tag, source)
        if receive:
            receive.work.source = source
            self._open[receive.source] -= 1
            self._matched_any += receive.source is None
        return receive

    def _withdraw(self, source: int | None) -> list[Receive]:
        with self._lock:
            every = [(tag, each) for tag, entries in self._receives.items() for each in entries]
            self._receives = {}
            for tag, receive in every:
                if receive.source != source:
                    self._receives.setdefault(tag, []).append(receive)
            self._open[source] = 0
        return [receive for _, receive in every if receive.source == source]

    # ---- Reading an inbox ----

    def _resume_reading(self, inbox: Inbox, has_read: bool = False) -> None:
        with self._lock:
            if inbox.is_reading and not has_read:
                return
            has_sender = inbox.has_sender or inbox.comm.joined
            may_serve_any = self._open[None] and has_sender and not inbox.error
            is_wanted = inbox.is_reading = bool(self._open[inbox.peer] or may_serve_any)
        if is_wanted:
            inbox.lane.enqueue(partial(self._read, inbox))

    def _read(self, inbox: Inbox) -> None:
        """Reads one message. A work is completed last, since its callbacks may receive again."""
        receive = None
        try:
            if inbox.error:
                raise inbox.error
            envelope = inbox.read_envelope()
            with self._lock:
                receive = self._take_receive(inbox.peer, envelope.tag)
            if receive:
                # The listener no longer keeps the time of a receive from any source.
                with inbox.lane.awaited() if receive.source is None else nullcontext():
                    deliver = self._read_data(inbox, envelope, receive.tensor)
            else:
                message = Message(inbox.peer, envelope, inbox.read_bytes(envelope.size))
                if receive := self._keep_unless_wanted(message):
                    deliver = partial(self._unpack, receive.tensor, message)
        except BaseException as error:
            self._fail_inbox(inbox, receive, error)
            return

        self._resume_reading(inbox, has_read=True)
        if receive:
            receive.work.carry_out(deliver)

    def _keep_unless_wanted(self, message: Message) -> Receive | None:
        """A receive may have been posted while the message was read."""
        tag = message.envelope.tag
        with self._lock:
            receive = self._take_receive(message.source, tag)
            if not receive:
                self._messages.setdefault(tag, []).append(message)
        return receive

    def _fail_inbox(self, inbox: Inbox, matched: Receive | None, error: BaseException) -> None:
        if isinstance(error, Exception):
            inbox.error = error
        elif inbox.comm.joined:  # Ctrl-C may have come between an envelope and its data
            inbox.error = dist.DistBackendError(f"{inbox.comm.title}: a receive was interrupted")

        receives = filter(None, [matched, *self._withdraw(inbox.peer)])
        self._resume_reading(inbox, has_read=True)
        Work.fail_all([receive.work for receive in receives], error)

    def _read_data(self, inbox: Inbox, envelope: Envelope, tensor: Tensor) -> Job:
        if (envelope.size, envelope.dtype) != (tensor.nbytes, dtype_name(tensor)):
            message = Message(inbox.peer, envelope, inbox.read_bytes(envelope.size))
            return partial(self._unpack, tensor, message)
        target = room_for(tensor)
        inbox.move(target.data_ptr(), envelope.size)
        return partial(store, tensor, target)

    def _unpack(self, tensor: Tensor, message: Message) -> None:
        source, envelope, data = message
        title = self.inboxes[source].comm.title
        if envelope.dtype != dtype_name(tensor):
            sent = envelope.dtype.decode()
            raise dist.DistBackendError(f"{title}: {sent} was sent to a tensor of {tensor.dtype}")
        if len(data) != tensor.nbytes:
            raise dist.DistBackendError(
                f"{title}: {len(data)} bytes were sent to a tensor of {tensor.nbytes}"
            )
        if len(data):
            store(tensor, data.view(tensor.dtype))

    # ---- The listener ----

    def _resume_listening(self, has_listened: bool = False) -> None:
        with self._lock:
            if self._is_listening and not has_listened:
                return
            is_wanted = self._is_listening = self._open[None] > 0
            matched = self._matched_any
        if is_wanted:
            self.listener.enqueue(partial(self._listen, matched))

    def _listen(self, matched: int) -> None:
        """One wait, until one more receive from any source has been matched. The inbox's thread
        completes that receive, so the naps here delay only a sender's first message."""

        def has_come() -> bool:
            try:
                if not self._is_store_gone:
                    self._find_senders()
            except dist.DistNetworkError:
                self._is_store_gone = True
            return self._matched_any != matched

        try:
            if not self._group.wait_for_any(b"recv", has_come, LISTENER_NAP):
                for inbox in list(self.inboxes.values()):
                    inbox.lane.finish()  # they may have left messages behind
                if self._matched_any == matched:
                    raise dist.DistBackendError("tutti: recv: all other ranks have left the group")
        except Exception as error:
            Work.fail_all([receive.work for receive in self._withdraw(None)], error)
        self._resume_listening(has_listened=True)

    def _find_senders(self) -> None:
        while self._senders < self._group.size - (self._group.rank not in self.inboxes):
            key = sender_key(self._group.rank, self._senders + 1)
            if not self._key_store.check([key]):
                return
            inbox = self._inbox(int(self._key_store.get(key)))
            inbox.has_sender = True
            self._senders += 1
            self._resume_reading(inbox)
