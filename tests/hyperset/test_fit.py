"""Fitting, publishing, saving and managing the store, all from Python."""

import gc
import inspect
import logging
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse
from threadpoolctl import threadpool_info

import hyperset
from hyperset.datasets import synthetic_dishes, synthetic_tickets
from hyperset.inputs import to_sources
from hyperset_core.io.hypergraph_reader import HypergraphReader
from hyperset_core.io.options import ImportOptions
from hyperset_training.run import TrainingRun
from tests.support import build_environment, write_jsonl

DISHES = synthetic_dishes(200)
TICKETS = pd.DataFrame(synthetic_tickets(150))
COLUMNS = {"id": "ticket", "label": "team", "hyperedge": "customer", "node": "ticket"}


@pytest.fixture(scope="module")
def matcher():
    return hyperset.SetMatcher.fit(pd.DataFrame(DISHES).assign(chef="Ada"), seed=3, device="cpu")


def assert_same_model(actual_model, expected_model):
    actual = actual_model._predictor.bundle
    expected = expected_model._predictor.bundle
    assert (actual.graph, actual.arrays.keys()) == (expected.graph, expected.arrays.keys())
    for name, array in actual.arrays.items():
        np.testing.assert_array_equal(array, expected.arrays[name], name)


def test_command_and_python_train_the_same_matcher(run, matcher):
    write_jsonl(Path("dishes.jsonl"), DISHES)
    run("import dishes --pairs dishes.jsonl")
    run("train catsetmat dishes --seed 3 --device cpu")
    assert_same_model(matcher, hyperset.SetMatcher("dishes"))
    assert matcher.metrics == hyperset.SetMatcher("dishes").metrics


def test_command_and_python_train_the_same_classifier(run, local, capfd):
    nodes = TICKETS.drop(columns="customer")
    hyperedges = TICKETS[["customer", "ticket"]]
    nodes = nodes.assign(team=nodes.team.where(nodes.index % 5 > 0))
    edges = pd.DataFrame({"source": nodes.ticket[::-1].array, "target": nodes.ticket.shift(7)})[7:]
    vectors = {name: np.random.default_rng(0).random((150, 3)) for name in ("z", "a")}
    inputs = {"nodes": nodes, "edges": edges, "hyperedges": hyperedges}
    model = hyperset.NodeClassifier.fit(
        **inputs, vectors=vectors, columns=COLUMNS, device="cpu", progress=False
    )
    assert not local.home.exists()
    assert capfd.readouterr() == ("", "")
    assert model.classify_unlabelled("rest.csv").rows == 30

    arguments = [f"--column {role}={name}" for role, name in COLUMNS.items()]
    for input_name, frame in inputs.items():
        frame.to_csv(f"{input_name}.csv", index=False)
        arguments.append(f"--{input_name} {input_name}.csv")
    for name, matrix in vectors.items():
        np.save(name, matrix)
        arguments.append(f"--vectors {name}={name}.npy")
    run(f"import t {' '.join(arguments)}")
    run("train dhgnn t --device cpu")
    assert_same_model(model, hyperset.NodeClassifier("t"))

    new_tickets = pl.DataFrame(synthetic_tickets(40, 1))
    with pytest.warns(UserWarning, match="No row has these features of the model"):
        predictions = model.classify(new_tickets, columns={"id": "ticket"})
    assert predictions.columns[:8] == [*new_tickets.columns, "prediction", "probability"]
    features = new_tickets.select("subject", "plan", "minutes").to_dicts()
    expected = model.classify([{"features": row} for row in features])
    assert predictions["probability_access"].to_list() == pytest.approx(
        [prediction["probabilities"]["access"] for prediction in expected], abs=1e-5
    )


