"""Stored model versions, their bundle chunks, and the live version of each model."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import IO, Any

import sqlalchemy as sa
from pydantic import ValidationError

from hyperset_core.bundle.format import Bundle
from hyperset_core.bundle.manifest import MANIFEST_ADAPTER, Manifest
from hyperset_core.data.ids import check_name
from hyperset_core.errors import ConflictError, InputError, NotFoundError
from hyperset_core.evaluation.acceptance import explain_no_live_version
from hyperset_core.store.database import Database
from hyperset_core.store.inserts import build_upsert
from hyperset_core.store.tables import (
    bundle_chunks,
    model_versions,
    models,
    prediction_batches,
    shared_chunks,
)

CHUNK_BYTES = 4 * 2**20  # pg_dump fails on very large values
SHARED_CHUNKS_LOCK = int.from_bytes(b"hschunks")  # the key of a Postgres advisory lock


@dataclass(frozen=True)
class StoredVersion:
    """The metadata of one model version. `size` is in bytes, and `checksum` is a SHA-256."""

    model_id: int
    model: str
    version: int
    checksum: str
    size: int
    hypergraph_uid: str | None


@dataclass(frozen=True)
class ModelState:
    """A model's stored versions and its promotion state."""

    name: str
    model_type: str
    live_version: int | None
    is_pinned: bool  # after a rollback, new versions do not go live until someone promotes
    versions: dict[int, StoredVersion] = field(default_factory=dict)
    # The versions that have been live, keyed by the sequence number of their promotion.
    promotion_history: dict[int, int] = field(default_factory=dict)
    no_live_reason: str = ""  # the cause and the fix, if `live_version` is None

    @property
    def rollback_version(self) -> int | None:
        """The version that a rollback would make live, if there is one."""
        if len(self.promotion_history) < 2:
            return None
        previous_sequence_number = sorted(self.promotion_history)[-2]
        return self.promotion_history[previous_sequence_number]

    def get_version(self, version_number: int | None = None) -> StoredVersion:
        """Return the version `version_number`, by default the live one."""
        if version_number is None:
            if self.live_version is None:
                raise NotFoundError(
                    f"The model {self.name!r} has no live version. {self.no_live_reason}"
                )
            version_number = self.live_version
        if version_number not in self.versions:
            raise NotFoundError(f"The model {self.name!r} has no version {version_number}.")
        return self.versions[version_number]


def read_model_states(database: Database) -> dict[str, ModelState]:
    """Return the state of every model that has a version, keyed and ordered by name."""
    with database.begin_read() as connection:
        states_by_id = {
            row.id: ModelState(row.name, row.kind, row.live_version, row.held)
            for row in connection.execute(sa.select(models).order_by("name"))
        }
        columns = model_versions.c[
            "model_id", "version", "turn", "checksum", "size", "hypergraph_uid"
        ]
        rows = connection.execute(sa.select(*columns).order_by("version"))
        for model_id, version, sequence_number, checksum, size, hypergraph_uid in rows:
            state = states_by_id[model_id]
            state.versions[version] = StoredVersion(
                model_id, state.name, version, checksum, size, hypergraph_uid
            )
            if sequence_number is not None:
                state.promotion_history[sequence_number] = version
        return {
            state.name: _add_no_live_reason(connection, state)
            for state in states_by_id.values()
            if state.versions
        }


def _add_no_live_reason(connection: sa.Connection, state: ModelState) -> ModelState:
    """Return `state`, with `no_live_reason` set if it has no live version."""
    if state.live_version is not None:
        return state
    newest_version = state.get_version(max(state.versions))
    try:
        manifest = _select_manifest(connection, newest_version)
    except ValidationError:  # one unreadable manifest must not make the other models unavailable
        return replace(state, no_live_reason="Promote one.")
    reason = explain_no_live_version(state.name, newest_version.version, manifest)
    return replace(state, no_live_reason=reason)


