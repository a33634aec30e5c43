"""How many calls a chain is sure to make, as far as that is known before they are made."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from core.base.errors import InvalidArguments, InvalidChain
from core.catalog.chains import MAX_ITEMS, Chain, Step
from core.chains.expressions import steps_in
from core.chains.graph import items_template
from core.chains.scope import Scope, Views
from core.messages.chain import MAX_CALLS

# Chains within chains multiply. Those past this many are counted when their turn comes.
_MOST_CHAINS = 1000


class _Inner(NamedTuple):
    """A chain that a step is sure to call."""

    where: str
    step: Step
    scope: Scope
    # Its input owes nothing to an earlier step.
    input_is_known: bool


def check_counts(chain: Chain, input: Any, configured: Mapping[str, Chain]) -> None:
    """Raises `InvalidChain`. A chain that is a step has limits of its own."""
    waiting = deque(_check_one("", chain, input, configured))
    for _ in range(_MOST_CHAINS):
        if not waiting:
            return
        where, step, scope, input_is_known = waiting.popleft()
        inner = configured[step.tool]
        if input_is_known:
            waiting += _check_one(where, inner, scope.output(step.arguments), configured)
        else:
            plain = inner.model_copy(update={"steps": tuple(it for it in inner.steps if it.condition is None)})
            waiting += (it._replace(input_is_known=False) for it in _check_one(where, plain, None, configured))


def _check_one(where: str, chain: Chain, input: Any, configured: Mapping[str, Chain]) -> list[_Inner]:
    """Gives the chains that it is sure to call, and that could be too large."""
    try:
        # A step that is alone fails by itself before anything is sent.
        sure = sure_calls(chain, input, refuse_long_lists=bool(where) or len(chain.steps) > 1)
        check_total(chain, sure, {})
    except InvalidChain as refusal:
        raise InvalidChain(f"{where}{refusal.message}") from None
    found = []
    for step in chain.steps:
        if step.on_error == "fail" and step.tool in configured and may_be_too_large(configured[step.tool], configured):
            known = not steps_in([step.arguments, items_template(step)])
            found += [_Inner(f"{where}Step {step.id}: ", step, scope, known) for scope in sure[step.id]]
    return found


def may_be_too_large(chain: Chain, configured: Mapping[str, Chain]) -> bool:
    return any(step.for_each is not None or step.tool in configured for step in chain.steps)


def check_total(chain: Chain, sure: Mapping[str, list[Scope]], found: Mapping[str, int]) -> None:
    """`found` has the lengths of the lists that steps have got by now. An `if` may still skip any of their items."""
    calls = sum(
        found[step.id] if step.id in found and not step.condition_reads_item else len(sure[step.id])
        for step in chain.steps
    )
    if calls > MAX_CALLS:
        raise InvalidChain(f"A chain may make at most {MAX_CALLS} calls, and this one would make {calls}.")


def sure_calls(chain: Chain, input: Any, *, refuse_long_lists: bool = False) -> dict[str, list[Scope]]:
    """By step, the scope of each call that it will make whatever earlier steps return."""
    return {step.id: _sure_calls(step, Scope(input, {}), refuse_long_lists) for step in chain.steps}


def _sure_calls(step: Step, scope: Scope, refuse_long_lists: bool) -> list[Scope]:
    template, by_item = items_template(step), step.condition_reads_item
    if not by_item and not _surely_holds(step, scope):
        return []
    if template is None:
        return [] if by_item else [scope]
    if steps_in(template) and (by_item or not isinstance(template, list)):
        return []
    if not isinstance(items := scope.output(template), list):
        return []
    if len(items) > MAX_ITEMS:
        if refuse_long_lists and step.on_error == "fail":
            raise InvalidChain(f"Step {step.id}: `for_each` takes at most {MAX_ITEMS} items, and got {len(items)}.")
        return []
    scopes = (Scope(scope.input, {}, Views.plain(item)) for item in items)
    return [own for own in scopes if not by_item or _surely_holds(step, own)]


def _surely_holds(step: Step, scope: Scope) -> bool:
    try:
        return step.condition is None or ("steps" not in step.condition and scope.holds(step.condition))
    except InvalidArguments:
        return False
