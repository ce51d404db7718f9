"""On degenerate columns and graphs, float32 rounding error does not reach the outputs."""

import numpy as np
import pytest

from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.dhgnn.classifier import Classifier
from hyperset_core.options import ColumnType, Device
from hyperset_training.dhgnn import trainer
from tests.synthetic_graphs import make_tabular_graph, train_classifier

NODE_COUNT = 240
CLASSES = np.arange(NODE_COUNT) // 4 % 2
NOISE = np.random.default_rng(0).uniform(size=(2, NODE_COUNT))
STAR = [(0, index) for index in range(1, NODE_COUNT)]
RING = [(index, index + 1) for index in range(NODE_COUNT - 1)] + [(0, NODE_COUNT - 1)]
SECONDS = (60_000_000 * CLASSES + 30 * NOISE[0]).astype("timedelta64[s]")
DATES = (np.datetime64("2020-01-01T00:00:00") + SECONDS).astype(str)

GRAPHS = {
    "narrow_clusters": lambda: make_tabular_graph({"x": 2_000 * CLASSES + NOISE[0]}, CLASSES),
    "hub": lambda: make_tabular_graph({"x": 2_000 * CLASSES + NOISE[0]}, CLASSES, STAR),
    "large_offset": lambda: make_tabular_graph(
        {"x": 1e12 + CLASSES + NOISE[0], "y": NOISE[1]}, CLASSES
    ),
    "dates": lambda: make_tabular_graph({"x": DATES}, CLASSES, STAR, {"x": ColumnType.DATE}),
    "nearly_constant_degrees": lambda: make_tabular_graph(
        {"x": np.full(NODE_COUNT, 7.0), "y": NOISE[0]}, CLASSES, RING, weights=1 + 1e-4 * NOISE[1]
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_export_agrees_with_torch_and_outputs_ignore_rounding(name, monkeypatch):
    monkeypatch.setattr(trainer, "MIN_MEMBER_GAIN", -float("inf"))  # selects every member
    graph = GRAPHS[name]()
    settings = {"layers": 2} if len(graph.edges) else {}
    bundle, _ = train_classifier(graph, refit=False, smoothing=True, **settings)
    model = Classifier(bundle, Device.CPU)
    assert {"table", "smoothing"} <= model.manifest.settings.branches.keys()

    nodes = [model.encoder.copy_stored_node(row) for row in range(NODE_COUNT)]
    inputs = model.build_inputs(nodes)[0]
    expected = model.session.compute_outputs(inputs)
    one_ulp_higher = np.nextafter(inputs["link_weights"], np.float32(np.inf))
    perturbed = model.session.compute_outputs(inputs | {"link_weights": one_ulp_higher})
    single_node_outputs = [
        run_to_completion(model.backend.compute_outputs([node])) for node in nodes
    ]
    for output_name, rows in expected.items():
        assert perturbed[output_name] == pytest.approx(rows, abs=1e-4)
        unbatched = np.vstack([outputs[output_name] for outputs in single_node_outputs])
        assert unbatched == pytest.approx(rows, abs=1e-4)
