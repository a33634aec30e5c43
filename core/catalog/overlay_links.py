"""Lays overlays over the tools that they match, in order of file name and position."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from core.catalog.acts import settled
from core.catalog.argument_overlays import ArgumentChanges
from core.catalog.linking import Linker
from core.catalog.majors import major_of, split_major
from core.catalog.overlays import Overlaid, Overlay
from core.catalog.places import Place
from core.catalog.problems import suggestion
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
        tool, layers = linker.tools[name], []
        for layer in self._over.get(name, ()):
            layer.named = True
            if layer.overlay.condition is None or self._holds(layer, settle(tool)):
                layers.append(layer)
                tool = tool.model_copy(update=layer.overlay.keys)
                linker.key_places |= {(name, key): layer.place for key in layer.overlay.keys}
        linker.tools[name] = settle(tool)
        if layers:
            self._check_keys(tool)
            self._apply_rest(name, layers)

    def _holds(self, layer: _Layer, tool: Tool) -> bool:
        # Imported here because the parser is slow to load, and many catalogs have no condition.
        from core.policy.facts import judge_tool

        verdict = judge_tool(layer.overlay.condition or "", tool)
        if verdict.holds is None:
            self._error(layer.place.at("if"), f"if: it cannot be evaluated for '{tool.name}': {verdict.reason}")
        return bool(verdict.holds)

    def _check_keys(self, tool: Tool) -> None:
        linker, name = self._linker, tool.name
        if split_major(name)[1] not in (None, major_of(tool.version)):
            self._error(linker.place_of(name, "version"), f"version: should be the one that '{name}' ends with")
        if tool.state != "retired" and name in linker.routes and not linker.routes[name].legs:
            self._error(linker.place_of(name, "state"), f"state: nothing serves '{name}', so it must stay retired")
        if (name, "input_schema") in linker.key_places:
            linker.relink(name)

    def _apply_rest(self, name: str, layers: list[_Layer]) -> None:
        linker = self._linker
        changes = ArgumentChanges(linker.tools[name], linker.operations.get(name, ()))
        overlaid, hidden = [], False
        for layer in layers:
            overlay, layer.matched = layer.overlay, True
            layer.arguments |= changes.names if overlay.arguments else set()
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
