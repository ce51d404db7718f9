"""A row of `set_pairs` becomes an event, so equal sets may recur."""

import sqlalchemy as sa
from alembic import op

from hyperset_core.data.times import infer_time_schema

revision = "0005"
down_revision = "0004"

HAS_ID = sa.text("name IS NOT NULL")


def upgrade() -> None:
    connection = op.get_bind()
    # The hash of the members moves to the high bits. The low bits, which hash the other fields of
    # a new event, are 0: a stored time may be ambiguous until an append gives its date order.
    op.drop_index("ix_set_pairs_digest", "set_pairs")
    if connection.dialect.name == "postgresql":
        op.execute("ALTER TABLE set_pairs ALTER digest TYPE bigint USING digest::bigint << 32")
    else:
        op.execute("UPDATE set_pairs SET digest = digest << 32")
    op.add_column(
        "set_pairs", sa.Column("revision", sa.Integer, nullable=False, server_default="0")
    )
    op.create_index("ix_set_pairs_digest", "set_pairs", ["hypergraph_id", "digest"])
    op.create_index(
        "ix_set_pairs_name",
        "set_pairs",
        ["hypergraph_id", "name"],
        sqlite_where=HAS_ID,
        postgresql_where=HAS_ID,
    )
    _add_time_schemas(connection)


def _add_time_schemas(connection: sa.Connection) -> None:
    """Record whether each hypergraph's times are numbers or dates, which appends must match."""
    metadata = sa.MetaData()
    graphs = sa.Table("hypergraphs", metadata, autoload_with=connection)
    pairs = sa.Table("set_pairs", metadata, autoload_with=connection)
    for graph in connection.execute(graphs.select().filter_by(kind="pairs")).all():
        times = connection.scalars(sa.select(pairs.c.time).filter_by(hypergraph_id=graph.id))
        if time_schema := infer_time_schema(times):
            time_fields = time_schema.model_dump(mode="json", exclude_none=True)
            schema = graph.details.get("schema", {}) | {"time": time_fields}
            details = graph.details | {"schema": schema}
            connection.execute(graphs.update().filter_by(id=graph.id).values(details=details))
