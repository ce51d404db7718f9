"""Stores and bundles of every release open, and return the responses of that release."""

import json
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from hyperset_core.store.database import Database
from tests.support import BLOCK_TRAINING_IMPORTS, build_patched_command, run_cli, start_server

RELEASED = Path(__file__).with_name("released")
SCHEMA_REVISIONS = {"5d8d626": "0001", "acc40d1": "0004"}


def decompress_released_file(name, target):
    target.write_bytes(lzma.decompress((RELEASED / f"{name}.xz").read_bytes()))
    return target


def restore_released_store(settings, release="5d8d626"):
    """Restore the store of `release`. On Postgres, copy its rows into that release's schema."""
    settings.home.mkdir()
    file = decompress_released_file(f"{release}/store.db", settings.home / "hyperset.db")
    if not settings.database_url:
        return
    database = Database(settings)
    source = sa.create_engine(f"sqlite:///{file}")
    schema = sa.MetaData()
    database.upgrade(SCHEMA_REVISIONS[release])
    schema.reflect(source)
    with source.connect() as source_connection, database.begin_write() as connection:
        for table in schema.sorted_tables:
            rows = source_connection.execute(table.select()).mappings().all()
            if rows and table.name != "hyperset_schema":
                target_table = sa.Table(table.name, sa.MetaData(), autoload_with=connection)
                connection.execute(target_table.insert(), rows)
        for name in ("hypergraphs", "models"):
            connection.exec_driver_sql(f"SELECT setval('{name}_id_seq', max(id)) FROM {name}")
    source.dispose()
    database.engine.dispose()


def assert_contains(actual, expected, json_path):
    """Assert that `actual` has every value of `expected`. It may have additional fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{json_path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), json_path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*pair, f"{json_path}[{index}]")
    else:
        assert actual == pytest.approx(expected, abs=1e-4), json_path


def test_format_1_store_and_bundle_keep_their_responses(settings, tmp_path):
    restore_released_store(settings)
    run_cli(settings, "db", "upgrade")
    bundle_path = decompress_released_file("5d8d626/deep.zip", tmp_path / "deep.zip")
    run_cli(settings, "models", "import", "deep", bundle_path)
    cases = list(map(json.loads, (RELEASED / "5d8d626/answers.jsonl").read_text().splitlines()))
    assert len(cases) == 18
    with start_server(
        settings, is_admin=True, command=build_patched_command(BLOCK_TRAINING_IMPORTS)
    ) as client:
        for case in cases:
            method = "POST" if case["request"] else "GET"
            response = client.request(method, case["path"], json=case["request"])
            assert_contains(response.json(), case["reply"], case["path"])


def test_format_2_models_with_a_shared_encoder_keep_their_responses(settings, tmp_path):
    restore_released_store(settings, "acc40d1")
    run_cli(settings, "db", "upgrade")
    bundle_path = decompress_released_file("acc40d1/notes.zip", tmp_path / "notes.zip")
    run_cli(settings, "models", "import", "notes", bundle_path, "--hypergraph", "notes")
    lines = (RELEASED / "acc40d1/responses.jsonl").read_text().splitlines()
    assert len(lines) == 12
    with start_server(
        settings, is_admin=True, command=build_patched_command(BLOCK_TRAINING_IMPORTS)
    ) as client:
        for case in map(json.loads, lines):
            # The store's `notes` had a version 1, and version numbers are never reused.
            case["response"].pop("version", None)
            method = "POST" if case["request"] else "GET"
            response = client.request(method, case["path"], json=case["request"])
            assert_contains(response.json(), case["response"], case["path"])


def test_format_1_matcher_supports_newer_operations_without_torch(local, tmp_path):
    restore_released_store(local)
    with start_server(
        local, is_admin=True, command=build_patched_command(BLOCK_TRAINING_IMPORTS)
    ) as client:
        records = client.get("/hypergraphs/dishes/pairs").json()["records"]
        for version in (1, 2):  # the default and the paper's

            def post_request(path, version=version, **fields):
                body = {"model": "dishes", "version": version, **fields}
                return client.post(path, json=body).json()

            stored_pair = {side: records[0][side] for side in ("left", "right")}
            candidates = [["miso"], ["?"], stored_pair["right"]]
            pairs = [{**stored_pair, "right": right} for right in candidates]
            predictions = post_request("/predict/bipartite", pairs=pairs)["predictions"]
            assert [prediction["in_training"] for prediction in predictions] == [False, False, True]
            matches = post_request(
                "/rank/bipartite", left=stored_pair["left"], candidates=candidates
            )["matches"]
            assert [(match["index"], match["probability"]) for match in matches] == [
                (2, None),
                (0, None),
                (1, None),
            ]
            expected = [predictions[match["index"]]["score"] for match in matches]
            assert [match["score"] for match in matches] == pytest.approx(expected, abs=1e-5)
            assert (
                post_request("/rank/bipartite", left=["tomato"])["matches"][0]["probability"]
                is None
            )

            all_suggestions = post_request("/suggest/bipartite", left=["tomato"], k=3)[
                "suggestions"
            ]
            nodes = [entry["node"] for entry in all_suggestions]
            for filters in ({"exclude": nodes[:1]}, {"candidates": nodes[1:]}):
                response = post_request("/suggest/bipartite", left=["tomato"], k=2, **filters)
                assert_contains(response["suggestions"], all_suggestions[1:], str(filters))
            assert "Train again" in post_request("/audit")["detail"]
    result = run_cli(
        local, "models", "export", "dishes", tmp_path / "out", "--onnx", expected_exit_code=1
    )
    assert "Train again" in result.stderr
    assert not (tmp_path / "out").exists()


def test_append_recognizes_released_records(settings, tmp_path):
    restore_released_store(settings)
    run_cli(settings, "db", "upgrade")
    for name, record_type in (("dishes", "pairs"), ("tickets", "hyperedges")):
        file = tmp_path / f"{record_type}.jsonl"
        run_cli(settings, "export", name, f"--{record_type}", file)
        before = run_cli(settings, "list").stdout
        run_cli(settings, "import", name, f"--{record_type}", file, "--append")
        assert run_cli(settings, "list").stdout == before


def test_a_released_model_is_not_linked_to_other_data_that_took_its_name(local):
    restore_released_store(local)
    with closing(sqlite3.connect(local.home / "hyperset.db")) as store, store:
        store.execute("UPDATE hypergraphs SET revision = 1 WHERE name = 'tickets'")
    assert "No stored node" in run_cli(local, "classify", "--node", "T0-60").stdout


def test_a_released_model_is_not_linked_to_other_nodes_at_a_later_revision(local):
    restore_released_store(local)
    with closing(sqlite3.connect(local.home / "hyperset.db")) as store, store:
        store.execute("UPDATE nodes SET name = 'other ' || name")
    assert "No stored node" in run_cli(local, "classify", "--node", "other T0-60").stdout
