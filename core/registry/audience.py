"""Who a change concerns: those who called a tool lately, and those who subscribe to it."""

import time
from collections import defaultdict

from sqlalchemy import Connection, func, select

from core.base.ids import first_id_at, new_id
from core.catalog.majors import split_major
from core.messages.event import Event
from core.registry.diff import Audience, Diff
from core.store.calls import REFUSED
from core.store.events import add_event
from core.store.registry import Publication, notices, subscriptions
from core.store.tables import calls

RECENT_DAYS = 7
_BATCH = 500


def with_callers(connection: Connection, diff: Diff, tenant: str | None) -> Diff:
    """Of one tenant, or of all."""
    found: defaultdict[str, dict[tuple[str, str], Audience]] = defaultdict(dict)
    names, since = [impact.tool for impact in diff.tools], first_id_at(time.time() - RECENT_DAYS * 86_400)
    columns = (calls.c.tool, calls.c.tenant, calls.c.caller)
    for start in range(0, len(names), _BATCH):
        recent = (calls.c.tool.in_(names[start : start + _BATCH]), calls.c.id >= since, calls.c.status != REFUSED)
        for tool, of, caller, count in connection.execute(
            select(*columns, func.count()).where(*recent).group_by(*columns)
        ):
            found[tool][of, caller] = Audience(tenant=of, caller=caller, calls=count)
    subscribers = _subscribers(connection)
    for name in names:
        for it in subscribers.get(split_major(name)[0], ()):
            called = found[name].get((it.tenant, it.caller), it)
            found[name][it.tenant, it.caller] = it.model_copy(update={"calls": called.calls})

    def listed(tool: str) -> list[Audience]:
        return sorted((it for it in found[tool].values() if tenant in (None, it.tenant)), key=lambda it: -it.calls)

    return diff.model_copy(update={"tools": [it.model_copy(update={"callers": listed(it.tool)}) for it in diff.tools]})


def announce(connection: Connection, publication: Publication, diff: Diff) -> None:
    """A notice for each subscriber, and events for webhooks, in the transaction that publishes."""
    number, version = publication.number, publication.version
    text = f"{publication.actor} published version {version} ({publication.action}): {publication.summary}."
    data = publication.model_dump(mode="json", include={"number", "version", "base", "action", "actor", "message"})
    add_event(connection, Event(id=f"catalog.published:{number}", name="catalog.published", text=text, data=data))
    subscribers = _subscribers(connection)
    for impact in diff.tools:
        by_tenant: defaultdict[str, list[str]] = defaultdict(list)
        for it in subscribers.get(split_major(impact.tool)[0], ()):
            by_tenant[it.tenant].append(it.caller)
        text = f"{impact.tool}: {'; '.join(impact.causes)}."
        text += f" This can break callers: {'; '.join(impact.breaking)}." if impact.breaking else ""
        facts = {"tool": impact.tool, "version": version, "breaking": bool(impact.breaking)}
        for tenant, callers in by_tenant.items():
            common = {**facts, "tenant": tenant, "text": text, "at": time.time()}
            connection.execute(notices.insert(), [{**common, "id": new_id(), "caller": it} for it in callers])
            event_id, data = f"tool.updated:{number}:{tenant}:{impact.tool}", {**facts, "subscribers": callers}
            add_event(connection, Event(id=event_id, name="tool.updated", text=text, tenant=tenant, data=data))


def _subscribers(connection: Connection) -> dict[str, list[Audience]]:
    found = defaultdict(list)
    for row in connection.execute(select(subscriptions)):
        found[row.tool].append(Audience(tenant=row.tenant, caller=row.caller, subscribed=True, pin=row.pin))
    return found
