"""Closing the connections of clients that have stalled. uvicorn times only idle keep-alives."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

STALL_CHECK_SECONDS = 20
MIN_BYTES_PER_CHECK = 2**14  # of a body, between two checks
MAX_HEADER_BYTES = 2**20


class StallTimeoutProtocol(HttpToolsProtocol):
    """Aborts a connection that waits on its client, with no progress, at two consecutive checks."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._body_bytes = 0  # since the last check
        self._header_bytes = 0  # of the request whose headers are incomplete
        self._is_request_incomplete = False
        self._check_for_stall(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        previous_cycle = self.cycle
        is_body_data = (
            previous_cycle is not None
            and previous_cycle.more_body
            and not previous_cycle.response_complete
        )
        super().data_received(data)
        if is_body_data:
            self._body_bytes += len(data)
        elif self.cycle is not previous_cycle:
            self._header_bytes = 0
        else:  # the headers are still incomplete, and the parser would buffer them without limit
            self._header_bytes += len(data)
            if self._header_bytes > MAX_HEADER_BYTES:
                self.transport.abort()

    # uvicorn's `cycle.more_body` is not updated once a response has been sent.
    def on_message_begin(self) -> None:
        self._is_request_incomplete = True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._is_request_incomplete = False
        super().on_message_complete()

    def _check_for_stall(self, previous_state: object) -> None:
        """Abort if the connection is stalled as in `previous_state`, or schedule the next check."""
        cycle = self.cycle
        unsent_bytes = self.transport.get_write_buffer_size()
        if self._is_request_incomplete:  # even after an error response, which starts the keep-alive
            is_waiting = not self.flow.read_paused
        else:
            is_idle = cycle is None or cycle.response_complete
            is_waiting = is_idle and self.timeout_keep_alive_task is None
        state = (cycle, unsent_bytes) if is_waiting or unsent_bytes else None
        if state and state == previous_state and self._body_bytes < MIN_BYTES_PER_CHECK:
            self.transport.abort()
            return
        self._body_bytes = 0
        self._timer = self.loop.call_later(STALL_CHECK_SECONDS, self._check_for_stall, state)