def collect_checksums(states: Mapping[str, ModelState]) -> set[str]:
    """Return the bundle checksum of every version in `states`."""
    return {version.checksum for state in states.values() for version in state.versions.values()}


def resolve_model(
    states: Mapping[str, ModelState], model_type: str | None, name: str | None
) -> ModelState:
    """Return the state in `states` of the model `name`, which must be of `model_type` if set.

    `name` may be None if exactly one model of that type exists, or exactly one is live.
    """
    if name is not None and name in states:
        check_model_type(name, states[name].model_type, model_type or states[name].model_type)
        return states[name]
    candidate_names = [
        candidate for candidate, state in states.items() if model_type in (None, state.model_type)
    ]
    if not candidate_names:
        type_prefix = f"{model_type} " if model_type else ""
        raise NotFoundError(f"There is no {type_prefix}model. Run `hyperset train` first.")
    if name is not None:
        raise NotFoundError(
            f"No model is named {name!r}. Choose from: {', '.join(candidate_names)}."
        )
    candidate_names = [
        candidate for candidate in candidate_names if states[candidate].live_version
    ] or candidate_names
    if len(candidate_names) > 1:
        raise InputError(f"model: Name one of: {', '.join(candidate_names)}.")
    return states[candidate_names[0]]


def check_model_type(name: str, actual_type: str, expected_type: str) -> None:
    """Raise `InputError` if the `actual_type` of the model `name` is not `expected_type`."""
    if actual_type != expected_type:
        raise InputError(
            f"The model {name!r} is a {actual_type} model, not {expected_type}. Name another model."
        )


def read_versions(database: Database, state: ModelState) -> list[dict[str, Any]]:
    """Return the creation time, size, checksum and raw manifest of each version of `state`."""
    columns = model_versions.c["version", "created_at", "size", "checksum", "manifest"]
    query = sa.select(*columns).join(models).where(models.c.name == state.name)
    with database.begin_read() as connection:
        return [dict(row) for row in connection.execute(query.order_by("version")).mappings()]


def read_manifest(database: Database, version: StoredVersion) -> Manifest:
    """Return the validated manifest of `version`, without downloading its bundle."""
    with database.begin_read() as connection:
        return _select_manifest(connection, version)


def _select_manifest(connection: sa.Connection, version: StoredVersion) -> Manifest:
    version_key = {"model_id": version.model_id, "version": version.version}
    query = sa.select(model_versions.c.manifest).filter_by(**version_key)
    return MANIFEST_ADAPTER.validate_python(connection.scalar(query))


