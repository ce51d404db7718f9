"""A node classifier's operations on frames, its embeddings, and its active learning."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import hyperset
from hyperset.datasets import synthetic_tickets
from hyperset_core.vectors.active_learning import _select_representatives

FEATURES = ["subject", "plan", "minutes"]
TICKETS = pd.DataFrame(synthetic_tickets(150)).set_index("ticket")
NEW_TICKETS = pd.DataFrame(synthetic_tickets(6, 1))[FEATURES]
UNLABELED_IDS = set(TICKETS.index[::3])


@pytest.fixture(scope="module")
def model():
    nodes = TICKETS[FEATURES].assign(label=TICKETS.team.mask(TICKETS.index.isin(UNLABELED_IDS)))
    groups = TICKETS.groupby("customer").groups
    return hyperset.NodeClassifier.fit(nodes, hyperedges=groups, progress=False)


def approximate_access_probabilities(predictions):
    return pytest.approx(
        [prediction["probabilities"]["access"] for prediction in predictions], abs=1e-5
    )


def test_an_index_names_stored_nodes(model):
    for frame in (TICKETS[4::-1], TICKETS[4::-1][[]]):
        output_frame = model.classify(frame)
        assert output_frame.index.equals(frame.index)
        assert output_frame.probability_access.tolist() == approximate_access_probabilities(
            model.classify(frame.index)
        )


def test_a_row_number_names_no_stored_node():
    nodes = pd.DataFrame({"size": np.arange(40.0), "label": np.arange(40) // 20})
    model = hyperset.NodeClassifier.fit(nodes, progress=False)
    output_frame = model.classify(pd.DataFrame({"size": [39, None]}))
    assert output_frame.prediction.isna().tolist() == [False, True]
    assert output_frame.prediction[0] == 1


def test_linked_rows_are_predicted_as_in_a_file(model, tmp_path):
    frame = NEW_TICKETS.assign(id=list("abcdef"), neighbors=["b|c", "a", "T0-1", "", "", ""])
    frame.to_csv(tmp_path / "in.csv", index=False)
    model.classify_file(tmp_path / "in.csv", tmp_path / "out.parquet")
    expected = pd.read_parquet(tmp_path / "out.parquet").probability_access
    assert model.classify(frame).probability_access.tolist() == pytest.approx(expected, abs=1e-6)


def test_unknown_links_are_named_and_a_list_of_objects_is_edges(model):
    from_ids = model.classify(
        NEW_TICKETS[:1].assign(neighbours="T0-1|nobody", hyperedges="nowhere")
    )
    assert list(from_ids.unknown_neighbors[0]) == ["nobody"]
    assert list(from_ids.unknown_hyperedges[0]) == ["nowhere"]
    from_objects = model.classify(NEW_TICKETS[:1].assign(neighbors=[[{"id": "T0-1"}]]))
    expected = model.classify([{"features": NEW_TICKETS.iloc[0].to_dict(), "neighbors": ["T0-1"]}])
    for output_frame in (from_ids, from_objects):
        assert output_frame.probability_access.tolist() == approximate_access_probabilities(
            expected
        )


def test_explaining_a_frame_returns_a_row_for_each_effect(model):
    output_frame = model.explain(NEW_TICKETS[:1].assign(neighbors="T0-1"))
    explanation = model.explain({"features": NEW_TICKETS.iloc[0].to_dict(), "neighbors": ["T0-1"]})
    effects = [*explanation["features"], *explanation["neighbors"]]
    assert output_frame.effect.tolist() == pytest.approx(
        [entry["effect"] for entry in effects], abs=1e-5
    )
    assert output_frame.iloc[-1][["prediction", "kind", "name"]].tolist() == [
        explanation["label"],
        "node",
        "T0-1",
    ]


def test_similar_nodes_share_a_class_and_agree_with_the_vectors(model):
    similar_nodes = model.similar("T0-1", k=5)
    names = [entry["node"] for entry in similar_nodes]
    assert "T0-1" not in names
    assert set(TICKETS.team[names]) == {TICKETS.team["T0-1"]}
    query_embedding, *similar_embeddings, unknown = model.embed(["T0-1", *names, "nobody"])
    assert similar_embeddings @ query_embedding == pytest.approx(
        [entry["similarity"] for entry in similar_nodes], abs=1e-3
    )
    assert np.isnan(unknown).all()
    records = [{"features": row} for row in NEW_TICKETS.to_dict("records")]
    np.testing.assert_allclose(model.embed(NEW_TICKETS), model.embed(records), atol=1e-5)
    with pytest.raises(hyperset.NotFoundError, match="No stored node has this id"):
        model.similar("nobody")


def test_label_next_returns_unlabeled_nodes_with_uncertain_ones_first(model, tmp_path):
    all_candidates = model.label_next(999)
    top_candidates = model.label_next(5)
    assert sorted(entry["id"] for entry in all_candidates) == sorted(UNLABELED_IDS)
    assert np.mean([entry["probability"] for entry in top_candidates]) < np.mean(
        [entry["probability"] for entry in all_candidates]
    )
    assert [entry["id"] for entry in model.label_next(among=["T0-0", "T0-1"])] == ["T0-0"]
    assert model.label_next(among=[]) == []
    model.save(tmp_path / "model.zip")
    assert hyperset.NodeClassifier.load(tmp_path / "model.zip").label_next(5) == top_candidates


def test_each_cluster_gives_its_most_central_node():
    angles = np.array([0.1, 0, -0.1, 2.1, 2, 1.9])
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    assert _select_representatives(points, np.repeat([2.0, 1], 3), 2).tolist() == [1, 4]


def test_format_1_rejects_embedding_methods(model, monkeypatch):
    monkeypatch.setattr(model._predictor, "manifest", SimpleNamespace(format=1))
    for call_method in (model.label_next, lambda: model.similar("T0-1")):
        with pytest.raises(hyperset.ConflictError, match="Train it again"):
            call_method()


def test_a_frame_is_rejected_where_ids_are_expected(model):
    frame = pd.DataFrame({"id": ["n1"]})
    with pytest.raises(hyperset.InputError, match="among: Give the frame's column"):
        model.label_next(among=frame)
    with pytest.raises(hyperset.InputError, match="node: Give an id"):
        model.similar(frame)
