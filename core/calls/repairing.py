"""A call as admission takes it: with its arguments repaired, and what was masked in them still masked."""

import asyncio
from typing import Any

from core.base.errors import InvalidArguments
from core.calls.named_files import spelt_as_handles
from core.catalog.catalog import Catalog
from core.catalog.chains import Chain, Compensation, Step
from core.catalog.repair import Allowance, Repaired, Slip, Unquoted, may_need_repair, repair
from core.chains.withheld import leaves
from core.messages.call import Call
from core.policy.masking import strike
from core.policy.recurrences import as_text

MAX_NAMED = 10


def text_warnings(catalog: Catalog, name: str, arguments: dict[str, Any], inline: Chain | None) -> tuple[str, ...]:
    """For `arguments` that came as text, all in one. Raises `InvalidArguments` if their tool wants no repair."""
    calls = [("", name, arguments)]
    if inline:
        calls += [(f"Step {step.id}: ", part.tool, part.arguments) for step in inline.steps for part in step.calls]
    warnings = []
    for step, tool, given in calls:
        if isinstance(given, Unquoted):
            if tool in catalog.tools and not catalog.tools[tool].repair_arguments:
                raise InvalidArguments(f"{step}arguments: should be an object, not text.")
            warnings.append(f"{step}Repaired: the arguments were text, and were read as an object.")
    return tuple(warnings[:MAX_NAMED])


async def repair_call(catalog: Catalog, call: Call) -> tuple[Call, tuple[str, ...]]:
    """With the warning, if there was something to repair."""
    if (tool := catalog.tools.get(call.tool)) is None:
        return call, ()
    call = spelt_as_handles(tool, call)
    if not may_need_repair(tool, call.arguments):
        return call, ()
    return await asyncio.to_thread(lambda: _with(call, repair(tool, call.arguments)))


async def as_it_will_run(catalog: Catalog, chain: Chain) -> Chain:
    """For telling a resend. The chain that runs is the one that was sent: each step is repaired when it is admitted."""
    allowance = Allowance()

    def slipped(part: Step | Compensation) -> bool:
        return part.tool in catalog.tools and may_need_repair(catalog.tools[part.tool], part.arguments)

    def repaired(part: Step | Compensation) -> Step | Compensation:
        update: dict[str, Any] = {}
        if part.tool in catalog.tools:
            update["arguments"] = repair(catalog.tools[part.tool], part.arguments, allowance).arguments
        if isinstance(part, Step) and part.compensate:
            update["compensate"] = repaired(part.compensate)
        return part.model_copy(update=update)

    if not any(slipped(part) for step in chain.steps for part in step.calls):
        return chain
    return chain.model_copy(update={"steps": await asyncio.to_thread(lambda: tuple(map(repaired, chain.steps)))})


def _with(call: Call, repaired: Repaired) -> tuple[Call, tuple[str, ...]]:
    if not (slips := repaired.slips):
        return call, ()
    update = {
        "arguments": repaired.arguments,
        "shown_arguments": call.shown_arguments and _shown(call.shown_arguments, call.arguments, repaired.arguments),
        "hidden": _hidden(call.hidden, slips),
    }
    more = f"; and {len(slips) - MAX_NAMED} more" if len(slips) > MAX_NAMED else ""
    return call.model_copy(update=update), (f"Repaired: {'; '.join(map(str, slips[:MAX_NAMED]))}{more}.",)


def _shown(shown: Any, sent: Any, repaired: Any) -> Any:
    """Repaired wherever the caller may see what is sent."""
    if shown == sent:
        return repaired
    if isinstance(shown, dict) and isinstance(sent, dict):
        return {name: _shown(shown[name], sent[name], repaired[name]) for name in repaired if name in shown}
    if isinstance(shown, list) and isinstance(sent, list):
        return [_shown(*views) for views in zip(shown, sent, repaired, strict=False)]
    return shown


def _hidden(hidden: tuple[str, ...], slips: tuple[Slip, ...]) -> tuple[str, ...]:
    """With what hidden text was read as, since a target echoes that."""
    secret = [slip for slip in slips if slip.text and strike(slip.text, hidden) != slip.text]
    read = [(slip, leaf) for slip in secret for _, leaf in leaves(slip.value) if not isinstance(leaf, bool | None)]
    hidden = tuple(dict.fromkeys((*hidden, *(as_text(leaf) for _, leaf in read))))
    for slip, leaf in read:
        # A short number is struck from text, but not where it stands as a number.
        if strike(leaf, hidden) == leaf and strike(as_text(leaf), hidden) != as_text(leaf):
            raise InvalidArguments(f"'{slip.path}' is masked text, which would not stay masked as a number.")
    return hidden
