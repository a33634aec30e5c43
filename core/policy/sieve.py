"""A list of resources, or of values for an argument, names only what its caller could ask for."""

import hashlib
from collections.abc import Callable
from typing import Any

from core.auth.identity import Subject
from core.base.errors import Forbidden, InvalidArguments
from core.base.model import Message
from core.catalog.catalog import Catalog
from core.catalog.offerings import offerings_of
from core.catalog.policies import Rule
from core.catalog.selection import Selection
from core.catalog.tools import Tool
from core.messages.tool import PlannedTool
from core.policy.access import decide, visible_tools
from core.policy.patterns import matcher

# Where a planned operation holds it.
SIEVE = "sieve"


class Sieve(Message):
    """The rules on the entry behind it that a call was accepted with. They meet the reply before it is stored."""

    entry: PlannedTool
    rules: tuple[dict[str, Any], ...]
    # Keeps a cached list from callers whom the rules could treat otherwise.
    whom: str

    def for_subject(self, subject: Subject) -> Callable[[dict[str, Any]], bool]:
        """Whether a call with these arguments would be allowed."""
        catalog = Catalog(routing=Selection(rules=tuple(map(Rule.model_validate, self.rules))))
        entry = Tool.model_validate(self.entry, from_attributes=True)
        return lambda arguments: decide(catalog, subject, entry, arguments).allowed


def entry_behind(catalog: Catalog, tool: Tool, arguments: dict[str, Any]) -> Tool | None:
    """What a listing or a completion tells of."""
    source, prompt = offerings_of(catalog).sources[tool.name], arguments.get("prompt")
    of_prompt = tool.kind == "completion/complete" and prompt is not None
    return catalog.tools.get((source.prompts.get(str(prompt)) if of_prompt else source.read) or "")


def sieve_for(catalog: Catalog, subject: Subject, tool: Tool, arguments: dict[str, Any]) -> Sieve | None:
    """Raises the refusal of a caller who could not use what this listing or completion tells of."""
    behind = entry_behind(catalog, tool, arguments)
    if behind is None or behind.name not in visible_tools(catalog, subject):
        raise Forbidden(f"`{tool.name}` tells only of prompts and resources that are open to you.")
    if behind.kind == "prompt":
        if not may_complete(behind):
            raise Forbidden(f"`{behind.name}` has fixed or hidden arguments, so it is not completed.")
        if arguments.get("argument") not in list(behind.input_schema.get("properties", ())):
            raise InvalidArguments("argument: the prompt has none of that name.")
    rules = [it for it in catalog.routing.rules if matcher((*it.allow, *it.deny))(behind.name)]
    if not rules:
        return None
    return Sieve(
        entry=PlannedTool.model_validate(behind),
        rules=tuple(rule.model_dump(mode="json", exclude_unset=True) for rule in rules),
        whom=hashlib.sha256(subject.model_dump_json().encode()).hexdigest(),
    )


def may_complete(prompt: Tool) -> bool:
    """A server that is not told of a fixed argument would suggest values from beyond it."""
    return not (prompt.presets and prompt.presets.reserved)
