"""LitServe, with batching and its fast queue. Usage: python -m ... PORT WORKERS"""

import sys
from typing import Any

import litserve

from benchmarks.peers.models import MAX_BATCH, Models


class Api(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.models = Models()

    def predict(self, requests: list[Any]) -> list[Any]:
        return self.models.predict_batch(requests)


if __name__ == "__main__":
    port, workers = map(int, sys.argv[1:])
    api = Api(max_batch_size=MAX_BATCH, batch_timeout=0.001)
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=workers, fast_queue=True)
    server.run("127.0.0.1", port, workers, log_level="warning", generate_client_file=False)
