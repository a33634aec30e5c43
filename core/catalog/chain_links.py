"""Joins chains and schedules to the tools that they call."""

from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeVar

from core.base.errors import InvalidArguments, InvalidChain
from core.catalog.chains import Chain, Compensation, Step
from core.catalog.linking import Linker
from core.catalog.places import Place
from core.catalog.schedules import Schedule
from core.catalog.schemas import typed, validate_arguments

Calling = TypeVar("Calling", Step, Compensation, Schedule)


def link_chains(linker: Linker) -> None:
    declared = {name: it for name, it in linker.declared["chains"].items() if it.value and name in linker.tools}
    for name, (_, chain, place) in declared.items():
        linker.chains[name] = _linked(linker, chain, place)
        for key in ("cache", "fallback"):
            if getattr(linker.tools[name], key):
                linker.findings.error(place.at(key), f"a chain takes no '{key}'; give it to the tools of its steps")
    calls = {name: sorted(tools_of(chain)) for name, chain in linker.chains.items()}
    try:
        inner_first = [name for name in TopologicalSorter(calls).static_order() if name in calls]
    except CycleError as error:
        circle = error.args[1][::-1]
        linker.findings.error(declared[circle[0]].place, f"chains call each other in a circle: {' -> '.join(circle)}")
        return
    for name in inner_first:
        _inherit(linker, name, calls[name], declared[name].place)


def link_schedules(linker: Linker) -> None:
    schedules = linker.declared["schedules"]
    for name, entry in schedules.items():
        schedule = _with_typed_arguments(linker, entry.value, entry.place, "this schedule")
        schedules[name] = entry._replace(value=schedule)
        if tool := linker.tools.get(schedule.tool):
            try:
                validate_arguments(tool, schedule.arguments)
            except InvalidArguments as error:
                linker.findings.error(entry.place.at("arguments"), error.message)


def _linked(linker: Linker, chain: Chain, place: Place) -> Chain:
    # Imported here because networkx is slow to load, and most catalogs have no chain.
    from core.chains.graph import check_chain

    steps = []
    for index, step in enumerate(chain.steps):
        at = place.at("steps", index)
        undo = step.compensate and _with_typed_arguments(linker, step.compensate, at.at("compensate"), "this step")
        steps.append(_with_typed_arguments(linker, step, at, "this step").model_copy(update={"compensate": undo}))
    chain = chain.model_copy(update={"steps": tuple(steps)})
    try:
        check_chain(chain)
    except InvalidChain as error:
        linker.findings.error(place.at("steps"), error.message)
    return chain


def _with_typed_arguments(linker: Linker, call: Calling, place: Place, who: str) -> Calling:
    linker.require("tools", call.tool, place.at("tool"), f"{who} calls the tool")
    tool = linker.tools.get(call.tool)
    return call.model_copy(update={"arguments": typed(call.arguments, tool.input_schema if tool else None)})


def _inherit(linker: Linker, name: str, called: list[str], place: Place) -> None:
    """A chain needs every permission that its steps need, and is a read only if they all are."""
    chain = linker.tools[name]
    tools = [linker.tools[tool] for tool in called if tool in linker.tools]
    write = next((tool.name for tool in tools if not tool.is_read), None)
    update: dict[str, Any] = {
        "permissions": tuple(dict.fromkeys(needed for tool in (chain, *tools) for needed in tool.permissions))
    }
    if write and chain.is_read:
        linker.findings.error(place.at("idempotency"), f"the chain '{name}' cannot be query_safe: it calls '{write}'")
    elif not write and "idempotency" not in chain.model_fields_set:
        update["idempotency"] = "query_safe"
    linker.tools[name] = chain.model_copy(update=update)


def tools_of(chain: Chain | None) -> set[str]:
    return {part.tool for step in chain.steps for part in step.calls} if chain else set()
