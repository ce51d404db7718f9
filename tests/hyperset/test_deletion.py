"""Upserts and deletions from the command, Python and HTTP."""

from pathlib import Path

import pandas as pd
import pytest

import hyperset
from hyperset_core.errors import InputError
from tests.support import start_server

PAIRS = "id,left,right,time\n1,a|b,x,2024-01-01\n1,c,y,2024-01-02\n2,b|a,x,2024-01-03\n"
NODE_FILES = {
    "nodes": "id,label,size\na,yes,1\nb,no,2\nc,no,3\n",
    "edges": "source,target,type\na,b,cites\na,b,\nb,c,\n",
    "hyperedges": "hyperedge,node\nh1,a\nh2,b\nh2,c\n",
}


@pytest.fixture
def delete(run):
    """A function that deletes the records in CSV text from `p` (pairs) or `n` (nodes)."""
    for input_name, text in {"pairs": PAIRS, **NODE_FILES}.items():
        Path(f"{input_name}.csv").write_text(text)
    run("import p --pairs pairs.csv")
    run("import n --nodes nodes.csv --edges edges.csv --hyperedges hyperedges.csv")

    def delete_csv_records(name, text, flags=""):
        Path("records.csv").write_text(text)
        result = run(f"delete {name} --records records.csv {flags}")
        counts = result["deleted"] | {"unmatched": result["unmatched"]}
        return {key: count for key, count in counts.items() if count}

    return delete_csv_records


@pytest.mark.parametrize(
    ("name", "text", "flags", "expected_counts"),
    [
        ("p", "id\n1\n9\n", "", {"pairs": 2, "nodes": 2, "unmatched": 1}),
        ("p", "code\n2\n", "--column id=code", {"pairs": 1}),
        ("p", "record,left\n2,a\n2,b\n", "", {"pairs": 1}),
        ("p", "left,right\nb|a,x\na|b|z,x\n", "", {"pairs": 2, "nodes": 3, "unmatched": 1}),
        ("p", "left,right,time\na|b,x,2024-01-03T00:00:00Z\n", "", {"pairs": 1}),
        ("p", "id,left,right\n1,a|b,x\n", "", {"pairs": 1}),
        ("p", "id,label\n2,0\n", "", {"unmatched": 1}),
        ("p", "id,label\n2,0\n", "--ignore label", {"pairs": 1}),
        ("p", "id\n", "--yes", {}),
        ("n", "id,label\na,no\n", "", {"nodes": 1, "edges": 2, "hyperedges": 1}),
        ("n", "id\na\n", "--record-type labels", {"labels": 1}),
        ("n", "source,target\nb,a\n", "", {"edges": 2}),
        ("n", "source,target,type\nb,a,\n", "", {"edges": 1}),
        ("n", "b,c\n", "--record-type edges", {"edges": 1}),
        ("n", "hyperedge,node\nh2,b\nh2,c\n", "", {"hyperedges": 1}),
        ("n", "id,nodes\nh2,b|c\n", "", {"hyperedges": 1}),
    ],
)
def test_columns_select_the_records(delete, name, text, flags, expected_counts):
    assert delete(name, text, f"{flags} --dry-run") == expected_counts
    assert delete(name, text, flags) == expected_counts
    assert delete(name, text, flags).keys() <= {"unmatched"}


def test_invalid_deletions_change_nothing(run, delete):
    expected_summaries = run("list")
    for flags in ("--records ''", "--records absent.csv", "--dry-run", "--record-type pairs"):
        with pytest.raises(InputError):
            run(f"delete p --yes {flags}")
    for name, text, message in (
        ("p", "", "is empty"),
        ("p", "left,right\na|b,x\nc,\n", "line 3: a pair needs an id, or both"),
        ("p", "id,left\n1,c\n", "only one side"),
        ("n", "id,source,target\na,b,c\n", "Pass --record-type nodes or --record-type edges"),
    ):
        with pytest.raises(InputError, match=message):
            delete(name, text)
    with pytest.raises(InputError, match="needs the columns id"):
        hyperset.delete_records("n", pd.DataFrame({"size": [1]}))
    with pytest.raises(InputError, match="Give a frame"):
        hyperset.delete_records("n", None)
    assert run("list") == expected_summaries


def test_exported_files_delete_every_record(run, delete):
    for name, input_name in (("p", "pairs"), ("n", "hyperedges"), ("n", "edges"), ("n", "nodes")):
        expected_count = run(f"show {name}")[input_name]
        run(f"export {name} --{input_name} all.jsonl")
        assert run(f"delete {name} --records all.jsonl")["deleted"][input_name] == expected_count
        assert run(f"show {name}")[input_name] == 0
    assert run("import p --pairs pairs.csv --append")["pairs"] == 3


def test_upsert_replaces_pairs_by_id(run, delete):
    Path("new.csv").write_text("id,left,right\n1,d,x\n")
    for flags, message in (
        ("p --pairs new.csv", "requires --append"),
        ("n --nodes nodes.csv --append", "only to pairs"),
        ("p --pairs new.csv --append --ignore id", "no record has one"),
    ):
        with pytest.raises(InputError, match=message):
            run(f"import {flags} --upsert")
    result = run("import p --pairs new.csv --append --upsert")
    assert (result["pairs"], result["changes"]["replaced"]) == (2, 2)
    retry = hyperset.import_data("p", pairs="new.csv", append=True, upsert=True)
    assert retry["revision"] == result["revision"]
    assert hyperset.delete_records("p", pd.DataFrame({"id": [1]}))["deleted"]["pairs"] == 1


def test_http_deletion_is_atomic(local, delete):
    with start_server(local, is_admin=True) as client:
        path = "/hypergraphs/p/deletions"
        response = client.post(path, json={"pairs": [{"id": 1}, {"time": "2024-01-03"}]})
        assert response.status_code == 422
        assert response.json()["detail"].startswith("pairs[1]: a pair needs an id")
        assert client.post(path, json={"nodes": [{"id": "a"}]}).status_code == 422
        assert client.post("/hypergraphs/absent/deletions", json={}).status_code == 404
        assert not client.post(path, json={}).json()["changed"]
        assert client.post(path, json={"pairs": [{"id": 1}]}).json()["deleted"]["pairs"] == 2
