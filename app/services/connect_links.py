"""What the owner of a call that ended for want of a connection is told, each time they read it."""

from agent_reach import Next, Result, Status
from app.services.read_access import owns
from core.auth.identity import Caller, account_holder
from core.base.errors import ConnectionRequired, Forbidden
from core.catalog.catalog import Catalog
from core.connections.service import Connections
from core.messages.outcome import account_in
from core.policy.access import subject_for
from core.store.calls import CallRow

_NEW_KEY = "Its idempotency key always gives this answer, so use a new idempotency key."


async def with_link(connections: Connections, catalog: Catalog, reader: Caller, row: CallRow, result: Result) -> Result:
    """A record never holds the link to connect an account. Its owner gets a new one, until they have connected."""
    error = result.error
    if error is None or error.code != ConnectionRequired.code or not owns(reader, row):
        return result
    target = catalog.targets.get(account_in(error).get("connection", ""))
    try:
        user = account_holder(subject_for(catalog, reader, {"id": row.user_id}))
    except Forbidden:
        return result
    if user is None or target is None or target.user_auth is None:
        return result
    # A chain's other steps may stand, and a write whose outcome is unknown may have happened.
    repeatable = result.status == Status.FAILED and row.kind != "chain" and row.parent_id is None
    said: dict[str, object] = {}
    if await connections.connected_since(row.tenant, user, target, row.accepted_at):
        message = f"This call ended for want of a connection to '{target.name}'. The user has connected since."
        if repeatable:
            message += " Make the call again."
            said["next"] = Next.FIX_ARGUMENTS if row.key_digest else Next.RETRY
    else:
        message, said["connect_url"] = error.message, connections.refusal(row.tenant, user, target).connect_url
    said["message"] = f"{message} {_NEW_KEY}" if repeatable and row.key_digest else message
    return result.model_copy(update={"error": error.model_copy(update=said)})
