"""The request and response types of the service's own routes. The operations' are in the core.

Their names, docstrings and field descriptions are published in the OpenAPI document.
"""

import types
from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import ConfigDict, Field, with_config


class Answered(TypedDict):
    model: str
    version: int


def create_response_type(result_type: type) -> type:
    """Return an operation's `result_type` with the `model` and `version` fields that HTTP adds."""
    return types.new_class(f"{result_type.__name__}Reply", (Answered, result_type))


class Live(TypedDict):
    status: Literal["live"]


class LoadedModel(Answered):
    kind: str
    provider: Annotated[str, Field(description="The ONNX Runtime provider really in use.")]
    cpu_nodes: Annotated[dict[str, int], Field(description="By operator, what a GPU leaves out.")]


class Ready(TypedDict):
    status: Literal["ready"]
    models: NotRequired[list[LoadedModel]]
    failed: NotRequired[Annotated[list[Answered], Field(description="Live, but would not load.")]]
    is_admin: NotRequired[Annotated[bool, Field(description="The caller sent the admin key.")]]


@with_config(ConfigDict(extra="forbid"))
class Promotion(TypedDict):
    version: Annotated[int, Field(ge=1, strict=True)]


@with_config(ConfigDict(extra="forbid"))
class Pruning(TypedDict):
    keep: Annotated[int, Field(ge=0, lt=2**31, strict=True, description="How many of the newest.")]


class Problem(TypedDict):
    """RFC 9457 problem details."""

    type: str
    title: str
    status: int
    detail: str
