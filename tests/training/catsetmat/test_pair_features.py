"""The packed pair features, against a reference that loops over pairs and members."""

from dataclasses import replace

import numpy as np
import pytest

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Ragged
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.options import Device
from hyperset_training.catsetmat.config import EmbeddingConfig
from hyperset_training.catsetmat.embeddings import fit_tables
from hyperset_training.catsetmat.fitted_model import KnownNodes
from hyperset_training.catsetmat.graphs import parse_pair_inputs
from hyperset_training.catsetmat.models.pair_feature_model import PairFeatureModel
from hyperset_training.catsetmat.models.pair_features import (
    MAX_ATTENDED_MEMBERS,
    PairFeatureModelConfig,
    compute_pair_features,
)
from hyperset_training.catsetmat.recency import compute_decay_weights
from hyperset_training.run import TrainingRun


def sample_pairs(rng, pair_count, node_count):
    """Return random pairs, some with sets larger than `MAX_ATTENDED_MEMBERS`."""

    def sample_sets():
        sizes = rng.choice([1, 2, 5, MAX_ATTENDED_MEMBERS + 9], pair_count, p=[0.3, 0.3, 0.3, 0.1])
        rows = [np.sort(rng.choice(node_count, size, replace=False)) for size in sizes]
        return Ragged.from_rows(rows)

    return Pairs(sample_sets(), sample_sets())


