"""The events that a gateway posts to a webhook, read once their signature is checked."""

import base64
import hmac
import time
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from agent_reach.records import Answer

MAX_AGE_S = 300


class Event(Answer):
    id: str
    type: str
    tenant: str | None = None
    data: dict[str, Any] = Field(default_factory=dict)


class BadSignature(ValueError):
    pass


def read_event(body: bytes, headers: Mapping[str, str], secret: str) -> Event:
    """`body` is the request's exact bytes. Raises `BadSignature` unless `secret` signed it within five minutes."""
    key = base64.b64decode(secret.removeprefix("whsec_") + "==") if secret.startswith("whsec_") else secret.encode()
    if not key:
        raise ValueError("The webhook's secret is empty, so anyone could sign an event.")
    named = {name.lower(): value.encode(errors="replace") for name, value in headers.items()}
    delivery, at, signatures = (named.get(f"webhook-{name}", b"") for name in ("id", "timestamp", "signature"))
    expected = b"v1," + base64.b64encode(hmac.digest(key, b".".join((delivery, at, body)), "sha256"))
    if not any(hmac.compare_digest(expected, signature) for signature in signatures.split()):
        raise BadSignature("The event is not signed with this webhook's secret.")
    if not at.isdigit() or abs(time.time() - float(at)) > MAX_AGE_S:
        raise BadSignature(f"The event was not signed within {MAX_AGE_S} s of this machine's time.")
    return Event.model_validate_json(body)
