"""A user's credential for one attempt, and what follows when the target refuses that user."""

import asyncio
import contextlib
import re
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from activities.adapters.base import Dispatch, Reply
from agent_reach import AdapterFault, ErrorInfo, NeverSent, Next, OutcomeUnknown, Refused
from core.auth.identity import account_holder
from core.base.errors import ConnectionRequired, Unavailable
from core.base.vault import Vault
from core.calls import lifecycle
from core.calls.as_user import AsUser
from core.calls.plans import route_of, seal, unseal
from core.catalog.targets import Target
from core.connections.binding import auth_of, binding_of
from core.connections.grants import Grant
from core.connections.login import Login
from core.connections.service import Connections
from core.messages.plan import Plan
from core.store import calls
from core.store.connections import connection_by_id
from core.store.database import Store, StoreDown

_OF_AN_ACCOUNT = re.compile(r"answered HTTP (401|402|403|429)\b")
_MOST_UNPROVED = 10_000
# Another replica may have seen the target accept the token.
UNPROVED_S = 60.0


@dataclass
class NoLogin(Exception):
    """Nothing has gone to the target for want of it."""

    error: ErrorInfo
    # The provider may answer next time.
    passing: bool = False


def refuses_login(heard: Reply | AdapterFault) -> bool:
    if isinstance(heard, Reply) or not heard.credential_refused:
        return False
    # What never left may have been stopped for the gateway's own certificate.
    return not isinstance(heard, NeverSent) or bool(_OF_AN_ACCOUNT.search(heard.message))


def refuses_user(heard: Reply | AdapterFault) -> bool:
    """For an attempt with a user's login: the next user may well be served."""
    if isinstance(heard, Reply):
        return False
    told_to_wait = isinstance(heard, Refused) and heard.retry_after_ms is not None
    return refuses_login(heard) or told_to_wait or bool(_OF_AN_ACCOUNT.search(heard.message))


