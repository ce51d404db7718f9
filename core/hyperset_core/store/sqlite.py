"""Maintenance of a SQLite file: permissions, write-ahead log (WAL), backups and free space."""

import filecmp
import os
import sqlite3
import stat
from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sa

from hyperset_core.errors import UnavailableError

MIN_SQLITE_VERSION = 3, 35  # for RETURNING and DROP COLUMN
BUSY_TIMEOUT_SECONDS = 120
CHECKPOINT_TIMEOUT_SECONDS = 0.25


def create_engine(path: Path) -> sa.Engine:
    """Return an engine for the SQLite file at `path`, which is created with mode 0600 if absent."""
    if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
        raise UnavailableError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and Hyperset needs 3.35 or later. "
            "Use a newer build of Python, or set HYPERSET_DATABASE_URL to use Postgres."
        )
    with suppress(OSError):  # the first connection reports any real failure
        path.touch(0o600, exist_ok=False)  # SQLite gives the WAL the same mode
    url = sa.URL.create("sqlite", database=str(path))
    engine = sa.create_engine(url, connect_args={"timeout": BUSY_TIMEOUT_SECONDS})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # Database sends BEGIN, so that it covers reads and DDL
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def configure_database_file(engine: sa.Engine) -> None:
    """Revoke world access to the files of `engine`, and enable WAL mode.

    Call it only once the file is known to be Hyperset's. Group permissions are treated as
    intentional, and retained, if the file has no world access or is group-writable.
    """
    for suffix in ("", "-wal", "-shm"):
        path = Path(f"{engine.url.database}{suffix}")
        with suppress(OSError):
            mode = path.stat().st_mode
            if mode & stat.S_IRWXO:
                path.chmod(0o660 if mode & stat.S_IWGRP else 0o600)
    _run_maintenance(engine, "PRAGMA journal_mode = WAL")


def checkpoint_wal(engine: sa.Engine) -> None:
    """Checkpoint the WAL of `engine`, so that a copy of the database file has every commit.

    A long read can block the checkpoint. That reader then runs one when it closes.
    """
    _run_maintenance(
        engine,
        f"PRAGMA busy_timeout = {1000 * CHECKPOINT_TIMEOUT_SECONDS:.0f}",
        "PRAGMA wal_checkpoint(TRUNCATE)",
        f"PRAGMA busy_timeout = {1000 * BUSY_TIMEOUT_SECONDS:.0f}",
    )


def close_engine(engine: sa.Engine) -> None:
    """Run a non-blocking checkpoint if `engine` has an idle connection, then dispose of it."""
    if engine.pool.checkedin():  # type: ignore[attr-defined]
        _run_maintenance(engine, "PRAGMA wal_checkpoint(PASSIVE)")
    engine.dispose()


def write_snapshot(engine: sa.Engine, path: Path) -> None:
    """Write the committed contents to a new file at `path`, with mode 0600, and sync it."""
    path.touch(0o600)
    with engine.connect() as connection:
        connection.exec_driver_sql("VACUUM INTO ?", (str(path),))
    with path.open("r+b") as file:
        os.fsync(file)


def write_migration_backup(engine: sa.Engine, revision: str) -> Path:
    """Write a snapshot beside the store, named for its schema `revision`, and return its path.

    The caller must hold the write lock. An existing backup with other contents is never replaced,
    and an identical one is, so retries of a failed migration leave a single file.
    """
    prefix = f"{engine.url.database}.schema-{revision}"
    partial_path = Path(f"{prefix}.partial")
    _remove_snapshot(partial_path)  # left by a killed process
    try:
        write_snapshot(engine, partial_path)
        backup_path, backup_number = Path(f"{prefix}.bak"), 1
        while backup_path.exists() and not filecmp.cmp(backup_path, partial_path, shallow=False):
            backup_number += 1
            backup_path = Path(f"{prefix}.{backup_number}.bak")
        return partial_path.replace(backup_path)
    finally:
        _remove_snapshot(partial_path)


def _remove_snapshot(path: Path) -> None:
    path.unlink(missing_ok=True)
    Path(f"{path}-journal").unlink(missing_ok=True)


def reclaim_space(engine: sa.Engine) -> None:
    """Return the free pages of `engine` to the file system. The first call rewrites the file."""
    with engine.connect() as connection:
        has_auto_vacuum = connection.exec_driver_sql("PRAGMA auto_vacuum").scalar()
    if has_auto_vacuum:
        _run_maintenance(engine, "PRAGMA incremental_vacuum")
    else:
        _run_maintenance(engine, "PRAGMA auto_vacuum = INCREMENTAL", "VACUUM")
    checkpoint_wal(engine)


def _run_maintenance(engine: sa.Engine, *statements: str) -> None:
    """Execute `statements`, ignoring operational errors such as a full disk or a locked file.

    No data depends on them, so a failure only postpones the maintenance.
    """
    with closing(engine.raw_connection()) as connection:
        for statement in statements:
            with suppress(sqlite3.OperationalError):
                connection.executescript(statement)
