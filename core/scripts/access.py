"""Which policies and rules meet a script that an agent submits, and which masks hold for its code."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from core.auth.identity import Subject
from core.catalog.acts import CHAIN
from core.catalog.catalog import Catalog
from core.catalog.scripts import INLINE_SCRIPT
from core.catalog.tools import MAX_BUDGET_MS, Tool
from core.messages.policy import Mask
from core.policy.access import Applied, authorize, policies_for
from core.policy.masking import Masker

TOOL = Tool(name=INLINE_SCRIPT, approval_summary="Run a script.", budget_ms=MAX_BUDGET_MS, acts=(CHAIN,))
_naming: WeakKeyDictionary[Catalog, Catalog] = WeakKeyDictionary()


def govern(catalog: Catalog, subject: Subject, arguments: dict[str, Any]) -> Applied:
    """Raises `Forbidden`. Only its very name counts: what is meant for `*` meets each of its calls already."""
    if catalog not in _naming:
        rules = tuple(
            rule if INLINE_SCRIPT in rule.deny else rule.model_copy(update={"deny": ()})
            for rule in catalog.routing.rules
        )
        _naming[catalog] = replace(
            catalog,
            policies=tuple(policy for policy in catalog.policies if INLINE_SCRIPT in policy.apply_to),
            routing=catalog.routing.model_copy(update={"rules": rules}),
        )
    authorize(_naming[catalog], subject, TOOL, arguments)
    return policies_for(_naming[catalog], subject, TOOL, arguments)


def masked_code(code: str, masks: Iterable[Mask], *known: Any) -> str:
    """Line by line, so that each keeps its number. What is masked in `known` is masked in the code too."""
    masker = Masker(masks)
    for value in (*known, code):
        masker.learn(value)
    masker.learn_lookalikes(code)
    return "\n".join(masker.apply(code.split("\n")))
