"""Evaluation, promotion holdouts and audits where pairs repeat."""

import json
from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Ragged
from hyperset_core.data.schema import FeatureSchema
from hyperset_core.errors import InputError
from hyperset_core.evaluation.holdout_evaluation import (
    compute_scores,
    compute_training_mask,
    evaluate_pairs,
)
from hyperset_core.evaluation.metrics import compute_pair_metrics, compute_pair_null_error
from hyperset_core.evaluation.promotion import split_holdout
from hyperset_core.evaluation.repeats import hash_pairs
from hyperset_core.evaluation.summary import REPEAT_RULE, format_pair_evaluation
from hyperset_core.inference.audit import build_pair_audit_arrays
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.loader import start_predictor
from hyperset_core.operations import OPERATIONS
from hyperset_core.options import ColumnType, Device
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.synthetic_graphs import make_pair_graph

LATEST_TIME = 1_577_836_800  # 2020-01-01


def with_latest_time(bundle, latest_time):
    manifest = bundle.manifest.model_copy(deep=True)
    manifest.settings.latest_time = latest_time
    return replace(bundle, manifest=manifest)


@pytest.fixture(scope="module")
def untimed_matcher(trained):
    return start_predictor(trained()[0], Device.CPU)


@pytest.fixture(scope="module")
def timed_matcher(trained, untimed_matcher):
    matcher = copy(untimed_matcher)
    matcher.manifest = with_latest_time(trained()[0], LATEST_TIME).manifest
    return matcher


@pytest.fixture(scope="module")
def old_pairs(dishes):
    """The distinct training pairs."""
    first_rows = np.unique(hash_pairs(dishes.pairs), return_index=True)[1]
    return dishes.decode_pairs(dishes.pairs.take(np.sort(first_rows)))


@pytest.fixture(scope="module")
def new_pairs(old_pairs):
    return [
        {"left": [*pair["left"], f"new{index}"], "right": pair["right"]}
        for index, pair in enumerate(old_pairs[:60])
    ]


def with_fields(pairs, **fields):
    return [pair | fields for pair in pairs]


def evaluate(matcher, pairs):
    request = OPERATIONS["evaluate_pairs"].parse_request(json.dumps({"pairs": pairs}).encode())
    return run_to_completion(evaluate_pairs(matcher, request))


def test_copies_do_not_shrink_standard_errors():
    scores = np.random.default_rng(0).random(60)
    labels = np.arange(60) < 10
    copies = scores.repeat(9), labels.repeat(9), np.arange(60).repeat(9)
    expected_error = compute_pair_metrics(scores, labels).auc_error
    assert compute_pair_metrics(*copies).auc_error == pytest.approx(expected_error)
    assert compute_pair_metrics(*copies[:2]).auc_error == pytest.approx(expected_error / 3)
    assert compute_pair_null_error(*copies) == pytest.approx(
        compute_pair_null_error(scores, labels), rel=0.01
    )


def test_pair_hashes_distinguish_sides_and_members():
    left = Ragged.from_rows([[0, 3], [1, 2], [0], [], [0], [3, 0]])
    right = Ragged.from_rows([[0], [0], [0, 3], [0], [], [0]])
    hashes = hash_pairs(Pairs(left, right))
    assert len(set(hashes[:5])) == 5
    assert hashes[5] == hashes[0]


def test_only_later_repeats_count_and_each_subset_has_a_row(timed_matcher, old_pairs, new_pairs):
    repeated_pairs = with_fields(old_pairs[:5] * 2, time="2020-01-01T00:00:01")
    negatives = with_fields(new_pairs[20:], label=False)
    excluded_pairs = [
        *with_fields(old_pairs[:3], time="2020-01-01"),
        *with_fields(old_pairs[:4], time="2020-01-01T01:00:00+02:00"),
        *old_pairs[:2],
    ]
    result = evaluate(timed_matcher, repeated_pairs + new_pairs[:20] + negatives + excluded_pairs)
    counts = [result[key] for key in ("real", "false", "seen_in_training", "seen_without_time")]
    assert counts == [30, 40, 9, 2]
    for name, positives in (("repeated", repeated_pairs), ("new", new_pairs[:20])):
        scores = run_to_completion(compute_scores(timed_matcher, positives + negatives))
        expected_auc = roc_auc_score(np.arange(len(scores)) < len(positives), scores)
        assert result["recurrence"][name].pairs == len(positives)
        assert result["recurrence"][name].auc == pytest.approx(expected_auc, abs=0.005)
    text = str(list(format_pair_evaluation(result)))
    assert "repeated pairs" in text
    assert "Left out: 7 pairs" in text


