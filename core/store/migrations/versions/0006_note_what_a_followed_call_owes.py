"""Note whether a call's end is to be announced, and what its caller selected"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("calls", sa.Column("announce_end", sa.Boolean(), nullable=True))
    op.add_column("calls", sa.Column("selection", sa.LargeBinary(), nullable=True))