def publish_bundle(
    database: Database,
    name: str,
    bundle: Bundle,
    promote: bool = True,
    expected_live_version: int | None = None,
    hypergraph_uid: str | None = None,
    replaced_version: int | None = None,
) -> int:
    """Store `bundle` as the next version of the model `name`, atomically. Return its number.

    With `promote` it goes live, unless the model is pinned by a rollback, or
    `expected_live_version` is set and neither it nor a refresh of it is live. `hypergraph_uid`
    identifies the stored hypergraph that it trained on. If `replaced_version` is set, and is not
    live or is pinned, this raises `ConflictError` and stores nothing.
    """
    check_name(name)
    with tempfile.TemporaryFile() as archive_file:
        shared_byte_count = bundle.pack(archive_file)
        size = archive_file.tell()
        archive_file.seek(0)
        checksum = hashlib.file_digest(archive_file, "sha256").hexdigest()
        archive_file.seek(0)
        with database.begin_write() as connection:
            model_row = connection.execute(
                build_upsert(connection, models)
                .values(name=name, kind=bundle.manifest.kind, last_version=1, held=False)
                .on_conflict_do_update(
                    index_elements=["name"], set_={"last_version": models.c.last_version + 1}
                )
                .returning(models)
            ).one()
            if replaced_version and (model_row.held or model_row.live_version != replaced_version):
                raise ConflictError(f"The live version of {name!r} has changed. Try again.")
            if connection.scalar(
                sa.select(model_versions.c.version).filter_by(model_id=model_row.id)
            ):
                check_model_type(name, model_row.kind, bundle.manifest.kind)
            else:  # a new or deleted model takes the type of this bundle
                update = models.update().filter_by(id=model_row.id)
                connection.execute(update.values(kind=bundle.manifest.kind))
            version_key = {"model_id": model_row.id, "version": model_row.last_version}
            connection.execute(
                model_versions.insert().values(
                    **version_key,
                    checksum=checksum,
                    size=size,
                    hypergraph_uid=hypergraph_uid,
                    manifest=bundle.manifest.model_dump(mode="json"),
                    created_at=datetime.now(UTC),
                )
            )
            chunk_rows = _prepare_chunk_rows(connection, archive_file, shared_byte_count)
            for position, chunk_row in enumerate(chunk_rows):
                connection.execute(
                    bundle_chunks.insert(), {**version_key, "position": position, **chunk_row}
                )
            has_expected_live_version = expected_live_version in (
                None,
                model_row.live_version,
                _read_source_versions(connection, model_row.id).get(model_row.live_version),
            )
            if promote and not model_row.held and has_expected_live_version:
                _set_live_version(connection, model_row.id, model_row.last_version)
    return model_row.last_version


def _read_source_versions(connection: sa.Connection, model_id: int) -> dict[int, int]:
    """Return `Manifest.source_version` by version, for each refreshed version of `model_id`."""
    query = sa.select(model_versions.c.version, model_versions.c.manifest["refresh"])
    return {
        version: refresh["trained_version"]
        for version, refresh in connection.execute(query.filter_by(model_id=model_id))
        if refresh and not refresh["is_imported"]
    }


def _prepare_chunk_rows(
    connection: sa.Connection, archive_file: IO[bytes], shared_byte_count: int
) -> Iterator[dict[str, Any]]:
    """Yield the `data` and `digest` columns of each `bundle_chunks` row of `archive_file`.

    The first `shared_byte_count` bytes are inserted into `shared_chunks` and referenced by digest,
    so that they are stored once for all versions.
    """
    if shared_byte_count:
        _lock_shared_chunks(connection, exclusive=False)
    while data := archive_file.read(min(CHUNK_BYTES, shared_byte_count - archive_file.tell())):
        digest = hashlib.sha256(data).hexdigest()
        insert = build_upsert(connection, shared_chunks).values(digest=digest, data=data)
        connection.execute(insert.on_conflict_do_nothing())
        yield {"data": b"", "digest": digest}
    while data := archive_file.read(CHUNK_BYTES):
        yield {"data": data, "digest": None}


def _lock_shared_chunks(connection: sa.Connection, *, exclusive: bool) -> None:
    """Lock `shared_chunks` until commit: shared to add references, `exclusive` to delete chunks.

    Without it, a chunk whose only reference is uncommitted appears unreferenced. To avoid a
    deadlock, lock the model's row first. SQLite has a single writer and needs no lock.
    """
    if connection.dialect.name == "postgresql":
        lock = sa.func.pg_advisory_xact_lock if exclusive else sa.func.pg_advisory_xact_lock_shared
        connection.execute(sa.select(lock(SHARED_CHUNKS_LOCK)))


def _delete_unreferenced_chunks(connection: sa.Connection) -> None:
    """Delete the rows of `shared_chunks` that no version references."""
    _lock_shared_chunks(connection, exclusive=True)
    is_referenced = sa.exists().where(bundle_chunks.c.digest == shared_chunks.c.digest)
    connection.execute(shared_chunks.delete().where(~is_referenced))


def promote_version(database: Database, version: StoredVersion) -> None:
    """Make `version` live, and unpin its model."""
    with database.begin_write() as connection:
        _lock_model(connection, version.model)
        _set_live_version(connection, version.model_id, version.version)