def test_training_pairs_are_excluded_if_the_model_has_no_time(
    untimed_matcher, old_pairs, new_pairs
):
    result = evaluate(untimed_matcher, with_fields(old_pairs[:5] + new_pairs, time=2e9))
    assert (result["real"], result["seen_without_time"], result["recurrence"]) == (60, 5, {})
    assert REPEAT_RULE in list(format_pair_evaluation(result))


def test_training_file_and_invalid_time_are_rejected(timed_matcher, old_pairs):
    with pytest.raises(InputError, match="no real pair that the model did not train on"):
        evaluate(timed_matcher, with_fields(old_pairs, time=LATEST_TIME))
    with pytest.raises(InputError, match=r"pairs\[1\].time: cannot parse 'soon'"):
        evaluate(timed_matcher, [old_pairs[0], old_pairs[1] | {"time": "soon"}])


@pytest.mark.parametrize(
    ("time_type", "time", "noun"),
    [(ColumnType.NUMERIC, "2021-01-01", "numbers"), (ColumnType.DATE, 2021, "dates")],
)
def test_times_of_another_type_than_in_training_are_rejected(
    timed_matcher, old_pairs, new_pairs, time_type, time, noun
):
    matcher = copy(timed_matcher)
    matcher.manifest = timed_matcher.manifest.model_copy(deep=True)
    matcher.manifest.table_schema.time = FeatureSchema(type=time_type)
    with pytest.raises(InputError, match=f"Write all times as {noun}"):
        evaluate(matcher, with_fields(old_pairs[:5] + new_pairs, time=time))


def test_evaluate_command_reads_the_time_column(run, local, trained, old_pairs, tmp_path):
    publish_bundle(open_database(local), "m", with_latest_time(trained()[0], LATEST_TIME))
    lines = [
        f"{'|'.join(pair['left'])},{'|'.join(pair['right'])},{2016 + index % 10}-06-01"
        for index, pair in enumerate(old_pairs[:20])
    ]
    (tmp_path / "events.csv").write_text("\n".join(["left,right,time", *lines]))
    result = run("evaluate m --pairs events.csv")
    assert (result["real"], result["seen_in_training"]) == (12, 8)
    assert list(result["recurrence"]) == ["repeated"]


@pytest.mark.parametrize("matcher_name", ["timed_matcher", "untimed_matcher"])
def test_promotion_holdout_is_the_latest_events_even_if_all_repeat(
    request, matcher_name, old_pairs
):
    matcher = request.getfixturevalue(matcher_name)
    pairs = old_pairs[:100] * 3
    events = [pair | {"time": LATEST_TIME - 99 + index} for index, pair in enumerate(pairs)]
    graph, holdout = split_holdout(make_pair_graph(events), matcher, 0)
    assert holdout.example_count == 40  # a fifth of the 200 later events
    assert graph.time_values.max() == LATEST_TIME + 160
    assert holdout.compute_metric(matcher) > 0.85


def test_untimed_promotion_holdout_leaves_no_copy_in_training(
    untimed_matcher, old_pairs, new_pairs
):
    graph, holdout = split_holdout(make_pair_graph(old_pairs + new_pairs * 3), untimed_matcher, 0)
    assert holdout.example_count == 30
    assert len(graph.pairs) == len(old_pairs) + 30 * 3
    assert not compute_training_mask(untimed_matcher, holdout.pairs).any()


def test_audit_has_one_row_per_distinct_pair():
    pairs = Pairs(Ragged.from_rows([[0], [1], [0], [0], [1], [2]]), Ragged.from_rows([[0]] * 6))
    arrays = build_pair_audit_arrays(pairs, np.array([0.9, np.nan, 0.5, np.nan, np.nan, 0.6]))
    assert arrays["audit_rows"].tolist() == [1, 2, 5]
    assert arrays["audit_scores"] == pytest.approx([np.nan, 0.7, 0.6], nan_ok=True)
