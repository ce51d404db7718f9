"""POST /predict/file."""

import csv
import gzip
import io
import json

import pyarrow.parquet as pq
import pytest
import xlsxwriter
from pydantic import SecretStr

from hyperset_core.settings import Settings
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from hyperset_service.uploads import MAX_SUMMARY_BYTES
from tests.support import build_patched_command, start_server

USER_HEADERS = {"X-API-Key": "k"}
PAIRS = b"note,left,right\nfirst,tomato|pasta,basil\nsecond,zzz,basil\n"


@pytest.fixture(scope="module")
def client(tmp_path_factory, trained, classifier):
    home = tmp_path_factory.mktemp("home")
    settings = Settings(home=home, database_url=None, api_key=SecretStr("k"))
    database = open_database(settings)
    publish_bundle(database, "dishes", trained()[0])
    publish_bundle(database, "trees", classifier()[0])
    command = build_patched_command(
        "from hyperset_service import uploads",
        "uploads.MAX_ROWS, uploads.MAX_DECOMPRESSED_BYTES = 1_500, 2**20",
    )
    with start_server(settings, is_admin=True, command=command) as client:
        yield client


def upload_file(client, content, headers=None, **query):
    query = {"model": "dishes", "name": "new.csv"} | query
    return client.post("/predict/file", params=query, content=content, headers=headers)


def parse_csv_rows(response):
    assert response.status_code == 200, response.text
    return list(csv.DictReader(response.text.splitlines()))


def test_pairs_keep_their_columns_and_get_the_routes_scores(client):
    response = upload_file(
        client, gzip.compress(PAIRS), USER_HEADERS, name="../a b/NEW.CSV.gz", prior=0.1
    )
    first, second = parse_csv_rows(response)
    query = {"pairs": [{"left": ["tomato", "pasta"], "right": ["basil"]}], "prior": 0.1}
    [prediction] = client.post("/predict/bipartite", json=query).json()["predictions"]
    assert float(first["score"]) == pytest.approx(prediction["score"], abs=1e-4)
    assert (second["note"], second["score"], second["unknown_left"]) == ("second", "", "zzz")
    assert "in_training" not in first
    assert parse_csv_rows(upload_file(client, PAIRS))[1]["in_training"] == "False"
    summary = {"model": "dishes", "version": 1, "rows": 2, "unanswered": 1, "missing_features": []}
    summary |= {"unseen_categories": {}, "missing_values": {}, "out_of_range": {}, "unknown_ids": 1}
    summary["frequent_unknown_ids"] = [{"id": "zzz", "column": "left", "rows": 1, "nearest": None}]
    assert json.loads(response.headers["Hyperset-Summary"]) == summary


def test_nodes_are_read_by_the_named_columns(client):
    content = b"tree,neighbors\nn4,\nnew,n1|n4\n"
    response = upload_file(client, content, model="trees", column="id=tree", output="parquet")
    rows = pq.read_table(io.BytesIO(response.content)).to_pylist()
    nodes = [{"id": "n4"}, {"neighbors": ["n1", "n4"]}]
    predictions = client.post("/classify/nodes", json={"nodes": nodes}).json()["predictions"]
    for row, prediction in zip(rows, predictions, strict=True):
        assert row["prediction"] == prediction["label"]
        assert row["probability_ash"] == pytest.approx(prediction["probabilities"]["ash"], abs=1e-4)


def test_the_summary_header_is_bounded(client):
    lines = [f"{'😀' * 200}{index},basil\n{index}{'😀' * 200},basil\n" for index in range(10)]
    response = upload_file(client, ("left,right\n" + "".join(lines)).encode())
    header = response.headers["Hyperset-Summary"]
    assert len(header) <= MAX_SUMMARY_BYTES
    assert json.loads(header)["unknown_ids"] == 20


def test_a_workbook_requires_the_admin_key(client):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        for name in ("tomato", "tofu"):
            sheet = workbook.add_worksheet(name)
            sheet.write_row(0, 0, ["left", "right"])
            sheet.write_row(1, 0, [name, "miso"])
    assert upload_file(client, file.getvalue(), USER_HEADERS, name="b.xlsx").status_code == 403
    assert (
        parse_csv_rows(upload_file(client, file.getvalue(), name="b.xlsx", sheet="tofu"))[0]["left"]
        == "tofu"
    )


@pytest.mark.parametrize(
    ("content", "query", "status", "message"),
    [
        (b"a,b\n1,2\n", {}, 422, "Name yours, as in column=left=NAME."),
        (b"", {}, 422, "new.csv is empty."),
        (b"left,right\n\xe9,b\n", {}, 422, "encoding=cp1252"),
        (PAIRS, {"encoding": "hex"}, 422, "encoding=hex is not a known"),
        (PAIRS, {"name": "new.pdf"}, 422, "Should end in .csv"),
        (PAIRS, {"name": "new.xlsx"}, 422, "Cannot read new.xlsx"),
        (PAIRS, {"name": "new.parquet"}, 422, "new.parquet"),
        (PAIRS, {"column": "lefty=a"}, 422, "The role 'lefty'"),
        (PAIRS, {"colum": "left=a"}, 422, "colum"),
        (PAIRS, {"model": "gone"}, 404, "gone"),
        (PAIRS + b"x,tofu,miso\n" * 1_500, {}, 413, "over 1,500 rows"),
        (gzip.compress(PAIRS + b"\n" * 2**21), {"name": "a.csv.gz"}, 413, "unpacks to over"),
        (PAIRS + b" " * 2**23, {}, 413, "over 8 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_message_omits_server_paths(client, content, query, status, message):
    response = upload_file(client, content, **query)
    assert response.status_code == status
    assert message in response.json()["detail"]
    assert "input." not in response.text
