"""Reading request bodies, with a size limit for each and for a worker's total."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import IO

from fastapi import Request
from starlette.requests import ClientDisconnect

from hyperset_core.errors import OverloadedError, TooLargeError

MAX_BODY_BYTES = 8 * 2**20
MAX_BUFFERED_BYTES = 64 * 2**20
SMALL_BODY_BYTES = 4 * 2**10  # always accepted, so that large bodies cannot starve small ones
READ_TIMEOUT_SECONDS = 30
FILE_CHUNK_BYTES = 2**20
# The OpenAPI description of a body that is a file.
FILE_BODY_SCHEMA = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}


class BodyReader:
    """Reads the body of `request`, which counts toward `MAX_BUFFERED_BYTES` until `__exit__`."""

    _total_buffered_bytes = 0  # over all the readers of this worker

    def __init__(self, request: Request) -> None:
        self._receive = request.receive
        self._byte_count = 0

    def __enter__(self) -> BodyReader:
        return self

    def __exit__(self, *_: object) -> None:
        BodyReader._total_buffered_bytes -= self._byte_count

    async def read(self) -> bytes:
        """Return the body. Raise `ClientDisconnect` if it takes over `READ_TIMEOUT_SECONDS`."""
        chunks: list[bytes] = []
        if await self._receive_chunk(chunks):  # most bodies are one chunk, and need no timer
            try:
                async with asyncio.timeout(READ_TIMEOUT_SECONDS):
                    while await self._receive_chunk(chunks):
                        pass
            except TimeoutError:
                raise ClientDisconnect from None
        return b"".join(chunks)

    async def _receive_chunk(self, chunks: list[bytes]) -> bool:
        """Append the next chunk of the body to `chunks`, and return whether more follow."""
        message = await self._receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        chunk = message.get("body", b"")
        chunks.append(chunk)
        self._byte_count += len(chunk)
        BodyReader._total_buffered_bytes += len(chunk)
        if self._byte_count > MAX_BODY_BYTES:
            raise TooLargeError(
                f"The body is over {MAX_BODY_BYTES // 2**20} MiB. Send it in parts."
            )
        if (
            BodyReader._total_buffered_bytes > MAX_BUFFERED_BYTES
            and self._byte_count > SMALL_BODY_BYTES
        ):
            raise OverloadedError
        return message.get("more_body", False)


def iter_file_chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the content of `file` from its start, for a streaming response, then close it."""
    with file:
        file.seek(0)
        yield from iter(partial(file.read, FILE_CHUNK_BYTES), b"")
