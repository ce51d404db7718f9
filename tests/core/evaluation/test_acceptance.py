"""The significance check, the regression check and the list of lost capabilities."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from hyperset_core.evaluation.acceptance import (
    DRIFT_FIX,
    NO_SIGNAL_FIX,
    find_regression,
    find_significance_failure,
)
from hyperset_core.evaluation.capabilities import list_lost_capabilities
from hyperset_core.evaluation.metrics import (
    Estimate,
    compute_node_metrics,
    compute_node_null_error,
    compute_pair_null_error,
)
from hyperset_core.evaluation.repeats import SubsetMetrics
from hyperset_core.options import ColumnType, Negatives, SplitBy


@pytest.mark.parametrize(
    "classes",
    [[0, 0, 0, 0, 1, 1], [0, 0, 1, 1, 2, 3], [0, 0, 0, 0, 0, 1, 2], [0, 0, 1, 2, 2, -1]],
    ids=["binary", "many classes", "imbalanced", "unknown class"],
)
def test_null_error_is_the_standard_deviation_over_all_label_permutations(classes):
    class_names = [str(index) for index in range(max(classes) + 1)]
    probabilities = (
        np.random.default_rng(0).dirichlet(np.ones(len(class_names)), len(classes)).round(1)
    )
    aucs = [
        compute_node_metrics(probabilities, np.array(permutation), class_names).auc
        for permutation in set(permutations(classes))
    ]
    assert np.mean(aucs) == pytest.approx(0.5)
    actual = compute_node_null_error(probabilities, np.array(classes))
    assert actual == pytest.approx(np.std(aucs))


def test_pair_null_error_is_the_mann_whitney_error_and_zero_for_constant_scores():
    labels = np.arange(60) < 10
    expected = np.sqrt((10 + 50 + 1) / (12 * 10 * 50))
    assert compute_pair_null_error(np.linspace(0, 1, 60), labels) == pytest.approx(expected)
    assert compute_pair_null_error(np.full(60, np.nan), labels) == 0


def build_manifest(bundle, validation_auc=0.9, test_auc=0.9, error=0.05, **metric_changes):
    """Copy the manifest of `bundle`, with these AUCs and `error` as every standard error."""
    manifest = bundle.manifest.model_copy(deep=True)
    changes = {
        "model": replace(manifest.metrics.model, auc=test_auc, auc_error=error),
        "validation": {"AUC": Estimate(validation_auc, error)},
        "chance_errors": {"validation": error, "test": error},
    }
    if manifest.kind == "dhgnn":
        changes["is_test_generated"] = True
    manifest.metrics = manifest.metrics.model_copy(update=changes | metric_changes)
    return manifest


@pytest.fixture(params=["trained", "classifier"])
def bundle(request):
    return request.getfixturevalue(request.param)()[0]


@pytest.mark.parametrize(
    ("validation_auc", "test_auc", "error", "expected_fix"),
    [
        (0.9, 0.62, 0.05, None),
        (0.59, 0.59, 0.05, None),  # z = (1.8 + 1.8) / sqrt(2) = 2.55
        (0.58, 0.58, 0.05, NO_SIGNAL_FIX),  # z = 2.26
        (0.64, 0.53, 0.05, NO_SIGNAL_FIX),  # z = 2.40, but 0.6 on the test split
        (0.5, 0.5, 0, NO_SIGNAL_FIX),  # constant scores
        (0.9, 0.58, 0.05, DRIFT_FIX),
        (0.95, 0.15, 0.05, DRIFT_FIX),
    ],
)
def test_significance_check_combines_both_splits(
    bundle, validation_auc, test_auc, error, expected_fix
):
    failure = find_significance_failure(build_manifest(bundle, validation_auc, test_auc, error))
    if expected_fix is None:
        assert failure is None
    else:
        assert f"test AUC is {100 * test_auc:.1f} where chance gives 50.0" in failure
        assert failure.endswith(expected_fix)


def test_perfect_ranking_of_four_nodes_is_not_significant(classifier):
    manifest = build_manifest(classifier()[0], 1, error=0, is_test_generated=False)
    manifest.metrics.chance_errors = {"validation": np.sqrt(5 / 48)}
    assert "AUC is 100.0 where chance gives 50.0 ± 32.3" in find_significance_failure(manifest)


def test_user_test_labels_neither_block_nor_pass_a_version(classifier):
    bundle = classifier()[0]
    assert bundle.manifest.metrics.is_test_generated is False
    bad_test = build_manifest(bundle, 0.9, 0.1, is_test_generated=False)
    assert find_significance_failure(bad_test) is None
    assert find_regression(bad_test, build_manifest(bundle), 1) is None
    bad_validation = build_manifest(bundle, 0.59, 1, is_test_generated=False)
    assert "validation AUC is 59.0" in find_significance_failure(bad_validation)


def test_generated_test_split_with_one_class_blocks(classifier):
    manifest = build_manifest(classifier()[0], test_auc=None)
    assert "its test nodes all have one class" in find_significance_failure(manifest)


@pytest.mark.parametrize(
    ("split_by", "test_count", "is_blocked"),
    [("opened", 61, True), (None, 60, True), (None, 61, False)],
)
def test_unrecorded_test_source_is_inferred(classifier, split_by, test_count, is_blocked):
    manifest = build_manifest(classifier()[0], 0.9, 0.1, is_test_generated=None, refitted=True)
    manifest.settings.split_by = split_by
    manifest.metrics.nodes.val, manifest.metrics.nodes.test = 60, test_count
    assert bool(find_significance_failure(manifest)) == is_blocked


def test_manifest_without_auc_is_checked_by_mean_recall(classifier):
    manifest = build_manifest(classifier()[0], test_auc=None, validation={})
    metrics = manifest.metrics
    metrics.class_sizes = {"a": 100, "b": 25}
    metrics.model = replace(metrics.model, recalls={"a": 1, "b": 0.2})
    # sqrt(0.25 / 100 + 0.25 / 25) / 2 = 0.056
    assert "mean recall is 60.0 where chance gives 50.0 ± 5.6" in find_significance_failure(
        manifest
    )
    metrics.model = replace(metrics.model, recalls={"a": 1, "b": 0.3})
    assert find_significance_failure(manifest) is None


def test_regression_must_be_significant_and_over_one_point(bundle):
    live = build_manifest(bundle, 0.95, 0.95, 0.001)

    def find_candidate_regression(validation_auc, test_auc, error):
        return find_regression(build_manifest(bundle, validation_auc, test_auc, error), live, 1)

    assert "its test AUC is 90.0 ± 2.0, against 95.0 ± 0.1" in find_candidate_regression(
        0.95, 0.9, 0.02
    )
    assert "validation and test AUC is 90.0 ± 2.1" in find_candidate_regression(0.9, 0.9, 0.03)
    assert find_candidate_regression(0.95, 0.9, 0.03) is None
    assert find_candidate_regression(0.945, 0.945, 0.001) is None


def test_a_version_with_a_harder_split_is_not_compared(trained):
    candidate, live = build_manifest(trained()[0], 0.7, 0.7), build_manifest(trained()[0])
    assert "clearly worse" in find_regression(candidate, live, 1)
    candidate.settings.split = SplitBy.TIME
    assert find_regression(candidate, live, 1) is None


def build_timed_manifest(bundle, model_auc, baseline_auc, random_split_auc, latest_time):
    """Copy the manifest of `bundle` as if split by time, with these AUCs and errors of 0.005."""
    manifest = build_manifest(bundle, model_auc, model_auc, 0.005)
    manifest.settings.split, manifest.settings.latest_time = SplitBy.TIME, latest_time
    manifest.metrics.baseline = replace(manifest.metrics.model, auc=baseline_auc)
    manifest.metrics.random_split_baseline = replace(manifest.metrics.model, auc=random_split_auc)
    return manifest


@pytest.mark.parametrize("live_split", list(SplitBy))
@pytest.mark.parametrize(
    ("aucs", "expected_message"),
    [
        ((0.73, 0.7, 0.9), None),  # the period halves the margin: 0.5 + 0.45 / 2 = 0.725
        ((0.65, 0.7, 0.9), "against 95.0 ± 0.5, or 72.5 on a split as hard as this"),
        ((0.73, 0.7, 0.7), "its test AUC is 73.0 ± 0.5, against 95.0 ± 0.5."),  # corrupt data
        ((0.93, 0.99, 0.99), None),  # a better baseline does not block
        ((0.51, 0.4, 0.9), None),  # left to the significance check
    ],
)
def test_a_harder_period_excuses_only_its_own_drop(trained, live_split, aucs, expected_message):
    live = build_manifest(trained()[0], 0.95, 0.95, 0.005)
    if live_split == SplitBy.TIME:
        live = build_timed_manifest(trained()[0], 0.95, 0.9, 0.9, latest_time=1)
    candidate = build_timed_manifest(trained()[0], *aucs, latest_time=2)
    failure = find_regression(candidate, live, 1)
    if expected_message is None:
        assert failure is None
    else:
        assert expected_message in failure


@pytest.mark.parametrize(("distinct_split_auc", "is_blocked"), [(0.6, True), (0.85, False)])
def test_a_release_that_merged_repeats_is_also_compared_on_new_pairs(
    trained, distinct_split_auc, is_blocked
):
    live = build_manifest(trained()[0], 0.85, 0.85, 0.005, lookup=None)
    candidate = build_timed_manifest(trained()[0], 0.85, 0.85, 0.85, latest_time=1)
    subsets = {"new": SubsetMetrics(pairs=100, auc=0.6, auc_error=0.005, coverage=1)}
    candidate.metrics.recurrence = {"model": subsets, "co-occurrence": subsets}
    candidate.metrics.distinct_split_baseline = replace(live.metrics.model, auc=distinct_split_auc)
    assert ("on new pairs is 60.0" in str(find_regression(candidate, live, 1))) == is_blocked


def test_a_weak_baseline_does_not_hide_corrupt_data_in_its_error(trained):
    live = build_timed_manifest(trained()[0], 0.95, 0.9, 0.9, latest_time=1)
    candidate = build_timed_manifest(trained()[0], 0.6, 0.51, 0.51, latest_time=2)
    assert "clearly worse" in find_regression(candidate, live, 1)


def test_versions_with_the_same_test_period_are_compared_directly(trained):
    live = build_timed_manifest(trained()[0], 0.95, 0.9, 0.9, latest_time=1)
    candidate = build_timed_manifest(trained()[0], 0.93, 0.8, 0.9, latest_time=1)
    assert "clearly worse" in find_regression(candidate, live, 1)


def test_a_random_split_is_compared_with_a_live_version_of_any_split(trained, classifier):
    candidate, live = build_manifest(trained()[0], 0.7, 0.7), build_manifest(trained()[0])
    live.settings.split = SplitBy.TIME
    assert "clearly worse" in find_regression(candidate, live, 1)
    candidate, live = build_manifest(classifier()[0], 0.7, 0.7), build_manifest(classifier()[0])
    live.settings.split_by = "opened"
    assert "clearly worse" in find_regression(candidate, live, 1)


def test_accuracy_is_not_compared_on_imbalanced_classes(classifier):
    candidate, live = build_manifest(classifier()[0]), build_manifest(classifier()[0])
    candidate.metrics.model = replace(candidate.metrics.model, accuracy=0.5)
    assert "test accuracy is 50.0" in find_regression(candidate, live, 1)
    candidate.metrics.is_validation_imbalanced = True
    assert find_regression(candidate, live, 1) is None


def test_lost_matcher_capabilities_are_listed(trained):
    live, candidate = build_manifest(trained()[0]), build_manifest(trained()[0])
    live.settings.cold_sides, candidate.settings.cold_sides = ["left", "right"], ["left"]
    live.settings.described_by, candidate.settings.described_by = ["ids", "features"], ["ids"]
    live.settings.negatives, candidate.settings.layers = Negatives.NEW_SETS, ""
    candidate.architecture = "paper"
    assert list_lost_capabilities(candidate, live) == [
        "cannot score a pair whose right set has only unseen nodes",
        "does not represent a node by its features",
        "was not trained to reject implausible sets",
        "has no attention weights in its explanations",
        "does not support audit",
    ]
    assert list_lost_capabilities(live, candidate) == []


def test_lost_classifier_capabilities_are_listed(classifier):
    live, candidate = build_manifest(classifier()[0]), build_manifest(classifier()[0])
    live.metrics.class_sizes["oak"] = 0
    live.settings.kinds = [("age", ColumnType.NUMERIC), ("zip", ColumnType.CATEGORICAL)]
    candidate.settings.kinds = [("zip", ColumnType.NUMERIC)]
    live.settings.text_encoder, live.settings.directed = "encoder", True
    live.settings.edge_types = {"": 0, "pays": 1}
    live.counts, candidate.counts = {"edges": 5, "hyperedges": 5}, {"edges": 4, "hyperedges": 0}
    assert list_lost_capabilities(candidate, live) == [
        "cannot predict these classes: 'oak'",
        "does not accept these features: 'age'",
        "reads the feature 'zip' as numeric, not as categorical",
        "has no sentence encoder, so it cannot match unseen words by meaning",
        "was trained without hyperedges",
        "does not know these edge types: 'pays'",
        "ignores the direction of edges",
    ]
    assert list_lost_capabilities(live, live) == []
