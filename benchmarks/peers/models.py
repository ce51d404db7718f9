"""What the peers serve: the bundles that are unpacked in the directory $BUNDLES."""

import os
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from threadpoolctl import threadpool_limits

from hyperset_core.bundle.format import PORTABLE_GRAPH_NAME, Bundle
from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ragged import Arrays
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.inference.dhgnn.classifier import Classifier
from hyperset_core.inference.session import CPU_PROVIDER
from hyperset_core.inference.vocabulary import StringTable
from hyperset_core.options import Device

MAX_BATCH = 16  # requests


class PlainOnnxMatcher:
    """What a user would write around the `paper` graph, as `models export --onnx` gives it."""

    def __init__(self, bundle: Bundle, directory: Path) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = ort.InferenceSession(
            directory / f"{PORTABLE_GRAPH_NAME}.onnx", options, [CPU_PROVIDER]
        )
        self._rows = {
            side: {name: row for row, name in enumerate(StringTable(bundle.arrays, side))}
            for side in SIDES
        }

    def predict(self, request: Any) -> list[Any]:
        inputs: Arrays = {}
        for side, rows in self._rows.items():
            sets = [pair[side] for pair in request["pairs"]]
            inputs[side] = np.array([rows[name] for members in sets for name in members])
            inputs[f"{side}_offsets"] = np.cumsum([0, *map(len, sets)])
        return [{"score": score} for score in self._session.run(None, inputs)[0].tolist()]


class Models:
    def __init__(self) -> None:
        threadpool_limits(1)  # with a worker a core, this is the fastest
        self._models: dict[str, Any] = {}
        for directory in Path(os.environ["BUNDLES"]).iterdir():
            bundle = Bundle.open(directory)
            predictor_class = Matcher if bundle.manifest.kind == "catsetmat" else Classifier
            is_paper = bundle.manifest.architecture == "paper"
            self._models[directory.name] = (
                PlainOnnxMatcher(bundle, directory)
                if is_paper
                else predictor_class(bundle, Device.CPU)
            )

    def predict_batch(self, requests: list[Any]) -> list[dict[str, Any]]:
        """Return a response for each of `requests`, which name one model, from a single run."""
        key = "pairs" if requests[0].get("pairs") else "nodes"
        items = [item for request in requests for item in request[key]]
        predictions = iter(self._models[requests[0]["model"]].predict({key: items}))
        return [
            {"predictions": list(islice(predictions, len(request[key])))} for request in requests
        ]
