"""Concurrent Postgres transactions on models that share a sentence encoder."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
import sqlalchemy as sa

from hyperset_core.bundle.format import ENCODER_ARRAY_NAMES
from hyperset_core.settings import Settings
from hyperset_core.store import models
from hyperset_core.store.database import Database
from hyperset_core.store.tables import shared_chunks
from tests.core.store.test_models import fetch_bundle, make_bundle
from tests.support import wait_until

ENCODER_BYTES = np.arange(200, dtype=np.uint8)
REMOVALS = {
    "delete": models.delete_versions,
    "prune": lambda database, name: models.prune_versions(database, name, keep=0),
}


@pytest.fixture
def settings(local, create_database, monkeypatch):
    """Postgres, with a default isolation level under which a lock would not refresh a snapshot."""
    monkeypatch.setenv("PGOPTIONS", r"-c default_transaction_isolation=repeatable\ read")
    return Settings(home=local.home, database_url=create_database(f"test_{uuid.uuid4().hex}"))


def publish_with_encoder(database, name):
    model_bundle = make_bundle()
    model_bundle.arrays.update(dict.fromkeys(ENCODER_ARRAY_NAMES, ENCODER_BYTES))
    models.publish_bundle(database, name, model_bundle, promote=False)


def query_scalar(database, query):
    with database.begin_read() as connection:
        return connection.scalar(query)


def run_interleaved(settings, first_operation, statement_prefix, second_operation):
    """Pause `first_operation` after a statement, until `second_operation` blocks or returns."""
    first_database, second_database = Database(settings), Database(settings)
    paused, resumed = Event(), Event()
    blocked_count_query = sa.text(
        "SELECT count(*) FROM pg_stat_activity "
        "WHERE wait_event_type = 'Lock' AND datname = current_database()"
    )

    @sa.event.listens_for(first_database.engine, "after_cursor_execute")
    def pause_transaction(connection, cursor, statement, *_):
        if statement.startswith(statement_prefix):
            paused.set()
            resumed.wait()

    with ThreadPoolExecutor(2) as executor:
        try:
            first = executor.submit(first_operation, first_database)
            assert paused.wait(60)
            second = executor.submit(second_operation, second_database)
            wait_until(lambda: second.done() or query_scalar(second_database, blocked_count_query))
        finally:
            resumed.set()
        first.result()
        second.result()


@pytest.mark.parametrize("removal", REMOVALS)
@pytest.mark.parametrize(
    "statement_prefix",
    ["INSERT INTO shared_chunks", "INSERT INTO bundle_chunks", "DELETE FROM shared_chunks"],
)
def test_removal_and_publication_both_succeed(settings, database, removal, statement_prefix):
    publish_with_encoder(database, "old")
    operations = [
        lambda database: publish_with_encoder(database, "new"),
        lambda database: REMOVALS[removal](database, "old"),
    ]
    if statement_prefix.startswith("DELETE"):
        operations.reverse()
    run_interleaved(settings, operations[0], statement_prefix, operations[1])
    assert list(models.read_model_states(database)) == ["new"]
    arrays = fetch_bundle(database, settings.cache_directory, "new", 1).arrays
    for name in ENCODER_ARRAY_NAMES:
        np.testing.assert_array_equal(arrays[name], ENCODER_BYTES)


def test_concurrent_deletes_leave_no_unreferenced_chunk(settings, database):
    for name in ("a", "b"):
        publish_with_encoder(database, name)
    run_interleaved(
        settings,
        lambda database: models.delete_versions(database, "a"),
        "DELETE FROM shared_chunks",
        lambda database: models.delete_versions(database, "b"),
    )
    assert query_scalar(database, sa.select(sa.func.count()).select_from(shared_chunks)) == 0
