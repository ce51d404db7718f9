"""Authentication of callers by key, and authorization of requests by role."""

import hmac
import ipaddress
from collections.abc import Mapping
from enum import IntEnum
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from fastapi import Request

from hyperset_core.errors import InputError
from hyperset_core.operations import Operation
from hyperset_core.settings import Settings
from hyperset_service import console

PUBLIC_PATHS = frozenset({"/health/live", "/health/ready", "/openapi.json", *console.FILES_BY_PATH})
ADMIN_KEY_HINT = (
    "Send the server's HYPERSET_ADMIN_KEY, which `hyperset keys` makes. If the server has no keys, "
    "use the console link or the token that it printed at startup."
)


class AccessDeniedError(Exception):
    """Rejects a request with the HTTP `status`. `reason` is its label in the metrics."""

    def __init__(self, status: int, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.reason = reason


class Role(IntEnum):
    ANONYMOUS = 0
    USER = 1
    ADMIN = 2


def check_bind_address(settings: Settings, host: str) -> None:
    """Raise `InputError` if `host` is not a loopback address and `settings` has no key."""
    if not (settings.has_keys or _is_loopback(host)):
        raise InputError(
            f"Listening on {host or 'every address'} needs a key. Set HYPERSET_API_KEY, and "
            "HYPERSET_ADMIN_KEY for writes; `hyperset keys` makes both."
        )


class Authenticator:
    def __init__(self, settings: Settings, admin_token: str | None) -> None:
        """`admin_token` replaces the admin key on a server with no keys."""
        keys = (Role.USER, settings.api_key), (Role.ADMIN, settings.admin_key)
        self._keys = [(role, key.get_secret_value().encode()) for role, key in keys if key]
        self._has_keys = settings.has_keys
        if admin_token and not self._has_keys:
            self._keys.append((Role.ADMIN, admin_token.encode()))

    def authenticate_request(self, path: str, headers: Mapping[bytes, bytes]) -> Role:
        """Return the role of the key in `headers`, or raise `AccessDeniedError`.

        A `path` in `PUBLIC_PATHS` needs no key.
        """
        if not self._has_keys:
            # Any web page can make a browser call loopback, directly or by DNS rebinding.
            host = headers.get(b"host", b"")
            origin = headers.get(b"origin")
            if not _is_loopback_host_header(host) or origin not in (None, b"http://" + host):
                raise AccessDeniedError(
                    403, "host", "With no key set, call localhost or 127.0.0.1, from no other site."
                )
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        is_bearer = scheme.lower() == b"bearer"
        request_key = token.strip() if is_bearer else headers.get(b"x-api-key", b"")
        roles = [role for role, key in self._keys if hmac.compare_digest(request_key, key)]
        if not self._has_keys:  # a proxy's callers look like local ones, so the default is USER
            return max(roles, default=Role.USER)
        if not roles and path not in PUBLIC_PATHS:
            raise AccessDeniedError(401, "key", "Send a valid key, as `Authorization: Bearer KEY`.")
        return max(roles, default=Role.ANONYMOUS)


def get_role(request: Request) -> Role:
    """Return the role that the middleware assigned to the caller of `request`."""
    return request.scope["hyperset.role"]


def check_admin(role: Role, subject: str) -> None:
    """Raise `AccessDeniedError`, with a message about `subject`, unless `role` is admin."""
    if role < Role.ADMIN:
        raise AccessDeniedError(403, "key", f"{subject} needs the admin key. {ADMIN_KEY_HINT}")


async def require_admin(request: Request) -> None:
    """Reject `request` unless it has the admin key. This is a FastAPI dependency."""
    check_admin(get_role(request), "This route")


def authorize_request(role: Role, operation: Operation, query: Mapping[str, Any]) -> None:
    """Raise `AccessDeniedError` if `operation.admin_access` does not allow `query` for `role`."""
    access = operation.admin_access
    if access.is_admin_only:
        check_admin(role, f"{operation.path} reveals training data, so it")
    for name in access.request_fields:
        if query.get(name):
            check_admin(role, f"{name}: This field reveals training data, so it")
    if access.max_user_k and query.get("k", 0) > access.max_user_k and not query.get("candidates"):
        check_admin(role, f"k: A value over {access.max_user_k:,}")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(16)
def _is_loopback_host_header(header: bytes) -> bool:
    try:
        return _is_loopback(urlsplit(f"//{header.decode()}").hostname or "")
    except ValueError:
        return False
