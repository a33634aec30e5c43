from fastapi import APIRouter

from app.api.dependencies import CurrentCaller, Cursor, Limit, TheSessions
from app.services.sessions import PAGE, Session

router = APIRouter(prefix="/v1/sessions", tags=["records"])


@router.get("/{session_id:path}")
async def replay_session(
    session_id: str,
    reader: CurrentCaller,
    sessions: TheSessions,
    tenant: str | None = None,
    caller: str | None = None,
    cursor: Cursor = None,
    limit: Limit = PAGE,
) -> Session:
    """The session's requests, what each was offered, and its calls. `limit` counts discoveries and calls."""
    return await sessions.replay(reader, session_id, tenant=tenant, caller=caller, cursor=cursor, limit=limit)
