"""Declarations of which parts of an operation need the admin key."""

from dataclasses import dataclass

MAX_USER_RESULTS = 1_000


@dataclass(frozen=True)
class AdminField:
    """A response field that holds exact training data. In a batch, it is in each prediction."""

    name: str
    replacement: tuple[()] | None = ()  # what other callers get: an empty list, or null
    parent: str | None = None  # the list whose entries have the field, if it is nested
    is_for_stored_nodes_only: bool = False  # a new node's value only repeats the request


@dataclass(frozen=True)
class AdminAccess:
    """What needs the admin key over HTTP. Enforcement and the OpenAPI document both read this."""

    is_admin_only: bool = False
    request_fields: tuple[str, ...] = ()  # rejected when true
    max_user_k: int | None = None  # a larger `k` is rejected, unless the request has `candidates`
    response_fields: tuple[AdminField, ...] = ()


IN_TRAINING_FIELD = AdminField("in_training", replacement=None)
