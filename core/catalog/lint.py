"""What is unwise in a configuration that loads: poor descriptions, and destructive tools that nothing guards."""

import re
from collections.abc import Iterable, Iterator

from core.catalog.catalog import Catalog
from core.catalog.compile import Report
from core.catalog.policies import Policy, Rule
from core.catalog.problems import Problem
from core.catalog.tools import Tool
from core.policy.patterns import matcher

_CJK = re.compile(r"[\u3400-\u9fff]")
_CUES = {
    "input": re.compile(
        r"(?i)\b(needs?|requir\w+|takes?|given|accepts?|expects?|inputs?|provide|pass|specif\w+|by|from|using"
        r"|parameters?|arguments?)\b|需要|需提供|输入|传入|参数|根据|按|通过|提供|给定|指定|必填"
    ),
    "result": re.compile(
        r"(?i)\b(return\w*|gives?|answers?|outputs?|results?|responds?|yields?|produces?|reports?)\b|返回|输出|结果|得到|给出"
    ),
    "scenario": re.compile(
        r"(?i)(^|[.;:!,(]\s*)(for|to)\b|\b(when|whenever|useful|use[ds]? (it|this|for|to|in|if|by|after|before)"
        r"|suit\w+|scenarios?|ideal|intended|meant|in case|helps?)\b"
        r"|用于|适用|适合|场景|用来|时使用|时调用|时用|当.{1,60}时"
    ),
}
_ADVICE = {
    "purpose": "purpose (what it does)",
    "input": "input ('Needs …', '需要…')",
    "result": "result ('Returns …', '返回…')",
    "scenario": "scenario ('For …', '用于…')",
}


def lint(report: Report) -> list[Problem]:
    """Advice on descriptions. They are all that discovery and a model have to go on."""
    tools = report.catalog.tools.values() if report.catalog else ()
    offered = (tool for tool in tools if tool.state != "retired" and tool.kind == "tool")
    return [problem for tool in offered for problem in _lint_tool(tool, report)]


def guard_warnings(report: Report) -> list[Problem]:
    fix = "add one with `if: tool.destructive` and `requires_approval: true`"
    names = unguarded(report.catalog) if report.catalog else ()
    return [report.places[it].problem(f"'{it}' is destructive, and no policy guards it; {fix}") for it in names]


def unguarded(catalog: Catalog, tools: Iterable[Tool] | None = None) -> list[str]:
    """Those of `tools`, by default the destructive ones, that no policy puts before an approver and no rule denies.

    A policy that names a tool and says `requires_approval: false` is a decision too, and so is a permission that
    reading from the same target does not need.
    """
    guards: list[tuple[Policy | Rule, tuple[str, ...]]] = [(it, it.deny) for it in catalog.routing.rules]
    guards += [(it, it.apply_to) for it in catalog.policies if "requires_approval" in it.model_fields_set]
    if tools is None:
        tools = (tool for tool in catalog.tools.values() if tool.destructive)
    to_read: dict[str, set[str]] = {}
    for read in (tool for tool in catalog.tools.values() if tool.read_only and tool.kind == "tool"):
        for target in _targets(catalog, read):
            to_read.setdefault(target, set()).update(read.permissions)
    return [
        tool.name
        for tool in tools
        if tool.state != "retired"
        and not any(_guards(*guard, tool) for guard in guards)
        and not any(it in to_read and not to_read[it].issuperset(tool.permissions) for it in _targets(catalog, tool))
    ]


def _targets(catalog: Catalog, tool: Tool) -> list[str]:
    return [leg.target.name for leg in catalog.routes[tool.name].legs] if tool.name in catalog.routes else []


def _guards(guard: Policy | Rule, patterns: tuple[str, ...], tool: Tool) -> bool:
    if not matcher(patterns)(tool.name):
        return False
    holds: bool | None = True
    is_aimed = tool.name in patterns
    if guard.condition is not None:
        # Imported here because the parser is slow to load, and many catalogs have no condition.
        from core.policy.conditions import any_of, compile_condition
        from core.policy.facts import tool_facts

        condition = compile_condition(guard.condition)
        holds = any_of(condition.evaluate(tool_facts(tool, act)) for act in tool.acts).holds
        is_aimed |= "tool" in condition.roots
    # One that stops only some calls, such as those with a high `user.risk`, may not have been meant for deletions.
    stops_all = holds is True and (isinstance(guard, Rule) or guard.requires_approval)
    return stops_all or (is_aimed and holds is not False)


def missing_parts(tool: Tool) -> list[str]:
    text = tool.description
    words = len(_CJK.findall(text)) / 2 + len(re.findall(r"[^\W\d_\u3400-\u9fff]+", text))
    missing = ["purpose"] if words < 3 else []
    missing += [part for part, cue in _CUES.items() if not cue.search(text)]
    # A tool without arguments has no input to describe, and example tasks are a scenario.
    excused = {"input": not tool.input_schema.get("properties"), "scenario": bool(tool.examples)}
    return [part for part in missing if not excused.get(part)]


def _lint_tool(tool: Tool, report: Report) -> Iterator[Problem]:
    place = report.places[tool.name]
    if missing := missing_parts(tool):
        parts = ", ".join(_ADVICE[part] for part in missing)
        problem = place.at("description").problem(f"the description of '{tool.name}' lacks its {parts}")
        yield problem.model_copy(update={"kind": "descriptions that lack a purpose, input, result or scenario"})
    fields = tool.input_schema.get("properties", {})
    bare = [
        name for name, it in fields.items() if isinstance(it, dict) and not it.get("description") and "$ref" not in it
    ]
    if bare:
        listed = ", ".join(f"'{name}'" for name in bare)
        subject = f"field {listed} of '{tool.name}' has" if len(bare) == 1 else f"fields {listed} of '{tool.name}' have"
        problem = place.at("input_schema").problem(f"the {subject} no description")
        yield problem.model_copy(update={"kind": "tools with arguments that have no description"})
