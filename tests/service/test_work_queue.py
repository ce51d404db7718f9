import asyncio
import threading

import pytest

from hyperset_core.errors import OverloadedError
from hyperset_service.work_queue import WorkQueue


def test_queue_does_not_block_the_event_loop_and_rejects_calls_over_its_limit():
    async def run_scenario():
        queue = WorkQueue("test", limit=2)
        unblocked = threading.Event()
        calls = asyncio.gather(queue.run(unblocked.wait, 30), queue.run(unblocked.wait, 30))
        await asyncio.sleep(0)
        with pytest.raises(OverloadedError):
            await queue.run(int)
        unblocked.set()
        return await calls, await queue.run(int, "3")

    assert asyncio.run(run_scenario()) == ([True, True], 3)