def test_decayed_counts_and_shared_ids_match_hand_calculation():
    """The left rows 0 and 1 have the ids a and b. The right rows 0, 1 and 2 have b, c and a."""
    run = TrainingRun.from_seed(0, Device.CPU)
    records = PairBatch.from_sides(
        Ragged.from_rows([[0], [0], [1]]), Ragged.from_rows([[0], [0, 1], [2]])
    )
    weights = np.array([1, 2, 1], np.float32)
    decay_weights = compute_decay_weights(np.array([0, 2, 4]), half_life=2)  # 1, 1/2 and 1/4
    embedding = EmbeddingConfig(dim=2, epochs=1)
    tables = fit_tables(records, weights, None, embedding, "x", run, "", decay_weights)
    tables["more_vectors"] = np.zeros((5, 0, 2), np.float16)
    tables["shared_rows"] = np.array([2, 0, 1, -1, 0])
    queries = PairBatch.from_sides(Ragged.from_rows([[0], [1]]), Ragged.from_rows([[0, 2], [1]]))
    config = PairFeatureModelConfig("x", reads_decayed_counts=True, reads_shared_ids=True)
    tensors = run.to_tensors(queries.build_inputs(2, (1, 2)) | tables)
    actual = compute_pair_features(parse_pair_inputs(PairFeatureModel(config), tensors), config)

    decayed_degrees = np.array([2, 2, 0.25, 0.25, 1]) + 0.1
    assert actual.members[:, -2].tolist() == pytest.approx(np.log(decayed_degrees) / 2, abs=1e-5)
    assert actual.members[:, -1].tolist() == [1, 0, 1, 0, 0]
    expected_overlaps = np.array([[np.log(2), 3 / 2, np.log(2), 3 / 3], [0, 0, 0, 0]])
    assert actual.pairs[:, -4:].numpy() == pytest.approx(expected_overlaps)
    assert actual.cross_set_pairs.endpoints.tolist() == [0, 1]
    expected_counts = [*np.log1p([3, 2, 3, 3]), 1, 1, 2 / 2.1, 2 / 2.1]
    assert actual.cross_set_pairs.features[0].tolist() == pytest.approx(expected_counts)


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def test_pair_features_match_reference():
    run = TrainingRun.from_seed(0, Device.CPU)
    rng = run.rng
    train_pairs = sample_pairs(rng, 40, 90)
    known_nodes = KnownNodes(train_pairs)
    left_count = known_nodes.counts[0]
    channels = [
        (known_nodes.build_batch(pairs), rng.choice([0.5, 1, 2], len(pairs)).astype(np.float32))
        for pairs in (train_pairs, sample_pairs(rng, 10, 90))
    ]
    tables = fit_tables(*channels[0], channels[1], EmbeddingConfig(dim=8, epochs=2), "sx", run, "")
    embeddings = rng.normal(size=(len(tables["vectors"]), 3, 8)).astype(np.float32)
    tables |= {
        "vectors": embeddings,
        "more_vectors": np.zeros((len(embeddings), 1, 8), np.float16),
        "scales": 3 / np.linalg.norm(embeddings, axis=2),
    }
    queries = known_nodes.build_batch(sample_pairs(rng, 25, 99))
    queries = replace(queries, content_embeddings=rng.normal(size=(50, 4, 8)).astype(np.float32))
    assert queries.sets.sizes.max() > MAX_ATTENDED_MEMBERS
    assert (queries.sizes > queries.sets.sizes).any()
    config = PairFeatureModelConfig("sx", view_count=4, scored_view_count=3, channel_count=2)
    tensors = run.to_tensors(queries.build_inputs(left_count, (3, 8)) | tables)
    actual = compute_pair_features(parse_pair_inputs(PairFeatureModel(config), tensors), config)

    def to_table_rows(batch):
        sides = zip(*batch.sides, strict=True)
        return [(left, [left_count + row for row in right]) for left, right in sides]

    def get_side_set(pair, node):
        return pair[0] if node < left_count else pair[1]

    matches, non_matches = (
        list(zip(to_table_rows(batch), weights, strict=True)) for batch, weights in channels
    )
    matches_by_node = [
        [(pair, weight) for pair, weight in matches if node in get_side_set(pair, node)]
        for node in range(len(embeddings))
    ]

    def compute_member_pair_features(source, target):
        """Return the features of two nodes, or None if they never co-occur."""
        counts = [
            sum(
                weight
                for pair, weight in records
                if source in get_side_set(pair, source)
                and target in get_side_set(pair, target)[:MAX_ATTENDED_MEMBERS]
            )
            for records in (matches_by_node[source], non_matches)
        ]
        if not any(counts):
            return None
        degrees = np.array(
            [sum(weight for _, weight in matches_by_node[node]) for node in (source, target)]
        )
        return [*np.log1p([*counts, *degrees]), *counts[0] / degrees]

    def compute_member_features(node, side, pooled):
        pair_sizes = [[len(left), len(right)] for (left, right), _ in matches_by_node[node]]
        log_degree = np.log(len(pair_sizes)) / 2
        log_norm = tables["traits"][node, 3]
        cosines = 3 * np.vecdot(normalize(embeddings[node]), pooled[[side, 1 - side]]).ravel()
        return [log_degree, *np.log(pair_sizes).mean(0), log_norm, 2 * side - 1, *cosines]

    expected_pairs = []
    expected_members = []
    expected_cross = {}
    expected_within = {}
    for pair_index, sets in enumerate(to_table_rows(queries)):
        set_slice = slice(2 * pair_index, 2 * pair_index + 2)
        sums = np.array([embeddings[members].sum(0) for members in sets])
        sums = sums + queries.content_embeddings[set_slice, :3]
        pooled = normalize(sums)
        smoothed_counts = [len(members) + 1 for members in sets]
        norms = np.linalg.norm(sums, axis=2)
        sizes = np.column_stack([norms, queries.sizes[set_slice], smoothed_counts])
        cosines = pooled.reshape(6, 8) @ pooled.reshape(6, 8).T
        expected_pairs.append([*3 * cosines.ravel(), *np.log(sizes + 0.1).ravel()])
        starts = len(expected_members), len(expected_members) + len(sets[0])
        for side, members in enumerate(sets):
            for position, node in enumerate(members):
                expected_members.append(compute_member_features(node, side, pooled))
                lookups = [(expected_within, members[:position], starts[side])]
                if side == 0:
                    lookups.append((expected_cross, sets[1], starts[1]))
                for expected, targets, target_start in lookups:
                    for offset, target in enumerate(targets[:MAX_ATTENDED_MEMBERS]):
                        if features := compute_member_pair_features(node, target):
                            expected[starts[side] + position, target_start + offset] = features

    assert actual.pairs.numpy() == pytest.approx(np.array(expected_pairs), abs=1e-4)
    assert actual.members.numpy() == pytest.approx(np.array(expected_members), abs=1e-4)
    for member_pairs, expected in (
        (actual.cross_set_pairs, expected_cross),
        (actual.within_set_pairs, expected_within),
    ):
        endpoints = [tuple(row) for row in member_pairs.endpoints.view(-1, 2).tolist()]
        assert sorted(endpoints) == sorted(expected) != []
        expected_features = np.array([expected[key] for key in endpoints])
        np.testing.assert_allclose(member_pairs.features.numpy(), expected_features, atol=1e-4)
