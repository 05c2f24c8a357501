"""Work that goes on behind the caller's back.

The library's calls on host memory block, so each communicator has a lane: a queue of jobs, and a
thread that runs them in order. A hand-over between threads costs more than a small collective, so
whoever is about to wait for a job runs it instead, if the lane is free."""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from queue import SimpleQueue
from typing import Protocol

import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from ._nccl import Background, library
from ._tracing import ProfilerEvent, hidden_from_dynamo, is_intercepted

Job = Callable[[], None]


class Lane:
    def __init__(self, may_idle: bool = False) -> None:
        # Until a thread waits for a job, the program goes on, and a job that is blocked is no part
        # of a deadlock. With `may_idle` it does not time out either.
        self._background = Background(awaiters=0, may_idle=may_idle)
        self._jobs: deque[Job] = deque()
        self._run_lock = threading.RLock()  # held to take a job and run it
        self._runner: int | None = None  # the thread that does so
        self._wakeups: SimpleQueue[bool] = SimpleQueue()  # True for each job, and False to leave
        self._thread: threading.Thread | None = None
        self._retired = False
        self._lock = threading.RLock()  # for the two above, and for changes of the awaiters

    @property
    def busy(self) -> bool:
        return bool(self._jobs) or self._runner is not None

    def submit(self, job: Job, at_once: bool = False) -> None:
        # What a future's callback submits must not queue behind the job that called it: it may wait
        # for the result, and only the front of the queue is the same place on every rank.
        if self._runner == threading.get_ident():
            job()
        elif at_once and self.enter_if_idle():
            try:
                job()
            finally:
                self.leave()
        else:
            self.enqueue(job)

    def enqueue(self, job: Job) -> None:
        if not self._hand_to_thread(job):
            job()  # which finds its communicator closed

    def run_jobs(self, until: Callable[[], bool]) -> None:
        if self._run_lock.acquire(blocking=False):
            try:
                while self._jobs and not until():
                    self._run(self._jobs.popleft())
            finally:
                self._run_lock.release()

    @contextmanager
    def awaited(self) -> Iterator[None]:
        with self._lock:
            self._background.awaiters += 1
        try:
            yield
        finally:
            with self._lock:
                self._background.awaiters -= 1

    def finish(self) -> None:
        """Returns once every job has run."""
        with self.awaited(), self._run_lock:
            self.run_jobs(until=lambda: False)

    def retire(self) -> None:
        """A daemon thread that is still inside PyTorch when Python ends would abort the process."""
        with self._lock:
            self._retired = True
            self._wakeups.put(False)
        if self._thread and threading.get_ident() not in (self._runner, self._thread.ident):
            self._thread.join()

    def _hand_to_thread(self, job: Job) -> bool:
        with self._lock:
            if self._retired:
                return False
            if not self._thread:
                self._thread = threading.Thread(target=self._serve, name="tutti", daemon=True)
                self._thread.start()
            self._jobs.append(job)
            self._wakeups.put(True)
            return True

    def enter_if_idle(self) -> bool:
        """If this returns True, the caller does a job of its own and then calls leave()."""
        if not self._run_lock.acquire(False):
            return False
        if self._jobs or self._runner is not None:
            self._run_lock.release()
            return False
        self._runner = threading.get_ident()
        return True

    def leave(self) -> None:
        self._runner = None
        self._run_lock.release()

    def _run(self, job: Job) -> None:
        outer, self._runner = self._runner, threading.get_ident()
        try:
            job()
        finally:
            self._runner = outer

    def _serve(self) -> None:
        library.tuttiBackendMarkThread(ctypes.byref(self._background))
        while self._wakeups.get():
            with self._run_lock:
                if self._jobs:
                    self._run(self._jobs.popleft())


class Owner(Protocol):
    """What a wait with a timeout needs of the work's group."""

    def allowing(self, seconds: float) -> AbstractContextManager[None]:
        """Meanwhile, the group's own timeout is no shorter than this."""

    def abort(self) -> None:
        """Makes the jobs of the group's lanes end."""


@hidden_from_dynamo
class Work(dist.Work):
    _futures_lock = threading.Lock()  # orders get_future() and _complete()
    source: int | None = None
    limit = 0.0  # seconds of a wait that names none, if positive
    may_run_in_waiter = True
    event: ProfilerEvent | None = None

    def __init__(self, lane: Lane, outputs: list[Tensor], owner: Owner) -> None:
        dist.Work.__init__(self)
        self._lane = lane
        self._outputs = outputs
        self._owner = owner
        self._done = False
        self._error: BaseException | None = None
        self._future: Future[None] | None = None
        self._pending = threading.Lock()  # an event, at a tenth of threading.Event's cost
        self._pending.acquire()

    def carry_out(self, function: Callable[..., None], *arguments: object) -> None:
        try:
            function(*arguments)
        except BaseException as error:
            Work.fail_all([self], error)
        else:
            self._complete(None)

    @staticmethod
    def fail_all(works: list[Work], error: BaseException) -> None:
        """Ctrl-C is for the thread that got it too, even if the job was somebody else's."""
        for work in works:
            work._complete(error)
        if not isinstance(error, Exception):
            raise error

    def _complete(self, error: BaseException | None) -> None:
        if self.event:
            self.event.end()
        with self._futures_lock:
            self._error, self._done = error, True
            future = self._future  # one that is made later is completed by get_future()
        self._pending.release()
        if future is not None:
            future.set_result(None)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self._done:
            self._block(timeout.total_seconds() if timeout else self.limit)
        if self._error:
            raise self._error
        return True

    def _block(self, seconds: float) -> None:
        # A tracer in this thread would record the job's own operators.
        if seconds <= 0 and self.may_run_in_waiter and not is_intercepted():
            self._lane.run_jobs(until=self.is_completed)
        if self._done:
            return
        with self._owner.allowing(seconds) if seconds > 0 else nullcontext(), self._lane.awaited():
            has_ended = self._pending.acquire(timeout=seconds if seconds > 0 else -1)
        if not has_ended:
            self._owner.abort()
            raise dist.DistBackendError(
                f"tutti: the wait timed out after {seconds:g} s; that timeout aborts the group"
            )
        self._pending.release()

    def get_future(self) -> Future[list[Tensor]]:
        with self._futures_lock:
            if self._future is None:
                self._future = Future()
                if self._done:
                    self._future.set_result(None)
        # Only an exception from a callback marks a future as failed in a way that C++ can see.
        return self._future.then(lambda _: self.result())

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def is_completed(self) -> bool:
        return self._done

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> BaseException | None:
        return self._error

    def source_rank(self) -> int:
        if self.source is None:
            raise RuntimeError("tutti: only a receive has a source rank")
        return self.source

    _source_rank = source_rank
