"""An overlay: changes to tools that are defined elsewhere, which therefore survive the next import."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from core.base.model import Frozen
from core.base.variables import REFERENCE
from core.catalog.identity_references import IDENTITY_REFERENCE, ROOTS
from core.catalog.policies import Names, bool_as_text
from core.chains.expressions import FROM, Expression, fill

_RESTRICTING = (("destructive", True), ("idempotency", "none"), ("repair_arguments", False), ("state", "retired"))


def _about_the_tool(text: str) -> str:
    # Imported here because the parser is slow to load, and many catalogs have no condition.
    from core.policy.conditions import TOOL_ROOTS, compile_condition

    if others := sorted(compile_condition(text).roots - TOOL_ROOTS):
        raise ValueError(f"an overlay holds for every call, so its condition may read only `tool`, not `{others[0]}`")
    return text


def _value(template: Any) -> Any:
    fill(template, _check_source)
    literal = repr(fill(template, lambda _: None))
    if found := IDENTITY_REFERENCE.search(literal):
        raise ValueError(f"{found[0]} would be sent as it is; write {{{FROM}: {found['path']}}}")
    if REFERENCE.search(literal):
        raise ValueError("an argument is recorded, so it takes no ${VARIABLE}; put that in the target's `headers`")
    return template


def _check_source(source: Expression) -> None:
    from core.policy.conditions import ATTRIBUTES

    # Others, such as functions and quoted text, do not start with a root.
    if not (start := re.match(r"\s*(\w+)\s*(?:\.(\w*)|\[|$)", source.text)):
        return
    root, attribute = start.groups()
    if root not in ROOTS:
        raise ValueError(f"`{FROM}` reads `user`, `caller` and `tenant`, as in `user.id`, and not `{root}`")
    if attribute and root in ATTRIBUTES and attribute not in ATTRIBUTES[root]:
        raise ValueError(f"`{root}` has no `{attribute}`; it has {', '.join(ATTRIBUTES[root])}")


Value = Annotated[Any, AfterValidator(_value)]


class ArgumentOverlay(Frozen):
    fixed: Value = Field(
        default=None, description="Always sent, and callers may not give it. A value, or such as `{$from: user.id}`."
    )
    default: Value = Field(default=None, description="Sent when the caller leaves the argument out.")
    description: str | None = Field(default=None, description="Replaces the argument's own.")
    hidden: bool | None = Field(default=None, description="Callers neither see it nor may give it.")

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if {"fixed", "default"} <= self.model_fields_set:
            raise ValueError("an argument is either `fixed` or has a `default`")
        return self


class Overlay(Frozen):
    apply_to: Names = Field(default=("*",), description="Tool names; `*` matches any text.")
    condition: Annotated[str, BeforeValidator(bool_as_text), AfterValidator(_about_the_tool)] | None = Field(
        default=None, alias="if", description="Apply only to tools of which this holds."
    )
    hidden: bool | None = Field(default=None, description="The tools are neither listed nor callable.")
    arguments: dict[str, ArgumentOverlay] = Field(default={}, description="For those of the tools that have them.")
    # In a file these stand beside the keys above: any of a tool's but its name.
    keys: dict[str, Any] = Field(default={}, exclude=True)

    def restrictions(self, permissions: tuple[str, ...]) -> Self:
        """Only what cannot loosen a tool that needs these permissions."""
        keys = {key: value for key, value in self.keys.items() if (key, value) in _RESTRICTING}
        if "permissions" in self.keys:
            keys["permissions"] = tuple(dict.fromkeys((*permissions, *self.keys["permissions"])))
        arguments = {}
        for name, it in self.arguments.items():
            if kept := it.model_fields_set & ({"fixed", "hidden"} if it.hidden else {"fixed"}):
                arguments[name] = ArgumentOverlay.model_construct(kept, **{key: getattr(it, key) for key in kept})
        return self.model_copy(update={"keys": keys, "arguments": arguments, "hidden": self.hidden or None})


class Overlaid(Frozen):
    """What one overlay says of one tool."""

    place: str
    overlay: Overlay
    # Those of its arguments that the tool has.
    arguments: tuple[str, ...] = ()
