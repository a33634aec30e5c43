"""Traffic, and for admins the state of the gateway."""

from typing import Any, Literal

from fastapi import APIRouter, Response

from app.api.health import VERSION
from app.console.visit import TheVisit, Visit
from app.services.record_views import CallFilter
from core.base.errors import Forbidden
from core.store.discovery import last_evaluation

router = APIRouter()

# The worst first.
_TARGET_STATES = ("breaker_open", "down", "up", "unchecked")


@router.get("/overview")
async def overview(visit: TheVisit, since: Literal["15m", "1h", "24h", "7d", "30d"] = "1h") -> Response:
    if not visit.sees_overview:
        raise Forbidden("This needs the role admin or auditor.")
    traffic = await visit.gateway.stats.overview(visit.caller, CallFilter.model_validate({"since": since}))
    state = await _state(visit) if visit.caller.is_admin else {}
    return await visit.page("overview.html", since=since, traffic=traffic, **state)


async def _state(visit: Visit) -> dict[str, Any]:
    gateway = visit.gateway
    catalog, health = gateway.live.current, gateway.targets.health
    broken = await gateway.targets.breakers.open_among(catalog.targets.values())
    targets = [
        (
            target,
            "breaker_open"
            if name in broken
            else "down"
            if health.is_down(target)
            else "up"
            if target.health
            else "unchecked",
        )
        for name, target in catalog.targets.items()
    ]
    return {
        "release": VERSION,
        "catalog": catalog,
        "history": await gateway.registry.history(visit.caller, limit=5),
        "config_problems": gateway.live.problems,
        "parts_down": await gateway.parts_down(),
        "switches": list(gateway.switches.off.values()),
        "targets": sorted(targets, key=lambda it: (_TARGET_STATES.index(it[1]), it[0].name)),
        "quotas": sorted(await gateway.quotas.usage(catalog), key=lambda usage: -usage.used / max(usage.limit, 1)),
        "evaluation": await gateway.store.read(last_evaluation),
    }
