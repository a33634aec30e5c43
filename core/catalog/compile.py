"""A bundle to a catalog, or to everything that is wrong with it. It touches no disk."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from core.base.interpreter import uncollected
from core.catalog.bundle import Bundle, Sources, holds_tasks, plain_text, read_bundle
from core.catalog.catalog import Catalog
from core.catalog.chain_links import link_chains, link_schedules
from core.catalog.crosschecks import check_references, check_variables, scan_text
from core.catalog.entries import Declared, Draft
from core.catalog.linking import Declarations, Linker
from core.catalog.majors import covering, split_major
from core.catalog.offering_links import link_offerings
from core.catalog.overlay_links import Overlayer
from core.catalog.places import File, Findings, Place
from core.catalog.problems import BrokenConfiguration, Problem
from core.catalog.sections import SETTINGS, read_file
from core.catalog.selection import Selection
from core.catalog.tools import Tool

__all__ = ["Problem", "Report", "compile_bundle", "load_catalog"]

# The keys that name tools.
_PATTERNS = {"policies": ("apply_to",), "rules": ("allow", "deny")}


@dataclass(frozen=True)
class Report:
    catalog: Catalog | None
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
    # Where each tool is declared.
    places: Mapping[str, Place] = field(default_factory=dict, repr=False)
    # Every entry as its file gave it, by section and name.
    declared: Mapping[str, Mapping[str, Declared]] = field(default_factory=dict, repr=False)

    def require(self) -> Catalog:
        if self.catalog is None:
            raise BrokenConfiguration(self.errors)
        return self.catalog


class _Read(NamedTuple):
    text: str
    draft: Draft
    variables: dict[str, Place]


# The files of the latest bundle, so that an edit costs one file's parsing. Replaced whole: threads share it.
_latest: dict[str, _Read] = {}


def load_catalog(path: Path | str) -> Catalog:
    """Compile a folder or a file. Raises `InvalidConfiguration`."""
    return compile_bundle(read_bundle(Sources(config=Path(path)))).require()


def compile_bundle(bundle: Bundle, stored: Collection[str] = ()) -> Report:
    """`stored` names the files that were published as they are, perhaps by a release that checked less."""
    with uncollected():
        return _compile(bundle, stored)


def _compile(bundle: Bundle, stored: Collection[str]) -> Report:
    global _latest
    _latest = files = {name: _read(name, text) for name, text in sorted(bundle.files.items()) if not holds_tasks(name)}
    findings = Findings(errors=list(bundle.problems))
    declared = _gather((file.draft for file in files.values()), findings)
    for name, file in files.items():
        (findings.warnings if name in stored else findings.errors).extend(file.draft.new_errors)
    linker = Linker(declared, findings, complete=not bundle.problems and not declared["unreadable"])
    linker.link(bundle.adapters)
    overlayer = Overlayer(linker)
    overlayer.apply_to_routed()
    link_chains(linker, overlayer)
    overlayer.warn_of_unused()
    linker.finish()
    link_offerings(linker)
    link_schedules(linker)
    check_references(linker)
    check_variables({name: at for file in reversed(files.values()) for name, at in file.variables.items()}, findings)
    return Report(
        catalog=None if findings.errors else _catalog(bundle.version, linker),
        errors=_in_order(findings.errors),
        warnings=_in_order(findings.warnings),
        places={name: tool.place for name, tool in declared["tools"].items()},
        declared=declared,
    )


def _read(name: str, text: str) -> _Read:
    if (earlier := _latest.get(name)) and earlier.text == text:
        return earlier
    draft = read_file(File(name, plain_text(text)), earlier.draft if earlier else None)
    return _Read(text, draft, scan_text(draft))


def _gather(drafts: Iterable[Draft], findings: Findings) -> Declarations:
    declared: Declarations = defaultdict(dict)
    twice: set[Place] = set()
    for draft in drafts:
        findings.errors += draft.errors
        findings.warnings += draft.warnings
        for section, entries in draft.declared.items():
            for entry in entries:
                first = declared[section].setdefault(entry.name, entry)
                # A compact entry repeats its tool, route and target at once.
                if first is not entry and entry.place not in twice:
                    twice.add(entry.place)
                    message = f"{section}: '{entry.name}' is declared twice; first at {first.place}"
                    if (
                        section == "tools"
                        and entry.value
                        and first.value
                        and entry.value.version != first.value.version
                    ):
                        message += f". To serve two major versions, name one like '{entry.name}@2'"
                    findings.error(entry.place, message)
    return declared


def _catalog(version: str, linker: Linker) -> Catalog:
    suffixed = [name for name in linker.tools if split_major(name)[1] is not None]

    def values(section: str) -> dict[str, Any]:
        found = {name: entry.value for name, entry in linker.declared[section].items()}
        for key in _PATTERNS.get(section, ()) if suffixed else ():
            found = {
                name: value.model_copy(update={key: covering(getattr(value, key), suffixed)})
                for name, value in found.items()
            }
        return found

    def shown(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {name: entry for name, entry in entries.items() if name not in linker.hidden}

    settings: dict[str, Any] = {
        section: tuple(values(section).values()) if setting.many else next(iter(values(section).values()))
        for section, setting in SETTINGS.items()
        if values(section)
    }
    return Catalog(
        version=version,
        tools={name: _without_links_to(linker.hidden, tool) for name, tool in shown(linker.tools).items()},
        routes=shown(linker.routes),
        chains=shown(linker.chains),
        overlays=tuple(values("overlays").values()),
        overlaid=linker.overlaid,
        hidden={name: linker.tools[name] for name in linker.hidden},
        targets=linker.targets,
        roles=values("roles"),
        routing=Selection(**values("routing"), rules=tuple(values("rules").values())),
        **settings,
    )


def _without_links_to(hidden: Collection[str], tool: Tool) -> Tool:
    gone = [key for key in ("fallback", "successor") if getattr(tool, key) in hidden]
    return tool.model_copy(update=dict.fromkeys(gone)) if gone else tool


def _in_order(problems: list[Problem]) -> tuple[Problem, ...]:
    return tuple(sorted(dict.fromkeys(problems), key=lambda problem: (problem.file, problem.line or 0)))
