"""Reads the entries that declare tools, routes, targets and chains, each on its own. `linking` joins them."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import Field, field_validator

from core.base.errors import InvalidScript
from core.base.model import Frozen
from core.catalog.building import build, keys_of, unknown_key
from core.catalog.chains import Chain
from core.catalog.documents import as_text
from core.catalog.kinds import UnknownKind, kind_of
from core.catalog.kinds.http import split_endpoint
from core.catalog.kinds.http_wire import HEADER_NAME
from core.catalog.majors import major_of, split_major
from core.catalog.overlays import Overlay
from core.catalog.places import Findings, Place
from core.catalog.problems import Problem
from core.catalog.schemas import BadSchema, check_input_schema, to_json_schema
from core.catalog.scripts import BUDGET_MS, Script, ScriptEntry
from core.catalog.targets import Condition, Target
from core.catalog.tools import Tool
from core.catalog.user_auth import user_auth_faults
from core.policy.patterns import split_path
from core.scripts.code import check_code, named_tools, plain


class LegEntry(Frozen):
    target: str = Field(description="The target's name.")
    operation: dict[str, Any] | None = Field(default=None, description="Replaces the tool's `operation`.")
    weight: float = Field(default=1, ge=0, le=1_000_000, description="Its share of the traffic in its group.")
    conditions: tuple[Condition, ...] = Field(default=(), description="When all hold, this route wins outright.")

    @field_validator("weight", mode="before")
    @classmethod
    def _percent(cls, weight: Any) -> Any:
        return weight.rstrip("% ") if isinstance(weight, str) else weight


class RouteEntry(Frozen):
    operation: dict[str, Any] = Field(default={}, description="What to perform; its keys depend on the target's type.")
    strategy: Literal["fixed", "weighted", "consistent_hash", "failover"] = Field(
        default="weighted", description="How to choose among the routes."
    )
    routes: tuple[LegEntry, ...] = Field(min_length=1, description="The targets. `target: NAME` is short for one.")


class Declared(NamedTuple):
    name: str
    # None when the entry has errors: its name still counts, so that one fault is reported once.
    value: Any
    place: Place


@dataclass
class Draft(Findings):
    """What one file declares, by section."""

    declared: dict[str, list[Declared]] = field(default_factory=dict)
    # What each faultless tool entry declared, by its content, in this version of the file and in the one before.
    sound: dict[str, dict[str, tuple[str, Any]]] = field(default_factory=dict)
    reusable: dict[str, dict[str, tuple[str, Any]]] = field(default_factory=dict)
    # Errors that an earlier release let pass. In a file that is stored already, they are only warnings.
    new_errors: list[Problem] = field(default_factory=list)

    def declare(self, section: str, name: str, value: Any, place: Place) -> None:
        self.declared.setdefault(section, []).append(Declared(name, value, place))


TOOL_KEYS = keys_of(Tool) - {"name"}
TARGET_KEYS = keys_of(Target) - {"name", "options"}
ROUTE_KEYS = keys_of(RouteEntry) | {"target"}
_NAME_KEYS = ("capability", "name")


def read_tool(entry: dict[str, Any], place: Place, draft: Draft) -> None:
    """A compact entry, or either half of the split form."""
    content = repr(entry)
    declared = draft.reusable.get(content)
    own = Draft()
    if declared is None:
        _read_tool(entry, place, own)
        declared = {section: (entries[0].name, entries[0].value) for section, entries in own.declared.items()}
        draft.errors += own.errors
        draft.warnings += own.warnings
    if not own.errors and not own.warnings:
        draft.sound[content] = declared
    for section, (name, value) in declared.items():
        draft.declare(section, name, value, place)


def _read_tool(entry: dict[str, Any], place: Place, draft: Draft) -> None:
    name, rest = _named(entry, place, draft)
    if name is None:
        return
    own = _take(rest, TOOL_KEYS)
    routed = "routes" in rest or "target" in rest
    if own or not routed:
        draft.declare("tools", name, _tool(name, own, place, draft), place)
    if routed:
        _read_route(name, rest, place, draft)
    elif rest.keys() & {"endpoint", "operation", "method", *TARGET_KEYS}:
        _read_compact(name, rest, place, draft)
    elif rest:
        _refuse(rest, {*TOOL_KEYS, *ROUTE_KEYS, *TARGET_KEYS, "endpoint", "method"}, place, draft)
        draft.declare("unsure", name, None, place)


def read_chain(entry: dict[str, Any], place: Place, draft: Draft) -> None:
    name, rest = _named(entry, place, draft)
    if name is not None:
        draft.declare("tools", name, _tool(name, _take(rest, TOOL_KEYS - keys_of(Chain)), place, draft), place)
        draft.declare("chains", name, build(Chain, rest, place, draft, also=TOOL_KEYS), place)


def read_script(entry: dict[str, Any], place: Place, draft: Draft) -> None:
    """It is declared among the chains, so whatever governs a chain governs it."""
    name, rest = _named(entry, place, draft)
    if name is None:
        return
    draft.declare("tools", name, _tool(name, {"budget_ms": BUDGET_MS, **_take(rest, TOOL_KEYS)}, place, draft), place)
    script = None
    if written := build(ScriptEntry, rest, place, draft, also=TOOL_KEYS):
        lines = named_tools(code := plain(written.code))
        try:
            check_code(code)
            script = Script(code=code, tools=tuple(dict.fromkeys((*lines, *written.tools))), lines=lines)
        except InvalidScript as error:
            draft.error(place.at("code"), f"code: {error.message}")
    draft.declare("chains", name, script, place)


def read_target(entry: dict[str, Any], place: Place, draft: Draft) -> None:
    entry = {("url" if key == "endpoint" and "url" not in entry else key): value for key, value in entry.items()}
    target = _target(entry, place, draft)
    if isinstance(name := as_text(entry.get("name")), str):
        draft.declare("targets", name, target, place)


def read_overlay(entry: dict[str, Any], place: Place, draft: Draft) -> None:
    rest = dict(entry)
    for key in _take(rest, frozenset({*_NAME_KEYS, *ROUTE_KEYS, *TARGET_KEYS, "endpoint", "method", "path", "steps"})):
        hint = "; `apply_to` says which tools it changes" if key in _NAME_KEYS else ""
        draft.error(place.at(key), f"{key}: an overlay cannot change a tool's name, target or operation{hint}")
    for key in _take(rest, frozenset(Overlay.model_fields) - keys_of(Overlay)):
        draft.error(place.at(key), unknown_key(key, keys_of(Overlay)))
    tool = _tool("overlay", _take(rest, TOOL_KEYS), place, draft)
    overlay = build(Overlay, rest, place, draft, also=TOOL_KEYS)
    if tool and overlay:
        keys = {key: getattr(tool, key) for key in sorted(tool.model_fields_set - {"name"})}
        draft.declare("overlays", f"{place.file.name}{place.path}", overlay.model_copy(update={"keys": keys}), place)


def _named(entry: dict[str, Any], place: Place, draft: Draft) -> tuple[str | None, dict[str, Any]]:
    rest = dict(entry)
    names = [as_text(rest.pop(key)) for key in _NAME_KEYS if key in rest]
    if not names or not isinstance(names[0], str):
        draft.error(place, "a tool needs a 'name' (or 'capability')")
    elif names[0] != names[-1]:
        draft.error(place.at("name"), "'name' and 'capability' are two spellings of one key; keep one")
    elif not names[0].isprintable() or names[0] != names[0].strip() or "*" in names[0]:
        draft.error(place, "a tool's name cannot hold '*' or control characters, or start or end with a space")
    elif names[0].startswith("(") and names[0].endswith(")"):
        draft.error(place, "names in parentheses are the gateway's own")
    else:
        return names[0], rest
    return None, rest


def _take(entry: dict[str, Any], keys: frozenset[str]) -> dict[str, Any]:
    return {key: entry.pop(key) for key in list(entry) if key in keys}


def _refuse(entry: dict[str, Any], known: set[str], place: Place, draft: Draft) -> None:
    for key in entry:
        misplaced = f"'{key}' has no effect here: it belongs to a target or beside 'routes'"
        draft.error(place.at(key), misplaced if key in known else unknown_key(key, known))


def _tool(name: str, keys: dict[str, Any], place: Place, draft: Draft) -> Tool | None:
    errors = len(draft.errors)
    for key in ("input_schema", "output_schema"):
        if isinstance(keys.get(key), dict):
            try:
                keys[key] = to_json_schema(keys[key])
                if key == "input_schema":
                    check_input_schema(keys[key])
            except BadSchema as error:
                draft.error(place.at(key, *error.path), f"{key}: {error}")
    if isinstance(keys.get("description"), str):
        keys["description"] = keys["description"].strip()
    if (major := split_major(name)[1]) is not None:
        keys.setdefault("version", str(major))
    tool = build(Tool, {"name": name, **keys}, place, draft)
    if tool and major not in (None, major_of(tool.version)):
        draft.error(place.at("version"), f"version: should begin with {major}, as the name ends with @{major}")
    if tool and not HEADER_NAME.fullmatch(tool.idempotency_header):
        draft.error(place.at("idempotency_header"), "idempotency_header: should be the name of a header")
    for index, path in enumerate(tool.fields_preserved if tool else ()):
        try:
            split_path(path)
        except ValueError as error:
            draft.error(place.at("fields_preserved", index), f"fields_preserved: {error}")
    return tool if len(draft.errors) == errors else None


def _read_route(name: str, rest: dict[str, Any], place: Place, draft: Draft) -> None:
    keys = _take(rest, keys_of(RouteEntry))
    if "routes" not in keys:
        keys["routes"] = [_take(rest, frozenset({"target", "weight"}))]
    elif isinstance(keys["routes"], list):
        keys["routes"] = [{"target": leg} if isinstance(leg, str) else leg for leg in keys["routes"]]
    if "operation" not in keys:
        keys["operation"] = _take(rest, keys_of(kind_of("http").operation))
    _refuse(rest, {*TOOL_KEYS, *ROUTE_KEYS, *TARGET_KEYS, "endpoint"}, place, draft)
    route = build(RouteEntry, keys, place, draft)
    for index, leg in enumerate(route.routes if route else ()):
        for condition in leg.conditions:
            given = {key for key, value in condition if value is not None}
            if given not in ({"header", "eq"}, {"header"}, {"tag"}, {"channel"}):
                message = "a condition is {header: NAME, eq: VALUE}, {header: NAME}, {tag: NAME} or {channel: NAME}"
                draft.error(place.at("routes", index, "conditions"), message)
    draft.declare("routes", name, route, place)


def _read_compact(name: str, rest: dict[str, Any], place: Place, draft: Draft) -> None:
    errors = len(draft.errors)
    addressed = rest.keys() & {"endpoint", "url", "method", "operation"}
    protocol = str(rest.pop("type", None) or ("http" if addressed else "python")).lower()
    target, operation = _take(rest, TARGET_KEYS), rest.pop("operation", None) or {}
    endpoint = rest.pop("endpoint") if "endpoint" in rest else target.pop("url", "")
    try:
        kind = kind_of(protocol)
    except UnknownKind as error:
        draft.error(place.at("type"), str(error))
        draft.declare("routes", name, None, place)
        return
    target |= _take(rest, keys_of(kind.options))
    flat = _take(rest, keys_of(kind.operation))
    if protocol == "http" and isinstance(endpoint, str) and isinstance(operation, dict):
        if not endpoint:
            draft.error(place, f"'{name}' needs an 'endpoint', or 'routes' that name its targets")
        elif "path" not in flat and "path" not in operation:
            endpoint, flat["path"] = split_endpoint(endpoint.strip())
    known = {*TOOL_KEYS, *TARGET_KEYS, *ROUTE_KEYS, *keys_of(kind.options), *keys_of(kind.operation), "endpoint"}
    _refuse(rest, known, place, draft)
    operation = {**flat, **operation} if isinstance(operation, dict) else operation
    route = build(RouteEntry, {"operation": operation, "routes": [{"target": name}]}, place, draft)
    draft.declare("routes", name, route, place)
    keys = {"name": name, "type": protocol, "url": endpoint, **target}
    draft.declare(
        "targets", name, _target(keys, place, draft) if endpoint or len(draft.errors) == errors else None, place
    )


def _target(entry: dict[str, Any], place: Place, draft: Draft) -> Target | None:
    errors = len(draft.errors)
    rest = {**entry, "type": str(entry.get("type") or "http").lower()}
    common = _take(rest, TARGET_KEYS | {"name"})
    try:
        kind = kind_of(common["type"])
    except UnknownKind as error:
        draft.error(place.at("type"), str(error))
        return None
    options = build(kind.options, rest, place, draft, also=TARGET_KEYS)
    if options and rest:
        common["options"] = options.model_dump(mode="json", exclude_unset=True)
    target = build(Target, common, place, draft)
    if target and kind.needs_url and not target.url:
        draft.error(place, f"the target '{target.name}' needs a 'url'")
    elif target and options:
        try:
            options.check_target(target)
        except ValueError as error:
            draft.error(place.at("url" if "url" in entry else "endpoint"), f"the target '{target.name}': {error}")
        for keys, fault in user_auth_faults(target):
            draft.error(place.at("user_auth", *keys), f"the target '{target.name}': {fault}")
    return target if len(draft.errors) == errors else None
