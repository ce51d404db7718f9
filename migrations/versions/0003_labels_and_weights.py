"""A pair gets a label and a weight, and an edge a type and a weight."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

KEY = "hypergraph_id", "source", "target"


def _weight() -> sa.Column[Any]:
    return sa.Column("weight", sa.Double, nullable=False, server_default="1")


def upgrade() -> None:
    connection = op.get_bind()
    op.add_column(
        "set_pairs", sa.Column("label", sa.SmallInteger, nullable=False, server_default="1")
    )
    op.add_column("set_pairs", _weight())

    op.create_table(
        "typed_edges",
        *(sa.Column(name, sa.Integer, autoincrement=False) for name in KEY),
        sa.Column("type", sa.Integer, server_default="0"),
        _weight(),
        sa.PrimaryKeyConstraint(*KEY, "type", name="pk_typed_edges"),
        sqlite_with_rowid=False,
    )
    op.execute(f"INSERT INTO typed_edges ({', '.join(KEY)}) SELECT {', '.join(KEY)} FROM edges")
    op.drop_table("edges")
    op.rename_table("typed_edges", "edges")
    if connection.dialect.name == "postgresql":
        op.execute("ALTER TABLE edges RENAME CONSTRAINT pk_typed_edges TO pk_edges")
    op.create_index("ix_edges_target", "edges", ["hypergraph_id", "target"])

    schema = sa.MetaData()
    graphs, nodes, edges = (
        sa.Table(name, schema, autoload_with=connection)
        for name in ("hypergraphs", "nodes", "edges")
    )
    for graph in connection.execute(graphs.select().filter_by(kind="nodes")).all():
        labels = sa.select(nodes.c.label).filter_by(hypergraph_id=graph.id).distinct()
        count = sa.select(sa.func.count()).where(edges.c.hypergraph_id == graph.id)
        details = graph.details | {
            "classes": sorted(filter(None, connection.scalars(labels.limit(1_001)))),
            "edges": connection.scalar(count),
            "directed": False,
            "weighted": False,
            "edge_types": [""],
        }
        connection.execute(graphs.update().filter_by(id=graph.id).values(details=details))