def roll_back_model(database: Database, name: str) -> None:
    """Make the previous live version of the model `name` live again, and pin it."""
    with database.begin_write() as connection:
        model_id = _lock_model(connection, name)
        history = _read_promotion_history(connection, model_id)
        if len(history) < 2:
            raise ConflictError(
                f"No earlier version of {name!r} has been live. Promote one instead."
            )
        connection.execute(
            model_versions.update()
            .filter_by(model_id=model_id, version=history[0])
            .values(turn=None)
        )
        connection.execute(
            models.update().filter_by(id=model_id).values(live_version=history[1], held=True)
        )


def prune_versions(
    database: Database, name: str, keep: int, only_refreshed: bool = False
) -> list[int]:
    """Delete old versions of the model `name`, and return their numbers in ascending order.

    The newest `keep` versions, the live version, the trained version that has its weights and the
    rollback version are retained. With `only_refreshed`, only versions that a refresh published
    are counted and deleted.
    """
    with database.begin_write() as connection:
        model_id = _lock_model(connection, name)
        query = sa.select(model_versions.c.version).filter_by(model_id=model_id)
        source_versions = _read_source_versions(connection, model_id)
        versions = source_versions.keys() if only_refreshed else connection.scalars(query).all()
        older_versions = sorted(versions, reverse=True)[keep:]
        protected_versions = _read_promotion_history(connection, model_id)[:2]
        if protected_versions and protected_versions[0] in source_versions:
            protected_versions.append(source_versions[protected_versions[0]])
        deleted_versions = sorted(set(older_versions) - set(protected_versions))
        if only_refreshed and not deleted_versions:
            return []  # most scheduled runs, which must not lock the chunks or reclaim space
        for version in deleted_versions:
            connection.execute(
                model_versions.delete().filter_by(model_id=model_id, version=version)
            )
        _delete_unreferenced_chunks(connection)
    database.reclaim_space()
    return deleted_versions


def delete_versions(database: Database, name: str) -> None:
    """Delete every version of the model `name`, and its stored predictions.

    Its row in `models` is retained, so that its version numbers are never reused.
    """
    with database.begin_write() as connection:
        model_id = _lock_model(connection, name)
        connection.execute(model_versions.delete().filter_by(model_id=model_id))
        connection.execute(prediction_batches.delete().filter_by(model_id=model_id))
        connection.execute(
            models.update().filter_by(id=model_id).values(live_version=None, held=False)
        )
        _delete_unreferenced_chunks(connection)
    database.reclaim_space()


def _lock_model(connection: sa.Connection, name: str) -> int:
    """Lock the row of the model `name` until commit, and return its id."""
    query = sa.select(models.c.id).filter_by(name=name).with_for_update()
    return connection.execute(query).scalar_one()


def _read_promotion_history(connection: sa.Connection, model_id: int) -> list[int]:
    """Return the live version of `model_id`, then those that successive rollbacks would restore."""
    query = sa.select(model_versions.c.version).filter_by(model_id=model_id)
    query = query.where(model_versions.c.turn.is_not(None)).order_by(model_versions.c.turn.desc())
    return list(connection.scalars(query))


def _set_live_version(connection: sa.Connection, model_id: int, version: int) -> None:
    """Make `version` of `model_id` live and unpinned, and append it to the promotion history."""
    last_sequence_number = connection.scalar(
        sa.select(sa.func.max(model_versions.c.turn)).filter_by(model_id=model_id)
    )
    update = model_versions.update().filter_by(model_id=model_id, version=version)
    if not connection.execute(update.values(turn=(last_sequence_number or 0) + 1)).rowcount:
        raise NotFoundError(f"Version {version} has just been pruned.")
    connection.execute(
        models.update().filter_by(id=model_id).values(live_version=version, held=False)
    )
