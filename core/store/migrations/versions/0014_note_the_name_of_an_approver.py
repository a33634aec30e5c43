"""Note the name of an approver, and index the calls that wait by their deadline"""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("approvals", sa.Column("decided_by_name", sa.String(), nullable=True))
    waits = sa.text("status = 'pending_approval'")
    columns = ["status", "deadline", "id", "tenant", "caller", "user_id"]
    op.create_index("calls_by_urgency", "calls", columns, sqlite_where=waits, postgresql_where=waits)
