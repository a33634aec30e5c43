"""A call, as it is accepted."""

from typing import Any

from core.auth.identity import Subject
from core.base.ids import span_id
from core.base.model import Message
from core.messages.policy import Mask
from core.messages.questions import PERSON, Ability
from core.messages.tool import Action


class Hints(Message):
    """What route conditions look at."""

    tags: tuple[str, ...] = ()
    channel: str | None = None
    # Only those that some condition names, in lower case: the others may be credentials.
    headers: dict[str, str] = {}


class Routing(Message):
    """What decided where a keyless write went. It outlives the plan, to tell a resend from another write."""

    tools: tuple[str, ...]
    hints: Hints
    # The headers that conditions named at the time. Of any other, nothing is known.
    watched: tuple[str, ...] = ()


class Call(Message):
    invocation_id: str
    trace_id: str
    parent_span_id: str | None = None
    tool: str
    action: Action = "invoke_tool"
    arguments: dict[str, Any] = {}
    subject: Subject
    # `user` as the caller gave it, from which the subject is derived again when permissions are checked again.
    stated_user: dict[str, Any] | None = None
    hints: Hints = Hints()
    session_id: str | None = None
    request_id: str | None = None
    label: str | None = None
    # The chain that this call is a step of, or the read that it is the fallback of.
    parent_id: str | None = None
    # The caller's own, for a target that shows it to consumers. Retries go under the invocation id.
    idempotency_key: str | None = None
    # The tasks that led to it, by tool, outermost first.
    via: tuple[str, ...] = ()
    is_fallback: bool = False
    is_step: bool = False
    # Those of the call that it is made for. Its row can be read by the same caller, so they hold for it too.
    masks: tuple[Mask, ...] = ()
    # Paths of its result that later steps get unmasked.
    unmasked: tuple[tuple[str, ...], ...] = ()
    # Values in its arguments that came unmasked from an earlier step, and the arguments as its caller may see them.
    hidden: tuple[str, ...] = ()
    shown_arguments: dict[str, Any] | None = None
    # The arguments that overlays added to the caller's.
    preset: tuple[str, ...] = ()
    # By name, the user's connection to each target with `user_auth`. A chain's steps keep to their chain's.
    connections: dict[str, str] = {}
    # What its caller can be asked for.
    abilities: frozenset[Ability] = PERSON

    def child(self, invocation_id: str, tool: str, masks: tuple[Mask, ...]) -> "Call":
        """A call for the same caller, session and trace."""
        own = {
            "action": "invoke_tool",
            "is_step": False,
            "masks": masks,
            "idempotency_key": None,
            "unmasked": (),
            "parent_span_id": span_id(self.invocation_id),
        }
        return self.model_copy(
            update={**own, "invocation_id": invocation_id, "tool": tool, "parent_id": self.invocation_id}
        )
