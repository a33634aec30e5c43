"""Things that people are told about."""

from collections.abc import Callable
from typing import Any

from core.base.model import Message


class Event(Message):
    # The same id is delivered once, however many replicas report it.
    id: str
    name: str
    text: str
    tenant: str | None = None
    data: dict[str, Any] = {}
    # A path on the gateway that shows the item.
    link: str | None = None


# Returns at once; delivery goes on in the background.
Notify = Callable[[Event], None]
