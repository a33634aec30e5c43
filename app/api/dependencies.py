"""What handlers ask for in their signatures."""

from typing import Annotated

from fastapi import Depends, Query, Request

from app.runtime.gateway import Gateway
from app.services.read_access import require_admin
from core.auth.identity import Caller
from core.base.paging import MAX_PAGE
from core.calls.admission import Origin
from core.calls.requests import Wait


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _admin(request: Request) -> Caller:
    require_admin(caller := await _caller(request))
    return caller


async def _origin(request: Request) -> Origin:
    origin: Origin = request.state.origin
    return origin


TheGateway = Annotated[Gateway, Depends(_gateway)]
CurrentCaller = Annotated[Caller, Depends(_caller)]
CurrentAdmin = Annotated[Caller, Depends(_admin)]
CurrentOrigin = Annotated[Origin, Depends(_origin)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE, description="The most items on a page.")]
Cursor = Annotated[str | None, Query(max_length=400, description="The `next_cursor` of the page before.")]
WaitMs = Annotated[Wait, Query(description="How long to wait for the end.")]
