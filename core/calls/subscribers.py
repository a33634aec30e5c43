"""Which webhooks want an event."""

from core.catalog.policies import Webhook
from core.policy.patterns import matcher

CALL_ENDED = "call.ended"


def subscribes(hook: Webhook, name: str, tenant: str | None) -> bool:
    # There may be one for every call, which would flood a chat that asked for `*` or `call.*`.
    wanted = name in hook.events if name == CALL_ENDED else matcher(hook.events)(name)
    return wanted and hook.tenant in (None, tenant)
