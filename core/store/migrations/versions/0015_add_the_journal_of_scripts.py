"""Add the journal of scripts"""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

ID = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "journal",
        sa.Column("script_id", ID, primary_key=True),
        sa.Column("kind", ID, primary_key=True),
        sa.Column("name", ID, primary_key=True),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
    )
    asked = sa.text("exchange IS NOT NULL")
    op.create_index("calls_that_asked", "calls", ["id"], sqlite_where=asked, postgresql_where=asked)
