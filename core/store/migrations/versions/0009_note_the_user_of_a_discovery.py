"""Note for which user a discovery was made"""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("discoveries", sa.Column("user_id", sa.String(), nullable=True))
