"""One event on its way to one webhook."""

from core.base.model import Message
from core.messages.event import Event


class Delivery(Message):
    # The same on every attempt, so that a receiver can drop a repeat.
    id: str
    event: Event
    # When it happened, in seconds since the epoch.
    at: float
    # Only the name: a webhook's address is often its credential.
    hook: str
