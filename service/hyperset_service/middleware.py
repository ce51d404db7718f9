"""The middleware of every request: its id, authentication, latency metric and access log entry.

This is plain ASGI, because FastAPI's routing and middleware cost more than a short prediction.
"""

import logging
import random
import re
from collections.abc import Mapping
from time import perf_counter

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hyperset_core.settings import Settings
from hyperset_service import metrics
from hyperset_service.access import Authenticator
from hyperset_service.logs import request_id
from hyperset_service.predictions import Handler
from hyperset_service.problems import build_error_response

_REQUEST_ID_PATTERN = re.compile(rb"[\w.:=-]{1,100}")

logger = logging.getLogger(__name__)


class RequestMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        settings: Settings,
        authenticator: Authenticator,
        direct_handlers: Mapping[str, Handler],
    ) -> None:
        """Wrap `app`. A POST to a path in `direct_handlers` bypasses it and calls the handler."""
        self._app = app
        self._authenticator = authenticator
        self._direct_handlers = direct_handlers
        self._logs_every_request = settings.access_log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start_time = perf_counter()
        status = 500
        headers = dict(scope["headers"])
        id_header = headers.get(b"x-request-id")
        if not (id_header and _REQUEST_ID_PATTERN.fullmatch(id_header)):
            id_header = b"%016x" % random.getrandbits(64)
        request_id.set(id_header.decode())

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", id_header)]
            await send(message)

        path = scope["path"]
        handler = self._direct_handlers.get(path) if scope["method"] == "POST" else None
        try:
            response_app = self._app
            try:
                scope["hyperset.role"] = self._authenticator.authenticate_request(path, headers)
                if handler:
                    response_app = await handler(Request(scope, receive))
            except Exception as error:
                response_app = build_error_response(error)
            await response_app(scope, receive, send_with_id)
        finally:
            elapsed_seconds = perf_counter() - start_time
            # The route's pattern, so that no caller's text becomes a label.
            route = path if handler else getattr(scope.get("route"), "path", "other")
            metrics.get_latency_histogram(route, status).observe(elapsed_seconds)
            is_write = "{name}" in route and scope["method"] != "GET"
            if self._logs_every_request or status >= 500 or is_write:
                log_fields = {"status": status, "ms": round(1_000 * elapsed_seconds, 2)}
                logged_path = route if route == "other" else path
                logger.info("%s %s", scope["method"], logged_path, extra=log_fields)
