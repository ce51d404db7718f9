from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hyperset_core.data.hypergraph import PairHypergraph, Pairs
from hyperset_core.data.ragged import Ragged
from hyperset_core.errors import InputError
from hyperset_core.evaluation.negatives import NegativeSampler
from hyperset_core.options import SplitBy
from hyperset_training.baselines.pair_splits import ComparisonSplitter
from hyperset_training.catsetmat.config import PairFeatureConfig
from hyperset_training.catsetmat.splits import (
    compute_record_ages,
    resolve_split_times,
    split_folds,
    split_pairs,
    split_rolling_origin,
)
from tests.small_configs import train_matcher


def make_graph(pairs):
    """Return a hypergraph of positive `pairs`, each two sequences of node indices."""
    sides = [Ragged.from_rows(sets) for sets in zip(*pairs, strict=True)]
    names = tuple([str(n) for n in range(side.values.max() + 1)] for side in sides)
    missing = [None] * len(pairs)
    ones = np.ones(len(pairs))
    return PairHypergraph(names, Pairs(*sides), missing, missing, ones > 0, ones)


def to_tuples(pairs):
    return list(zip(map(tuple, pairs.left), map(tuple, pairs.right), strict=True))


def split_by_default(graph):
    return split_pairs(graph, resolve_split_times(graph, None, []), np.random.default_rng(0))


def make_random_pair_graph(pair_count, node_count):
    rng = np.random.default_rng(0)
    draws = [
        [tuple(np.unique(rng.integers(node_count, size=2))) for _ in "lr"]
        for _ in range(pair_count)
    ]
    return make_graph(list(dict.fromkeys(map(tuple, draws))))


def test_set_membership_in_training_does_not_leak_labels():
    graph = make_random_pair_graph(5_000, 200)
    rng = np.random.default_rng(0)
    train_indices, test_indices = split_pairs(graph, None, rng)
    sampler = NegativeSampler(graph.pairs, rng)
    train_left_sets, train_right_sets = map(
        set, zip(*to_tuples(graph.pairs.take(train_indices)), strict=True)
    )

    def score_novelty(pairs):
        """Return minus the number of each pair's sets that occur in training."""
        return [
            -[left in train_left_sets, right in train_right_sets].count(True)
            for left, right in to_tuples(pairs)
        ]

    test = sampler.sample_examples(test_indices)
    assert roc_auc_score(test.labels, score_novelty(test.pairs)) == pytest.approx(0.5, abs=0.02)
    # With negatives from all sets, as in the paper, the same scores leak the labels.
    unrestricted = sampler.sample_examples(np.arange(len(graph.pairs)))
    leaky_scores = score_novelty(graph.pairs.take(test_indices)) + score_novelty(
        unrestricted.pairs.take(np.flatnonzero(~unrestricted.labels))
    )
    assert roc_auc_score(np.arange(len(leaky_scores)) < len(test_indices), leaky_scores) > 0.9


def test_random_pairs_give_an_auc_of_one_half():
    metrics = train_matcher(
        make_random_pair_graph(1_500, 100), PairFeatureConfig(), refit=False
    ).metrics
    assert abs(metrics.model.auc - 0.5) < 3 * metrics.model.auc_error


def test_negatives_use_holdout_sets_and_never_positive_pairs(dishes):
    distinct_rows = {pair: row for row, pair in enumerate(to_tuples(dishes.pairs))}
    dishes = dishes.take(np.array(list(distinct_rows.values())))
    rng = np.random.default_rng(0)
    train_indices, test_indices = split_pairs(dishes, None, rng)
    assert sorted([*train_indices, *test_indices]) == list(range(len(dishes.pairs)))
    examples = to_tuples(NegativeSampler(dishes.pairs, rng).sample_examples(test_indices).pairs)
    positives = examples[: len(test_indices)]
    negatives = examples[len(test_indices) :]
    assert positives == to_tuples(dishes.pairs.take(test_indices))
    assert len(negatives) == 5 * len(test_indices)
    assert set(negatives).isdisjoint(to_tuples(dishes.pairs))
    for side in (0, 1):
        assert {pair[side] for pair in negatives} <= {pair[side] for pair in positives}


@pytest.mark.parametrize("format_time", [str, lambda n: f"{1800 + n}-03-01"])
def test_time_split_holds_out_the_latest_pairs(format_time):
    graph = make_graph([([n], [n]) for n in range(200)])
    graph = replace(graph, times=[format_time(199 - n) for n in range(200)])
    train_indices, test_indices = split_by_default(graph)
    assert sorted(test_indices) == list(range(20))
    assert train_indices.tolist() == list(range(20, 200))


