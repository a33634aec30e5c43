"""What handlers ask for in their signatures."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request

from activities.calls.tasks import Tasks
from activities.targets.selection import Targets
from app.registry.service import Registry
from app.registry.subscriptions import Subscriptions
from app.services.accounts import Accounts
from app.services.approvals import Approvals
from app.services.calls import Calls
from app.services.chains import Chains
from app.services.explain import Explainer
from app.services.files import FileAccess
from app.services.offerings import Offerings
from app.services.read_access import require_admin, require_unbound
from app.services.readiness import Readiness
from app.services.records import Records
from app.services.sessions import Sessions
from app.services.stats import Stats
from app.services.tools import Tools
from app.telemetry.service import Telemetry
from core.auth.identity import Caller
from core.auth.keys import Keys
from core.auth.switches import Switches
from core.base.paging import MAX_PAGE
from core.calls.admission import Origin
from core.calls.requests import Wait
from core.catalog.live import LiveCatalog
from core.discovery.service import Discovery
from core.policy.quotas import Quotas
from core.store.database import Store


def part(kind: type) -> Any:
    """The process's one part of that class. A handler is given those that it names, and can reach no other."""

    async def find(request: Request) -> Any:
        return request.app.state.parts[kind]

    return Depends(find)


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _unbound(request: Request) -> Caller:
    require_unbound(caller := await _caller(request))
    return caller


async def _admin(request: Request) -> Caller:
    require_admin(caller := await _caller(request))
    return caller


async def _origin(request: Request) -> Origin:
    origin: Origin = request.state.origin
    return origin


TheAccounts = Annotated[Accounts, part(Accounts)]
TheApprovals = Annotated[Approvals, part(Approvals)]
TheCalls = Annotated[Calls, part(Calls)]
TheChains = Annotated[Chains, part(Chains)]
TheDiscovery = Annotated[Discovery, part(Discovery)]
TheExplainer = Annotated[Explainer, part(Explainer)]
TheFileAccess = Annotated[FileAccess, part(FileAccess)]
TheKeys = Annotated[Keys, part(Keys)]
TheLiveCatalog = Annotated[LiveCatalog, part(LiveCatalog)]
TheOfferings = Annotated[Offerings, part(Offerings)]
TheQuotas = Annotated[Quotas, part(Quotas)]
TheReadiness = Annotated[Readiness, part(Readiness)]
TheRecords = Annotated[Records, part(Records)]
TheRegistry = Annotated[Registry, part(Registry)]
TheSessions = Annotated[Sessions, part(Sessions)]
TheStats = Annotated[Stats, part(Stats)]
TheStore = Annotated[Store, part(Store)]
TheSubscriptions = Annotated[Subscriptions, part(Subscriptions)]
TheSwitches = Annotated[Switches, part(Switches)]
TheTargets = Annotated[Targets, part(Targets)]
TheTasks = Annotated[Tasks, part(Tasks)]
TheTelemetry = Annotated[Telemetry, part(Telemetry)]
TheTools = Annotated[Tools, part(Tools)]

CurrentCaller = Annotated[Caller, Depends(_caller)]
UnboundCaller = Annotated[Caller, Depends(_unbound)]
CurrentAdmin = Annotated[Caller, Depends(_admin)]
CurrentOrigin = Annotated[Origin, Depends(_origin)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE, description="The most items on a page.")]
Cursor = Annotated[str | None, Query(max_length=400, description="The `next_cursor` of the page before.")]
WaitMs = Annotated[Wait, Query(description="How long to wait for the end.")]
