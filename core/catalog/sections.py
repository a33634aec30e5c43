"""The top-level keys of a configuration file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, RootModel

from core.catalog.building import build, unknown_key
from core.catalog.documents import Unreadable, as_flag, parse
from core.catalog.entries import TOOL_KEYS, Draft, read_chain, read_overlay, read_script, read_target, read_tool
from core.catalog.places import File, Place
from core.catalog.policies import Policy, Summarizer, Webhook
from core.catalog.problems import Problem
from core.catalog.schedules import Schedule
from core.catalog.selection import Selection
from core.catalog.teams import Team

Reader = Callable[[Any, Place, Draft], None]


@dataclass(frozen=True)
class Setting:
    """A section that goes, as it is, into the `Catalog` field of the same name."""

    model: type[BaseModel]
    # A list of entries with distinct names, which many files may add to; otherwise one mapping in one file.
    many: bool = False


SETTINGS: dict[str, Setting] = {
    "policies": Setting(Policy, many=True),
    "notifications": Setting(Webhook, many=True),
    "schedules": Setting(Schedule, many=True),
    "summarizer": Setting(Summarizer),
    "teams": Setting(Team, many=True),
}


def read_file(file: File, earlier: Draft | None = None) -> Draft:
    """`earlier` is what the same file gave before an edit."""
    draft = Draft(reusable=earlier.sound if earlier else {})
    try:
        documents = parse(file.text, is_json=file.name.lower().endswith(".json"))
    except Unreadable as error:
        draft.errors.append(Problem(file=file.name, line=error.line, message=error.message))
        draft.declare("unreadable", file.name, None, Place(file))
        return draft
    for index, document in enumerate(documents):
        place = Place(file, (index,))
        if isinstance(document, list):
            _each(read_tool)(document, place, draft)
        elif isinstance(document, dict):
            _read_document(document, place, draft)
        elif document is not None:
            draft.error(place, "expected keys such as 'tools:' or 'capability:', each with a space after its colon")
    draft.reusable = {}
    return draft


def _read_document(document: dict[str, Any], place: Place, draft: Draft) -> None:
    if "openapi" in document or "swagger" in document:
        draft.error(
            place, "this is an OpenAPI document: keep it outside the folder and run `agent-reach import openapi`"
        )
        return
    rest = {}
    for key, value in document.items():
        if key in SECTIONS:
            if value is not None:
                SECTIONS[key](value, place.at(key), draft)
        # `x-` keys are room for YAML anchors.
        elif not key.startswith("x-"):
            rest[key] = value
    if "capability" in rest or ("name" in rest and len(rest) > 1):
        read_tool(rest, place, draft)
        return
    strays = [key for key in rest if key not in {*TOOL_KEYS, "routes", "strategy", "operation"}]
    for key in strays:
        draft.error(place.at(key), unknown_key(key, [*SECTIONS, "capability"]))
    if rest and not strays:
        draft.error(place, "the key 'capability' is missing: it names the tool that this document is about")


def _entries(value: Any, place: Place, draft: Draft) -> Iterator[tuple[dict[str, Any], Place]]:
    """A list of entries, or a mapping from names to entries."""
    if isinstance(value, dict) and all(isinstance(entry, dict) for entry in value.values()):
        yield from (({"name": name, **entry}, place.at(name)) for name, entry in value.items())
    elif isinstance(value, list):
        for index, entry in enumerate(value):
            if isinstance(entry, dict):
                yield entry, place.at(index)
            elif entry is not None:
                draft.error(place.at(index), "an entry should be a mapping of keys, such as {name: …}")
    else:
        draft.error(place, f"{place.path[-1]}: should be a list, with '- ' before each entry")


def _each(read: Reader) -> Reader:
    def read_all(value: Any, place: Place, draft: Draft) -> None:
        for entry, at in _entries(value, place, draft):
            read(entry, at, draft)

    return read_all


def _setting(section: str, setting: Setting) -> Reader:
    def read(entry: Any, place: Place, draft: Draft) -> None:
        if value := build(setting.model, entry, place, draft):
            draft.declare(section, getattr(value, "name", section), value, place)

    return _each(read) if setting.many else read


class _Roles(RootModel[dict[str, tuple[str, ...]]]):
    pass


def _read_roles(value: Any, place: Place, draft: Draft) -> None:
    if isinstance(value, dict):
        value = {role: permissions or [] for role, permissions in value.items()}
    if roles := build(_Roles, value, place, draft):
        for role, permissions in roles.root.items():
            draft.declare("roles", role, permissions, place.at(role))


def _read_routing(value: Any, place: Place, draft: Draft) -> None:
    """Rules may come from many files. Each other key is set in one."""
    if isinstance(value, dict) and isinstance(value.get("rules"), list):
        value = {**value, "rules": [_with_flags(rule) for rule in value["rules"]]}
    if selection := build(Selection, value, place, draft):
        for key in selection.model_fields_set - {"rules"}:
            draft.declare("routing", key, getattr(selection, key), place.at(key))
        for index, rule in enumerate(selection.rules):
            draft.declare("rules", f"{place.file.name}{place.path}{index}", rule, place.at("rules", index))


def _with_flags(rule: Any) -> Any:
    """`deny: yes` does not name a tool."""
    if not isinstance(rule, dict):
        return rule
    return rule | {key: flag for key in ("allow", "deny") if (flag := as_flag(rule.get(key))) is not None}


SECTIONS: dict[str, Reader] = {
    "tools": _each(read_tool),
    "capabilities": _each(read_tool),
    "targets": _each(read_target),
    "chains": _each(read_chain),
    "scripts": _each(read_script),
    "overlays": _each(read_overlay),
    "roles": _read_roles,
    "routing": _read_routing,
    **{section: _setting(section, setting) for section, setting in SETTINGS.items()},
}
