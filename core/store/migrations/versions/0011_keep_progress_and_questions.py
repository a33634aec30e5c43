"""Keep a target's progress and questions with its call"""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("calls", sa.Column("exchange", sa.JSON(none_as_null=True), nullable=True))
