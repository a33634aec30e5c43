"""What a call looks like on any queue."""

from typing import NamedTuple

from activities.adapters.base import Dispatch
from agent_reach import NeverSent
from core.catalog.kinds.http_styles import to_json

# What AMQP has room for.
MAX_ID_BYTES = 255


class Message(NamedTuple):
    id: str
    headers: dict[str, str]
    body: bytes


def message_of(dispatch: Dispatch) -> Message:
    own = {name: dispatch.variables.secret(value) for name, value in dispatch.target.headers.items()}
    headers = {name.lower(): value for name, value in dispatch.headers.items()} | own
    try:
        key = dispatch.call.idempotency_key
        message_id = key if key and len(key.encode()) <= MAX_ID_BYTES else dispatch.idempotency_key
        return Message(message_id, headers, to_json(dispatch.call.arguments).encode())
    except ValueError:
        message = "The arguments hold text or a number that cannot be sent."
        raise NeverSent(message, code="invalid_arguments", transient=False) from None