def test_time_split_keeps_equal_times_together():
    graph = make_graph([([n], [n]) for n in range(200)])
    graph = replace(graph, times=[str(n // 16) for n in range(200)])
    # The latest two times have 8 + 16 pairs, which is nearer to a tenth than 8 or 40.
    assert sorted(split_by_default(graph)[1]) == list(range(176, 200))


def test_explicit_random_split_ignores_times():
    graph = make_graph([([n], [n]) for n in range(200)])
    notes = []
    assert resolve_split_times(graph, None, notes) is None
    graph = replace(graph, times=[str(n) for n in range(200)])
    assert resolve_split_times(graph, SplitBy.RANDOM, notes) is None
    assert notes == []


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([None, *map(str, range(99))], "and 1 have none"),
        (["soon", *map(str, range(99))], "and 1 have none"),
        ([f"0{n % 9 + 1}/02/2019" for n in range(100)], "a valid time on every pair"),
        (["1"] * 100, "too many have the same time"),
        (["1"] * 91 + ["2"] * 9, "too many have the same time"),
        (["1"] * 49 + ["2"] * 51, "too many have the same time"),
    ],
)
def test_times_that_cannot_be_split_give_a_note_or_an_error(times, message):
    graph = replace(make_graph([([n], [n]) for n in range(100)]), times=times)
    notes = []
    assert resolve_split_times(graph, None, notes) is None
    assert [message in note for note in notes] == [True]
    with pytest.raises(InputError, match=message):
        resolve_split_times(graph, SplitBy.TIME, [])


@pytest.mark.parametrize(
    "latest_pairs",
    [[([0], [0])] * 20, [([0], [n]) for n in range(20)], [([n], [0]) for n in range(20)]],
)
def test_default_split_is_random_if_the_latest_pairs_have_no_mismatch(latest_pairs):
    graph = make_graph([([n], [n]) for n in range(180)] + latest_pairs)
    graph = replace(graph, times=[str(n) for n in range(200)])
    notes = []
    assert resolve_split_times(graph, None, notes) is None
    assert ["on one side they are all equal" in note for note in notes] == [True]


def test_comparison_omits_a_fold_with_no_mismatch():
    graph = make_graph([([0], [0]) if 160 <= n < 180 else ([n], [n]) for n in range(200)])
    graph = replace(graph, times=[str(n) for n in range(200)])
    splits = ComparisonSplitter(graph).build_splits(0)
    assert [len(split.train_rows) for split in splits] == [180, 140]


def test_rolling_origin_trains_on_strictly_earlier_pairs():
    times = np.arange(100) // 4
    splits = split_rolling_origin(np.arange(100), times, 3, 0.57, np.random.default_rng(0))
    expected_blocks = [(80, 100), (64, 80), (44, 64)]
    for (train_indices, holdout_indices), (start, stop) in zip(
        splits, expected_blocks, strict=True
    ):
        assert sorted(holdout_indices) == list(range(start, stop))
        assert sorted(train_indices) == list(range(start))
        assert (np.diff(times[train_indices]) <= 0).all()


def test_folds_partition_pairs_that_have_one_time():
    splits = split_folds(np.arange(40), np.zeros(40), 2, np.random.default_rng(0))
    first_half, second_half = list(range(20)), list(range(20, 40))
    assert np.array(splits).tolist() == [[second_half, first_half], [first_half, second_half]]


def test_record_age_is_the_number_of_later_records():
    times = np.array([5.0, 9, 7, 7, 1, 8])
    assert compute_record_ages(np.array([1, 2, 3, 0, 4]), times).tolist() == [0, 1, 1, 3, 4]


def test_mismatches_of_repeating_pairs_may_occur_elsewhere():
    graph = make_graph([([0], [0]), ([1], [1])] * 50 + [([0], [1])])
    sampler = NegativeSampler(graph.pairs, np.random.default_rng(0))
    examples = to_tuples(sampler.sample_examples(np.arange(100)).pairs)
    assert len(examples) == 600
    assert set(examples[100:]) == {((0,), (1,)), ((1,), (0,))}


def test_training_succeeds_with_three_distinct_right_sets():
    right_nodes = [0] * 160 + [1] * 20 + [2] * 20
    pairs = [
        ([3 * (n % 4) + right_node, 20 + n], [right_node])
        for n, right_node in enumerate(right_nodes)
    ]
    assert train_matcher(make_graph(pairs), PairFeatureConfig()).metrics.model.auc > 0.9


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([([n], [n]) for n in range(49)], "at least 50"),
        ([([a], [b]) for a in range(10) for b in range(10)], "No negative"),
        ([([0], [n]) for n in range(100)], "No negative"),
        ([([n], [(37 * n + 11) % 100]) for n in range(100)], "share almost no nodes"),
    ],
)
def test_data_with_nothing_to_learn_is_rejected(pairs, message):
    with pytest.raises(InputError, match=message):
        train_matcher(make_graph(pairs))


@pytest.mark.parametrize(
    "date_format", ["%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"]
)
def test_unambiguous_date_formats_give_the_same_split(dishes, date_format):
    days = [date(2019, 1, 1) + timedelta(n) for n in range(len(dishes.pairs))]
    graph = replace(dishes, times=[day.strftime(date_format) for day in days])
    _, test_indices = split_by_default(graph)
    assert sorted(test_indices) == list(range(len(days) - len(test_indices), len(days)))
