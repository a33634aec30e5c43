"""The record of what approvers and admins did. Write it in the transaction of the deed itself."""

import time
from typing import Any

from sqlalchemy import Connection

from core.base.ids import new_id
from core.store.tables import actions


def record_action(
    connection: Connection, *, actor: str, action: str, subject: str, tenant: str | None, **detail: Any
) -> None:
    connection.execute(
        actions.insert().values(
            id=new_id(), at=time.time(), tenant=tenant, actor=actor, action=action, subject=subject, detail=detail
        )
    )
