"""The one word that a badge has for a target or a tool."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from redis import RedisError

from activities.targets.selection import Targets
from app.services.explain import state_of_target
from core.catalog.catalog import Catalog
from core.catalog.targets import Target
from core.discovery.service import Discovery

FAILING = ("disabled", "breaker_open", "down")
# The worst first.
TARGET_STATES = (*FAILING, "up", "unchecked")
_FAILING_SHARE = 0.2


class Health(NamedTuple):
    state: str
    latency_ms: float | None


async def target_states(targets: Targets, among: Iterable[Target]) -> dict[str, str]:
    """`up` only if a health check says so."""
    by_name = {target.name: target for target in among}
    down = {name for name, target in by_name.items() if targets.health.is_down(target)}
    broken: set[str] = set()
    with suppress(RedisError, OSError):
        broken = await targets.breakers.open_among(by_name.values())
    states = ((target, state_of_target(target, down, broken)) for target in by_name.values())
    return {it.name: state if state != "ready" else "up" if it.health else "unchecked" for it, state in states}


def targets_of(catalog: Catalog, name: str) -> list[Target]:
    return [leg.target for leg in catalog.routes[name].legs] if name in catalog.routes else []


def health_of(discovery: Discovery, name: str, states: list[str]) -> Health:
    """`states` are those of its targets. Over every tenant's calls, so it tells no counts."""
    record, standing = discovery.records.by_tool.get(name), discovery.standings.by_tool.get(name)
    latency_ms = record.latency_p50_ms if record and record.calls > record.errors else None
    if states and all(state in FAILING for state in states):
        return Health(max(states, key=FAILING.index), latency_ms)
    if standing and standing.state in ("out", "probation", "hidden"):
        return Health("unhealthy" if standing.state == "out" else standing.state, latency_ms)
    if not record or not record.calls:
        return Health("", None)
    return Health("recent_errors" if record.errors >= record.calls * _FAILING_SHARE else "healthy", latency_ms)
