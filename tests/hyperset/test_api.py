"""Rank, suggest, explain, search and evaluate, through the Python API and the command."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import hyperset
from hyperset.datasets import synthetic_dishes
from hyperset_core.inference import nearest_neighbors
from hyperset_core.inference.retrieval import set_search
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.core.inference.catsetmat.test_matcher import POSITIVE_PAIR
from tests.core.inference.dhgnn.test_classifier import make_new_node_queries
from tests.small_configs import make_small_config, train_matcher
from tests.support import run_cli
from tests.synthetic_graphs import CLASSES, make_node_graph, make_pair_graph

ITALIAN_SEASONINGS = {"basil", "oregano", "olive oil", "parmesan"}


@pytest.fixture
def load_matcher(run, local, trained, classifier):
    def load_matcher(preset="default", variant=None):
        publish_bundle(open_database(local), "dishes", trained(preset, variant)[0])
        return hyperset.SetMatcher()

    publish_bundle(open_database(local), "trees", classifier()[0])
    return load_matcher


def score_pairs(matcher, pairs):
    return [prediction["score"] for prediction in matcher.score(pairs)]


@pytest.mark.parametrize(("side", "target_side"), [("left", "right"), ("right", "left")])
@pytest.mark.parametrize("preset", ["default", "pooled", "paper"])
def test_ranking_agrees_with_scoring_every_set(
    load_matcher, dishes, monkeypatch, preset, side, target_side
):
    monkeypatch.setattr(set_search, "MAX_EXHAUSTIVE_COST", 0)
    monkeypatch.setattr(set_search, "SHORTLIST_COST", 0)
    matcher = load_matcher(preset)
    pairs = dishes.decode_pairs(dishes.pairs)
    sets = {frozenset(pair[target_side]) for pair in pairs}
    assert len(sets) > set_search.ROUND_COUNT * set_search.MIN_ROUND_SIZE
    is_in_top_ten = []
    for pair in pairs[:10]:
        query = {side: [*pair[side], "unknown"]}
        expected = sorted(
            score_pairs(matcher, [{**query, target_side: members} for members in sets]),
            reverse=True,
        )
        all_matches = matcher.rank(**query, k=10**12)["matches"]
        actual = sorted((match["score"] for match in all_matches), reverse=True)
        assert actual == pytest.approx(expected, abs=1e-5)
        ranking = matcher.rank(**query)
        assert ranking["unknown"] == ["unknown"]
        is_in_top_ten += [
            match["probability"] >= all_matches[9]["probability"] for match in ranking["matches"]
        ]
    assert np.sum(is_in_top_ten) >= 95


def test_ranking_through_an_index_finds_the_best_sets(load_matcher, dishes, monkeypatch):
    matcher = load_matcher()
    pairs = dishes.decode_pairs(dishes.pairs)
    expected = [matcher.rank(left=pair["left"], k=10**4)["matches"][0] for pair in pairs[:10]]
    arrays = matcher._predictor.arrays
    monkeypatch.setattr(nearest_neighbors, "MAX_EXACT_SEARCH_SIZE", 0)
    monkeypatch.setattr(nearest_neighbors, "MEAN_LIST_SIZE", 32)
    arrays |= nearest_neighbors.InvertedFileIndex.build(arrays["right_sets_vectors"]).to_arrays(
        "right_sets"
    )
    limits = {
        "MAX_EXHAUSTIVE_COST": 0,
        "SHORTLIST_COST": 0,
        "SCANNED_SET_COUNT": 200,
        "POOL_SIZE": 150,
    }
    for name, value in limits.items():
        monkeypatch.setattr(set_search, name, value)
    actual = [matcher.rank(left=pair["left"], k=1)["matches"][0] for pair in pairs[:10]]
    assert (
        sum(
            match["nodes"] == best_match["nodes"]
            for match, best_match in zip(actual, expected, strict=True)
        )
        >= 9
    )


def test_exclude_known_omits_training_partners(load_matcher, dishes):
    matcher = load_matcher()
    pairs = dishes.decode_pairs(dishes.pairs)
    left = pairs[0]["left"]
    all_sets, unpaired_sets = (
        {
            frozenset(match["nodes"])
            for match in matcher.rank(left=left, k=999, exclude_known=should_exclude)["matches"]
        }
        for should_exclude in (False, True)
    )
    assert all_sets - unpaired_sets == {
        frozenset(pair["right"]) for pair in pairs if pair["left"] == left
    }
    assert matcher.rank(left=["nobody"]) == {
        "matches": [],
        "exhaustive": True,
        "unknown": ["nobody"],
    }


def test_suggestions_belong_to_the_query_cuisine(load_matcher):
    matcher = load_matcher()

    def suggest_ids(**query):
        return {entry["node"] for entry in matcher.suggest(**query)["suggestions"]}

    assert suggest_ids(left=POSITIVE_PAIR["left"], k=4) == ITALIAN_SEASONINGS
    assert suggest_ids(**POSITIVE_PAIR, side="right", k=2) == ITALIAN_SEASONINGS - set(
        POSITIVE_PAIR["right"]
    )
    assert suggest_ids(right=["basil"], side="right", k=3) == ITALIAN_SEASONINGS - {"basil"}
    assert len(suggest_ids(left=["tomato"], k=500)) == 40
    assert suggest_ids(left=["nobody"]) == set()
    for row in matcher.metrics["suggestions"]:
        assert row["model"] > 0.85 > 0.45 > row["popularity"]


@pytest.mark.parametrize(
    ("preset", "variant"), [("default", None), ("default", "sxs"), ("paper", None)]
)
def test_a_pairs_explanation_matches_its_scores(load_matcher, dishes, preset, variant):
    matcher = load_matcher(preset, variant)
    pair = {"left": ["tomato", "pasta", "unknown"], "right": ["basil", "oregano", "miso"]}
    explanation = matcher.explain(**pair)
    assert [explanation["score"]] == score_pairs(matcher, [pair])
    assert len(explanation["effects"]) == 6
    for entry in explanation["effects"]:
        reduced_pair = {**pair, entry["side"]: set(pair[entry["side"]]) - {entry["node"]}}
        assert entry["effect"] == pytest.approx(
            explanation["score"] - score_pairs(matcher, [reduced_pair])[0], abs=1e-5
        )
    effects = {entry["node"]: entry["effect"] for entry in explanation["effects"]}
    # Positive pairs in this data also have members of other cuisines, so "miso" may have no effect.
    assert effects["miso"] < 0.01 < min(effects["basil"], effects["oregano"])
    attention = explanation["attention"]
    for name, shape in (("left_to_right", (2, 3)), ("right_to_left", (3, 2))):
        totals = np.sum(attention[name], 1)
        assert np.shape(attention[name]) == shape
        assert totals == pytest.approx(1) if preset == "paper" else (totals < 1).all()
    training_pairs = [
        [set(members) for members in record.values()]
        for record in dishes.decode_pairs(dishes.pairs)
    ]
    assert len(explanation["support"]) == 5
    for record in explanation["support"]:
        assert [set(record["left"]), set(record["right"])] in training_pairs
        assert set(record["shared_right"]) == set(record["right"]) & set(pair["right"]) != set()


@pytest.mark.parametrize(
    ("preset", "variant"), [("default", None), ("default", "sxs"), ("paper", None)]
)
def test_an_out_of_cuisine_member_has_a_negative_effect_on_noise_free_data(
    run, local, preset, variant
):
    graph = make_pair_graph(synthetic_dishes(600, noise_probability=0))
    fit = train_matcher(graph, make_small_config(preset, variant), refit=False)
    publish_bundle(open_database(local), "dishes", fit.bundle)
    explanation = hyperset.SetMatcher().explain(
        left=["tomato", "pasta", "unknown"], right=["basil", "oregano", "miso"]
    )
    effects = {entry["node"]: entry["effect"] for entry in explanation["effects"]}
    assert min(effects, key=effects.get) == "miso"
    assert effects["miso"] < 0 < min(effects["basil"], effects["oregano"])


def test_a_node_explanation_lists_the_influential_links(load_matcher, local, classifier):
    model = hyperset.NodeClassifier()
    graph = make_node_graph()
    explanation = model.explain({"neighbors": ["n0", "n3", "n6", "n1"], "hyperedges": ["e9"]})
    effects = {entry["id"]: entry["effect"] for entry in explanation["neighbors"]}
    assert explanation["label"] == "ash"
    assert effects["n1"] < 0 < effects["n0"]

    assert {entry["id"]: entry["label"] for entry in explanation["neighbors"]}["n1"] == "beech"
    explanation = model.explain("n2")
    neighbor_ids = {f"n{a + b - 2}" for a, b in graph.edges.tolist() if 2 in (a, b)}
    assert {
        entry["id"] for entry in explanation["neighbors"] if entry["kind"] == "node"
    } <= neighbor_ids
    assert [entry["label"] for entry in explanation["similar"]] == ["cedar"] * 5
    assert explanation["hyperedges"] == []

    publish_bundle(open_database(local), "trees", classifier("paper", 2)[0])
    model = hyperset.NodeClassifier()
    explanation = model.explain("n2")
    assert explanation["probabilities"] == model.classify(["n2"])[0]["probabilities"]
    assert sum(entry["weight"] for entry in explanation["hyperedges"]) == pytest.approx(1)
    stored_hyperedges = [
        entry for entry in explanation["hyperedges"] if entry["kind"] == "hyperedges"
    ]
    assert stored_hyperedges
    for entry in stored_hyperedges:
        members = graph.hyperedges.get_row(int(entry["id"][1:]))
        assert {*entry["nodes"], "n2"} == {f"n{index}" for index in members}
    assert model.explain("nobody")["hyperedges"] == []


def test_search_suggests_similar_ids(load_matcher, local):
    matcher = load_matcher()
    matches = [(entry["node"], entry["side"]) for entry in matcher.search("ÓLIVE")["nodes"]]
    assert sorted(matches) == [("olive oil", "right"), ("olives", "left")]
    assert matcher.search("tomatto", k=1)["similar"] == [{"node": "tomato", "side": "left"}]
    process = run_cli(local, "rank", "--left", "tomatto|basil|pasta", "-k", "1")
    assert "'tomatto'. Did you mean 'tomato'" in process.stderr
    assert "'basil'. It is a right node" in process.stderr
    assert any(seasoning in process.stdout for seasoning in ITALIAN_SEASONINGS)


def test_evaluation_excludes_training_examples(load_matcher, dishes):
    matcher = load_matcher()
    training_pairs = dishes.decode_pairs(dishes.pairs)
    sets = [{side: set(members) for side, members in pair.items()} for pair in training_pairs]
    new_pairs = [
        pair
        for pair in synthetic_dishes(80, 9)
        if {side: set(members) for side, members in pair.items()} not in sets
    ]
    evaluation = matcher.evaluate(new_pairs + training_pairs[:7])
    assert (evaluation["real"], evaluation["seen_in_training"]) == (len(new_pairs), 7)
    assert evaluation["figures"].auc > 0.88
    labels = [index % 2 for index in range(len(new_pairs))]
    labeled_pairs = [
        {**pair, "label": label} for pair, label in zip(new_pairs, labels, strict=True)
    ]
    expected = roc_auc_score(labels, score_pairs(matcher, new_pairs))
    assert matcher.evaluate(labeled_pairs)["figures"].auc == pytest.approx(expected)

    model = hyperset.NodeClassifier()
    evaluation = model.evaluate(
        {"id": node.name, "label": node.label} for node in make_node_graph().nodes
    )
    assert (evaluation["nodes"], evaluation["seen_in_training"]) == (120, 120)
    assert evaluation["figures"].accuracy == model.metrics["model"]["accuracy"]
    new_nodes = [
        {**node, "label": CLASSES[index % 3]}
        for index, node in enumerate(make_new_node_queries(30))
    ]
    assert model.evaluate([*new_nodes, {"label": "ash"}])["unanswered"] == 1


def test_the_command_and_the_api_return_the_same_responses(load_matcher, run):
    matcher = load_matcher()
    model_fields = {"model": "dishes", "version": 1}
    sets = "--left 'tomato|pasta' --right basil --right oregano"
    assert run(f"score {sets}") == model_fields | matcher.score([POSITIVE_PAIR])[0]
    assert run(f"explain {sets}") == model_fields | matcher.explain(**POSITIVE_PAIR)
    assert run(f"suggest {sets} --side left") == model_fields | matcher.suggest(
        **POSITIVE_PAIR, side="left"
    )
    assert run("rank --right basil -k 2") == model_fields | matcher.rank(
        right=np.array(["basil"]), k=2
    )
    assert run("""classify --node '{"neighbors": ["n1"]}'""")["label"] == "beech"


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("rank", POSITIVE_PAIR, "Give one set"),
        ("rank", {"left": "tomato"}, "left: Input should be a valid array"),
        ("rank", {"left": ["tomato"], "k": 0}, "k: Input should be greater"),
        ("rank", {"left": ["tomato"], "side": "left"}, "side is the one to find"),
        ("rank", {"left": ["tomato"], "candidate": []}, "Did you mean candidates"),
        ("rank", {"left": ["tomato"], "candidates": ["a|b"]}, r"Give \['a', 'b'\] for a set"),
        ("suggest", {"left": ["tomato"], "excluded": ["basil"]}, r"Did you mean exclude\?"),
        ("explain", POSITIVE_PAIR | {"priors": 0.1}, "Did you mean prior"),
        ("score_matrix", {"lefts": [], "rights": [], "priors": 0.1}, "Did you mean prior"),
        ("embed", {"sets": "tomato", "side": "left"}, r"as in \['tomato'\]"),
        ("audit", {"k": -1}, "k should be a whole number"),
        ("score", {"pairs": None}, "pairs: Give a frame or a list"),
        ("suggest", {}, "Give a left set"),
        ("suggest", POSITIVE_PAIR, "say which to add to"),
        ("score", {"pairs": [POSITIVE_PAIR] * 10_000 + [{}]}, r"from item 10,000: pairs\[0\].left"),
    ],
)
def test_an_invalid_request_is_rejected(load_matcher, method, arguments, message):
    with pytest.raises(hyperset.InputError, match=message):
        getattr(load_matcher(), method)(**arguments)
