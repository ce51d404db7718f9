"""The frequency lookup, the nearest neighbors, and the splits of `compare` where pairs repeat."""

import numpy as np
import pytest

from hyperset_core.evaluation.repeats import hash_pairs
from hyperset_core.options import Negatives
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.database import open_database
from hyperset_training.baselines import neighbors
from hyperset_training.baselines.frequency import score_frequency, suggest_by_frequency
from hyperset_training.baselines.neighbors import NeighborIndex
from hyperset_training.baselines.pair_splits import ComparisonSplitter
from tests.synthetic_graphs import make_pair_graph
from tests.training.baselines.test_compare import make_pairs

# Newest first: the left node 0 has changed its partner from 1 to 0.
TRAINING = make_pairs(([0], [0]), ([1], [2]), ([0], [1]), ([0], [1]))


def make_event_graph(has_times):
    """Return 300 events of 100 distinct pairs, with 7 events for each time."""
    events = [
        {"left": [f"a{index % 100}"], "right": [f"b{index % 100}"]}
        | ({"time": index // 7} if has_times else {})
        for index in range(300)
    ]
    return make_pair_graph(events)


def test_frequency_lookup_counts_equal_sets():
    queries = make_pairs(([0], [1]), ([0], [0]), ([0, 1], [1]))
    assert np.expm1(score_frequency(TRAINING, queries)) == pytest.approx([2, 1, 0])
    suggestions = suggest_by_frequency(TRAINING, make_pairs(([0], []), ([0], [1]), ([7], [])), 1, 5)
    assert [nodes.tolist() for nodes in suggestions] == [[1, 0], [0], []]


@pytest.mark.parametrize(
    ("ages", "weights", "expected_nodes"),
    [(None, [1, 2], [1, 0]), (np.arange(4), [1, 1 / 4 + 1 / 8], [0, 1])],
)
def test_neighbors_decay_only_with_ages(ages, weights, expected_nodes):
    index = NeighborIndex(TRAINING, ages)
    scores = index.score_pairs(make_pairs(([0], [0]), ([0], [1]), ([0], [2]), ([7], [0])))
    expected_cosines = np.array([*weights, 0, np.nan]) / np.linalg.norm(weights)
    assert np.exp(scores) == pytest.approx(
        expected_cosines + neighbors.SCORE_SMOOTHING, nan_ok=True, rel=1e-5
    )
    suggestions = index.suggest_nodes(make_pairs(([0], []), ([0], [1]), ([7], [])), 1, 5)
    assert [nodes.tolist() for nodes in suggestions] == [expected_nodes, [0], []]


@pytest.mark.parametrize("limit", ["MAX_INDEXED_EVENTS", "MAX_EVENTS_PER_NODE", "NEIGHBOR_COUNT"])
def test_neighbor_limits_keep_the_newest_events(monkeypatch, limit):
    monkeypatch.setattr(neighbors, limit, 1)
    [nodes] = NeighborIndex(TRAINING, np.arange(4)).suggest_nodes(make_pairs(([0], [])), 1, 5)
    assert nodes.tolist() == [0]


def test_rolling_origin_folds_train_on_all_earlier_events():
    splits = ComparisonSplitter(make_event_graph(has_times=True)).build_splits(0)
    assert len(splits) == 3
    end_row = 300
    for split in splits:
        start_row = len(split.train_rows)
        assert sorted(split.train_rows) == list(range(start_row))
        assert start_row % 7 == 0
        assert split.test_examples[Negatives.MATCHED].labels.sum() == end_row - start_row
        end_row = start_row


def test_untimed_split_has_no_test_pair_in_training():
    graph = make_event_graph(has_times=False)
    [split] = ComparisonSplitter(graph).build_splits(0)
    test_hashes = hash_pairs(split.test_examples[Negatives.MATCHED].pairs)
    assert len(split.train_rows) == 240
    assert not np.isin(test_hashes, hash_pairs(graph.pairs)[split.train_rows]).any()


@pytest.mark.parametrize(
    ("has_times", "options", "expected_split", "expected_auc"),
    [
        (True, "", "rolling-origin", 1),
        (True, "--split random", "distinct-pairs", 0.5),
        (False, "", "distinct-pairs", 0.5),
    ],
)
def test_compare_command_names_its_split(
    run, local, has_times, options, expected_split, expected_auc
):
    save_hypergraph(open_database(local), "events", make_event_graph(has_times))
    output = run(f"compare events --models frequency-lookup,nearest-neighbours {options}")
    assert output["split"] == expected_split
    assert [result["figures"] for result in output["results"]] == [[expected_auc] * 3] * 2
