"""Graph runs are bounded by their links and tokens, and splitting them changes no prediction."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.dhgnn import (
    batch_neighbors,
    budget,
    in_batch_graph,
    new_nodes,
    pipeline,
)
from hyperset_core.inference.dhgnn.classifier import Classifier
from hyperset_core.inference.dhgnn.explanations import explain_node
from hyperset_core.inference.dhgnn.new_nodes import Link
from hyperset_core.inference.session import Session
from hyperset_core.options import ColumnType, Device
from tests.synthetic_graphs import make_raw_features, make_tabular_graph, train_classifier


@pytest.fixture
def model(every_branch):
    return Classifier(every_branch()[0], Device.CPU)


@pytest.fixture
def graph_runs(monkeypatch):
    """The inputs of each graph run, in order."""
    recorded_inputs = []
    run_graph = Session.compute_outputs

    def record_run(session, inputs):
        recorded_inputs.append(inputs)
        return run_graph(session, inputs)

    monkeypatch.setattr(Session, "compute_outputs", record_run)
    return recorded_inputs


def encode_rows(model, rows):
    return model.prepare_items({"nodes": rows})


def link_rows(model, rows):
    return run_to_completion(model.link_new_nodes(encode_rows(model, rows)))


def compute_outputs(model, nodes):
    return run_to_completion(model.backend.compute_outputs(nodes))


def record_chunk_sizes(work, events):
    """Run the generator `work`, and return how many entries each chunk appended to `events`."""
    event_counts = [len(events)]
    event_counts += (len(events) for _ in work)
    return np.diff([*event_counts, len(events)])


def make_rows(count, make_links):
    rng = np.random.default_rng(0)
    return [
        {"id": f"r{index:04}", "features": make_raw_features(index // 20, rng), **make_links(index)}
        for index in range(count)
    ]


@pytest.mark.parametrize("link_scale", [1, 0])
def test_aggregated_links_give_the_outputs_of_gathered_links(
    model, graph_runs, monkeypatch, link_scale
):
    def make_links(index):
        neighbors = [
            {"id": f"n{row}", "weight": 1 + row % 3} for row in range(40 * index * link_scale)
        ]
        hyperedges = [f"e{index}", {"nodes": ["n1", "n5", f"n{index}"]}]
        return {"neighbors": neighbors, "hyperedges": hyperedges if index % 2 else []}

    nodes = encode_rows(model, make_rows(6, make_links))
    nodes = [
        replace(node, in_batch_neighbors=[Link(index // 2, 0, 1)])
        for index, node in enumerate(nodes)
    ]
    expected = compute_outputs(model, nodes)
    monkeypatch.setattr(budget, "MAX_RUN_BYTES", 1)
    actual = compute_outputs(model, nodes)
    edge_link_count = 5 * link_scale
    hyperedge_link_count = 3
    in_batch_link_count = 6
    assert (
        len(graph_runs[1]["links"]) == edge_link_count + hyperedge_link_count + in_batch_link_count
    )
    for name, rows in expected.items():
        assert actual[name] == pytest.approx(rows, abs=1e-5)


@pytest.mark.parametrize("preset", [("default", None), ("paper", 2)], ids=str)
def test_explaining_a_hub_splits_its_ablations_by_link_count(
    classifier, graph_runs, monkeypatch, preset
):
    model = Classifier(classifier(*preset)[0], Device.CPU)
    request = {"node": {"neighbors": [f"n{index}" for index in range(40)]}}
    expected = run_to_completion(explain_node(model, request))["neighbors"]
    assert max(len(inputs["links"]) for inputs in graph_runs) > 300
    graph_runs.clear()
    monkeypatch.setattr(budget, "MAX_RUN_BYTES", 100 * budget.ENTRY_BYTES)
    actual = run_to_completion(explain_node(model, request))["neighbors"]
    assert max(len(inputs["links"]) for inputs in graph_runs) <= 100
    assert [entry["log_odds"] for entry in actual] == pytest.approx(
        [entry["log_odds"] for entry in expected], abs=1e-4
    )


def test_long_texts_are_split_by_token_count(graph_runs, monkeypatch):
    words = [f"word{index}" for index in range(100)]
    notes = [" ".join(words[index // 4 % 2 :: 2][index % 40 :][:10]) for index in range(120)]
    graph = make_tabular_graph(
        {"note": notes}, np.arange(120) // 4 % 2, column_types={"note": ColumnType.TEXT}
    )
    model = Classifier(train_classifier(graph, refit=False, smoothing=False)[0], Device.CPU)
    monkeypatch.setattr(budget, "MAX_RUN_BYTES", 2_000 * budget.ENTRY_BYTES)
    for text, expected_run_count in ((words[0], 1), (" ".join(words * 2), 4)):
        graph_runs.clear()
        model.predict({"nodes": [{"features": {"note": text}}] * 4})
        assert len(graph_runs) == expected_run_count


def test_a_stored_node_copies_a_bounded_number_of_hyperedge_members(model, monkeypatch):
    row = int(np.diff(model.arrays["memberships_starts"]).argmax())
    complete = model.encoder.copy_stored_node(row).hyperedges
    monkeypatch.setattr(new_nodes, "MAX_COPIED_MEMBERS", len(complete))
    sampled = model.encoder.copy_stored_node(row).hyperedges
    assert [entry[:2] for entry in sampled] == [entry[:2] for entry in complete]
    assert max(len(entry.members) for entry in complete) > 2
    assert max(len(entry.members) for entry in sampled) <= 2


def test_a_new_hyperedge_gives_each_member_the_mean_of_the_others(model):
    rows = make_rows(3, lambda _: {"hyperedges": ["campaign"]})
    weight = 3**-0.5 / 2
    relation = model.encoder.hyperedge_relation
    expected_nodes = [
        replace(
            node,
            in_batch_neighbors=[
                Link(other, relation, weight) for other in range(3) if other != index
            ],
        )
        for index, node in enumerate(encode_rows(model, rows))
    ]
    assert model.embed_nodes(link_rows(model, rows)) == pytest.approx(
        compute_outputs(model, expected_nodes)["embedding"], abs=1e-5
    )


@pytest.mark.parametrize(
    ("make_links", "min_effect"),
    [
        pytest.param(lambda index: {"neighbors": [f"r{(index + 1) % 200:04}"]}, 0.1, id="ring"),
        pytest.param(lambda index: {"neighbors": [f"r{index ^ 1:04}"]}, 0.1, id="pairs"),
        pytest.param(lambda _: {"hyperedges": ["campaign"]}, 0.01, id="hyperedge"),
    ],
)
def test_linked_rows_get_the_same_outputs_in_short_runs(
    model, graph_runs, monkeypatch, make_links, min_effect
):
    monkeypatch.setattr(in_batch_graph, "MAX_IN_BATCH_MEMBERS", 4)
    rows = make_rows(200, make_links)
    expected = model.embed_nodes(link_rows(model, rows))
    assert len(graph_runs) == 1
    assert abs(expected - model.embed_nodes(encode_rows(model, rows))).max() > min_effect
    graph_runs.clear()
    monkeypatch.setattr(batch_neighbors, "MAX_RUN_BYTES", 2**19)
    assert model.embed_nodes(link_rows(model, rows)) == pytest.approx(expected, abs=1e-4)
    assert max(len(inputs["dense"]) for inputs in graph_runs) < 60


def test_a_dense_component_runs_at_once_or_keeps_all_direct_neighbors(
    model, graph_runs, monkeypatch
):
    neighbors = np.random.default_rng(0).integers(300, size=(300, 2))
    rows = make_rows(
        300, lambda index: {"neighbors": [f"r{other:04}" for other in neighbors[index]]}
    )
    monkeypatch.setattr(batch_neighbors, "MAX_RUN_BYTES", 2**18)
    link_rows(model, rows)
    assert [len(inputs["dense"]) for inputs in graph_runs] == [300]

    graph_runs.clear()
    degrees = {}
    iterate_runs = batch_neighbors.RunPlanner.iterate_runs

    def record_degrees(planner):
        for targets, run in iterate_runs(planner):
            degrees.update((node.id, len(node.in_batch_neighbors)) for node in run[: len(targets)])
            yield targets, run

    monkeypatch.setattr(batch_neighbors.RunPlanner, "iterate_runs", record_degrees)
    monkeypatch.setattr(batch_neighbors, "MAX_LINKED_RUN_BYTES", 2**21)
    link_rows(model, rows)
    assert max(len(inputs["dense"]) for inputs in graph_runs) < 150
    edges = {
        frozenset((index, other))
        for index in range(300)
        for other in neighbors[index]
        if other != index
    }
    assert degrees == Counter(f"r{index:04}" for edge in edges for index in edge)


def test_preparation_and_linking_yield_between_bounded_numbers_of_nodes(model, monkeypatch):
    calls = []
    parse_edge = model.encoder.parse_edge

    def record_call(entry):
        calls.append(entry)
        return parse_edge(entry)

    monkeypatch.setattr(model.encoder, "parse_edge", record_call)
    rows = make_rows(200, lambda index: {"neighbors": [{"id": f"r{index ^ 1:04}"}]})
    items = encode_rows(model, rows)
    for work in (model.prepare_in_chunks({"nodes": rows}), model.link_new_nodes(items)):
        chunk_sizes = record_chunk_sizes(work, calls)
        assert chunk_sizes.sum() == len(rows)
        assert chunk_sizes.max() <= pipeline.ITEMS_PER_CHUNK


@pytest.mark.parametrize("task", ["predict", "link", "explain"])
def test_each_chunk_has_at_most_one_graph_run(model, graph_runs, monkeypatch, task):
    monkeypatch.setattr(budget, "MAX_RUN_BYTES", 2**17)
    monkeypatch.setattr(batch_neighbors, "MAX_RUN_BYTES", 2**19)
    items = encode_rows(model, make_rows(200, lambda index: {"neighbors": [f"r{index ^ 1:04}"]}))
    hub = {"neighbors": [f"n{index}" for index in range(40)]}
    work_by_task = {
        "predict": model.predict_in_chunks(items),
        "link": model.link_new_nodes(items),
        "explain": explain_node(model, {"node": hub}),
    }
    run_counts = record_chunk_sizes(work_by_task[task], graph_runs)
    assert run_counts.sum() > 3
    assert run_counts.max() == 1
