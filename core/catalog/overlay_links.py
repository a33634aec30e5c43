"""Lays overlays over the tools that they match, in order of file name and position."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from core.catalog.acts import settled
from core.catalog.argument_overlays import ArgumentChanges
from core.catalog.linking import Linker
from core.catalog.majors import major_of, split_major
from core.catalog.overlays import Overlaid, Overlay
from core.catalog.places import Place
from core.catalog.problems import suggestion
from core.catalog.schema_edits import Schema
from core.catalog.tools import Tool
from core.policy.patterns import matcher


@dataclass(eq=False)
class _Layer:
    overlay: Overlay
    place: Place
    label: str
    # Whether its names have matched a tool, whether its condition has too, and the arguments of those tools.
    named: bool = False
    matched: bool = False
    arguments: set[str] = field(default_factory=set)


def _for_any_chain(keys: dict[str, Any]) -> dict[str, Any]:
    """A chain takes no cache or fallback, and its steps decide whether it is a read."""
    return {
        key: value
        for key, value in keys.items()
        if key not in ("cache", "fallback") and (key, value) != ("idempotency", "query_safe")
    }


class Overlayer:
    def __init__(self, linker: Linker) -> None:
        self._linker, self._findings = linker, linker.findings
        declared = linker.declared["overlays"].values()
        self._layers = [_Layer(overlay, place, str(place)) for _, overlay, place in declared]
        self._faulty: set[Place] = set()
        self._over: defaultdict[str, list[_Layer]] = defaultdict(list)
        # A name covers every version of its tool, or a pin would be a way round an overlay.
        versions: defaultdict[str, set[str]] = defaultdict(set)
        for name in linker.tools if self._layers else ():
            versions[name].add(name)
            versions[split_major(name)[0]].add(name)
        parts = [team.value.prefix for team in linker.declared["teams"].values()]
        for layer in self._layers:
            patterns = layer.overlay.apply_to
            # Thousands of overlays that each name one tool must not each look at every tool.
            named = filter(matcher(patterns), versions) if any("*" in it for it in patterns) else patterns
            # Applying checks a team's patterns, but an admin may declare a tool under the team's names afterwards.
            part = next((it for it in parts if layer.place.file.name.startswith(it)), "")
            for name in {version for it in named for version in versions.get(it, ())}:
                if linker.declared["tools"][name].place.file.name.startswith(part):
                    self._over[name].append(layer)

    def apply_to_routed(self) -> None:
        for name in self._over:
            if name not in self._linker.declared["chains"]:
                self.apply(name, settled)

    def apply(self, name: str, settle: Callable[[Tool], Tool]) -> None:
        """`settle` adds to a tool what follows from its keys."""
        linker = self._linker
        tool, layers, replaced = linker.tools[name], [], []
        for layer in self._over.get(name, ()):
            layer.named = True
            if overlay := self._part_for(layer, tool, settle):
                layers.append((layer, overlay))
                replaced += [tool.input_schema] if "input_schema" in overlay.keys else []
                tool = tool.model_copy(update=overlay.keys)
                linker.key_places |= {(name, key): layer.place for key in overlay.keys}
        linker.tools[name] = settle(tool)
        if layers:
            self._check_keys(tool)
            self._apply_rest(name, layers, replaced)

    def _part_for(self, layer: _Layer, tool: Tool, settle: Callable[[Tool], Tool]) -> Overlay | None:
        """As much of the overlay as applies to this tool."""
        overlay, name = layer.overlay, tool.name
        if name in self._linker.declared["chains"] and not {name, split_major(name)[0]} & set(overlay.apply_to):
            overlay = overlay.model_copy(update={"keys": _for_any_chain(overlay.keys)})
        if overlay.condition is None:
            return overlay
        holds = self._holds(layer, settle(tool))
        if not any(holds):
            return None
        if all(holds):
            return overlay
        # Any leg may serve a call.
        part = overlay.restrictions(tool.permissions)
        if (part.keys.keys(), part.arguments, part.hidden) != (overlay.keys.keys(), overlay.arguments, overlay.hidden):
            message = f"if: it holds for only some routes of '{name}', so only what restricts that tool is applied"
            self._findings.warn(layer.place.at("if"), message)
        return part

    def _holds(self, layer: _Layer, tool: Tool) -> list[bool]:
        """For each way in which the tool's legs differ."""
        # Imported here because the parser is slow to load, and many catalogs have no condition.
        from core.policy.conditions import any_of, compile_condition
        from core.policy.facts import tool_facts

        condition = compile_condition(layer.overlay.condition or "")
        verdicts = [condition.evaluate(tool_facts(tool, act)) for act in tool.acts]
        if (verdict := any_of(verdicts)).holds is None:
            self._error(layer.place.at("if"), f"if: it cannot be evaluated for '{tool.name}': {verdict.reason}")
        return [bool(it.holds) for it in verdicts]

    def _check_keys(self, tool: Tool) -> None:
        linker, name = self._linker, tool.name
        if split_major(name)[1] not in (None, major_of(tool.version)):
            self._error(linker.place_of(name, "version"), f"version: should be the one that '{name}' ends with")
        if tool.state != "retired" and name in linker.routes and not linker.routes[name].legs:
            self._error(linker.place_of(name, "state"), f"state: nothing serves '{name}', so it must stay retired")
        if (name, "input_schema") in linker.key_places:
            linker.relink(name)

    def _apply_rest(self, name: str, layers: list[tuple[_Layer, Overlay]], replaced: list[Schema]) -> None:
        linker = self._linker
        changes = ArgumentChanges(linker.tools[name], linker.operations.get(name, ()), replaced)
        overlaid, hidden = [], False
        for layer, overlay in layers:
            layer.matched = True
            layer.arguments |= changes.names if layer.overlay.arguments else set()
            arguments = changes.add(overlay.arguments, layer.place.at("arguments"))
            hidden = hidden if overlay.hidden is None else overlay.hidden
            if arguments or overlay.keys or overlay.hidden is not None:
                overlaid.append(Overlaid(place=layer.label, overlay=overlay, arguments=arguments))
        if overlaid:
            linker.overlaid[name] = tuple(overlaid)
        if hidden:
            linker.hidden.add(name)
            return
        for fault in changes.faults():
            self._error(*fault)
        linker.tools[name] = changes.result()

    def _error(self, place: Place, message: str) -> None:
        """Once for a place, however many tools a pattern brings there."""
        if place not in self._faulty:
            self._faulty.add(place)
            self._findings.error(place, message)

    def warn_of_unused(self) -> None:
        """Names that match nothing are reported with those of policies."""
        for layer in self._layers:
            overlay, place = layer.overlay, layer.place
            if not layer.matched and (layer.named or overlay.apply_to in ((), ("*",))):
                self._findings.warn(place.at("if"), "this overlay matches no tool")
            for name in overlay.arguments if layer.matched else ():
                if name not in layer.arguments:
                    message = f"arguments: no tool that this overlay matches has the argument '{name}'"
                    self._findings.warn(place.at("arguments", name), message + suggestion(name, layer.arguments))
