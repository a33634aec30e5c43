"""The arguments that overlays add to a call, and the check of the whole."""

import json
from collections.abc import Mapping
from typing import Any

from agent_reach import Next
from core.auth.identity import Subject
from core.base.errors import Forbidden, InvalidArguments
from core.catalog.repair import repair
from core.catalog.reserved_names import refuse_reserved
from core.catalog.schema_edits import declarations
from core.catalog.schemas import fits, typed, validate_arguments
from core.catalog.tools import Presets, Tool
from core.chains.expressions import Expression, fill
from core.messages.call import Call
from core.policy.conditions import Named
from core.policy.facts import subject_facts


class IdentityLacking(Forbidden):
    """No other arguments would help."""

    next = Next.ASK_HUMAN


class _Missing(Exception):
    pass


def with_presets(tool: Tool, subject: Subject, call: Call) -> Call:
    """The call as it would be sent. It refuses nothing: `check_arguments` does, once the caller may be told."""
    if not tool.presets and not call.preset:
        return call
    added = {name: value for name, value in preset_values(tool, subject).items() if name not in call.arguments}
    shown = None if call.shown_arguments is None else call.shown_arguments | added
    inherited = [name for name in call.preset if name in call.arguments] if call.is_fallback else []
    return call.model_copy(
        update={"arguments": call.arguments | added, "shown_arguments": shown, "preset": (*inherited, *added)}
    )


def for_fallback(tool: Tool, call: Call) -> Call:
    """It has the arguments of the read that failed. Of those that an overlay added, it keeps what `tool` takes."""
    takes = tool.presets.open if _names_arguments(tool) and tool.presets else tool.input_schema.get("properties")
    dropped = {name for name in call.preset if takes is not None and name not in takes}

    def kept(arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if name not in dropped}

    shown = None if call.shown_arguments is None else kept(call.shown_arguments)
    return call.model_copy(update={"arguments": kept(call.arguments), "shown_arguments": shown})


def _names_arguments(tool: Tool) -> bool:
    """An overlay also reserves names on a tool that declares none, and such a tool takes whatever a read was sent."""
    presets = tool.presets
    return bool(
        presets and (presets.open or presets.fixed or presets.defaults or declarations(presets.whole.input_schema))
    )


def preset_values(tool: Tool, subject: Subject) -> dict[str, Any]:
    """Without those that the subject has no value for."""
    if not (presets := tool.presets):
        return {}
    values = {}
    for name in (*presets.defaults, *presets.fixed):
        try:
            values[name] = _value(presets, name, subject)
        except _Missing:
            continue
    return values


def check_arguments(tool: Tool, subject: Subject, asked: Mapping[str, Any], sent: Mapping[str, Any]) -> None:
    if not (presets := tool.presets):
        return validate_arguments(tool, asked)
    check_presets(tool, subject, asked, sent)
    try:
        return validate_arguments(presets.whole, sent)
    except InvalidArguments:
        # If the fault is in the caller's part, it hears of that in terms of the schema that it was shown.
        validate_arguments(tool, asked)
        raise


def check_presets(tool: Tool, subject: Subject, asked: Mapping[str, Any], sent: Mapping[str, Any]) -> None:
    """What can be checked before the values in `asked` are known."""
    if not (presets := tool.presets):
        return
    refuse_reserved(presets, asked)
    for name in presets.alone:
        # A hidden argument's default is as good as fixed.
        if name in presets.reserved and name not in sent:
            try:
                _value(presets, name, subject)
            except _Missing as missing:
                raise IdentityLacking(f"{tool.name} takes a value from {missing}.") from None


def _value(presets: Presets, name: str, subject: Subject) -> Any:
    template = presets.fixed[name] if name in presets.fixed else presets.defaults[name]
    if (alone := presets.alone.get(name)) is None:
        return template
    argument = {name: _filled(template, subject)}
    if not fits(alone, argument):
        # One provider's ids are numbers and another's are text, whatever the target takes.
        argument = repair(alone, typed(argument, alone.input_schema)).arguments
        if name not in argument or not fits(alone, argument):
            raise _Missing("the user or caller, whose value in this request does not fit the tool")
    return argument[name]


def _filled(template: Any, subject: Subject) -> Any:
    def value_of(source: Expression) -> Any:
        facts = subject_facts(subject)
        facts["caller"].update(roles=list(subject.roles), permissions=list(subject.permissions))
        try:
            value = source.search(facts)
        except ValueError:
            value = None
        # An empty filter may well stand for everyone.
        if value in (None, "", [], {}) or (source.builds and _has_null(value)):
            raise _Missing(f"`{source.text}`, which this request does not have")
        return value["name"] if isinstance(value, Named) else json.loads(json.dumps(value, default=str))

    return fill(template, value_of)


def _has_null(value: Any) -> bool:
    return None in (value.values() if isinstance(value, dict) else value)
