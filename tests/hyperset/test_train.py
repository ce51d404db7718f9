"""The promotion of new versions, and a model's access to stored nodes."""

import random
from pathlib import Path

import numpy as np
import pytest

from hyperset import NodeClassifier
from hyperset.datasets import synthetic_dishes
from hyperset_core.errors import NotFoundError
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from hyperset_training.report.verdict import NO_SKILL_HEADLINE, NO_SKILL_ON_USER_TEST_HEADLINE
from tests.support import run_cli, write_jsonl
from tests.synthetic_graphs import CLASSES, make_node_graph, make_pair_graph


def test_model_of_shuffled_pairs_is_promoted_only_with_the_promote_flag(run, local, trained):
    database = open_database(local)
    dishes = synthetic_dishes(600)
    publish_bundle(database, "d", trained()[0])
    shuffled_right_sets = random.Random(1).sample([dish["right"] for dish in dishes], len(dishes))
    pairs = [
        dish | {"right": right} for dish, right in zip(dishes, shuffled_right_sets, strict=True)
    ]
    save_hypergraph(database, "d", make_pair_graph(pairs))
    result = run("train catsetmat d --preset pooled")
    assert (result["version"], result["live"]) == (2, 1)
    assert "not measurably better than chance" in result["reasons"][0]
    assert run("train catsetmat d --preset pooled --promote")["live"] == 3


def generate_nodes(first_day, count, sign):
    """One node per day, labelled by the sign of `sign * x`. A `sign` of 0 gives random labels."""
    rng = np.random.default_rng(first_day)
    values, noise = rng.normal(size=(2, count)).tolist()
    return [
        {"id": day, "day": day, "x": x, "label": "yes" if sign * x + 0.3 * error > 0 else "no"}
        for day, x, error in zip(range(first_day, first_day + count), values, noise, strict=True)
    ]


def test_first_version_at_chance_is_blocked_and_the_verdict_agrees(run, caplog):
    model = NodeClassifier.fit(generate_nodes(0, 200, 0), progress=False)
    publication = model.publish("noise")
    assert publication.live is None
    assert (model.verdict.headline, model.verdict.warnings[:1]) == (
        NO_SKILL_HEADLINE,
        publication.reasons,
    )
    assert publication.reasons[0] in caplog.text
    assert "hyperset models promote noise 1" in caplog.text

    forced = model.publish("noise", promote=True)
    assert (forced.live, forced.warnings) == (
        2,
        [f"Promotion was forced. {publication.reasons[0]}"],
    )


def test_inverted_user_test_labels_change_the_verdict_but_do_not_block(run):
    nodes = generate_nodes(0, 80, 1)
    nodes += [node | {"split": "test"} for node in generate_nodes(80, 40, -1)]
    model = NodeClassifier.fit(nodes, progress=False)
    assert (model.publish("m").live, model.verdict.headline) == (1, NO_SKILL_ON_USER_TEST_HEADLINE)


def test_inverted_latest_batch_is_blocked_with_and_without_a_comparison(run):
    run(f"import d --nodes {write_jsonl(Path('old.jsonl'), generate_nodes(0, 300, 1))}")
    assert run("train dhgnn d --split-by-date day")["live"] == 1
    run(f"import d --append --nodes {write_jsonl(Path('new.jsonl'), generate_nodes(300, 70, -1))}")
    for option in ("", "--promote-if-better"):
        result = run(f"train dhgnn d --split-by-date day {option}")
        assert result["live"] == 1
        assert "not measurably better than chance" in result["reasons"][0]


@pytest.mark.parametrize(("randomized_split", "expected_live_version"), [("test", 2), ("train", 1)])
def test_random_training_labels_block_promotion_and_random_test_labels_do_not(
    run, local, classifier, randomized_split, expected_live_version
):
    database = open_database(local)
    graph = make_node_graph()
    rng = random.Random(0)
    publish_bundle(database, "t", classifier()[0])
    for node in graph.nodes:
        if node.split == randomized_split:
            node.label = rng.choice(CLASSES)
    save_hypergraph(database, "t", graph)
    assert run("train dhgnn t --preset static")["live"] == expected_live_version


def test_too_few_examples_to_compare_on_are_reported_before_training(local, classifier):
    database = open_database(local)
    publish_bundle(
        database,
        "t",
        classifier()[0],
        hypergraph_uid=save_hypergraph(database, "t", make_node_graph()).uid,
    )
    result = run_cli(local, "train", "dhgnn", "t", "--promote-if-better", "--preset", "static")
    assert result.stderr.startswith("Too few examples to compare on")
    assert "It is not live" in result.stdout


def test_model_looks_up_nodes_only_in_its_training_hypergraph(run, local):
    def predict_label(model):
        return run(f"classify {model} --node late")["label"]

    def append_late_node():
        Path("n.csv").write_text("id\nlate\n")
        Path("e.csv").write_text("source,target\nlate,n1\n")
        run("import g --nodes n.csv --edges e.csv --append")

    save_hypergraph(open_database(local), "g", make_node_graph())
    run("train dhgnn g --preset static")
    append_late_node()
    run("models export g g.zip")
    assert run("models import copy g.zip")["hypergraph"] == "g"
    assert predict_label("g") == predict_label("copy") == "beech"

    run("delete g --yes")
    save_hypergraph(open_database(local), "g", make_node_graph())
    append_late_node()
    assert run("models import foreign g.zip")["hypergraph"] is None
    assert predict_label("g") is predict_label("foreign") is None
    assert run("models show g")["details"][0]["moved"] is None
    with pytest.raises(NotFoundError, match="not in this store"):
        run("classify g -o out.csv")
    run("models import linked g.zip --hypergraph g")
    assert predict_label("linked") == "beech"
