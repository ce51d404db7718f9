"""The predictions that each refresh makes on new records, which monitoring reads."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "prediction_batches",
        sa.Column("model_id", sa.Integer, autoincrement=False),
        sa.Column("revision", sa.Integer, autoincrement=False),
        sa.Column("training_digest", sa.BigInteger, nullable=False),
        sa.Column("record_count", sa.Integer, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("model_id", "revision", name="pk_prediction_batches"),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_prediction_batches_model_id"),
    )
