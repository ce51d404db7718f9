"""The schema. Change it together with a new file in `migrations/versions`."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

SCHEMA_REVISION = "0008"
VERSION_TABLE = "hyperset_schema"  # not Alembic's default, which another program may be using
MIGRATED_REVISION = 0  # the `revision` of the events and nodes that an earlier release stored

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
    }
)


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A timestamp that is written in UTC and read as an aware `datetime` in UTC.

    SQLite stores no offset, and Postgres returns the offset of the session's time zone.
    """

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def _make_timestamp_column(name: str) -> sa.Column[Any]:
    return sa.Column(name, UtcDateTime, nullable=False)


def _make_key_column(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, primary_key=True, autoincrement=False)


def _make_weight_column() -> sa.Column[float]:
    return sa.Column("weight", sa.Double, nullable=False, server_default="1")


def _make_revision_column(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, nullable=False, server_default=str(MIGRATED_REVISION))


def _make_content_table(name: str, *columns: sa.Column[Any]) -> sa.Table:
    """Return the table `name`, with a leading `hypergraph_id` key column and then `columns`.

    Content tables have no foreign keys, which Postgres would check row by row during COPY. They are
    written only while the hypergraph's row in `hypergraphs` is locked.
    """
    return sa.Table(
        name, metadata, _make_key_column("hypergraph_id"), *columns, sqlite_with_rowid=False
    )


hypergraphs = sa.Table(
    "hypergraphs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("details", sa.JSON, nullable=False),  # see `hypergraphs.make_empty_details`
    _make_timestamp_column("updated_at"),
    sa.Column("uid", sa.Text),  # random, as names and SQLite ids are reused after a delete
)

nodes = _make_content_table(
    "nodes",
    _make_key_column("number"),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("side", sa.Text),
    _make_revision_column("revision"),  # that added the node, or changed its features or links
    _make_revision_column("label_revision"),  # that last changed its label; 0 if it never had one
    sa.Column("label", sa.Text),
    sa.Column("split", sa.Text),
    sa.Column("raw_features", sa.Text),  # a JSON object of the non-vector features
)
# One row per event, numbered in order of arrival. `digest` is an indexed hash for finding an event
# or a pair without a scan; see `events.compute_event_digests`. A migrated row's low bits are 0.
pairs = _make_content_table(
    "set_pairs",
    _make_key_column("number"),
    sa.Column("name", sa.Text),
    sa.Column("digest", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
    sa.Column("time", sa.Text),
    # The node numbers of both sides, ascending, as little-endian int32.
    sa.Column("members", sa.LargeBinary, nullable=False),
    sa.Column("label", sa.SmallInteger, nullable=False, server_default="1"),  # 0 for a non-match
    _make_weight_column(),
    # The hypergraph's revision that added the event. A manifest has the revision of its training.
    _make_revision_column("revision"),
)
hyperedges = _make_content_table(
    "hyperedges",
    _make_key_column("number"),
    sa.Column("name", sa.Text),
    sa.Column("digest", sa.Integer),
    sa.Column("type", sa.Integer, nullable=False, server_default="0"),  # indexes `hyperedge_types`
)
members = _make_content_table("members", _make_key_column("hyperedge"), _make_key_column("node"))
edges = _make_content_table(
    "edges",
    _make_key_column("source"),
    _make_key_column("target"),
    sa.Column("type", sa.Integer, primary_key=True, server_default="0"),  # indexes `edge_types`
    _make_weight_column(),
)

# Little-endian int32 indices, which are null for a dense vector, and float32 values.
features = _make_content_table(
    "features",
    _make_key_column("node"),
    sa.Column("modality", sa.Text, primary_key=True),
    sa.Column("dim", sa.Integer, nullable=False),
    sa.Column("indices", sa.LargeBinary),
    sa.Column("vector", sa.LargeBinary, nullable=False),
)

CONTENT_TABLES = (nodes, pairs, hyperedges, members, edges, features)

for column in (
    nodes.c.name,
    nodes.c.revision,
    pairs.c.digest,
    hyperedges.c.digest,
    members.c.node,
    edges.c.target,
):
    sa.Index(f"ix_{column.table.name}_{column.name}", column.table.c.hypergraph_id, column)
sa.Index(
    "ix_set_pairs_name",
    pairs.c.hypergraph_id,
    pairs.c.name,
    sqlite_where=pairs.c.name.is_not(None),
    postgresql_where=pairs.c.name.is_not(None),
)

models = sa.Table(
    "models",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("last_version", sa.Integer, nullable=False),
    sa.Column("live_version", sa.Integer),
    sa.Column("held", sa.Boolean, nullable=False),  # whether a rollback has pinned `live_version`
)

model_versions = sa.Table(
    "model_versions",
    metadata,
    sa.Column("model_id", sa.ForeignKey("models.id"), primary_key=True),
    _make_key_column("version"),
    sa.Column("checksum", sa.Text, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("manifest", sa.JSON, nullable=False),
    _make_timestamp_column("created_at"),
    sa.Column("turn", sa.Integer),  # the promotion sequence number; a rollback clears it
    sa.Column("hypergraph_uid", sa.Text),  # the training hypergraph, if it is in this store
)

# The predictions of a refresh on the records after `revision`; see `monitoring.batches`.
prediction_batches = sa.Table(
    "prediction_batches",
    metadata,
    sa.Column("model_id", sa.ForeignKey("models.id"), primary_key=True),
    _make_key_column("revision"),
    sa.Column("training_digest", sa.BigInteger, nullable=False),
    sa.Column("record_count", sa.Integer, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

# Bundle chunks that versions share, keyed by their SHA-256.
shared_chunks = sa.Table(
    "shared_chunks",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

bundle_chunks = sa.Table(
    "bundle_chunks",
    metadata,
    _make_key_column("model_id"),
    _make_key_column("version"),
    _make_key_column("position"),
    sa.Column("data", sa.LargeBinary, nullable=False),
    sa.Column("digest", sa.ForeignKey("shared_chunks.digest")),  # if set, `data` is empty
    sa.ForeignKeyConstraint(
        ["model_id", "version"],
        ["model_versions.model_id", "model_versions.version"],
        ondelete="CASCADE",
    ),
)
