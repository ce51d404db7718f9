"""A timed node reads no later node and only strictly earlier labels, in training and serving."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from hyperset_core.data.groups import add_group_hyperedges, format_group_ids, parse_group_ids
from hyperset_core.data.hypergraph import Node, NodeHypergraph
from hyperset_core.data.ragged import Ragged
from hyperset_core.data.schema import TableSchema
from hyperset_core.errors import InputError
from hyperset_core.features.columns import ColumnVectorizer
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.dhgnn.classifier import Classifier
from hyperset_core.options import ColumnType, Device, NodePreset, Task
from hyperset_training.dhgnn import trainer
from hyperset_training.dhgnn.config import adapt_config, build_classifier_config
from hyperset_training.dhgnn.label_sums import compute_stored_label_sums
from hyperset_training.dhgnn.member_trainers.task import TrainingTask
from hyperset_training.dhgnn.objectives.factory import create_objective
from hyperset_training.dhgnn.splits import LabeledNodes
from hyperset_training.dhgnn.training_graph import TrainingGraph
from hyperset_training.run import TrainingRun
from tests.event_table import make_event_graph, make_event_rows
from tests.synthetic_graphs import train_classifier

NODE_COUNT = 150
TIME_COUNT = 50
CUTOFF_TIME = 30
COLUMN_TYPES = {
    "time": ColumnType.NUMERIC,
    "size": ColumnType.NUMERIC,
    "tags": ColumnType.CATEGORICAL,
    "team": ColumnType.CATEGORICAL,
}
SCHEMA = TableSchema.from_column_types(COLUMN_TYPES).model_copy(
    update={"time_column": "time", "group_columns": ["tags", "team"]}
)


def make_node(row, time, rng):
    team = int(rng.integers(3))
    features = {
        "time": float(time),
        "size": float(rng.normal()),
        "team": f"t{team}",
        "tags": format_group_ids([str(tag) for tag in sorted(rng.choice(9, 2, replace=False))]),
    }
    return Node(f"n{row}", str(int(team + rng.normal() > 1)), features=features)


def make_links(node_count, rng):
    """Return random edges, and random hyperedges of six members."""
    edges = np.unique(np.sort(rng.integers(node_count, size=(300, 2))), axis=0)
    hyperedges = [sorted(rng.choice(node_count, 6, replace=False)) for _ in range(20)]
    return edges[edges[:, 0] != edges[:, 1]], hyperedges


def make_graph(nodes, edges, hyperedges, schema=SCHEMA):
    names = [f"e{index}" for index in range(len(hyperedges))]
    sets = Ragged.from_rows(hyperedges)
    return NodeHypergraph(nodes, edges, sets, names, COLUMN_TYPES, schema=schema)


def make_timed_graph(has_same_time_edges=True):
    rng = np.random.default_rng(0)
    times = rng.integers(TIME_COUNT, size=NODE_COUNT)
    nodes = [make_node(row, time, rng) for row, time in enumerate(times)]
    edges, hyperedges = make_links(NODE_COUNT, rng)
    if has_same_time_edges:
        first, second = np.flatnonzero(times == CUTOFF_TIME)[:2]
        edges = np.unique(np.vstack([edges, [first, second]]), axis=0)
    else:
        edges = edges[times[edges[:, 0]] != times[edges[:, 1]]]
    return make_graph(nodes, edges, hyperedges)


def get_times(nodes):
    return np.array([node.features["time"] for node in nodes])


def change_future(graph):
    """Return `graph` with other nodes and links after the cutoff, and other labels from it on."""
    rng = np.random.default_rng(1)
    later_times = rng.integers(CUTOFF_TIME + 1, 2 * TIME_COUNT, size=NODE_COUNT + 30)
    nodes = [make_node(row, time, rng) for row, time in enumerate(later_times)]
    for row, node in enumerate(graph.nodes):
        if node.features["time"] < CUTOFF_TIME:
            nodes[row] = node
        elif node.features["time"] == CUTOFF_TIME:
            nodes[row] = replace(node, label=str(1 - int(node.label)))
    is_later = get_times(nodes) > CUTOFF_TIME
    edges, hyperedges = make_links(len(nodes), rng)
    edges = np.vstack([graph.edges[~is_later[graph.edges].any(1)], edges[is_later[edges].any(1)]])
    hyperedges = [
        sorted([row for row in old if not is_later[row]] + [row for row in new if is_later[row]])
        for old, new in zip(graph.hyperedges, hyperedges, strict=True)
    ]
    return make_graph(nodes, edges, hyperedges)


def make_task(hypergraph, fitted_task=None):
    """Return a task on all labels, with the feature scaling and prior of any `fitted_task`."""
    graph = TrainingGraph(add_group_hyperedges(hypergraph), seed=0)
    classes = np.array([int(node.label) for node in hypergraph.nodes])
    labels = LabeledNodes(np.arange(len(classes)), classes)
    run = TrainingRun.from_seed(0, Device.CPU)
    if fitted_task is None:
        objective = create_objective(Task.MULTICLASS, classes, 2, balanced=False)
        return TrainingTask(graph, labels, labels, objective, run)
    features = fitted_task.graph.features
    columns = ColumnVectorizer(COLUMN_TYPES, {}, features.vocabularies, features.arrays, SCHEMA)
    blocks = columns.build_blocks([columns.parse_row(node.features) for node in hypergraph.nodes])
    graph.features.encoder = features.encoder
    graph.features.encoded = features.encoder.encode(blocks)
    graph.projection_basis = fitted_task.graph.projection_basis
    task = TrainingTask(graph, labels, labels, fitted_task.objective, run)
    vars(task)["label_sums"] = task.label_sums._replace(prior=fitted_task.label_sums.prior)
    return task


@pytest.mark.parametrize(
    ("preset", "has_same_time_edges"), [("default", True), ("default", False), ("paper", True)]
)
def test_changing_the_future_changes_no_prediction(preset, has_same_time_edges):
    graph = make_timed_graph(has_same_time_edges)
    task = make_task(graph)
    changed_task = make_task(change_future(graph), task)
    config = build_classifier_config(NodePreset(preset), layers=2)
    config = adapt_config(replace(config, hidden=16, neighbours=8), task.graph, NODE_COUNT)
    past_rows = np.flatnonzero(get_times(graph.nodes) <= CUTOFF_TIME)
    for name, create_trainer in trainer.get_trainer_factories(task, config).items():
        member = create_trainer(task)
        changed_member = create_trainer(changed_task)
        with torch.no_grad():
            for tensor_name, tensor in member.model.eval().state_dict().items():
                if "weight" in tensor_name:
                    tensor.normal_(std=0.3)
            if config.published:  # its config has the node count
                changed_member.model.load_state_dict(member.model.state_dict())
            else:  # its shapes depend on the fitted scaling
                changed_member.model = member.model
            expected = member.compute_serving_outputs()[0].logits.numpy()
            logits = changed_member.compute_serving_outputs()[0].logits.numpy()
        assert logits[past_rows] == pytest.approx(expected[past_rows], abs=1e-4, rel=1e-4), name
        assert logits[:NODE_COUNT] != pytest.approx(expected, abs=1e-2), name


def test_a_stored_node_with_no_time_follows_all_others():
    graph = make_timed_graph()
    del graph.nodes[0].features["time"]
    adjacency = TrainingGraph(add_group_hyperedges(graph), seed=0).adjacency
    assert adjacency[[0]].nnz > 0
    assert adjacency[:, [0]].nnz == 0


def test_an_untimed_node_reads_no_label_of_its_own_fold():
    schema = SCHEMA.model_copy(update={"time_column": None, "group_columns": ["team"]})
    nodes = make_timed_graph().nodes
    hypergraph = add_group_hyperedges(make_graph(nodes, np.empty((0, 2), np.int64), [], schema))
    values = np.random.default_rng(0).normal(size=(100, 1)).astype(np.float32)
    sums = compute_stored_label_sums(TrainingGraph(hypergraph, seed=0), np.arange(100), values).sums
    teams = np.array([node.features["team"] for node in nodes])
    for row in (3, 120):
        mask = teams[:100] == teams[row]
        if row < 100:
            mask &= np.arange(100) % 8 != row % 8
        assert sums[row, 0] == pytest.approx([values[mask].sum(), mask.sum()], abs=1e-5)


@pytest.fixture(scope="module")
def model():
    return Classifier(train_classifier(make_timed_graph(), refit=False, layers=2)[0], Device.CPU)


def make_query(node, **links):
    features = node.features | {"tags": parse_group_ids(node.features["tags"])}
    return {"features": features, **links}


def predict_probabilities(model, queries, is_one_file=False):
    items = model.prepare_items({"nodes": queries})
    if is_one_file:
        items = run_to_completion(model.link_new_nodes(items))
    return np.array([prediction["probabilities"]["1"] for prediction in model.predict_items(items)])


@pytest.mark.parametrize("lists_members", [False, True])
def test_a_copy_of_a_stored_node_gets_the_stored_prediction(model, lists_members):
    graph = make_timed_graph()
    queries = []
    for row, node in enumerate(graph.nodes):
        neighbors = [f"n{sum(edge) - row}" for edge in graph.edges.tolist() if row in edge]
        hyperedges = [
            {"nodes": [f"n{member}" for member in members]} if lists_members else f"e{index}"
            for index, members in enumerate(graph.hyperedges)
            if row in members
        ]
        queries.append(make_query(node, neighbors=neighbors, hyperedges=hyperedges))
    rows = [model.nodes.find_row(node.name) for node in graph.nodes]
    # A node that reads no other node has a calibration of its own.
    inputs, _ = model.build_inputs(model.prepare_items({"nodes": queries}))
    has_links = np.diff(inputs["link_offsets"]) > 0
    assert has_links.mean() > 0.9
    expected = model.arrays["probabilities"][rows, 1]
    probabilities = predict_probabilities(model, queries)
    assert probabilities[has_links] == pytest.approx(expected[has_links], abs=1e-4)


def test_a_row_of_a_file_reads_no_later_row(model):
    rng = np.random.default_rng(2)
    queries = [
        make_query(
            make_node(index, TIME_COUNT + index, rng),
            id=f"r{index}",
            neighbors=[f"r{index - 1}", f"r{index + 1}"],
            hyperedges=["campaign"],
        )
        for index in range(6)
    ]
    queries[5]["hyperedges"].append({"nodes": ["r0", "r1", "r2"]})
    probabilities = predict_probabilities(model, queries, is_one_file=True)
    earlier_probabilities = predict_probabilities(model, queries[:3], is_one_file=True)
    assert probabilities[:3] == pytest.approx(earlier_probabilities, abs=1e-5)
    unlinked_probabilities = predict_probabilities(model, queries)
    assert probabilities[0] == pytest.approx(unlinked_probabilities[0], abs=1e-5)
    assert probabilities[1:] != pytest.approx(unlinked_probabilities[1:], abs=1e-5)


def test_a_new_group_id_links_no_rows(model):
    [node] = model.prepare_items({"nodes": [{"features": {"team": "new", "tags": ["1"]}}]})
    assert [model.hyperedges.names[entry.row] for entry in node.hyperedges] == ["tags=1"]
    assert node.raw_node is None
    assert not node.has_declared_links


def test_a_listed_hyperedge_has_the_relation_of_its_type(model):
    def find_relation_names(hyperedge):
        inputs, _ = model.build_inputs(
            model.prepare_items({"nodes": [{"hyperedges": [hyperedge]}]})
        )
        return [model.bundle.vocabularies["relations"][index] for index in inputs["link_relations"]]

    assert find_relation_names({"nodes": ["n1"]}) == ["hyperedge"]
    assert find_relation_names({"nodes": ["n1"], "type": "team"}) == ["team"]
    with pytest.raises(InputError, match="hyperedge types are: hyperedge, tags, team"):
        find_relation_names({"nodes": ["n1"], "type": "club"})


def test_an_untimed_new_node_reads_all_labels_of_each_group_column():
    graph = make_event_graph(Task.REGRESSION)
    graph = replace(graph, schema=graph.schema.model_copy(update={"time_column": None}))
    model = Classifier(train_classifier(graph, smoothing=False, deep_steps=4)[0], Device.CPU)
    assert model.bundle.vocabularies["relations"] == ["tags", "team"]
    rows = make_event_rows()
    items = model.prepare_items({"nodes": [{"features": row["features"]} for row in rows[-20:]]})
    inputs, _ = model.build_inputs(items[:1])
    assert sorted(inputs["link_relations"]) == [0, 0, 0, 1]
    team_size = sum(row["features"]["team"] == rows[-20]["features"]["team"] for row in rows[:-20])
    assert inputs["label_sums"][0, 1, -1] == team_size
    values = [prediction["value"] for prediction in model.predict_items(items)]
    assert values == pytest.approx([row["score"] for row in rows[-20:]], abs=3)
