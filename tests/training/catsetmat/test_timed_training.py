"""Training the score network on events with times, repeats and ids that both sides share."""

import numpy as np
import onnxruntime
import pytest

from hyperset_core.bundle.manifest import Calibration
from hyperset_core.bundle.portable import write_portable_model
from hyperset_core.data.hypergraph import SIDES
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.inference.vocabulary import StringTable
from hyperset_core.options import Device, SplitBy
from hyperset_training.catsetmat.calibration import refit_calibration
from hyperset_training.catsetmat.recency import select_half_life
from hyperset_training.catsetmat.shared_ids import find_shared_nodes, is_overlap_informative
from hyperset_training.catsetmat.splits import split_folds
from tests.core.inference.catsetmat.test_matcher import predict_scores
from tests.small_configs import make_small_config, train_matcher
from tests.synthetic_graphs import make_pair_graph
from tests.training.catsetmat.test_content_encoder import make_opaque_id

EVENT_COUNT = 640
NODE_COUNT = 8


def make_drifting_events(period_length):
    """Return events in which each left node gets a new partner every `period_length` events."""
    rng = np.random.default_rng(0)
    return [
        {
            "id": f"event {time}",
            "left": [f"l{node}"],
            "right": [f"r{(node + time // period_length) % NODE_COUNT}"],
            "time": str(time),
        }
        for time, node in enumerate(rng.integers(NODE_COUNT, size=EVENT_COUNT).tolist())
    ]


def make_basket_events(event_count, repeated_count):
    """Return pairs of random baskets of 4 ids, whose right one repeats `repeated_count` of them."""
    rng = np.random.default_rng(0)
    events = []
    for time in range(event_count):
        left = rng.choice(120, 4, replace=False).tolist()
        right = [*left[:repeated_count], *rng.choice(120, 4 - repeated_count).tolist()]
        events.append(
            {
                "left": [make_opaque_id(node) for node in left],
                "right": [make_opaque_id(node) for node in right],
                "time": str(time),
            }
        )
    return events


@pytest.fixture(scope="module")
def drifting_fit():
    graph = make_pair_graph(make_drifting_events(period_length=220))
    return train_matcher(graph, make_small_config(folds=6))


@pytest.mark.parametrize(("period_length", "is_decayed"), [(220, True), (EVENT_COUNT, False)])
def test_decay_is_selected_only_if_partners_change(period_length, is_decayed):
    graph = make_pair_graph(make_drifting_events(period_length))
    splits = split_folds(np.arange(EVENT_COUNT), graph.time_values, 6, np.random.default_rng(0))
    assert (select_half_life(graph.pairs, graph.time_values, splits) is not None) == is_decayed


def test_the_latest_partner_outscores_more_frequent_old_ones(drifting_fit):
    assert drifting_fit.settings.split == SplitBy.TIME
    assert drifting_fit.settings.half_life < 220
    matcher = Matcher(drifting_fit.bundle, Device.CPU)
    oldest_scores, latest_scores = (
        predict_scores(
            matcher,
            [
                {"left": [f"l{node}"], "right": [f"r{(node + period) % NODE_COUNT}"]}
                for node in range(NODE_COUNT)
            ],
        )
        for period in (0, 2)
    )
    assert min(latest_scores) > max(oldest_scores)
    assert np.mean(latest_scores) > 0.7
    assert max(oldest_scores) < 0.1


def test_one_separable_period_cannot_make_scores_certain():
    labels = np.arange(600) < 100
    logits = np.where(labels, 2.0, -2.0)
    assert refit_calibration(Calibration(), logits, labels).scale > 3
    assert 1 < refit_calibration(Calibration(), logits, labels, is_timed=True).scale <= 1.5


def test_records_are_newest_first_and_all_have_an_audit_score(drifting_fit):
    arrays = drifting_fit.bundle.arrays
    expected_ids = [f"event {time}" for time in reversed(range(EVENT_COUNT))]
    assert list(StringTable(arrays, "record")) == expected_ids
    assert arrays["record_ages"].tolist() == list(range(EVENT_COUNT))
    assert "shared_rows" not in arrays
    assert np.isfinite(arrays["audit_scores"]).all()


@pytest.mark.parametrize(("repeated_count", "is_informative"), [(0, False), (1, True)])
def test_ids_that_are_equal_by_coincidence_are_not_read(repeated_count, is_informative):
    graph = make_pair_graph(make_basket_events(300, repeated_count))
    shared_nodes = find_shared_nodes(graph.node_names)
    assert is_overlap_informative(graph.pairs, np.arange(300), shared_nodes) == is_informative


def test_shared_ids_raise_scores_in_the_bundle_and_the_portable_graph(tmp_path):
    events = make_basket_events(320, repeated_count=2)
    fit = train_matcher(make_pair_graph(events[:300]), make_small_config("pooled"))
    assert fit.settings.reads_shared_ids
    assert fit.metrics.model.auc > 0.97
    left_ids, right_ids = (list(StringTable(fit.bundle.arrays, side)) for side in SIDES)
    expected_rows = [
        other_ids.index(node_id) if node_id in other_ids else -1
        for node_ids, other_ids in ((left_ids, right_ids), (right_ids, left_ids))
        for node_id in node_ids
    ]
    assert fit.bundle.arrays["shared_rows"].tolist() == expected_rows

    queries = [{side: event[side] for side in SIDES} for event in events[300:]]
    inputs = {}
    for side, node_ids in zip(SIDES, (left_ids, right_ids), strict=True):
        sets = [[node_ids.index(node_id) for node_id in query[side]] for query in queries]
        inputs[side] = np.concatenate(sets)
        inputs[f"{side}_offsets"] = np.cumsum([0, *map(len, sets)])
    write_portable_model(fit.bundle, tmp_path)
    [portable_scores] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    expected_scores = predict_scores(Matcher(fit.bundle, Device.CPU), queries)
    assert portable_scores == pytest.approx(expected_scores, abs=1e-4)
    assert portable_scores.min() > 0.5
