"""The routes that manage models and hypergraphs.

The name and the docstring of each route are published in the OpenAPI document.
"""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import TypeAdapter

from hyperset_core.errors import HypersetError, TooLargeError
from hyperset_core.inference.requests import parse_request
from hyperset_core.io.posted_deletions import Deletion, delete_posted_records
from hyperset_core.io.records import NewHypergraph, Records, Written, write_records
from hyperset_core.registry import ModelDetails, ModelSummary, Pruned, Published, Registry
from hyperset_core.settings import Settings
from hyperset_core.store import catalog, hypergraphs
from hyperset_core.store.database import Database
from hyperset_core.store.deleter import DeletionResult
from hyperset_core.store.pages import CURSOR_PATTERN, Page, RecordType, read_page
from hyperset_service import schemas
from hyperset_service.access import require_admin
from hyperset_service.bodies import FILE_BODY_SCHEMA, BodyReader, iter_file_chunks
from hyperset_service.model_cache import ModelCache
from hyperset_service.work_queue import WorkQueue

ZIP_MEDIA_TYPE = "application/zip"
ADMIN_DEPENDENCIES = [Depends(require_admin)]
PROMOTION_SCHEMA = TypeAdapter(schemas.Promotion)
PRUNING_SCHEMA = TypeAdapter(schemas.Pruning)

# By route name. `parse_request` reads these bodies, so `openapi` must add their schemas.
BODY_SCHEMAS: dict[str, TypeAdapter[Any]] = {
    "promote": PROMOTION_SCHEMA,
    "prune": PRUNING_SCHEMA,
    "create_hypergraph": TypeAdapter(NewHypergraph),
    "append_records": TypeAdapter(Records),
    "delete_records": TypeAdapter(Deletion),
}


def create_model_router(database: Database, settings: Settings, cache: ModelCache) -> APIRouter:
    """Return the `/models` routes, which refresh `cache` after each change."""
    router = APIRouter(prefix="/models", tags=["models"])
    registry = Registry(database, settings)
    queue = WorkQueue("registry", limit=16)

    async def apply_change[Result](function: Callable[..., Result], *args: Any) -> Result:
        """Return `function(*args)` and refresh `cache`. Other workers do at their next poll."""
        result = await queue.run(function, *args)
        with suppress(HypersetError):
            await cache.refresh()
        return result

    @router.get("")
    async def list_models() -> list[ModelSummary]:
        return await queue.run(registry.list_models)

    @router.get("/{name}")
    async def show_model(name: str) -> ModelDetails:
        """Every version, with its figures and how far its hypergraph has moved since."""
        return await queue.run(registry.get_details, name)

    @router.post("/{name}/promote", dependencies=ADMIN_DEPENDENCIES)
    async def promote(name: str, request: Request) -> ModelSummary:
        """Make a version live, and end any hold."""
        promotion = await _parse_body(request, PROMOTION_SCHEMA)
        return await apply_change(registry.promote, name, promotion["version"])

    @router.post("/{name}/rollback", dependencies=ADMIN_DEPENDENCIES)
    async def roll_back(name: str) -> ModelSummary:
        """Go back to the version that was live before, and hold it until someone promotes."""
        return await apply_change(registry.roll_back, name)

    @router.post("/{name}/prune", dependencies=ADMIN_DEPENDENCIES)
    async def prune(name: str, request: Request) -> Pruned:
        """Delete old versions, but never the live one or the one that a rollback needs."""
        pruning = await _parse_body(request, PRUNING_SCHEMA)
        return await apply_change(registry.prune, name, pruning["keep"])

    @router.delete("/{name}", dependencies=ADMIN_DEPENDENCIES, status_code=204)
    async def delete_model(name: str) -> None:
        """With all its versions."""
        await apply_change(registry.delete, name)

    @router.get(
        "/{name}/versions/{version}/bundle",
        dependencies=ADMIN_DEPENDENCIES,
        response_class=StreamingResponse,
        responses={200: {"content": {ZIP_MEDIA_TYPE: {}}}},
    )
    async def export_bundle(name: str, version: Annotated[int, Path(ge=1)]) -> Response:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - the response closes it
        await queue.run(registry.export_bundle, name, version, file)
        return StreamingResponse(iter_file_chunks(file), media_type=ZIP_MEDIA_TYPE)

    @router.post(
        "/{name}/versions",
        dependencies=ADMIN_DEPENDENCIES,
        status_code=201,
        openapi_extra={"requestBody": FILE_BODY_SCHEMA},
    )
    async def import_bundle(
        name: str, request: Request, promote: bool | None = None, hypergraph: str | None = None
    ) -> Published:
        """Store an exported bundle as the next version, if it loads and answers.

        It goes live if it is above chance and not clearly worse than the live version. `promote`
        overrides that.
        """
        with tempfile.TemporaryFile() as file:
            async for chunk in request.stream():
                if file.tell() + len(chunk) > settings.model_memory:
                    raise TooLargeError("The bundle is larger than HYPERSET_MODEL_MEMORY.")
                file.write(chunk)
            return await apply_change(registry.import_bundle, name, file, promote, hypergraph)

    return router