class Logins:
    def __init__(self, connections: Connections, as_user: AsUser, store: Store, vault: Vault) -> None:
        self._connections, self._store, self._vault = connections, store, vault
        self._as_user = as_user
        # By connection, the hash of a token that replaced a refused one and that the target has yet to accept,
        # and until when that counts.
        self._unproved: OrderedDict[str, tuple[int, float]] = OrderedDict()

    async def of(self, plan: Plan, timeout_s: float, *, only: str | None = None) -> dict[str, Login]:
        """By target, for each that the attempt can go to. Raises `NoLogin` if there is none."""
        targets = {leg.target.name: leg.target for leg in route_of(plan).legs if only in (None, leg.target.name)}
        asking = [self._login(plan, target, timeout_s) for target in targets.values()]
        found: Sequence[Login | NoLogin] = await asyncio.gather(*asking) if asking[1:] else [await asking[0]]
        if logins := {name: it for name, it in zip(targets, found, strict=True) if isinstance(it, Login)}:
            return logins
        raise max((it for it in found if isinstance(it, NoLogin)), key=lambda it: it.passing)

    async def _login(self, plan: Plan, target: Target, timeout_s: float) -> Login | NoLogin:
        subject = plan.call.subject
        user, connection = account_holder(subject) or "", plan.call.connections[target.name]
        try:
            return await self._connections.login(subject.caller.tenant, user, target, connection, timeout_s)
        except ConnectionRequired:
            return NoLogin(await self._as_user.why_lost(plan.call, target))
        except Unavailable as failure:
            return _no_token(target, failure)

    async def before_sending(self, plan: Plan, target: Target, login: Login, number: int) -> tuple[str, ...]:
        """The tokens to strike. Only an agent's callback can overtake the reply to a first attempt."""
        return await self.keep(plan.id, login) if target.type == "agent" or number > 1 else ()

    async def after_sending(self, plan: Plan, target: Target, login: Login, heard: Reply | AdapterFault) -> None:
        self.heard(login, heard)
        if target.type != "agent" and (not isinstance(heard, Reply) or heard.task or heard.asks):
            # What was heard must be recorded whatever becomes of this.
            with contextlib.suppress(StoreDown):
                await self.keep(plan.id, login)

    async def keep(self, call_id: str, login: Login | None = None) -> tuple[str, ...]:
        """Seal the token with the call, since its connection may lose it. Gives all that are kept so."""
        token = login.secret if login else None

        def keep(connection: Connection) -> tuple[str, ...]:
            if (sealed := calls.lock(connection, call_id).plan) is None:
                return ()
            plan = unseal(self._vault, sealed)
            if token and token not in plan.sent_tokens:
                plan = plan.model_copy(update={"sent_tokens": (*plan.sent_tokens, token)})
                lifecycle.note_tokens(connection, call_id, seal(self._vault, plan))
            return plan.sent_tokens

        return await self._store.write(keep)

    def heard(self, login: Login, heard: Reply | AdapterFault) -> None:
        """A target that says anything else of a request has accepted its token."""
        proved = not isinstance(heard, NeverSent) and not refuses_login(heard)
        if proved and self._unproved.get(login.connection, (None,))[0] == hash(login.secret):
            del self._unproved[login.connection]

    async def blame(self, dispatch: Dispatch, heard: AdapterFault) -> dict[str, object]:
        """What the error says of the connection, when the target has refused its user."""
        login, target = dispatch.login, dispatch.target
        # Many targets do not say `insufficient_scope` when they mean it.
        denied = (
            "answered HTTP 403" in heard.message and heard.next != Next.WAIT and not isinstance(heard, OutcomeUnknown)
        )
        if login and denied and await self._connections.lacks_scope(login, target):
            cause = f"{heard.message} It needs a scope that the user has not granted."
            return self._as_user.to_connect(dispatch.call, target, cause).model_dump(exclude={"detail"})
        return {"connection": target.name}

    async def renew(self, dispatch: Dispatch, timeout_s: float, *, renewed_before: bool = False) -> None:
        """Replace the token that the target has refused, or raise `NoLogin`. A new one is never replaced in turn."""
        login, target = dispatch.login, dispatch.target
        assert login
        renewed = None
        unproved, until = self._unproved.get(login.connection, (None, 0.0))
        if unproved == hash(login.secret) and time.monotonic() < until:
            del self._unproved[login.connection]
        elif not renewed_before:
            try:
                renewed = await self._connections.renew(login, target, timeout_s)
                if renewed is None and await self._may_yet_renew(login, target):
                    message = f"The target {target.name} refused the user's token, and the provider gave no new one."
                    raise Unavailable(message)
            except Unavailable as failure:
                raise _no_token(target, failure) from None
            if renewed is None and auth_of(target).type == "token_exchange":
                message = f"The target {target.name} refused the user's token. A new call with their JWT gets another."
                raise NoLogin(
                    ErrorInfo(code=ConnectionRequired.code, message=message, next=Next.RETRY, connection=target.name)
                )
        if renewed is None:
            raise NoLogin(self._as_user.to_connect(dispatch.call, target, "The target refuses the user's credential."))
        self._unproved[login.connection] = (hash(renewed.secret), time.monotonic() + UNPROVED_S)
        if len(self._unproved) > _MOST_UNPROVED:
            self._unproved.popitem(last=False)

    async def _may_yet_renew(self, login: Login, target: Target) -> bool:
        """A provider's outage is no reason to connect again."""
        row = await self._store.glance(lambda connection: connection_by_id(connection, login.connection))
        if row is None or row.sealed is None or row.status(binding_of(target)) != "connected":
            return False
        return Grant.unseal(self._vault, row.sealed).refreshable


def _no_token(target: Target, failure: Unavailable) -> NoLogin:
    error = ErrorInfo(
        code=failure.code,
        message=failure.message,
        next=Next.RETRY,
        retry_after_ms=failure.retry_after_ms,
        connection=target.name,
    )
    return NoLogin(error, passing=True)
