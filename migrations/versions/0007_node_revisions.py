"""Each node records the revisions that last changed its features or links, and its label."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for name in ("revision", "label_revision"):
        op.add_column("nodes", sa.Column(name, sa.Integer, nullable=False, server_default="0"))
    op.create_index("ix_nodes_revision", "nodes", ["hypergraph_id", "revision"])
