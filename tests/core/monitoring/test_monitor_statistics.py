import numpy as np
import pytest

from hyperset_core.evaluation.metrics import Estimate, PairMetrics
from hyperset_core.monitoring.base import Measurement
from hyperset_core.monitoring.degradation import compare_metrics, explain_corruption
from hyperset_core.monitoring.drift import measure_feature_drift, measure_node_drift
from tests.synthetic_graphs import make_node_graph


@pytest.mark.parametrize(
    ("training_error", "measurement", "is_degraded", "finding"),
    [
        (0.001, Measurement(9_000, {"AUC": Estimate(0.885, 0.001)}), False, None),  # a small effect
        (0.001, Measurement(500, {"AUC": Estimate(0.85, 0.01)}), True, None),
        (0.02, Measurement(500, {"AUC": Estimate(0.85, 0.01)}), False, None),
        (0.01, Measurement(500, {"AUC": Estimate(0.62, 0.02)}), True, "far below training"),
        (0.01, Measurement(500, {"AUC": Estimate(0.52, 0.02)}), True, "no better than chance"),
        (0.01, Measurement(29, {"AUC": Estimate(0.5, 0.02)}), False, None),
        (0.01, Measurement(500, {"AUC": Estimate(0.5, 0.02)}, null_error=0.29), False, None),
    ],
)
def test_degradation_needs_a_significant_and_large_decrease(
    trained, training_error, measurement, is_degraded, finding
):
    manifest = trained()[0].manifest.model_copy(deep=True)
    manifest.metrics.model = PairMetrics(0.9, training_error, 0.9, 0, 1)
    assert compare_metrics(manifest, measurement)[0]["is_degraded"] == is_degraded
    reason = explain_corruption(manifest, measurement)
    assert finding in reason if finding else reason is None


def test_drift_is_the_total_variation_distance_less_noise():
    reference = [["a"], ["b"]] * 1_000
    drift = measure_feature_drift("x", reference + [["a"], []] * 1_000, len(reference))
    assert drift["has_drifted"]
    assert drift["distance"] == pytest.approx(0.5 - 0.017, abs=0.01)
    assert measure_feature_drift("x", reference * 2, len(reference))["distance"] == 0


def test_vector_features_drift_only_between_classes():
    graph = make_node_graph(900, edges=False, hyperedges=False)
    rows = np.arange(900)
    drifts = measure_node_drift(graph, rows[:450], rows[450:])
    assert {drift["feature"]: drift["has_drifted"] for drift in drifts} == {
        "words": False,
        "size": False,
    }
    drifts = measure_node_drift(graph, rows[::3], rows[1::3])
    assert drifts[0]["feature"] == "words"
    assert drifts[0]["has_drifted"]
