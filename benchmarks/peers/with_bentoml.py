"""BentoML, with adaptive batching. Its body is {"requests": [...]}."""

import os
from typing import Any

import bentoml

from benchmarks.peers.models import MAX_BATCH, Models


@bentoml.service(workers=int(os.environ["WORKERS"]), logging={"access": {"enabled": False}})
class Service:
    def __init__(self) -> None:
        self.models = Models()

    @bentoml.api(batchable=True, max_batch_size=MAX_BATCH, max_latency_ms=60_000)
    def predict(self, requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return self.models.predict_batch(requests)