def test_fit_accepts_a_matrix_and_labels(run):
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    x = rng.normal(size=(200, 4)) + 2 * y[:, None]
    partial_labels = np.where(np.arange(150) % 10 < 8, y[:150], np.nan)
    model = hyperset.NodeClassifier.fit(sparse.csr_array(x[:150]), partial_labels)
    assert model.classes == ("0", "1")
    labels = [int(prediction["label"]) for prediction in model.classify(x[150:])]
    assert np.mean(labels == y[150:]) > 0.85
    assert model.evaluate(x[150:], y[150:])["figures"].accuracy == np.mean(labels == y[150:])


@pytest.mark.parametrize(
    ("edges", "hyperedges"),
    [
        ([(0, 1), (2, 1), (3, 0)], [[0, 2], {1, 2, 3}]),
        (np.array([[0, 1], [2, 1], [3, 0]]), {"a": (0, 2), "b": np.arange(1, 4)}),
        (np.array([[0, 2, 3], [1, 1, 0]]), sparse.csr_array([[1, 0], [0, 1], [1, 1], [0, 1]])),
        (
            sparse.csr_array([[0, 1, 0, 1], [1, 0, 1, 0], [0, 1, 0, 0], [1, 0, 0, 0]]),
            pl.DataFrame({"id": ["a", "b"], "nodes": [[0, 2], [1, 2, 3]]}),
        ),
    ],
)
def test_edges_and_hyperedges_accept_arrays_and_lists(edges, hyperedges):
    inputs = {"nodes": pd.DataFrame({"label": list("abab")}), "edges": edges}
    sources = to_sources(inputs | {"hyperedges": hyperedges}, {})
    graph = HypergraphReader().read_graph(sources, ImportOptions()).graph
    assert [node.name for node in graph.nodes] == list("0123")
    assert graph.edges.tolist() == [[0, 1], [0, 3], [1, 2]]
    assert list(map(list, graph.hyperedges)) == [[0, 2], [1, 2, 3]]


def test_fitted_model_renders_its_verdict_and_report(matcher, tmp_path):
    assert matcher.notes == ["In pairs, not used: chef."]
    html = matcher._repr_html_()
    for text in (matcher.verdict.headline, f"{100 * matcher.figures.model.auc:.1f}", "chef"):
        assert text in html
    page = matcher.report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text() == page
    assert "hyperset.SetMatcher.fit(pairs=..., seed=3" in page
    assert "Use the same data, with Python" in page


def test_saved_model_predicts_without_a_store_or_torch(matcher, local, tmp_path):
    file = tmp_path / "dishes.zip"
    matcher.save(file)
    code = f"""
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *a: None if name in ("torch", "pandas") else find(name, *a)
import hyperset, polars
model = hyperset.SetMatcher.load({str(file)!r})
print(model.score(polars.DataFrame({DISHES[:1]}))["score"][0])
try:
    hyperset.SetMatcher.fit([])
except hyperset.HypersetError as error:
    print(error)
"""
    stdout = subprocess.check_output(
        [sys.executable, "-c", code], env=build_environment(local), text=True
    )
    score, error_message = stdout.splitlines()
    assert float(score) == pytest.approx(matcher.score(DISHES[:1])[0]["score"], abs=1e-5)
    assert "`train` extra" in error_message
    assert not local.home.exists()
    with pytest.raises(hyperset.InputError, match=r"Use SetMatcher\.load"):
        hyperset.NodeClassifier.load(file)
    with pytest.raises(hyperset.ConflictError, match="Only a model that fit gave"):
        hyperset.SetMatcher.load(file).report()
    with pytest.raises(hyperset.InputError, match="not a bundle"):
        hyperset.SetMatcher.load(__file__)


