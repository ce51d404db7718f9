"""Errors as RFC 9457 problem details. Each error type gets its status only here."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from hyperset_core import errors
from hyperset_core.data.ids import format_error_details
from hyperset_service import metrics
from hyperset_service.access import AccessDeniedError
from hyperset_service.schemas import Problem

MEDIA_TYPE = "application/problem+json"
STATUS_BY_ERROR_TYPE: dict[type[Exception], int] = {
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.TooLargeError: 413,
    errors.InputError: 422,
    errors.OverloadedError: 429,
    errors.UnavailableError: 503,
    OSError: 503,  # such as a full disk
}

logger = logging.getLogger(__name__)


def install_error_handlers(app: FastAPI) -> None:
    """Make `app` respond to every exception with `build_error_response`."""

    async def handle_error(_: Request, error: Exception) -> Response:
        return build_error_response(error)

    other_types = (
        AccessDeniedError,
        HTTPException,
        RequestValidationError,
        ClientDisconnect,
        Exception,
    )
    for error_type in (*STATUS_BY_ERROR_TYPE, *other_types):
        app.add_exception_handler(error_type, handle_error)


def build_error_response(error: Exception) -> Response:
    """Return the problem details response for `error`, and log it if it is a server error."""
    match error:
        case AccessDeniedError():
            metrics.rejected_requests.labels(error.reason).inc()
            challenge = {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
            return _build_problem_response(error.status, str(error), challenge)
        case HTTPException():
            return _build_problem_response(
                error.status_code, f"{error.detail}. See /docs.", error.headers
            )
        case RequestValidationError():
            return _build_problem_response(422, format_error_details(error.errors()[0]))
        case ClientDisconnect():
            metrics.rejected_requests.labels("departed").inc()
            return _build_problem_response(400, "The connection closed before the reply.")
        case errors.OverloadedError():
            metrics.rejected_requests.labels("overload").inc()
            return _build_problem_response(429, str(error), {"Retry-After": "1"})
    status = _get_status(error)
    if status < 500:
        assert isinstance(error, errors.HypersetError)
        return _build_problem_response(status, error.format_message(_format_body_field))
    # The cause may name the database, so only the log has it.
    logger.error("Answered %d: %s", status, error, exc_info=error if status == 500 else None)
    return _build_problem_response(
        status, "The request could not be answered. See the server's log."
    )


def _get_status(error: Exception) -> int:
    for error_type, status in STATUS_BY_ERROR_TYPE.items():
        if isinstance(error, error_type):
            return status
    return 500


def _format_body_field(option: errors.Option) -> str:
    """Return `option` in the syntax of a JSON request body, such as `"k": 3`."""
    value = "" if option.value is None else f": {to_json(option.value).decode()}"
    return f'"{option.name}"{value}'


def _build_problem_response(
    status: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    body = Problem(
        type="about:blank", title=HTTPStatus(status).phrase, status=status, detail=detail
    )
    return Response(to_json(body), status, headers, MEDIA_TYPE)
