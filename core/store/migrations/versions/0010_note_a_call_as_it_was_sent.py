"""Note the digests of a call as it was sent"""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("calls", sa.Column("sent_join_digest", sa.String(), nullable=True))
    op.add_column("calls", sa.Column("sent_fingerprint", sa.String(), nullable=True))
    joins = sa.text("join_digest IS NOT NULL")
    op.create_index(
        "calls_by_sent_join", "calls", ["sent_join_digest"], unique=True, sqlite_where=joins, postgresql_where=joins
    )