def test_python_api_manages_stored_data_and_versions(run, matcher):
    assert hyperset.import_data("d", pairs=pl.DataFrame(DISHES[:150]))["revision"] == 1
    append_result = hyperset.import_data("d", pairs=DISHES[100:], append=True)
    # An append adds only the occurrences of a pair beyond those that are stored.
    event_counts = Counter(map(str, DISHES[:150])) | Counter(map(str, DISHES[100:]))
    assert append_result["pairs"] == event_counts.total() == hyperset.show_data("d")["pairs"]
    assert [(entry["name"], entry["revision"]) for entry in hyperset.list_data()] == [("d", 2)]
    assert hyperset.export_data("d", pairs="d.parquet") == 2
    assert len(pd.read_parquet("d.parquet")) == append_result["pairs"]

    assert matcher.publish("m").live == 1
    candidate = hyperset.SetMatcher.fit("d", preset="pooled", promote_if_better="m")
    with pytest.raises(hyperset.InputError, match="fitted to beat 'm'"):
        candidate.publish("other")
    publication = candidate.publish("m")
    assert (repr(candidate), publication.live) == ("SetMatcher('m', version=2)", 1)
    assert "Too few examples" in publication.reasons[0]
    assert hyperset.show_model("m")["details"][1]["moved"]["revision"] == 0
    assert hyperset.promote("m", 2)["live"] == hyperset.SetMatcher("m").version == 2
    assert hyperset.rollback("m")["live"] == 1
    assert hyperset.prune("m", keep=0)["deleted"] == [2]
    hyperset.delete_model("m")
    hyperset.delete_data("d")
    assert hyperset.list_models() == hyperset.list_data() == []


def get_process_state():
    loggers = logging.root.manager.loggerDict.values()
    return (
        torch.get_num_threads(),
        {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
        torch.get_rng_state().tolist(),
        torch.is_grad_enabled(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002
        random.getstate(),
        [
            (logger.name, logger.level)
            for logger in (logging.root, *loggers)
            if getattr(logger, "level", 0)
        ],
        logging.root.handlers[:],
        (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
    )


def test_fit_restores_process_state_even_if_interrupted(run, matcher, local, tmp_path, monkeypatch):
    import optuna  # noqa: F401, as it sets its own logger's level on import

    with torch.no_grad():
        initial_state = get_process_state()
        hyperset.NodeClassifier.fit(TICKETS, columns=COLUMNS, tune=1e-6, seed=1)
        assert get_process_state() == initial_state

        def raise_interrupt(*_):
            raise KeyboardInterrupt

        monkeypatch.setattr(TrainingRun, "sample_minibatches", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            hyperset.SetMatcher.fit(DISHES)
        assert get_process_state() == initial_state
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sead": 1}, "no option sead. Did you mean seed"),
        ({"seed": -1}, "seed must be between 0 and 4,294,967,295, got -1"),
        ({"preset": "best"}, "preset: Input should be 'default', 'paper' or 'static'"),
        ({"types": {"plan": "word"}}, "types: 'word' is not one of"),
        ({"types": ["plan"]}, "types should be a dict"),
        ({"edges": 5}, "edges: Give a frame"),
        ({"nodes": "stored", "edges": []}, "names stored data, which edges cannot change"),
        ({"nodes": "absent.csv"}, "Cannot read absent.csv"),
        ({"nodes": {"id": [1]}}, "nodes: Give a frame, a file or a list of dicts"),
        ({"edges": [(0, 999)]}, "edges, row 0: the node '999' is not in the nodes"),
        ({"nodes": np.ones((3, 2)), "y": [1]}, r"y has the shape \(1,\)"),
        ({"nodes": np.ones((4, 2)), "labels": [0, 1, 2, -1]}, "unlabelled='-1'"),
    ],
)
def test_fit_rejects_invalid_arguments(run, arguments, message):
    with pytest.raises(hyperset.InputError, match=message):
        hyperset.NodeClassifier.fit(**{"nodes": TICKETS} | arguments)


@pytest.mark.parametrize("model", [hyperset.SetMatcher, hyperset.NodeClassifier])
def test_every_public_method_has_an_inspectable_signature(model):
    methods = inspect.getmembers(model, inspect.isroutine)
    signatures = {
        name: str(inspect.signature(method)) for name, method in methods if not name.startswith("_")
    }
    assert "-> 'Publication'" in signatures["publish"]
