from fastapi import APIRouter, Response

from agent_reach import Result
from app.api.calls import KEY_HEADER
from app.api.dependencies import CurrentCaller, CurrentOrigin, TheCalls
from app.api.responses import STILL_OPEN, answer
from core.calls.requests import ScriptRequest

router = APIRouter(prefix="/v1/scripts", tags=["scripts"])


@router.post("", response_model=Result, responses=STILL_OPEN, openapi_extra=KEY_HEADER)
async def run_script(body: ScriptRequest, caller: CurrentCaller, origin: CurrentOrigin, calls: TheCalls) -> Response:
    """Its id is a call's id, by which it is followed, answered and cancelled."""
    return answer(await calls.submit(caller, body, origin))