def create_hypergraph_router(database: Database) -> APIRouter:
    """Return the `/hypergraphs` routes."""
    router = APIRouter(prefix="/hypergraphs", tags=["hypergraphs"])
    read_queue = WorkQueue("reads", limit=16)
    write_queue = WorkQueue("writes", limit=64)

    async def write_body(name: str, request: Request, route_name: str) -> Written:
        """Write the records in the body of `request` to the hypergraph `name`."""
        with BodyReader(request) as reader:
            content = await reader.read()

            def parse_and_write() -> Written:
                records = parse_request(BODY_SCHEMAS[route_name], content)
                return write_records(database, name, records, records.get("kind"))

            return await write_queue.run(parse_and_write)

    @router.get("")
    async def list_hypergraphs() -> list[catalog.Listed]:
        return await read_queue.run(catalog.list_hypergraph_summaries, database)

    @router.get("/{name}")
    async def show_hypergraph(name: str) -> catalog.Listed:
        return (await read_queue.run(catalog.list_hypergraph_summaries, database, name))[0]

    @router.put("/{name}", dependencies=ADMIN_DEPENDENCIES, responses={201: {"model": Written}})
    async def create_hypergraph(name: str, request: Request, response: Response) -> Written:
        """Make a hypergraph if there is none, and add any records to it."""
        written = await write_body(name, request, "create_hypergraph")
        response.status_code = 201 if written["created"] else 200
        return written

    @router.post("/{name}/records", dependencies=ADMIN_DEPENDENCIES)
    async def append_records(name: str, request: Request) -> Written:
        """Add or update records, all or none. The same request again changes nothing."""
        return await write_body(name, request, "append_records")

    @router.post("/{name}/deletions", dependencies=ADMIN_DEPENDENCIES)
    async def delete_records(name: str, request: Request) -> DeletionResult:
        """Delete records or retract labels, all or none. The same request again changes nothing."""
        with BodyReader(request) as reader:
            content = await reader.read()

            def parse_and_delete() -> DeletionResult:
                deletion = parse_request(BODY_SCHEMAS["delete_records"], content)
                return delete_posted_records(database, name, deletion)

            return await write_queue.run(parse_and_delete)

    @router.get("/{name}/{part}", name="page", dependencies=ADMIN_DEPENDENCIES)
    async def get_page(
        name: str,
        part: RecordType,
        after: Annotated[str | None, Query(pattern=CURSOR_PATTERN)] = None,
        limit: Annotated[int, Query(ge=1, le=1_000)] = 100,
    ) -> Page:
        return await read_queue.run(read_page, database, name, part, after, limit)

    @router.delete("/{name}", dependencies=ADMIN_DEPENDENCIES, status_code=204)
    async def delete_hypergraph(name: str) -> None:
        """Its models stay."""
        await write_queue.run(hypergraphs.delete_stored_hypergraph, database, name)

    return router


async def _parse_body[Body](request: Request, schema: TypeAdapter[Body]) -> Body:
    """Return the body of `request`, validated by `schema` on the event loop."""
    with BodyReader(request) as reader:
        return parse_request(schema, await reader.read())
