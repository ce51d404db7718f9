"""Round-robin scheduling of long work, so that a large request cannot delay the smaller ones.

Each job is a `Chunked` generator, which one worker thread steps. Only the job at the head of the
run queue runs, until its time slice expires: threads that ran freely would all compete with the
event loop for the GIL, and their peak memory would add up.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from time import monotonic

from fastapi import Request
from starlette.requests import ClientDisconnect

from hyperset_core.errors import OverloadedError, StoreError
from hyperset_core.inference.chunks import Chunked
from hyperset_service.work_queue import WorkQueue

TIME_SLICE_SECONDS = 0.01
# A chunk that runs this long past its time slice leaves the run queue, and continues beside it.
OVERRUN_SECONDS = 0.1
MAX_OVERRUNNING_JOBS = 4  # each holds the working memory of its chunk


@dataclass(eq=False)
class _Job:
    run_queue: _RunQueue
    scheduled: threading.Event = field(default_factory=threading.Event)  # set at the queue's head
    deadline: float = 0.0  # the end of its current time slice, by `monotonic`
    is_cancelled: bool = False

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise CancelledError


class _RunQueue:
    """A thread-safe FIFO queue of jobs, of which only the first may run."""

    def __init__(self, max_blocked_jobs: int) -> None:
        self._jobs: deque[_Job] = deque()
        self._overrunning_jobs: set[_Job] = set()
        self._lock = threading.Lock()
        self._database_lock = threading.Lock()
        self._max_blocked_jobs = max_blocked_jobs
        self.blocked_jobs: set[_Job] = set()  # those that wait on the database

    def acquire_time_slice(self, job: _Job) -> None:
        """Append `job` to the queue, and block until it is at the head."""
        with self._lock:
            job.scheduled.clear()
            self._jobs.append(job)
            self._schedule_head()
        job.scheduled.wait()

    def release_time_slice(self, job: _Job) -> None:
        """Remove the running `job`, which is at the head unless it has overrun."""
        with self._lock:
            if job in self._overrunning_jobs:
                self._overrunning_jobs.remove(job)
            else:
                self._jobs.popleft()
                self._schedule_head()

    def detach_overrunning_job(self) -> None:
        """Schedule the second job if the first is `OVERRUN_SECONDS` past its deadline."""
        with self._lock:
            if (
                len(self._jobs) > 1
                and len(self._overrunning_jobs) < MAX_OVERRUNNING_JOBS
                and monotonic() > self._jobs[0].deadline + OVERRUN_SECONDS
            ):
                self._overrunning_jobs.add(self._jobs.popleft())
                self._schedule_head()

    @contextmanager
    def wait_on_database(self, job: _Job) -> Iterator[None]:
        """Take `job` out of the queue for a `with` block, which one job may be in at a time."""
        with self._lock:
            if len(self.blocked_jobs) >= self._max_blocked_jobs:
                raise StoreError("Too many requests are waiting on the database.")
            self.blocked_jobs.add(job)
        self.release_time_slice(job)
        try:
            with self._database_lock:
                job.raise_if_cancelled()
                yield
        finally:
            self.acquire_time_slice(job)
            with self._lock:
                self.blocked_jobs.remove(job)

    def _schedule_head(self) -> None:
        if self._jobs and not self._jobs[0].scheduled.is_set():
            self._jobs[0].deadline = monotonic() + TIME_SLICE_SECONDS
            self._jobs[0].scheduled.set()


class _ThreadState(threading.local):
    job: _Job | None = None  # the one that this thread is stepping


_thread_state = _ThreadState()


class TimeSlicer:
    """Runs up to `limit` jobs round-robin, while up to `limit` more wait on the database.

    `name` labels its depth in the metrics.
    """

    def __init__(self, name: str, limit: int) -> None:
        self._limit = limit
        self._threads = WorkQueue(name, 2 * limit, thread_count=2 * limit)
        self._run_queue = _RunQueue(max_blocked_jobs=limit)
        self._overrun_timer: asyncio.TimerHandle | None = None

    @property
    def is_full(self) -> bool:
        return self._threads.depth - len(self._run_queue.blocked_jobs) >= self._limit

    async def run[Result](self, work: Chunked[Result]) -> Result:
        """Return the result of `work`, or raise `OverloadedError` if there are too many jobs.

        If this call is cancelled, `work` is closed at its next yield.
        """
        if self.is_full:
            raise OverloadedError
        if self._overrun_timer is None:
            self._start_overrun_timer()
        job = _Job(self._run_queue)
        try:
            return await self._threads.run(_run_job, job, work)
        finally:
            job.is_cancelled = True

    def _start_overrun_timer(self) -> None:
        loop = asyncio.get_running_loop()
        self._overrun_timer = loop.call_later(OVERRUN_SECONDS / 2, self._check_for_overrun)

    def _check_for_overrun(self) -> None:
        self._run_queue.detach_overrunning_job()
        self._overrun_timer = None
        if self._threads.depth:
            self._start_overrun_timer()


def _run_job[Result](job: _Job, work: Chunked[Result]) -> Result:
    """Step `work` on this thread during the time slices of `job`, and return its result."""
    run_queue = job.run_queue
    run_queue.acquire_time_slice(job)
    _thread_state.job = job
    try:
        with closing(work):
            while True:
                job.raise_if_cancelled()
                next(work)
                if monotonic() > job.deadline:
                    run_queue.release_time_slice(job)
                    run_queue.acquire_time_slice(job)
    except StopIteration as stop:
        return stop.value
    finally:
        _thread_state.job = None
        run_queue.release_time_slice(job)


def wrap_database_call[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Return `function` wrapped so that a job that calls it gives up its time slice meanwhile.

    A slow database then delays only the requests that read it.
    """

    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        job = _thread_state.job
        if job is None:
            return function(*args, **kwargs)
        with job.run_queue.wait_on_database(job):
            return function(*args, **kwargs)

    return wrapper


async def cancel_on_disconnect[Result](request: Request, work: Awaitable[Result]) -> Result:
    """Return the result of `work`, or cancel it and raise `ClientDisconnect` if the client leaves.

    The body of `request` must have been read.
    """
    work_task = asyncio.ensure_future(work)
    disconnect_task = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((work_task, disconnect_task), return_when=asyncio.FIRST_COMPLETED)
        if not work_task.done():
            raise ClientDisconnect
        return work_task.result()
    finally:
        work_task.cancel()
        disconnect_task.cancel()
        del work_task  # or its error, this frame and a large body would stay in a reference cycle
