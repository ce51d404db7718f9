import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import sqlalchemy as sa

from hyperset_core.bundle import cache
from hyperset_core.bundle.format import ENCODER_ARRAY_NAMES, Bundle
from hyperset_core.bundle.manifest import MatcherManifest, MatcherSettings
from hyperset_core.errors import ConflictError, InputError, NotFoundError, UnavailableError
from hyperset_core.store import models
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.catalog import list_hypergraph_summaries
from hyperset_core.store.models import publish_bundle, read_model_states
from hyperset_core.store.tables import bundle_chunks, shared_chunks
from tests.support import run_cli
from tests.synthetic_graphs import make_node_graph


def make_bundle(value=0, size=3, **changes):
    settings = MatcherSettings(
        seed=0, layers="", negatives="matched", split="time", refit=True, sides=[], features=False
    )
    manifest = MatcherManifest(architecture="a", settings=settings, **changes)
    return Bundle(manifest, b"graph", {"left": ["é"]}, {"table": np.arange(size) + value})


def fetch_bundle(database, cache_directory, name, version_number):
    return cache.fetch_bundle(
        database, cache_directory, read_model_states(database)[name].get_version(version_number)
    )


def test_multi_chunk_bundle_round_trips_with_memory_mapped_arrays(settings, database):
    original = make_bundle(size=models.CHUNK_BYTES // 4)
    publish_bundle(database, "m", original)
    fetched = fetch_bundle(database, settings.cache_directory, "m", 1)
    assert (fetched.manifest, fetched.graph) == (original.manifest, b"graph")
    assert fetched.vocabularies == {"left": ["é"]}
    assert np.array_equal(fetched.arrays["table"], original.arrays["table"])
    assert isinstance(fetched.arrays["table"].base, np.memmap)
    with pytest.raises(NotFoundError, match="no version 2"):
        fetch_bundle(database, settings.cache_directory, "m", 2)


def test_concurrent_publishers_get_distinct_versions(settings, database):
    with ThreadPoolExecutor(4) as executor:
        versions = list(
            executor.map(lambda value: publish_bundle(database, "m", make_bundle(value)), range(4))
        )
    assert sorted(versions) == [1, 2, 3, 4]
    assert read_model_states(database)["m"].live_version == 4
    first_values = [
        fetch_bundle(database, settings.cache_directory, "m", version).arrays["table"][0]
        for version in versions
    ]
    assert first_values == [0, 1, 2, 3]


def test_interrupted_publish_is_rolled_back(database):
    publish_bundle(database, "m", make_bundle())

    @sa.event.listens_for(database.engine, "after_cursor_execute")
    def raise_interrupt(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO bundle_chunks"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        publish_bundle(database, "m", make_bundle(1))
    sa.event.remove(database.engine, "after_cursor_execute", raise_interrupt)
    assert read_model_states(database)["m"].live_version == 1
    assert publish_bundle(database, "m", make_bundle(2)) == 2


def test_publish_rejects_another_model_type(database, classifier):
    publish_bundle(database, "m", make_bundle())
    with pytest.raises(InputError, match="is a catsetmat model"):
        publish_bundle(database, "m", classifier()[0])
    assert read_model_states(database)["m"].live_version == 1


def test_corrupt_bundle_is_not_cached(settings, database):
    publish_bundle(database, "m", make_bundle())
    with database.begin_write() as connection:
        connection.execute(bundle_chunks.update().values(data=b"damaged"))
    with pytest.raises(UnavailableError, match="checksum"):
        fetch_bundle(database, settings.cache_directory, "m", 1)
    assert list(settings.cache_directory.iterdir()) == []


def test_newer_bundle_format_is_rejected(settings, database):
    publish_bundle(database, "m", make_bundle(format=99))
    with pytest.raises(UnavailableError, match="format 99"):
        fetch_bundle(database, settings.cache_directory, "m", 1)


def test_rollback_restores_and_pins_the_previous_live_version(database):
    def read_live_state():
        state = read_model_states(database)["m"]
        return state.live_version, state.is_pinned

    publish_bundle(database, "m", make_bundle(), promote=False)
    assert read_live_state() == (None, False)
    for promote in (True, False, True):
        publish_bundle(database, "m", make_bundle(), promote)
    models.roll_back_model(database, "m")
    publish_bundle(database, "m", make_bundle())
    assert read_live_state() == (2, True)
    with pytest.raises(ConflictError, match="No earlier version"):
        models.roll_back_model(database, "m")
    models.promote_version(database, read_model_states(database)["m"].get_version(5))
    publish_bundle(database, "m", make_bundle(), expected_live_version=2)
    assert read_live_state() == (5, False)


def test_prune_retains_live_and_rollback_versions_and_never_reuses_numbers(settings, database):
    for value in range(6):
        publish_bundle(database, "m", make_bundle(value), promote=value < 3)
        fetch_bundle(database, settings.cache_directory, "m", value + 1)
    assert models.prune_versions(database, "m", keep=1) == [1, 4, 5]
    assert models.prune_versions(database, "m", keep=0) == [6]
    with database.begin_read() as connection:
        assert sorted(connection.scalars(sa.select(bundle_chunks.c.version))) == [2, 3]
    retained_checksums = models.collect_checksums(read_model_states(database))
    cache.remove_stale_entries(settings.cache_directory, retained_checksums)
    assert {
        directory.name for directory in settings.cache_directory.iterdir()
    } == retained_checksums
    assert publish_bundle(database, "m", make_bundle()) == 7


def test_encoder_is_stored_once_until_its_last_version_is_deleted(settings, database):
    rng = np.random.default_rng(0)
    encoder = {
        name: rng.integers(256, size=3 * 2**20, dtype=np.uint8) for name in ENCODER_ARRAY_NAMES
    }
    for value, name in enumerate("aaab"):
        bundle = make_bundle(value)
        bundle.arrays.update(encoder)
        publish_bundle(database, name, bundle)

    def measure_stored_mib():
        with database.begin_read() as connection:
            byte_count = sum(
                len(chunk)
                for table in (bundle_chunks, shared_chunks)
                for chunk in connection.scalars(sa.select(table.c.data))
            )
        return round(byte_count / 2**20)

    assert measure_stored_mib() == 6
    assert models.prune_versions(database, "a", keep=0) == [1]
    models.delete_versions(database, "b")
    arrays = fetch_bundle(database, settings.cache_directory, "a", 2).arrays
    assert all(np.array_equal(arrays[name], encoder[name]) for name in ENCODER_ARRAY_NAMES)
    assert (arrays["table"][0], measure_stored_mib()) == (1, 6)
    models.delete_versions(database, "a")
    assert measure_stored_mib() == 0


def test_timestamps_are_in_utc_in_any_time_zone(settings, database, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Kolkata")
    monkeypatch.setenv("PGTZ", "Asia/Kolkata")
    database.engine.dispose()  # so that new connections read PGTZ
    start_time = datetime.now(UTC)
    save_hypergraph(database, "trees", make_node_graph())
    publish_bundle(database, "m", make_bundle())
    end_time = datetime.now(UTC)
    [version] = models.read_versions(database, read_model_states(database)["m"])
    [hypergraph] = list_hypergraph_summaries(database)
    [printed] = json.loads(run_cli(settings, "list", "--json").stdout)["hypergraphs"]
    printed_time = datetime.fromisoformat(printed["updated_at"])
    for timestamp in (version["created_at"], hypergraph["updated_at"], printed_time):
        assert timestamp.utcoffset() == timedelta(0)
        assert start_time <= timestamp <= end_time
