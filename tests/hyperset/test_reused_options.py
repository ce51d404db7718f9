"""`train` reuses the explicit model and split options of the live version."""

import shlex
from copy import deepcopy
from types import SimpleNamespace

import pytest
import typer
from typer.testing import CliRunner

import hyperset
from hyperset.cli.main import app
from hyperset.cli.train import _format_repeat_command
from hyperset.reused_options import (
    infer_classifier_options,
    infer_matcher_options,
    read_live_options,
    select_reused_options,
)
from hyperset_core.options import ColumnType, Negatives, SplitBy
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.database import open_database
from tests.end_to_end.test_released import restore_released_store
from tests.synthetic_graphs import make_node_graph


@pytest.mark.parametrize(
    ("live_options", "new_options", "expected"),
    [
        ({"seed": 3, "layers": 2}, {"seed": 0}, {"layers": 2}),
        ({"split_by_date": "day", "split": "time", "seed": 3}, {"split": "random"}, {"seed": 3}),
        ({"split_by_date": "day"}, {"split_by_group": "team"}, {}),
        ({"variant": "sx", "split": "time"}, {"preset": "pooled"}, {"split": "time"}),
        ({"variant": "sx", "left_features": "f"}, {"preset": "paper"}, {"variant": "sx"}),
        ({"preset": "pooled", "refit": False}, {"variant": "x"}, {"refit": False}),
    ],
)
def test_new_options_override_and_drop_conflicts(live_options, new_options, expected):
    assert select_reused_options(live_options, new_options) == expected


@pytest.fixture
def jobs(run, local, trained, dishes, monkeypatch):
    """The job and side features of each training, which returns a cached bundle."""
    database = open_database(local)
    save_hypergraph(database, "dishes", dishes)
    save_hypergraph(database, "facts", make_node_graph(12))
    calls = []

    def fit_hypergraph(graph, job, features, progress):
        calls.append((job, features))
        return SimpleNamespace(bundle=deepcopy(trained()[0]), notes=[])

    monkeypatch.setattr("hyperset_training.fit.fit_hypergraph", fit_hypergraph)
    return calls


def test_command_reuses_prints_overrides_and_resets_options(run, jobs):
    expected = {"new_sets": True, "seed": 3, "left_features": "facts"}
    flags = "--new-sets --seed 3 --left-features facts --tune 1 --device cpu --promote"
    assert run(f"train catsetmat dishes {flags}")["options"] == expected

    result = CliRunner().invoke(app, ["train", "catsetmat", "dishes", "--json"])
    assert "options: --seed 3 --new-sets --left-features facts." in result.stderr
    job, (left_features, right_features) = jobs[-1]
    assert (job.options["new_sets"], job.options["seed"], job.options["tune"]) == (True, 3, 0)
    assert (len(left_features.nodes), right_features) == (12, None)

    response = run("train catsetmat dishes --no-new-sets --seed 0")
    assert response["options"] == {"new_sets": False, "seed": 0, "left_features": "facts"}
    assert response["feature_sources"]["left"]["name"] == "facts"
    assert run("train catsetmat dishes --reset-options --no-refit")["options"] == {"refit": False}


def test_command_reuses_the_options_of_a_python_fit(run, jobs):
    model = hyperset.SetMatcher.fit(
        "dishes", right_features="facts", variant="SX", split=None, device="cpu", progress=False
    )
    model.publish("dishes")
    assert run("train catsetmat dishes")["options"] == {"variant": "sx", "right_features": "facts"}


def test_repeat_command_spells_out_the_reused_options():
    command = typer.main.get_command(app).commands["train"].commands["catsetmat"]
    context = command.make_context("catsetmat", ["data"])
    repeat_command = _format_repeat_command(context, {"left_features": "f", "refit": False})
    expected = "hyperset train catsetmat data --left-features f --reset-options --no-refit --seed 0"
    assert shlex.split(repeat_command) == expected.split()


def test_released_versions_have_their_non_default_options(run, local):
    restore_released_store(local)
    database = open_database(local)
    # Version 2 of `dishes` is the paper's model, with another variant.
    run("models promote dishes 2")
    assert read_live_options(database, local, "dishes") == {"preset": "paper", "variant": "x"}
    run("models promote dishes 1")
    assert read_live_options(database, local, "dishes") == {}


def test_matcher_options_are_inferred_from_settings(trained):
    manifest = trained()[0].manifest.model_copy(deep=True)
    settings = manifest.settings
    settings.layers, settings.negatives, settings.split = "sx", Negatives.NEW_SETS, SplitBy.TIME
    assert infer_matcher_options(manifest) == {"new_sets": True, "split": "time"}
    settings.layers, settings.negatives, settings.refit = "", Negatives.MATCHED, False
    assert infer_matcher_options(manifest) == {"preset": "pooled", "split": "time", "refit": False}


@pytest.mark.parametrize(
    ("column_type", "has_unread_number", "expected_name"),
    [
        (ColumnType.DATE, False, "split_by_date"),
        (ColumnType.NUMERIC, False, "split_by_date"),
        (ColumnType.NUMERIC, True, "split_by_group"),
        (ColumnType.CATEGORICAL, False, "split_by_group"),
    ],
)
def test_split_column_is_inferred(classifier, column_type, has_unread_number, expected_name):
    manifest = classifier()[0].manifest.model_copy(deep=True)
    assert infer_classifier_options(manifest, False) == {}
    manifest.settings.split_by = "c"
    manifest.settings.kinds = [("c", column_type)]
    manifest.metrics.refitted = True
    assert infer_classifier_options(manifest, has_unread_number) == {expected_name: "c"}
