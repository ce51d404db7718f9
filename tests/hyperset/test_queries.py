"""Ranking and suggesting with the caller's candidates, and for whole tables of queries."""

import json
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from typer.testing import CliRunner

import hyperset
from hyperset.cli.main import app
from hyperset_core.inference.catsetmat import ranker
from hyperset_core.inference.retrieval import set_search
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.support import write_jsonl

CANDIDATE_SETS = [["miso", "dashi"], ["basil", "oregano"], ["ghee"]]
QUERIES = [["tomato", "pasta"], ["tofu", "§"], ["okra"]]


@pytest.fixture
def matcher(run, local, trained):
    publish_bundle(open_database(local), "dishes", trained()[0])
    Path("mixes.csv").write_text("id,candidates\nJ,miso|dashi\nI,basil|oregano\nN,ghee\n")
    return hyperset.SetMatcher()


def read_jsonl(name):
    return list(map(json.loads, Path(name).read_text().splitlines()))


def capture_cli_output(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def test_the_command_ranks_candidates_given_inline_or_in_a_file(matcher, run):
    expected = matcher.rank(left=QUERIES[0], candidates=CANDIDATE_SETS)["matches"]
    assert expected[0]["index"] == 1
    inline = "--candidates 'miso|dashi' --candidates 'basil|oregano' --candidates ghee"
    for candidate_options in (inline, "--candidates-file mixes.csv"):
        assert run(f"rank --left 'tomato|pasta' {candidate_options}")["matches"] == expected
    header, top_row, *_ = capture_cli_output(
        "rank", "--left=tomato|pasta", "--candidates-file=mixes.csv"
    ).split("\n")
    assert header.split() == ["id", "right", "set", "score", "probability"]
    assert (top_row.split()[0], top_row.split()[-1]) == ("I", f"{expected[0]['probability']:.3f}")


def test_the_command_suggests_from_candidates_and_excludes(matcher, run):
    Path("shelf.csv").write_text("node\nbasil\nmiso\noregano\n")
    Path("out.csv").write_text("exclude\nbasil\n")
    for candidate_options in (
        "--candidates 'basil|miso' --candidates oregano --exclude basil",
        "--candidates-file shelf.csv --exclude-file out.csv",
    ):
        suggestions = run(f"suggest --left tomato {candidate_options}")["suggestions"]
        assert [entry["node"] for entry in suggestions] == ["oregano", "miso"]


def test_a_file_of_queries_gets_a_row_for_each_match(matcher, run, monkeypatch):
    encoded_set_counts = []
    encode_one_side = ranker.encode_one_side

    def record_encoding(predictor, side_index, sets):
        encoded_set_counts.append(len(sets))
        return encode_one_side(predictor, side_index, sets)

    monkeypatch.setattr(ranker, "encode_one_side", record_encoding)
    Path("in.csv").write_text("Menus\n\ndish,left\na,tomato|pasta\nb,tofu|§\nc,okra\nd,\n")
    summary = run("rank --queries in.csv --candidates-file mixes.csv -k 2 -o out.jsonl")
    assert (summary["rows"], summary["unanswered"], encoded_set_counts.count(3)) == (7, 1, 1)
    rows = read_jsonl("out.jsonl")
    assert [row["dish"] for row in rows] == list("aabbccd")
    assert [row["rank"] for row in rows] == [1, 2, 1, 2, 1, 2, None]
    assert [row["candidate_id"] for row in rows[::2]] == ["I", "J", "N", None]
    assert rows[2]["unknown"] == ["§"]
    matches = [
        match
        for query in QUERIES
        for match in matcher.rank(left=query, candidates=CANDIDATE_SETS, k=2)["matches"]
    ]
    for column, key in (("match", "nodes"), ("candidate", "index"), ("probability", "probability")):
        assert [row[column] for row in rows[:6]] == [match[key] for match in matches]


def test_a_frame_of_queries_keeps_its_index(matcher, dishes):
    frame = pd.DataFrame(dishes.decode_pairs(dishes.pairs)[:3], index=["z", "y", "x"])
    with pytest.raises(hyperset.InputError, match=r"queries, row 0: both sets .* side='right'"):
        matcher.rank(frame)
    for candidates in (None, frame):
        options = {"k": 2, "exclude_known": True, "candidates": candidates}
        output_frame = matcher.rank(frame, side="left", **options)
        assert output_frame.index.tolist() == list("zzyyxx")
        matches = [
            match
            for right in frame.right
            for match in matcher.rank(right=right, **options)["matches"]
        ]
        assert output_frame["match"].tolist() == [match["nodes"] for match in matches]
        assert output_frame["score"].tolist() == [match["score"] for match in matches]


@pytest.mark.parametrize("is_exhaustive", [True, False])
def test_every_interface_reports_an_exhaustive_search(matcher, run, monkeypatch, is_exhaustive):
    if not is_exhaustive:
        monkeypatch.setattr(set_search, "MAX_EXHAUSTIVE_COST", 0)
        monkeypatch.setattr(set_search, "SHORTLIST_COST", 0)
    assert matcher.rank(left=["tomato"])["exhaustive"] is is_exhaustive
    assert run("rank --left tomato")["exhaustive"] is is_exhaustive
    assert ("not exhaustive" not in capture_cli_output("rank", "--left=tomato")) is is_exhaustive
    frame = pl.DataFrame({"left": [["tomato"]]})
    assert matcher.rank(frame, k=2)["exhaustive"].to_list() == [is_exhaustive] * 2
    matcher.rank_file(frame, "out.jsonl", k=2)
    assert [row["exhaustive"] for row in read_jsonl("out.jsonl")] == [is_exhaustive] * 2


def test_each_query_may_have_its_own_candidates_and_exclusions(matcher, run):
    queries = [
        {"left": ["tomato"], "exclude": ["oregano"]},
        {"left": ["tofu"], "candidates": ["basil", "dashi", "ghee"]},
        {"left": ["§"]},
    ]
    shared_options = {"candidates": ["basil", "oregano", "parmesan", "miso"], "exclude": ["basil"]}
    output_frame = matcher.suggest(pl.DataFrame(queries), k=2, **shared_options)
    assert output_frame["suggestion"].to_list() == ["parmesan", "miso", "dashi", "ghee", None]
    expected = matcher.suggest(left=["tofu"], candidates=["dashi", "ghee"])["suggestions"]
    assert output_frame["score"][2:4].to_list() == pytest.approx(
        [entry["score"] for entry in expected], abs=1e-5
    )
    write_jsonl(Path("in.jsonl"), queries)
    options = "--candidates 'basil|oregano|parmesan|miso' --exclude basil -k 2"
    run(f"suggest --queries in.jsonl {options} -o out.jsonl")
    assert read_jsonl("out.jsonl") == output_frame.to_dicts()


def test_explain_sorts_by_log_odds_and_flags_training_pairs(matcher, dishes):
    pair = dishes.decode_pairs(dishes.pairs)[0]
    stdout = capture_cli_output("explain", *(f"--{side}={'|'.join(pair[side])}" for side in pair))
    assert "was in training" in stdout
    effects = sorted((entry["log_odds"] for entry in matcher.explain(**pair)["effects"]), key=abs)[
        ::-1
    ]
    rows = stdout.partition("log-odds")[2].splitlines()[1 : len(effects) + 1]
    assert [row.split()[-2] for row in rows] == [f"{effect:+.3f}" for effect in effects]
    assert "was in training" not in capture_cli_output("score", "--left=tomato", "--right=miso")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rank --queries mixes.csv", "Give --queries and --output"),
        ("rank --left a --candidates b --candidates-file mixes.csv", "not both"),
        ("rank --queries mixes.csv -o out.csv", "needs a header row with the column left"),
        ("suggest --left a --candidates-file bare.txt", "--column candidates=NAME"),
        ("rank --left a --candidates-file gap.csv", "gap.csv, line 3: this is empty"),
    ],
)
def test_an_invalid_query_is_rejected(matcher, run, line, message):
    Path("bare.txt").write_text("basil\nmiso\n")
    Path("gap.csv").write_text("id,candidates\na,basil\nb,\n")
    with pytest.raises(hyperset.InputError, match=message):
        run(line)
