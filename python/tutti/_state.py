"""What one rank of a group owns: its communicators and their lanes, from joining to the end."""

from __future__ import annotations

import hashlib
import os
import sys
import threading
from typing import TypeVar, cast

import torch.distributed as dist

from ._messages import Inbox, Link
from ._nccl import Communicator
from ._work import Lane

LONGEST_NAP = 0.25  # every rank polls the store
End = TypeVar("End", bound=Link)


class GroupState:
    def __init__(self, store: dist.Store, comm: Communicator, call: bytes) -> None:
        self.comm = comm
        self.lane = Lane()
        self._process = os.getpid()
        self._links: dict[tuple[type, int], Link] = {}
        self._lock = threading.Lock()  # for _links
        unique = self._join(store, call)
        # A group that is made again after a destroy gets the same store, with the old keys in it.
        self.store = dist.PrefixStore(hashlib.sha256(unique).hexdigest()[:16], store)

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

    def link(self, end: type[End], peer: int) -> End:
        if not 0 <= peer < self.comm.size:
            raise ValueError(f"tutti: rank {peer} is not in a group of {self.comm.size}")
        with self._lock:
            if (end, peer) not in self._links:
                self._links[end, peer] = end(self.store, self.comm, peer)
            return cast(End, self._links[end, peer])

    def _parts(self) -> list[GroupState | Link]:
        return [self, *self._links.values()]

    def finish(self) -> None:
        """Lets the collectives and sends that are under way end, and gives up the receives."""
        for part in self._parts():
            if not isinstance(part, Inbox):
                part.lane.finish()
        self.close()

    def close(self, abort: bool = False) -> None:
        parts = self._parts()
        for part in parts:
            part.comm.close(abort or part.lane.busy)
        for part in parts:
            part.lane.retire()

    def abort(self) -> None:
        self.close(abort=True)

    def abandon(self) -> None:
        """For a group that was never destroyed. After an uncaught exception, peers are told."""
        if os.getpid() == self._process:
            self.close(abort=hasattr(sys, "last_value"))
