"""The usual FastAPI recipe, and an empty handler."""

from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from benchmarks.peers.models import Models


class Pair(BaseModel):
    left: list[str]
    right: list[str]


class Query(BaseModel):
    model: str
    pairs: list[Pair] = []
    nodes: list[dict[str, Any]] = []


class PredictionResponse(BaseModel):
    predictions: list[dict[str, Any]]


def create_typical_app() -> FastAPI:
    """A sync handler with pydantic bodies, which runs each request alone."""
    app, models = FastAPI(), Models()

    @app.post("/predict")
    def predict(query: Query) -> PredictionResponse:
        return PredictionResponse(**models.predict_batch([query.model_dump()])[0])

    return app


def create_empty_app() -> FastAPI:
    app = FastAPI()

    @app.post("/predict")
    async def handle_empty(request: Request) -> Response:
        await request.body()
        return Response(b"{}", media_type="application/json")

    return app
