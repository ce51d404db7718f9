"""Each hyperedge has a type: an index into its hypergraph's `hyperedge_types`."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("hyperedges", sa.Column("type", sa.Integer, nullable=False, server_default="0"))
