"""Index the steps of chains by their own time"""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    where = sa.text("parent_id IS NOT NULL")
    op.create_index("steps_by_time", "calls", ["accepted_at", "id"], sqlite_where=where, postgresql_where=where)
