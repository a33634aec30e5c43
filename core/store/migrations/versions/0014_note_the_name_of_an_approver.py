"""Note the name of an approver"""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("approvals", sa.Column("decided_by_name", sa.String(), nullable=True))
