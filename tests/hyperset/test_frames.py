"""A set matcher's operations on frames, which keep the frame's type and rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hyperset
from hyperset.datasets import synthetic_dishes
from hyperset_core.batch import job
from hyperset_core.io import frames
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle

FRAME_FACTORIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.Table.from_pylist}
OUTPUT_COLUMNS = ["score", "unknown_left", "unknown_right", "basis", "in_training"]
PAIRS = [*synthetic_dishes(600)[:3], *synthetic_dishes(4, 5)]
PAIRS.append({"left": ["tofu", "§"], "right": ["miso"]})


@pytest.fixture
def matcher(run, local, trained, monkeypatch):
    monkeypatch.setattr(job, "CHUNK_ROWS", 2)
    monkeypatch.setattr(frames, "BATCH_ROWS", 3)
    publish_bundle(open_database(local), "dishes", trained()[0])
    return hyperset.SetMatcher()


def approximate_scores(matcher, pairs=PAIRS, **options):
    return pytest.approx([record["score"] for record in matcher.score(pairs, **options)], abs=1e-5)


@pytest.mark.parametrize("library", FRAME_FACTORIES)
def test_a_frame_and_its_parquet_file_have_equal_output(matcher, library):
    frame = FRAME_FACTORIES[library](PAIRS)
    scored = matcher.score(frame, prior=0.2)
    assert type(scored) is type(frame)
    assert len(frame.columns) == 2
    table = pa.table(scored)
    assert table.column_names == ["left", "right", *OUTPUT_COLUMNS]
    assert table["score"].to_pylist() == approximate_scores(matcher, prior=0.2)
    assert table["in_training"].to_pylist() == [
        record["in_training"] for record in matcher.score(PAIRS)
    ]
    assert table["in_training"].to_pylist()[:3] == [True] * 3
    pq.write_table(pa.Table.from_pylist(PAIRS), "in.parquet")
    matcher.score_file("in.parquet", "out.parquet", prior=0.2)
    assert table.drop("score").to_pylist() == pq.read_table("out.parquet").drop("score").to_pylist()
    assert pa.table(matcher.score(frame[:0])).column_names == table.column_names


def test_the_index_the_types_and_empty_rows_are_kept(matcher):
    frame = pd.DataFrame(
        {
            "cast": [{"tomato", "pasta"}, None, ("tofu", "§"), np.array(["okra"])],
            "crew": pd.Categorical(["basil;oregano", None, "miso", "ghee"]),
            "score": [1, None, "mixed", 2.5],
            7: pd.to_datetime(["2020-01-01", None, None, None], utc=True),
        },
        index=pd.Index([9, 2, 2, 0], name="n"),
    )
    read_options = {"columns": {"left": "Cast", "right": "crew"}, "separator": ";"}
    scored = matcher.score(frame, **read_options)
    pd.testing.assert_frame_equal(scored[frame.columns], frame, check_column_type=False)
    expected = [
        {"left": ["tomato", "pasta"], "right": ["basil", "oregano"]},
        PAIRS[-1],
        {"left": ["okra"], "right": ["ghee"]},
    ]
    assert scored["score_"].iloc[[0, 2, 3]].tolist() == approximate_scores(matcher, expected)
    assert np.isnan(scored["score_"].iloc[1])
    assert scored["unknown_left"].tolist() == [[], None, ["§"], []]
    assert matcher.score(hyperset.Source(frame, **read_options)).equals(scored)


def test_an_arrow_stream_returns_a_table(matcher):
    scored = matcher.score(pa.Table.from_pylist(PAIRS).to_reader())
    assert scored["score"].to_pylist() == approximate_scores(matcher)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.DataFrame({"a": ["x"]}), {}, r"pairs needs the columns left and right.*columns=\{"),
        (pd.DataFrame({"left": ["a; b"] * 3, "right": "c"}), {}, r"pairs, row 0: .*separator="),
        (pd.DataFrame({"left": [1.0, 1e17], "right": "c"}), {}, "pairs, row 1: .*rounded"),
        (pd.DataFrame([["a", "b"]], columns=["left", "left"]), {}, "pairs has two columns"),
        (pl.LazyFrame(PAIRS), {}, "Collect a lazy one"),
        (pd.DataFrame(PAIRS), {"colums": {}}, "no option colums. Did you mean columns"),
        (pd.DataFrame(PAIRS), {"columns": ["left", "right"]}, "columns should be a dict"),
        (pd.DataFrame(PAIRS), {"prior": 2}, "prior: Input should be less than 1"),
        (PAIRS, {"separator": ";"}, "separator says how to read a frame"),
        ("pairs.csv", {}, "For a file, use score_file"),
    ],
)
def test_an_error_names_the_argument(matcher, data, options, message):
    with pytest.raises(hyperset.InputError, match=message):
        matcher.score(data, **options)


def test_explaining_takes_two_sets_or_a_frame(matcher):
    explanation = matcher.explain(PAIRS[0]["left"], PAIRS[0]["right"])
    assert explanation == matcher.explain(**PAIRS[0])
    effect_frame = matcher.explain(
        pd.DataFrame([PAIRS[0], {"left": ["§"], "right": []}], index=[5, 3])
    )
    assert effect_frame.index.tolist() == [5] * len(explanation["effects"]) + [3]
    assert (
        effect_frame.loc[5, ["side", "node", "effect", "log_odds"]].to_dict("records")
        == explanation["effects"]
    )
    assert np.isnan(effect_frame.loc[3, "score"])


def test_evaluating_a_frame_is_evaluating_its_records(matcher):
    records = synthetic_dishes(60, 9)
    assert matcher.evaluate(pl.DataFrame(records)) == matcher.evaluate(records)


def test_the_score_matrix_holds_every_pairs_score(matcher):
    lefts = [record["left"] for record in PAIRS]
    rights = [*(record["right"] for record in PAIRS[:3]), ["§"]]
    for left_sets in (lefts, lefts[:2]):
        pairs = [{"left": left, "right": right} for left in left_sets for right in rights]
        expected = np.array([record["score"] for record in matcher.score(pairs, prior=0.1)], float)
        matrix = matcher.score_matrix(left_sets, rights, prior=0.1)
        np.testing.assert_allclose(matrix, expected.reshape(len(left_sets), 4), atol=1e-5)
    frame = pd.DataFrame(PAIRS)
    full_matrix = matcher.score_matrix(frame, frame["right"].str.join("|"))
    assert full_matrix.diagonal() == approximate_scores(matcher)
    assert matcher.score_matrix([], rights).shape == (0, 4)
    with pytest.raises(hyperset.InputError, match=r"rights\[1\]: List should have at least 1"):
        matcher.score_matrix(lefts, [["basil"], []])


def test_embeddings_are_similar_within_a_cuisine(matcher):
    vectors = matcher.embed(["tomato", ["pasta", "olives"], "tofu", "§"], "left")
    assert np.linalg.norm(vectors[:3], axis=1) == pytest.approx(1, abs=1e-5)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.3
    assert np.isnan(vectors[3]).all()
    similar_nodes = matcher.similar("basil", k=3)
    assert {entry["node"] for entry in similar_nodes} == {"oregano", "olive oil", "parmesan"}
    basil, nearest = matcher.embed(["basil", similar_nodes[0]["node"]], "right")
    assert similar_nodes[0]["similarity"] == pytest.approx(basil @ nearest, abs=1e-5)
    assert len(matcher.similar(["tomato", "pasta"], k=500)) == 48
    with pytest.raises(hyperset.NotFoundError, match="knows none of"):
        matcher.similar("§")


def test_a_series_of_exclusions_is_parsed_as_a_column(matcher):
    top_ids = [entry["node"] for entry in matcher.suggest(left=["tofu"], k=3)["suggestions"]]
    for series_type in (pd.Series, pl.Series):
        response = matcher.suggest(left=["tofu"], exclude=series_type(["|".join(top_ids[:2])]), k=1)
        assert response["suggestions"][0]["node"] == top_ids[2]
    joined = hyperset.Source(pd.Series([";".join(top_ids[:2])]), separator={"exclude": ";"})
    assert matcher.suggest(left=["tofu"], exclude=joined, k=1) == response


def test_unsupported_construction_and_pickling_name_the_alternative(matcher):
    with pytest.raises(hyperset.InputError, match=r"use SetMatcher\.fit"):
        hyperset.SetMatcher(pd.DataFrame(PAIRS))
    with pytest.raises(TypeError, match="Use its save and load"):
        pickle.dumps(matcher)
