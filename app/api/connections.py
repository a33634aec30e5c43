from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import Field, SecretStr

from app.api.dependencies import CurrentCaller, Cursor, Limit, TheAccounts
from app.services.accounts import Account, ConnectLink
from core.base.model import Asked
from core.base.paging import Page

router = APIRouter(prefix="/v1/connections", tags=["connections"])

ForAdmins = Annotated[str | None, Query(min_length=1, max_length=400, description="For an admin.")]


class _ForUser(Asked):
    user: dict[str, Any] | None = Field(default=None, description="The person behind the agent, as in a call.")


class LinkRequest(_ForUser):
    target: str
    return_url: str | None = Field(default=None, description="One of the target's `return_urls`.")


class Confirmation(_ForUser):
    code: str = Field(max_length=200, description="What the browser was shown, or brought to `return_url`.")


class Secret(_ForUser):
    secret: SecretStr


@router.get("")
async def list_connections(
    caller: CurrentCaller,
    accounts: TheAccounts,
    target: str | None = None,
    tenant: ForAdmins = None,
    user_id: ForAdmins = None,
    own: Annotated[bool, Query(description="Only the caller's own, though it is an admin.")] = False,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[Account]:
    """The user's connections, or for an admin everyone's. None holds a token."""
    if tenant or user_id or (caller.is_admin and not own):
        return await accounts.everyones(
            caller, tenant=tenant, user_id=user_id, target=target, cursor=cursor, limit=limit
        )
    return await accounts.own(caller, target=target, cursor=cursor, limit=limit)


@router.post("")
async def make_link(body: LinkRequest, caller: CurrentCaller, accounts: TheAccounts, response: Response) -> ConnectLink:
    """A link for the user to open. It works once."""
    response.headers["Cache-Control"] = "no-store"
    return await accounts.link(caller, body.target, body.return_url, body.user)


@router.post("/confirm")
async def confirm_connection(body: Confirmation, caller: CurrentCaller, accounts: TheAccounts) -> Account:
    """Until the user for whom the link was made sends its code, the connection does nothing."""
    return await accounts.confirm(caller, body.code, body.user)


@router.put("/{target:path}")
async def set_secret(target: str, body: Secret, caller: CurrentCaller, accounts: TheAccounts) -> Account:
    return await accounts.set_secret(caller, target, body.secret.get_secret_value(), body.user)


@router.delete("/{target:path}", status_code=204)
async def disconnect(
    target: str, caller: CurrentCaller, accounts: TheAccounts, tenant: ForAdmins = None, user_id: ForAdmins = None
) -> None:
    """Forget it, and revoke it at the provider where that is offered."""
    await accounts.remove(caller, target, tenant=tenant, user_id=user_id)
