"""The outbox: an event is committed with what caused it, and delivered from here."""

import time
from collections.abc import Collection

from sqlalchemy import Connection, select, text

from core.messages.event import Event
from core.store.tables import events, upsert


def add_event(connection: Connection, event: Event) -> None:
    values = {"id": event.id, "at": time.time(), "event": event.model_dump(mode="json"), "pending": True}
    connection.execute(upsert(connection, events).values(values).on_conflict_do_nothing())


def pending_events(connection: Connection) -> list[tuple[Event, float]]:
    """The oldest that no workflow carries yet, each with its time."""
    query = select(events.c.event, events.c.at).where(text("pending")).order_by(events.c.at).limit(100)
    return [(Event.model_validate(event), at) for event, at in connection.execute(query)]


def mark_dispatched(connection: Connection, event_ids: Collection[str]) -> None:
    connection.execute(events.update().where(events.c.id.in_(event_ids)).values(pending=False))
