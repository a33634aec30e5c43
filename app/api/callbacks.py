from typing import Annotated, Any

from fastapi import APIRouter, Body, Header

from app.api.dependencies import TheTasks

router = APIRouter(prefix="/callbacks", tags=["agents"])


@router.post("/{invocation_id}")
async def take_callback(
    invocation_id: str,
    tasks: TheTasks,
    body: Annotated[Any, Body()] = None,
    authorization: Annotated[str, Header(include_in_schema=False)] = "",
) -> dict[str, str]:
    """An agent reports the end of a task. The bearer token is the one that came with the task, not an API key."""
    return {"status": await tasks.take_callback(invocation_id, authorization.partition(" ")[2].strip(), body)}
