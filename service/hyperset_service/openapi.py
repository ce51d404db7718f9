"""The OpenAPI document, with the bodies that FastAPI does not parse and live examples."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from hyperset_core.operations import OPERATIONS, AdminAccess
from hyperset_service import problems
from hyperset_service.access import PUBLIC_PATHS
from hyperset_service.admin import BODY_SCHEMAS
from hyperset_service.model_cache import ServedModel
from hyperset_service.predictions import JSON_MEDIA_TYPE
from hyperset_service.schemas import Problem

NO_EXAMPLES_MESSAGE = (
    "The examples come from the live models. Where keys are set, press **Authorize** to see them."
)


def build_document(app: FastAPI, live_models: Mapping[str, ServedModel]) -> dict[str, Any]:
    """Return the OpenAPI document of `app`, with an example request from each of `live_models`."""
    spec = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    if not live_models:
        spec["info"]["description"] = NO_EXAMPLES_MESSAGE
    components = spec["components"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for name in ("HTTPValidationError", "ValidationError"):  # FastAPI's, which are never sent
        del components["schemas"][name]

    def add_schema(adapter: TypeAdapter[Any]) -> dict[str, str]:
        """Add the JSON schema of `adapter` to the components, and return a reference to it."""
        schema = adapter.json_schema(ref_template="#/components/schemas/{model}")
        components["schemas"] |= {**schema.pop("$defs", {}), schema["title"]: schema}
        return {"$ref": f"#/components/schemas/{schema['title']}"}

    problem_content = {problems.MEDIA_TYPE: {"schema": add_schema(TypeAdapter(Problem))}}
    body_adapters = BODY_SCHEMAS | {
        name: operation.request_adapter for name, operation in OPERATIONS.items()
    }
    examples = {
        model: served.predictor.build_example_requests() for model, served in live_models.items()
    }
    for path, methods in spec["paths"].items():
        for route in methods.values():
            name = route["operationId"]
            if name in body_adapters:
                route_examples = {
                    model: {"value": {"model": model, **requests[name]}}
                    for model, requests in examples.items()
                    if name in requests
                }
                body = {"schema": add_schema(body_adapters[name]), "examples": route_examples}
                route["requestBody"] = {"required": True, "content": {JSON_MEDIA_TYPE: body}}
            if path not in PUBLIC_PATHS:
                route["security"] = [{"key": []}]
            if name in OPERATIONS:
                notes = _format_admin_access(OPERATIONS[name].admin_access)
                route["description"] = "\n\n".join([route["description"], *notes])
            for status in sorted({401, 403, *problems.STATUS_BY_ERROR_TYPE.values()}):
                response = {"description": HTTPStatus(status).phrase, "content": problem_content}
                route["responses"][str(status)] = response
    return spec


def _format_admin_access(access: AdminAccess) -> list[str]:
    """Return Markdown blocks that list what needs the admin key."""
    if access.is_admin_only:
        return ["**Needs the admin key.**"]
    rules = [f"`{name}` is rejected with 403." for name in access.request_fields]
    if access.max_user_k:
        rules.append(f"`k` over {access.max_user_k:,} is rejected with 403, without `candidates`.")
    for field in access.response_fields:
        path = f"{field.parent}[].{field.name}" if field.parent else field.name
        value = "null" if field.replacement is None else "empty"
        scope = " for a stored node" if field.is_for_stored_nodes_only else ""
        rules.append(f"`{path}` is {value}{scope}.")
    if not rules:
        return []
    return ["**Without the admin key:**", "\n".join(f"- {rule}" for rule in rules)]
