"""Match first, then weigh: which legs of a route a request may use."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

from core.base.errors import Unavailable
from core.calls.requests import RequestContext
from core.catalog.catalog import Catalog
from core.catalog.targets import Condition, Route
from core.messages.call import Hints

_named_headers: WeakKeyDictionary[Catalog, frozenset[str]] = WeakKeyDictionary()


def hints_of(catalog: Catalog, request: RequestContext, headers: Mapping[str, str]) -> Hints:
    """`headers` has lower-case names."""
    if catalog not in _named_headers:
        conditions = (c for route in catalog.routes.values() for leg in route.legs for c in leg.conditions)
        _named_headers[catalog] = frozenset(c.header.lower() for c in conditions if c.header) - {"authorization"}
    named = {name: headers[name] for name in _named_headers[catalog] if name in headers}
    return Hints(tags=request.tags, channel=request.channel, headers=named)


def narrow(route: Route, hints: Hints) -> tuple[Route, str | None]:
    """The legs whose conditions all hold and what they matched; failing that, the legs without conditions."""
    if not any(leg.conditions for leg in route.legs):
        return route, None
    matching = [leg for leg in route.legs if leg.conditions and all(_holds(c, hints) for c in leg.conditions)]
    legs = matching or [leg for leg in route.legs if not leg.conditions]
    if not legs:
        raise Unavailable("Every route of this tool has conditions, and this request meets none.")
    matched = " and ".join(map(_describe, matching[0].conditions)) if matching else None
    return route.model_copy(update={"legs": tuple(legs)}), matched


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
