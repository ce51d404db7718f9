"""The sampled DHGNN's mini-batches and layers, and the members with dynamic hyperedges."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse

from hyperset_core.inference.dhgnn.classifier import Classifier
from hyperset_core.options import Device
from hyperset_training.dhgnn import trainer
from hyperset_training.dhgnn.config import ClassifierConfig, adapt_config
from hyperset_training.dhgnn.member_trainers.sampled_dhgnn import SampledDHGNNTrainer
from hyperset_training.dhgnn.member_trainers.task import create_training_task
from hyperset_training.dhgnn.models.convolution import MAX_VERTEX_SCORE, VertexAttention
from hyperset_training.dhgnn.sampling import RowSampler, SubgraphSampler
from hyperset_training.dhgnn.splits import split_labels
from hyperset_training.dhgnn.training_graph import TrainingGraph
from hyperset_training.run import TrainingRun
from tests.synthetic_graphs import CLASSES, make_node_graph, make_raw_features, train_classifier


def test_vertex_attention_is_a_weighted_softmax_over_members():
    torch.manual_seed(0)
    attention = VertexAttention(dim=4, head_count=2)
    torch.nn.init.normal_(attention.scorer.weight)
    states = torch.randn(3, 4)
    weights = torch.tensor([[0.5, 0.3, 0.2], [0, 0, 0]])
    vectors = attention((weights @ attention.compute_messages(states)).unsqueeze(0))[0]
    scores = MAX_VERTEX_SCORE * attention.scorer(states).tanh() + weights[0, :, None].log()
    expected = (scores.softmax(0).repeat_interleave(2, 1) * states).sum(0)
    torch.testing.assert_close(vectors, torch.stack([expected, torch.zeros(4)]))


def test_row_sampler_keeps_short_rows_and_samples_long_ones_without_bias():
    matrix = np.float32([[0.1, 0.2, 0.3, 0.4], [0, 0, 0, 0], [-1, 0.5, 0, 1.5]])
    sampler = RowSampler(sparse.csr_array(matrix))
    rng = np.random.default_rng(0)
    short_entries = sampler.sample_entries(np.array([1, 2]), 2, rng)
    assert [field.tolist() for field in short_entries] == [[1, 1], [1, 3], [0.5, 1.5]]
    entries = sampler.sample_entries(np.zeros(5_000, int), 2, rng)
    assert np.bincount(entries.row_indices).tolist() == [2] * 5_000
    assert np.bincount(entries.columns, entries.weights) / 5_000 == pytest.approx(
        matrix[0], abs=0.01
    )


def test_subgraph_size_is_bounded_by_the_sample_size():
    graph = TrainingGraph(make_node_graph(), seed=0)
    sampler = SubgraphSampler(graph.relation_mean_operator.matrix, graph.hyperedges, sample_size=2)
    rows, operators = sampler.sample_subgraph(np.array([7, 3]), 2, np.random.default_rng(0))
    assert rows[:2].tolist() == [7, 3]
    assert len(set(rows)) == len(rows) == operators[0].shape[1]
    assert operators[1].shape == (2 * 2, operators[0].shape[0] // 2)  # two relations
    assert np.diff(operators[0].indptr).max() == 2


def test_mini_batch_with_complete_samples_matches_the_whole_graph():
    hypergraph = make_node_graph()
    graph = TrainingGraph(hypergraph, seed=0)
    split = split_labels(hypergraph.nodes, graph.predictable_mask)
    task = create_training_task(graph, split, False, TrainingRun.from_seed(0, Device.CPU))
    member = SampledDHGNNTrainer(
        task, ClassifierConfig(layers=3, deep_sample_size=500, deep_dropout=0)
    )
    with torch.no_grad():
        for parameter in member.model.parameters():
            parameter.normal_(std=0.3)
        masked_indices = np.array([4, 1, 9])
        rows = task.train.nodes[masked_indices]
        logits = member.model.train()(member._sample_inputs(rows, masked_indices)).logits
        member.model.eval()
        expected = member._compute_linked_outputs(masked_indices).logits[rows]
        torch.testing.assert_close(logits, expected, atol=1e-4, rtol=1e-4)
        assert not torch.allclose(logits, member.compute_logits(rows), atol=1e-3)


def test_dynamic_members_need_many_unlabeled_nodes_and_the_dynamic_option():
    graph = TrainingGraph(make_node_graph(edges=False, hyperedges=False), seed=0)
    graph.node_count = 20_000
    configs = [
        adapt_config(ClassifierConfig(dynamic=dynamic), graph, label_count)
        for dynamic, label_count in [(True, 1_000), (True, 10_000), (False, 1_000)]
    ]
    expected = [(2, 200), (None, 0), (None, 0)]
    assert [(config.layers, config.feature_clusters) for config in configs] == expected


def test_dynamic_members_are_accurate_and_independent_of_batch(monkeypatch):
    monkeypatch.setattr(trainer, "MIN_MEMBER_GAIN", -float("inf"))
    graph = make_node_graph(edges=False, hyperedges=False)
    bundle, _ = train_classifier(graph, layers=2, feature_clusters=12)
    settings = bundle.manifest.settings
    assert settings.mechanisms == [
        "vertex convolution",
        "hyperedge attention",
        "kNN hyperedges",
        "k-means hyperedges",
    ]
    rng = np.random.default_rng(1)
    queries = [{"features": make_raw_features(index, rng)} for index in range(30)]
    for name in (trainer.SAMPLED_DHGNN, trainer.CLUSTER_POOLING):
        weights = np.float32([[member == name for member in settings.branches]] * 3)
        model = Classifier(
            replace(bundle, arrays=bundle.arrays | {"mix_weights": weights}), Device.CPU
        )
        predictions = model.predict({"nodes": queries})
        labels = np.array([prediction["label"] for prediction in predictions])
        assert np.mean(labels == list(CLASSES) * 10) > 0.8, name
        for query, prediction in zip(queries, predictions, strict=True):
            [expected] = model.predict({"nodes": [query]})
            assert prediction["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)
