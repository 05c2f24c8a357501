"""What one rank of a group owns: its communicators and their lanes, from joining to the end."""

from __future__ import annotations

import hashlib
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch.distributed as dist

from ._links import Link, Outbox
from ._mailbox import Mailbox
from ._nccl import Communicator
from ._work import Lane, Work

LONGEST_NAP = 0.25  # every rank polls the store


class Membership(NamedTuple):
    store: dist.Store
    rank: int
    job_ranks: Sequence[int]
    timeout: timedelta
    group_name: str


_connections: WeakKeyDictionary[dist.Store, dist.Store] = WeakKeyDictionary()


def own_connection(store: dist.Store) -> dist.Store:
    """A TCPStore serves one thread at a time, so a program that waits in it would hold up its own
    messages. All groups share one more connection, for as long as any holds `store`."""
    if not isinstance(store, dist.TCPStore):
        return store
    if store not in _connections:
        _connections[store] = dist.TCPStore(
            store.host, store.port, timeout=store.timeout, wait_for_workers=False
        )
    return _connections[store]


class GroupState:
    def __init__(self, membership: Membership, call: bytes) -> None:
        store, rank, job_ranks, timeout, name = membership
        self.comm = Communicator(rank, job_ranks, timeout.total_seconds(), f"group {name}")
        self.lane = Lane()
        self._process = os.getpid()
        self._outboxes: dict[int, Outbox] = {}
        self._lock = threading.Lock()  # for adding to _outboxes
        self._monitored_barriers = 0
        self._timeout = self.comm.timeout  # the group's own, or 0 for none
        self._allowances: list[float] = []  # the timeouts of calls and waits that are under way
        self._timeout_lock = threading.RLock()  # for the two above
        # The group's join keeps the store's process there while this connects.
        self._root_store = getattr(store, "_underlying_non_prefix_store", store)
        connection = own_connection(self._root_store)
        unique = self._join(store, call)
        # The id sets these keys apart from those of every other group, past ones included.
        prefix = f"tutti/{hashlib.sha256(unique).hexdigest()[:16]}"
        self.store = dist.PrefixStore(prefix, connection)
        self.mailbox = Mailbox(self.store, self.comm)

    def _join(self, store: dist.Store, call: bytes) -> bytes:
        if self.comm.rank == 0:
            store.set("id", self.comm.make_id())
        else:
            self.comm.wait_for(0, call, lambda: store.check(["id"]), LONGEST_NAP)
        unique: bytes = store.get("id")
        try:
            self.comm.join(unique, call)
        finally:
            if self.comm.rank == 0:
                store.delete_key("id")
        self.comm.barrier()  # nobody looks for the next group's id before this one's is gone
        return unique

    def outbox(self, peer: int) -> Outbox:
        with self._lock:
            if peer not in self._outboxes:
                self._outboxes[peer] = Outbox(self.store, self.comm, peer)
            return self._outboxes[peer]

    def _links(self) -> list[Link]:
        return [*self._outboxes.values(), *self.mailbox.inboxes.values()]

    def set_timeout(self, seconds: float) -> None:
        with self._timeout_lock:
            self._timeout = seconds
            self._apply_timeout()

    @contextmanager
    def allowing(self, seconds: float) -> Iterator[None]:
        try:
            with self._timeout_lock:
                self._allowances.append(seconds)
                self._apply_timeout()
            yield
        finally:
            with self._timeout_lock:
                self._allowances.remove(seconds)
                self._apply_timeout()

    def _apply_timeout(self) -> None:
        seconds = self._timeout and max([self._timeout, *self._allowances])
        if seconds != self.comm.timeout:
            for comm in [self.comm, *(link.comm for link in self._links())]:
                comm.set_timeout(seconds)

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool) -> None:
        """Its errors start with Gloo's words, which programs match."""
        rank = self.comm.rank
        if not timeout:
            raise dist.DistBackendError(f"tutti: Rank {rank} timed out in monitoredBarrier at once")

        self._monitored_barriers += 1
        self.store.add(f"barriers of {rank}", 1)
        work = Work(self.lane, [], self)
        self.lane.submit(partial(work.carry_out, self.comm.run, b"barrier", Communicator.barrier))
        try:
            work.wait(timeout)
        except dist.DistBackendError as error:
            reached = [self.store.add(f"barriers of {peer}", 0) for peer in range(self.comm.size)]
            absent = [peer for peer, n in enumerate(reached) if n < self._monitored_barriers]
            if not absent:
                raise
            verdict = barrier_verdict(rank, absent, wait_all_ranks)
            raise dist.DistBackendError(
                f"{verdict}: {error}; ranks {absent} missed the barrier"
            ) from None

    def finish(self) -> None:
        """Lets the collectives and sends that are under way end, and gives up the receives."""
        self.lane.finish()
        for outbox in list(self._outboxes.values()):
            outbox.lane.finish()
        self.close()

    def close(self, abort: bool = False) -> None:
        self.comm.close(abort or self.lane.busy)
        self.mailbox.listener.retire()  # which may add links until then
        links = self._links()
        for link in links:
            link.comm.close(abort or link.lane.busy)
        for lane in [self.lane, *(link.lane for link in links)]:
            lane.retire()

    def abort(self) -> None:
        self.close(abort=True)

    def abandon(self) -> None:
        """For a group that was never destroyed. After an uncaught exception, peers are told."""
        if os.getpid() == self._process:
            self.close(abort=hasattr(sys, "last_value"))


def barrier_verdict(rank: int, absent: list[int], wait_all_ranks: bool) -> str:
    if rank != 0:
        return (
            f"Rank {rank} successfully reached monitoredBarrier, but received errors while waiting "
            "for send/recv from rank 0"
        )
    who = f"Ranks {', '.join(map(str, absent))}" if wait_all_ranks else f"Rank {absent[0]}"
    return f"{who} failed to pass monitoredBarrier"
