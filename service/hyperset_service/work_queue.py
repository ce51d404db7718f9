"""A bounded queue of blocking calls, which run on worker threads."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from hyperset_core.errors import OverloadedError
from hyperset_service import metrics


class WorkQueue:
    """Holds at most `limit` waiting or running calls. `name` labels its depth in the metrics."""

    def __init__(self, name: str, limit: int, thread_count: int = 1) -> None:
        self._executor = ThreadPoolExecutor(thread_count)
        self._limit = limit
        self._depth_gauge = metrics.queue_depth.labels(name)
        self.depth = 0

    async def run[Result](self, function: Callable[..., Result], *args: Any) -> Result:
        """Return `function(*args)`, or raise `OverloadedError` if the queue is full.

        A call that is cancelled before it starts is dropped.
        """
        if self.depth >= self._limit:
            raise OverloadedError
        self.depth += 1
        self._depth_gauge.set(self.depth)
        call = [function, *args]  # cleared below, as the executor keeps a cancelled call queued
        try:
            context = copy_context()
            return await asyncio.wrap_future(self._executor.submit(lambda: context.run(*call)))
        finally:
            call.clear()
            self.depth -= 1
            self._depth_gauge.set(self.depth)
