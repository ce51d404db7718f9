"""Synthetic hypergraphs, and a shortened classifier training run."""

from dataclasses import replace

import numpy as np

from hyperset_core.data.hypergraph import EdgeAttributes, Node, NodeHypergraph
from hyperset_core.data.ragged import Ragged
from hyperset_core.features.vectors import to_features
from hyperset_core.io.pairs import WIDE_FORMAT_ROLES, read_wide_pairs
from hyperset_core.io.source import Source
from hyperset_core.io.table import InputTable
from hyperset_core.options import ColumnType, Device, NodePreset
from hyperset_training.dhgnn import pipeline
from hyperset_training.dhgnn.config import build_classifier_config
from hyperset_training.run import TrainingRun

CLASSES = ("ash", "beech", "cedar")


def make_raw_features(node_index, rng):
    """Return features that indicate the class `node_index % 3`.

    `size` is unscaled, its last column is noise, and every fifth node lacks it.
    """
    class_index = node_index % 3
    class_words = (20 * class_index + rng.integers(20, size=3)).tolist()
    word_indices = sorted({*class_words, int(rng.integers(60))})
    size = (np.eye(4)[class_index] * 2 + rng.normal(size=4)) * [1e-3, 1, 1e3, 1e6] + 50
    words = {"dim": 60, "indices": word_indices, "values": [1] * len(word_indices)}
    return {"words": words, "size": size.tolist() if node_index % 5 else None}


def make_node_graph(node_count=240, features=True, edges=True, hyperedges=True):
    """Return a graph in which the `features`, `edges` and `hyperedges` each indicate the class.

    A quarter of the nodes are for training, a quarter for validation and half for testing.
    """
    rng = np.random.default_rng(0)
    nodes = [
        Node(
            f"n{index}",
            CLASSES[index % 3],
            ("train", "val", "test", "test")[index % 4],
            to_features(make_raw_features(index, rng)) if features else {},
        )
        for index in range(node_count)
    ]

    def sample_same_class(index, sample_count):
        """Return `index` and up to `sample_count` other nodes of its class, sorted."""
        samples = 3 * rng.integers(node_count // 3, size=sample_count) + index % 3
        return sorted({index, *samples.tolist()})

    pairs = set()
    if edges:
        pairs = {tuple(sample_same_class(index % node_count, 1)) for index in range(2 * node_count)}
    edge_array = np.array(sorted(pair for pair in pairs if len(pair) == 2), np.int64).reshape(-1, 2)
    member_lists = []
    if hyperedges:
        member_lists = [sample_same_class(index, 4) for index in range(node_count)]
    hyperedge_names = [f"e{index}" for index in range(len(member_lists))]
    return NodeHypergraph(nodes, edge_array, Ragged.from_rows(member_lists), hyperedge_names)


def make_tabular_graph(columns, labels, edges=(), column_types=None, **edge_attributes):
    """Return a node for each row of `columns`, which are numeric unless in `column_types`.

    Half of the nodes are for training, a quarter for validation and a quarter for testing.
    `edge_attributes` are fields of `EdgeAttributes`.
    """
    column_values = [np.asarray(values).tolist() for values in columns.values()]
    nodes = [
        Node(
            f"n{index}",
            str(label),
            ("train", "val", "train", "test")[index % 4],
            dict(zip(columns, row, strict=True)),
        )
        for index, (label, *row) in enumerate(zip(labels, *column_values, strict=True))
    ]
    edge_array = np.array(edges, np.int64).reshape(-1, 2)
    defaults = EdgeAttributes(np.ones(len(edge_array)), np.zeros(len(edge_array), int), [""], False)
    column_types = dict.fromkeys(columns, ColumnType.NUMERIC) | (column_types or {})
    attributes = replace(defaults, **edge_attributes)
    return NodeHypergraph(nodes, edge_array, Ragged.from_rows([]), [], column_types, attributes)


def train_classifier(graph, preset="default", seed=0, device=Device.CPU, refit=True, **settings):
    """Return the bundle and metrics of a short run. `settings` are `ClassifierConfig` fields."""
    overrides = {"epochs": 32, "deep_steps": 40} | settings
    config = replace(build_classifier_config(NodePreset(preset)), **overrides)
    fit = pipeline.train_classifier(graph, config, TrainingRun.from_seed(seed, device), refit)
    return fit.bundle, fit.metrics


def make_pair_graph(records):
    """Return the hypergraph of the pair `records`, which are in wide format."""
    source = Source("planted")
    return read_wide_pairs(
        InputTable.from_records(source, list(records), source.build_error, WIDE_FORMAT_ROLES)
    ).graph
