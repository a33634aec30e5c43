"""Match first, then weigh: which legs of a route a request may use."""

import json
from collections.abc import Iterable, Mapping
from weakref import WeakKeyDictionary

from core.base.errors import Unavailable
from core.calls.requests import RequestContext
from core.catalog.catalog import Catalog
from core.catalog.chain_links import tools_reached
from core.catalog.targets import Condition, Leg, Route
from core.messages.call import Hints

_named_headers: WeakKeyDictionary[Catalog, frozenset[str]] = WeakKeyDictionary()


def named_headers(catalog: Catalog) -> frozenset[str]:
    if catalog not in _named_headers:
        conditions = (c for route in catalog.routes.values() for leg in route.legs for c in leg.conditions)
        _named_headers[catalog] = frozenset(c.header.lower() for c in conditions if c.header) - {"authorization"}
    return _named_headers[catalog]


def hints_of(catalog: Catalog, request: RequestContext, headers: Mapping[str, str]) -> Hints:
    """`headers` has lower-case names."""
    named = {name: headers[name] for name in named_headers(catalog) if name in headers}
    return Hints(tags=request.tags, channel=request.channel, headers=named)


def narrow(route: Route, hints: Hints) -> tuple[Route, str | None]:
    """The legs whose conditions all hold and what they matched; failing that, the legs without conditions."""
    if not any(leg.conditions for leg in route.legs):
        return route, None
    if not (legs := _usable(route, hints)):
        raise Unavailable("Every route of this tool has conditions, and this request meets none.")
    matched = " and ".join(map(_describe, legs[0].conditions)) or None
    return route.model_copy(update={"legs": tuple(legs)}), matched


def destinations(catalog: Catalog, tools: Iterable[str], hints: Hints) -> list[tuple[str, list[str]]]:
    """Where these hints send each tool, or each tool of a chain, if that is elsewhere than without them."""
    if not (hints.tags or hints.channel or hints.headers):
        return []
    reached = tools_reached(catalog.chains, tools)
    routes = ((name, catalog.routes[name]) for name in sorted(reached) if name in catalog.routes)
    return [(name, to) for name, route in routes if (to := _places(route, hints)) != _places(route, Hints())]


def _places(route: Route, hints: Hints) -> list[str]:
    return sorted({json.dumps([leg.target.name, leg.operation], default=str) for leg in _usable(route, hints)})


def _usable(route: Route, hints: Hints) -> list[Leg]:
    matching = [leg for leg in route.legs if leg.conditions and all(_holds(c, hints) for c in leg.conditions)]
    return matching or [leg for leg in route.legs if not leg.conditions]


def _holds(condition: Condition, hints: Hints) -> bool:
    if condition.header:
        value = hints.headers.get(condition.header.lower())
        return value is not None and condition.eq in (None, value)
    if condition.tag:
        return condition.tag in hints.tags
    return condition.channel is not None and condition.channel == hints.channel


def _describe(condition: Condition) -> str:
    if condition.header:
        return f"header {condition.header}"
    return f"tag {condition.tag}" if condition.tag else f"channel {condition.channel}"
