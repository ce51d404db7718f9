"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib import metadata

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.types import ASGIApp

from hyperset_core.errors import UnavailableError
from hyperset_core.operations import OPERATIONS
from hyperset_core.settings import Settings
from hyperset_core.store.database import open_database
from hyperset_service import (
    admin,
    console,
    metrics,
    monitoring,
    openapi,
    problems,
    schemas,
    uploads,
)
from hyperset_service.access import Authenticator, Role, get_role
from hyperset_service.middleware import RequestMiddleware
from hyperset_service.model_cache import ModelCache
from hyperset_service.predictions import PredictionService

DATABASE_TIMEOUT_SECONDS = 5  # for a database that does not respond


def create_app(
    settings: Settings, admin_token: str | None, on_shutdown: Callable[[], object]
) -> ASGIApp:
    """Return one worker's application, which calls `on_shutdown` when it stops.

    `admin_token` replaces the admin key if `settings` has no keys. The name and the docstring of
    each route are published in the OpenAPI document.
    """
    database = open_database(settings, DATABASE_TIMEOUT_SECONDS)
    models = ModelCache(database, settings)
    monitor = monitoring.ModelMonitor(database, models)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await models.refresh()
        polling_task = asyncio.create_task(models.poll_live_versions())
        monitoring_task = asyncio.create_task(monitor.export_gauges())
        yield
        monitoring_task.cancel()
        polling_task.cancel()
        on_shutdown()

    app = FastAPI(
        title="Hyperset",
        summary="Inference for data that comes in groups.",
        version=metadata.version("hyperset"),
        lifespan=lifespan,
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    problems.install_error_handlers(app)

    predictions = PredictionService(models)
    handlers_by_path = {
        operation.path: predictions.create_handler(operation) for operation in OPERATIONS.values()
    }
    for name, operation in OPERATIONS.items():
        app.add_api_route(
            operation.path,
            handlers_by_path[operation.path],
            methods=["POST"],
            name=name,
            tags=["answers"],
            description=operation.description,
            response_model=schemas.create_response_type(operation.response_type),
        )

    @app.get("/health/live", name="live", tags=["health"])
    async def get_liveness() -> schemas.Live:
        """The process is answering."""
        return {"status": "live"}

    @app.get("/health/ready", name="ready", tags=["health"])
    async def get_readiness(request: Request) -> schemas.Ready:
        """This worker has loaded and warmed its models. They are listed for a caller with a key."""
        if models.failed_versions and not models.live_models:  # an empty installation is ready
            raise UnavailableError("No model could be loaded.")
        if not get_role(request):
            return {"status": "ready"}
        loaded_models = [
            schemas.LoadedModel(
                model=name,
                version=served.version.version,
                kind=served.predictor.manifest.kind,
                provider=served.predictor.session.provider,
                cpu_nodes=served.predictor.sessions.cpu_operator_counts,
            )
            for name, served in sorted(models.live_models.items())
        ]
        failed_models = [
            schemas.Answered(model=version.model, version=version.version)
            for version in models.failed_versions
        ]
        is_admin = get_role(request) == Role.ADMIN
        return {
            "status": "ready",
            "models": loaded_models,
            "failed": failed_models,
            "is_admin": is_admin,
        }

    @app.get(
        "/metrics", name="prometheus_metrics", tags=["health"], response_class=PlainTextResponse
    )
    def get_metrics() -> Response:
        """Added up over this server's workers."""
        return Response(metrics.render_metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/openapi.json", include_in_schema=False)
    def get_openapi_document(request: Request) -> Response:
        """Return the document. Its examples hold stored ids, so they need a key."""
        example_models = models.live_models if get_role(request) else {}
        return JSONResponse(openapi.build_document(app, example_models))

    app.include_router(uploads.create_router(models))
    app.include_router(console.create_router())
    app.include_router(admin.create_model_router(database, settings, models))
    app.include_router(monitoring.create_router(monitor))
    app.include_router(admin.create_hypergraph_router(database))
    return RequestMiddleware(app, settings, Authenticator(settings, admin_token), handlers_by_path)
