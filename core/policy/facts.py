"""The named values that the conditions of rules and policies read."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from core.auth.identity import Subject
from core.catalog.policies import Policy, Rule
from core.catalog.tools import Tool
from core.files.handles import handles_at
from core.messages.tool import Act
from core.policy.conditions import ATTRIBUTES, TRUE, Condition, Named, Verdict, all_of, any_of, compile_condition
from core.policy.uris import spellings

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_OF_ACT = frozenset(Act.model_fields)
_OF_ANY_TOOL = tuple(name for name in ATTRIBUTES["tool"] if name not in {*_OF_ACT, "read_only", "destructive"})


def now() -> datetime:
    return datetime.now(UTC)


def subject_facts(subject: Subject) -> dict[str, Any]:
    caller = subject.caller
    # A credential with one role could only ever name that one, so it need not.
    user = {"role": subject.roles[0], **subject.user} if len(subject.roles) == 1 else subject.user
    return {
        "user": user,
        "caller": Named(
            id=caller.id, name=caller.id, tenant=caller.tenant, roles=subject.roles, permissions=subject.permissions
        ),
        "tenant": Named(id=caller.tenant, name=caller.tenant),
    }


def tool_fact(tool: Tool, act: Act, name: str) -> Any:
    return getattr(act if name in _OF_ACT else tool, name)


def tool_facts(tool: Tool, act: Act | None = None) -> dict[str, Any]:
    """At one of its acts, by default the first. Without any, what it does is missing, so restrictions apply."""
    named = Named({name: getattr(tool, name) for name in _OF_ANY_TOOL})
    if tool.acts:
        named.update(vars(act or tool.acts[0]), read_only=tool.read_only, destructive=tool.destructive)
    return {"tool": named, "action": tool.action}


def time_facts(zone: str) -> dict[str, Any]:
    local = now().astimezone(UTC if zone == "UTC" else ZoneInfo(zone))
    return {
        "time": {
            "hour": local.hour,
            "minute": local.minute,
            "clock": f"{local:%H:%M}",
            "weekday": _WEEKDAYS[local.weekday()],
            "day": local.day,
            "month": local.month,
            "date": local.date().isoformat(),
        }
    }


class CallFacts:
    """Judges conditions against one call, gathering the values when the first needs them."""

    def __init__(self, subject: Subject, tool: Tool, arguments: Mapping[str, Any]) -> None:
        self._subject, self._tool, self._arguments = subject, tool, arguments
        self._values: dict[str, Any] = {}

    def judge(self, guarded: Policy | Rule, *, granting: bool = False) -> Verdict:
        """Any leg may serve the call, so a restriction need hold for only one, and a grant must hold for all."""
        if guarded.condition is None:
            return TRUE
        if not self._values:
            self._values = {**subject_facts(self._subject), **tool_facts(self._tool), "arguments": self._arguments}
        condition = compile_condition(guarded.condition)
        for name in self._tool.file_arguments if "arguments" in condition.roots else ():
            # Or a handle would carry past a rule whatever that rule looks for in the content.
            if handles_at(self._arguments, [name]) and re.search(rf"\b{re.escape(name)}\b", guarded.condition):
                return Verdict(None, f"`arguments.{name}` is a stored file, which conditions cannot read")
        if "time" in condition.roots:
            self._values |= time_facts(guarded.timezone)
        uri = self._arguments.get("uri") if self._tool.kind == "resources/read" else None
        if not isinstance(uri, str) or "arguments" not in condition.roots:
            return self._at_acts(condition, self._values, granting=granting)
        if (known := spellings(uri)) is None:
            return Verdict(None, "`arguments.uri` has `.` or `..` in its path")
        # A restriction holds under any spelling, and a grant only for the one that is sent.
        each = ({"arguments": {**self._arguments, "uri": it}} for it in ([uri] if granting else known))
        return any_of(self._at_acts(condition, self._values | it, granting=granting) for it in each)

    def _at_acts(self, condition: Condition, values: dict[str, Any], *, granting: bool) -> Verdict:
        if len(self._tool.acts) < 2:
            return condition.evaluate(values)
        verdicts = (condition.evaluate(values | tool_facts(self._tool, act)) for act in self._tool.acts)
        return all_of(verdicts) if granting else any_of(verdicts)
