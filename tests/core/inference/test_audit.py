import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from hyperset.datasets import CUISINES, synthetic_dishes
from hyperset_core.errors import InputError
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.small_configs import train_matcher
from tests.support import run_cli
from tests.synthetic_graphs import make_pair_graph


def test_audit_ranks_corrupted_pairs_first_and_writes_every_format(run, local):
    dishes = synthetic_dishes(400, noise_probability=0)
    pairs = [{"id": f"p{index}", **pair} for index, pair in enumerate(dishes)]
    seasonings = [names.split(", ") for names in CUISINES.values()]
    for index, pair in enumerate(pairs[:12]):
        other_cuisines = [names for names in seasonings if pair["right"][0] not in names]
        pair |= {"id": f"wrong{index}", "right": sorted(other_cuisines[index % 9][:3])}
    graph = make_pair_graph(pairs)
    publish_bundle(open_database(local), "m", train_matcher(graph).bundle)

    distinct_pairs = {(*pair["left"], None, *pair["right"]) for pair in pairs}
    assert run("audit m --output a.jsonl")["rows"] == len(distinct_pairs) < len(pairs)
    rows = list(map(json.loads, Path("a.jsonl").read_text().splitlines()))
    scores = [row["score"] for row in rows]
    pairs_by_id = {pair["id"]: pair for pair in pairs}
    assert scores == sorted(scores)
    assert roc_auc_score([row["id"].startswith("p") for row in rows], scores) > 0.97
    assert {(*sorted(row["left"]), None, *sorted(row["right"])) for row in rows} == distinct_pairs
    for row in rows:
        for side in ("left", "right"):
            assert sorted(row[side]) == pairs_by_id[row["id"]][side]

    assert run("audit")["examples"] == rows[:10]
    run("audit m --output a.parquet")
    assert pq.read_table("a.parquet").to_pylist() == rows
    run("audit m --output a.csv -k 2")
    assert list(csv.reader(Path("a.csv").read_text().splitlines())) == [
        ["id", "score", "left", "right"],
        *(
            [row["id"], str(row["score"]), "|".join(row["left"]), "|".join(row["right"])]
            for row in rows[:2]
        ),
    ]
    header, first_row = run_cli(local, "audit", "-k", "1").stdout.splitlines()[:2]
    assert (header.split(), first_row.split()[0]) == (
        ["id", "left", "right", "score"],
        rows[0]["id"],
    )
    run("audit m --output a.txt -k 2")  # a delimited format, like .csv
    assert Path("a.txt").read_text() == Path("a.csv").read_text()
    with pytest.raises(InputError, match=r"Hyperset writes \.csv"):
        run("audit m --output a.pdf")
    assert not Path("a.pdf").exists()


def test_audit_without_out_of_fold_scores_raises_and_writes_no_file(run, local, trained):
    publish_bundle(open_database(local), "m", trained("paper")[0])
    with pytest.raises(InputError, match="Train again with the default preset"):
        run("audit m --output a.csv")
    assert not Path("a.csv").exists()
