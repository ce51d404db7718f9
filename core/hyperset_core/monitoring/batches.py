"""Batches of predictions on new records, and their storage."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import sqlalchemy as sa

from hyperset_core.bundle.manifest import Manifest
from hyperset_core.data.ragged import Bools, Floats, Ints
from hyperset_core.store.database import Database
from hyperset_core.store.inserts import build_upsert
from hyperset_core.store.tables import models, prediction_batches

MAX_BATCH_RECORDS = 2_000  # a larger batch is sampled
MAX_STORED_RECORDS = 10_000  # per model; the oldest batches beyond it are deleted


@dataclass(frozen=True)
class PredictionBatch:
    """One version's predictions. Each field has a row per example: a record or a sampled negative.

    It has no id, feature or class, so a record's current label is read from the hypergraph.
    """

    # [examples, 2]. A record has its digest twice, and a negative those of its two source records.
    digests: Ints
    outputs: Floats  # [examples, width]; NaN for a null prediction
    record_mask: Bools  # false for a sampled negative
    cluster_ids: Ints  # equal for copies of a pair
    id_counts: Ints  # [examples, 2]: the ids that the version knew, and those that it did not
    coverage_mask: Bools  # true where it made a prediction and knew most of the ids

    @property
    def record_digests(self) -> Ints:
        """The digest of each example that is a record."""
        return self.digests[self.record_mask, 0]

    def filter_examples(self, keep_mask: Bools) -> Self:
        """Return the examples where `keep_mask` ([examples]) is true."""
        return type(self)(**{name: array[keep_mask] for name, array in vars(self).items()})


def merge_batches(batches: Sequence[PredictionBatch], valid_digests: Ints) -> PredictionBatch:
    """Return the examples of the non-empty `batches` whose records are all in `valid_digests`.

    A record that is in several batches counts once, with its prediction from the first.
    """
    unmatched_digests = set(valid_digests.tolist())
    filtered_batches = []
    for batch in batches:
        keep_mask = [unmatched_digests.issuperset(row) for row in batch.digests.tolist()]
        filtered_batches.append(batch.filter_examples(np.array(keep_mask, bool)))
        unmatched_digests.difference_update(batch.record_digests.tolist())
    return PredictionBatch(
        **{
            name: np.concatenate([getattr(batch, name) for batch in filtered_batches])
            for name in vars(batches[0])
        }
    )


def compute_digest(value: object) -> int:
    """Return a signed 64-bit hash of the `repr` of `value`, which is equal in every process."""
    return int.from_bytes(
        hashlib.blake2b(repr(value).encode(), digest_size=8).digest(), signed=True
    )


def sample_rows(rows: Ints, max_count: int = MAX_BATCH_RECORDS) -> Ints:
    """Return a deterministic uniform sample of at most `max_count` of `rows`, ascending."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:max_count])


def _compute_training_digest(manifest: Manifest) -> int:
    """Return a hash that is equal for a trained version and the versions refreshed from it."""
    metrics = manifest.metrics.model_dump(mode="json")["model"] if manifest.metrics else None
    return compute_digest((manifest.trained_revision, manifest.settings.seed, metrics))


def store_batch(
    database: Database, model_name: str, manifest: Manifest, batch: PredictionBatch
) -> None:
    """Store `batch`, which the version of `model_name` with `manifest` predicted.

    It replaces that version's previous batch. The batches of other trainings are deleted, and so
    are the oldest ones beyond `MAX_STORED_RECORDS`.
    """
    buffer = io.BytesIO()
    np.savez(buffer, **vars(batch))
    training_digest = _compute_training_digest(manifest)
    values = {
        "training_digest": training_digest,
        "record_count": int(batch.record_mask.sum()),
        "data": buffer.getvalue(),
    }
    table = prediction_batches
    with database.begin_write() as connection:
        model_query = sa.select(models).filter_by(name=model_name).with_for_update()
        model = connection.execute(model_query).one()
        if model.live_version is None:  # deleted since it was loaded
            return
        delete = table.delete().filter_by(model_id=model.id)
        connection.execute(delete.where(table.c.training_digest != training_digest))
        connection.execute(
            build_upsert(connection, table)
            .values(model_id=model.id, revision=manifest.revision, **values)
            .on_conflict_do_update(index_elements=["model_id", "revision"], set_=values)
        )
        size_query = sa.select(table.c.revision, table.c.record_count).filter_by(model_id=model.id)
        total_count = 0
        for revision, record_count in connection.execute(
            size_query.order_by(table.c.revision.desc())
        ).all():
            total_count += record_count
            if total_count > MAX_STORED_RECORDS:
                connection.execute(delete.where(table.c.revision <= revision))
                break


def read_batches(database: Database, model_id: int, manifest: Manifest) -> list[PredictionBatch]:
    """Return the batches of the earlier versions with the weights of `manifest`, oldest first."""
    table = prediction_batches
    query = (
        sa.select(table.c.data)
        .filter_by(model_id=model_id, training_digest=_compute_training_digest(manifest))
        .where(table.c.revision < manifest.revision)
        .order_by(table.c.revision)
    )
    with database.begin_read() as connection:
        archives = connection.scalars(query).all()
    return [PredictionBatch(**np.load(io.BytesIO(archive))) for archive in archives]
