import asyncio
import threading
import time
from itertools import groupby
from types import SimpleNamespace

import pytest
from starlette.requests import ClientDisconnect

from hyperset_core.errors import OverloadedError, StoreError
from hyperset_service import time_slicing
from hyperset_service.time_slicing import TimeSlicer, cancel_on_disconnect, wrap_database_call

TIMEOUT_SECONDS = 20


@pytest.fixture
def no_overrun_detection(monkeypatch):
    """Keep each job in the run queue, however long a busy machine makes its chunks."""
    monkeypatch.setattr(time_slicing, "MAX_OVERRUNNING_JOBS", 0)


def call_in_one_chunk(function, *args):
    yield
    return function(*args)


class EndlessWork:
    def __init__(self):
        self.chunk_count = 0
        self.started = threading.Event()
        self.closed = threading.Event()

    def run_chunks(self):
        self.started.set()
        try:
            while True:
                self.chunk_count += 1
                yield
        finally:
            self.closed.set()


class BlockingCall:
    def __init__(self):
        self.call_count = 0
        self.entered = threading.Event()
        self.unblocked = threading.Event()

    def __call__(self):
        self.call_count += 1
        self.entered.set()
        return self.unblocked.wait(2 * TIMEOUT_SECONDS)


async def wait_for_event(event):
    assert await asyncio.to_thread(event.wait, TIMEOUT_SECONDS)


def run_with_timeout(scenario):
    return asyncio.run(asyncio.wait_for(scenario, TIMEOUT_SECONDS))


@pytest.mark.usefixtures("no_overrun_detection")
def test_one_job_runs_at_a_time_and_a_cancelled_job_is_closed():
    work = EndlessWork()

    def count_concurrent_chunks():
        initial_count = work.chunk_count
        time.sleep(0.05)
        return work.chunk_count - initial_count

    async def run_scenario():
        slicer = TimeSlicer("test", limit=2)
        endless_job = asyncio.ensure_future(slicer.run(work.run_chunks()))
        try:
            await wait_for_event(work.started)
            assert await slicer.run(call_in_one_chunk(count_concurrent_chunks)) == 0
        finally:
            endless_job.cancel()
        await wait_for_event(work.closed)

    run_with_timeout(run_scenario())


@pytest.mark.usefixtures("no_overrun_detection")
def test_jobs_alternate_in_round_robin_order():
    job_order = []

    def record_chunks(job_name):
        for _ in range(10):
            job_order.append(job_name)
            time.sleep(2 * time_slicing.TIME_SLICE_SECONDS)
            yield

    async def run_scenario():
        slicer = TimeSlicer("test", limit=3)
        await asyncio.gather(*(slicer.run(record_chunks(job_name)) for job_name in "abc"))

    run_with_timeout(run_scenario())
    all_started_index = max(map(job_order.index, "abc"))
    steady_order = job_order[all_started_index : all_started_index + 9]
    assert steady_order == steady_order[:3] * 3
    assert len(list(groupby(steady_order))) == 9


def test_work_is_closed_when_its_client_disconnects():
    work = EndlessWork()
    request = SimpleNamespace(receive=lambda: wait_for_event(work.started))

    async def run_scenario():
        with pytest.raises(ClientDisconnect):
            await cancel_on_disconnect(request, TimeSlicer("test", 1).run(work.run_chunks()))
        await wait_for_event(work.closed)

    run_with_timeout(run_scenario())


def test_failing_job_raises_its_error_and_releases_its_time_slice():
    async def run_scenario():
        slicer = TimeSlicer("test", limit=1)
        with pytest.raises(ValueError, match="invalid literal"):
            await slicer.run(call_in_one_chunk(int, "x"))
        assert await slicer.run(call_in_one_chunk(int, "3")) == 3

    run_with_timeout(run_scenario())


def test_overrunning_chunk_does_not_stall_other_jobs():
    long_chunk = BlockingCall()

    async def run_scenario():
        slicer = TimeSlicer("test", limit=2)
        overrunning_job = asyncio.ensure_future(slicer.run(call_in_one_chunk(long_chunk)))
        await wait_for_event(long_chunk.entered)
        start_time = time.monotonic()
        assert await slicer.run(call_in_one_chunk(int, "3")) == 3
        assert time.monotonic() - start_time < 1
        assert not overrunning_job.done()
        long_chunk.unblocked.set()
        assert await overrunning_job

    run_with_timeout(run_scenario())


def test_job_over_the_limit_is_rejected():
    long_chunk = BlockingCall()

    async def run_scenario():
        slicer = TimeSlicer("test", limit=1)
        running_job = asyncio.ensure_future(slicer.run(call_in_one_chunk(long_chunk)))
        await wait_for_event(long_chunk.entered)
        with pytest.raises(OverloadedError):
            await slicer.run(call_in_one_chunk(int))
        long_chunk.unblocked.set()
        assert await running_job

    run_with_timeout(run_scenario())


@pytest.mark.usefixtures("no_overrun_detection")
def test_hung_database_delays_only_the_jobs_that_read_it():
    hung_query = BlockingCall()
    read_database = wrap_database_call(hung_query)

    async def run_scenario():
        slicer = TimeSlicer("test", limit=1)
        blocked_job = asyncio.ensure_future(slicer.run(call_in_one_chunk(read_database)))
        await wait_for_event(hung_query.entered)
        assert await slicer.run(call_in_one_chunk(int, "3")) == 3
        with pytest.raises(StoreError, match="Too many requests are waiting on the database"):
            await slicer.run(call_in_one_chunk(read_database))
        hung_query.unblocked.set()
        assert await blocked_job

    run_with_timeout(run_scenario())
    assert hung_query.call_count == 1
    assert read_database()  # outside a job, it is a plain call
