"""Versions share the chunks of their sentence encoder."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "shared_chunks",
        sa.Column("digest", sa.Text),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_shared_chunks"),
    )
    # Alembic would copy every bundle to add a foreign key on SQLite.
    op.execute(
        "ALTER TABLE bundle_chunks ADD COLUMN digest TEXT "
        "CONSTRAINT fk_bundle_chunks_digest REFERENCES shared_chunks (digest)"
    )
