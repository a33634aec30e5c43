"""How many calls a chain is sure to make, as far as that is known before they are made."""

from collections.abc import Iterable, Mapping
from typing import Any

from core.base.errors import InvalidChain
from core.catalog.chains import MAX_ITEMS, Chain, Step
from core.chains.expressions import steps_in
from core.chains.graph import items_template
from core.chains.scope import Scope, Views
from core.messages.chain import MAX_CALLS


def sure_calls(chain: Chain, input: Any) -> dict[str, int]:
    """By step. One with an `if` may make no call, so it is left out."""
    return {step.id: len(items) for step, items in _sure_steps(chain, input) if len(items) <= MAX_ITEMS}


def check_total(counts: Iterable[int]) -> None:
    if (calls := sum(counts)) > MAX_CALLS:
        raise InvalidChain(f"A chain may make at most {MAX_CALLS} calls, and this one would make {calls}.")


def check_counts(chain: Chain, input: Any, configured: Mapping[str, Chain]) -> None:
    """Raises `InvalidChain`.

    A chain that is a step has limits of its own. It is looked into one level deep, as more would multiply the work.
    """
    steps = _sure_steps(chain, input)
    for step, items in steps:
        # A step that is alone fails by itself before anything is sent.
        if len(items) > MAX_ITEMS and step.on_error == "fail" and len(chain.steps) > 1:
            raise InvalidChain(f"Step {step.id}: `for_each` takes at most {MAX_ITEMS} items, and got {len(items)}.")
    check_total(len(items) for _, items in steps if len(items) <= MAX_ITEMS)
    for step, items in steps:
        if step.tool in configured and step.on_error == "fail":
            _check_inner(step, configured[step.tool], items, input)


def _sure_steps(chain: Chain, input: Any) -> list[tuple[Step, list[Any]]]:
    return [(step, _known_items(step, Scope(input, {}))) for step in chain.steps if step.condition is None]


def _known_items(step: Step, scope: Scope) -> list[Any]:
    """One for each call. A list that an earlier step gives counts as empty."""
    template = items_template(step)
    if template is None:
        return [None]
    items = scope.output(template) if isinstance(template, list) or not steps_in(template) else []
    return items if isinstance(items, list) else []


def _check_inner(step: Step, inner: Chain, items: list[Any], input: Any) -> None:
    # What it takes from earlier steps is not known yet, and so stands as missing.
    for item in items:
        arguments = Scope(input, {}, Views.plain(item)).output(step.arguments)
        try:
            check_counts(inner, arguments, {})
        except InvalidChain as refusal:
            raise InvalidChain(f"Step {step.id}: {refusal.message}") from None
