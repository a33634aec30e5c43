"""Give every open call a deadline, note its routing and who resolved it, and let a role approve more than once"""

import time

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("calls", sa.Column("queued_at", sa.Double(), nullable=True))
    op.add_column("calls", sa.Column("resolved_by", sa.String(), nullable=True))
    op.add_column("calls", sa.Column("routing", sa.LargeBinary(), nullable=True))
    # These were approved, and their budget had not started.
    approved = "UPDATE calls SET queued_at = :now, deadline = :now WHERE status = 'running' AND deadline IS NULL"
    op.execute(sa.text(approved).bindparams(now=time.time()))
    resolved = op.get_bind().execute(sa.text("SELECT subject, actor FROM actions WHERE action = 'call.resolve'"))
    if found := [dict(row) for row in resolved.mappings()]:
        op.get_bind().execute(sa.text("UPDATE calls SET resolved_by = :actor WHERE id = :subject"), found)

    op.create_table(
        "approvals_with_places",
        sa.Column("invocation_id", sa.String().with_variant(sa.String(collation="C"), "postgresql"), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("place", sa.Integer(), nullable=False, autoincrement=False, server_default="0"),
        sa.Column("decision", sa.String(), nullable=True),
        sa.Column("decided_by", sa.String(), nullable=True),
        sa.Column("decided_at", sa.Double(), nullable=True),
        sa.Column("comment", sa.Text(), nullable=True),
        sa.Column("roles_held", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("movable", sa.Boolean(), nullable=True),
        sa.PrimaryKeyConstraint("invocation_id", "role", "place"),
    )
    kept = "invocation_id, role, decision, decided_by, decided_at, comment"
    op.execute(f"INSERT INTO approvals_with_places ({kept}) SELECT {kept} FROM approvals")
    op.drop_table("approvals")
    op.rename_table("approvals_with_places", "approvals")

    # A store that has served before has counted its quotas under Redis keys that name no deployment.
    op.execute("INSERT INTO meta (name, value) SELECT 'inherits_quotas', 'yes' FROM meta WHERE name = 'secret_check'")
