"""The console and /docs: static files, with no build step and no third-party hosts."""

from collections.abc import Awaitable, Callable
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from fastapi import APIRouter, Response

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
PAGE_PATHS = {"index.html": "/", "docs.html": "/docs"}
SWAGGER_UI_FILES = ("swagger-ui-bundle.js", "swagger-ui.css")
FILES_BY_PATH = {
    PAGE_PATHS.get(file.name, f"/console/{file.name}"): file
    for file in (
        *files(__name__).iterdir(),
        *(files("fastapi_swagger") / "resources" / name for name in SWAGGER_UI_FILES),
    )
    if Path(file.name).suffix in MEDIA_TYPES
}


def create_router() -> APIRouter:
    """Return a router with a GET route for each entry of `FILES_BY_PATH`."""
    router = APIRouter(include_in_schema=False)
    for path, file in FILES_BY_PATH.items():
        router.add_api_route(path, _create_file_endpoint(file))
    return router


def _create_file_endpoint(file: Traversable) -> Callable[[], Awaitable[Response]]:
    """Return an endpoint that serves `file`, which is read once, here."""
    content = file.read_bytes()
    media_type = MEDIA_TYPES[Path(file.name).suffix]

    async def get_console_file() -> Response:
        return Response(content, headers=HEADERS, media_type=media_type)

    return get_console_file
