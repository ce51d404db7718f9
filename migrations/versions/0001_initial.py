"""Hypergraphs and model versions."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _keys(*names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, sa.Integer, nullable=False, autoincrement=False) for name in names]


def _contents(table: str, keys: list[str], *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        *_keys("hypergraph_id", *keys),
        *columns,
        sa.PrimaryKeyConstraint("hypergraph_id", *keys, name=f"pk_{table}"),
        sqlite_with_rowid=False,
    )


def _named(table: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        sa.Column("id", sa.Integer),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        *columns,
        sa.PrimaryKeyConstraint("id", name=f"pk_{table}"),
        sa.UniqueConstraint("name", name=f"uq_{table}_name"),
    )


def upgrade() -> None:
    _named(
        "hypergraphs",
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
    )
    _contents(
        "nodes",
        ["number"],
        sa.Column("name", sa.Text, nullable=False),
        *(sa.Column(name, sa.Text) for name in ("side", "label", "split", "raw_features")),
    )
    _contents("hyperedges", ["number"], sa.Column("name", sa.Text), sa.Column("time", sa.Text))
    _contents("members", ["hyperedge", "node"])
    _contents("edges", ["source", "target"])
    op.create_table(
        "features",
        *_keys("hypergraph_id", "node"),
        sa.Column("modality", sa.Text, nullable=False),
        sa.Column("dim", sa.Integer, nullable=False),
        sa.Column("indices", sa.LargeBinary),
        sa.Column("vector", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("hypergraph_id", "node", "modality", name="pk_features"),
        sqlite_with_rowid=False,
    )
    for table, column in (("nodes", "name"), ("members", "node"), ("edges", "target")):
        op.create_index(f"ix_{table}_{column}", table, ["hypergraph_id", column])
    _named(
        "models",
        sa.Column("last_version", sa.Integer, nullable=False),
        sa.Column("live_version", sa.Integer),
        sa.Column("held", sa.Boolean, nullable=False),
    )
    op.create_table(
        "model_versions",
        *_keys("model_id", "version"),
        sa.Column("checksum", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("manifest", sa.JSON, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("turn", sa.Integer),
        sa.PrimaryKeyConstraint("model_id", "version", name="pk_model_versions"),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_model_versions_model_id"),
    )
    op.create_table(
        "bundle_chunks",
        *_keys("model_id", "version", "position"),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("model_id", "version", "position", name="pk_bundle_chunks"),
        sa.ForeignKeyConstraint(
            ["model_id", "version"],
            ["model_versions.model_id", "model_versions.version"],
            name="fk_bundle_chunks_model_id",
            ondelete="CASCADE",
        ),
    )
