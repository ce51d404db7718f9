"""The backup that precedes each migration of a SQLite store."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from hyperset_core.store.database import Database, open_database
from hyperset_core.store.tables import SCHEMA_REVISION
from tests.support import build_patched_command, run_cli

BACKUP_NAME = "hyperset.db.schema-0003.bak"


@pytest.fixture
def old_store(local):
    """An open connection to a store at schema 0003, whose only model is still in the WAL."""
    Database(local).upgrade("0003")
    with closing(sqlite3.connect(local.home / "hyperset.db", autocommit=True)) as connection:
        connection.execute(
            "INSERT INTO models (name, kind, last_version, held) VALUES ('m', 'dhgnn', 7, 0)"
        )
        yield connection


def dump_store(path):
    with closing(sqlite3.connect(path)) as connection:
        return sorted(connection.iterdump())


def list_backups(settings):
    return sorted(path.name for path in settings.home.glob("*schema*"))


def get_revision(connection):
    return connection.execute("SELECT version_num FROM hyperset_schema").fetchall()[0][0]


def test_concurrent_commands_write_one_complete_backup_and_name_it(local, old_store):
    expected = dump_store(local.home / "hyperset.db")
    with ThreadPoolExecutor(3) as executor:
        stderrs = list(executor.map(lambda _: run_cli(local, "list", "--json").stderr, range(3)))
    backup_path = local.home / BACKUP_NAME
    assert sorted(str(backup_path) in stderr for stderr in stderrs) == [False, False, True]
    assert list_backups(local) == [BACKUP_NAME]
    assert backup_path.stat().st_mode & 0o777 == 0o600
    assert dump_store(backup_path) == expected
    assert get_revision(old_store) == SCHEMA_REVISION


def test_new_or_current_store_gets_no_backup(local):
    open_database(local).upgrade()
    assert list_backups(local) == []


def test_store_is_unchanged_if_the_backup_cannot_be_written(local, old_store):
    old_store.executescript(
        "CREATE TABLE padding AS SELECT zeroblob(2000000); PRAGMA wal_checkpoint(TRUNCATE)"
    )
    limited_command = build_patched_command(
        "import resource", "resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))"
    )
    stderr = run_cli(local, "list", command=limited_command, expected_exit_code=1).stderr
    assert "Cannot back up" in stderr
    assert (get_revision(old_store), list_backups(local)) == ("0003", [])


def test_existing_backup_is_kept_and_partial_file_is_removed(local, old_store):
    (local.home / BACKUP_NAME).write_bytes(b"another store")
    (local.home / "hyperset.db.schema-0003.partial").write_bytes(b"interrupted")
    open_database(local)
    assert list_backups(local) == ["hyperset.db.schema-0003.2.bak", BACKUP_NAME]
    assert (local.home / BACKUP_NAME).read_bytes() == b"another store"


def test_retries_of_a_failing_migration_leave_one_backup(local, old_store, monkeypatch):
    def fail_migration(*_):
        raise RuntimeError("migration failed")

    monkeypatch.setattr("alembic.command.upgrade", fail_migration)
    for _ in range(3):
        with pytest.raises(RuntimeError, match="migration failed"):
            open_database(local)
    assert (get_revision(old_store), list_backups(local)) == ("0003", [BACKUP_NAME])
