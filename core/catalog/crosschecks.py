"""Checks that need the whole configuration: references between entries, variables and credentials."""

import os
import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import permutations
from typing import Any

from pydantic import BaseModel

from core.base.variables import REFERENCE
from core.catalog.documents import KeyPath
from core.catalog.entries import Draft
from core.catalog.identity_references import ANY_IDENTITY_REFERENCE, IDENTITY_REFERENCE, advice
from core.catalog.kinds.http_wire import CREDENTIAL_NAME
from core.catalog.linking import Linker
from core.catalog.majors import name_of, split_major
from core.catalog.places import Findings, Place
from core.catalog.scripts import INLINE_SCRIPT
from core.catalog.summaries import arguments_named
from core.catalog.targets import PROVIDER_ADDRESSES
from core.policy.patterns import matcher

_URL_PASSWORD = re.compile(r"://[^/@:\s]*:([^/@\s]+)@")
_QUERY_VALUE = re.compile(r"[?&]([\w.-]+)=([^&]+)")
_NOT_CREDENTIAL = re.compile(r"(?i)(_url|_file|_header)$|idempotency|routing_key")
_METHOD = re.compile(r"""["']((?i:get|head|post|put|patch|delete|options))["']""")
# Sections whose text is resolved when it is used.
_WITH_VARIABLES = ("targets", "routes", "routing", "notifications", "summarizer")


def check_references(linker: Linker) -> None:
    declared, tools, findings = linker.declared, linker.tools, linker.findings
    for name, tool in tools.items():
        at = partial(linker.place_of, name)
        # Without its route, a tool's default idempotency is not known.
        is_write = not tool.is_read and name in linker.routes
        for key in ("cache", "fallback"):
            if getattr(tool, key) and is_write:
                findings.error(at(key), f"'{key}' is for query_safe tools, and '{name}' is not one")
        if tool.fallback:
            linker.require("tools", tool.fallback, at("fallback"), "the fallback is the tool")
            other = tools.get(tool.fallback)
            if tool.fallback == name:
                findings.error(at("fallback"), f"'{name}' cannot be its own fallback")
            elif other and not other.is_read and (other.name in linker.routes or other.name in linker.chains):
                findings.error(at("fallback"), f"the fallback '{other.name}' must be query_safe")
            elif tool.fallback in linker.hidden and name not in linker.hidden:
                findings.warn(at("fallback"), f"an overlay hides '{tool.fallback}', so '{name}' has no fallback")
        family, major = split_major(name)
        if major is not None and name_of(tools, family, major) != name:
            findings.error(
                declared["tools"][name].place,
                f"'{family}' is version {major} already, so '{name}' would be a second one",
            )
        known = (tool.presets.whole if tool.presets else tool).input_schema.get("properties", {})
        for path in arguments_named(tool.approval_summary) if known else ():
            if known.keys().isdisjoint((path, path.partition(".")[0])):
                findings.warn(at("approval_summary"), f"'{name}' has no argument '{path}'; it has {', '.join(known)}")
        if tool.successor:
            linker.require("tools", tool.successor, at("successor"), "the successor is the tool")
        for finder in tool.prerequisites.values():
            linker.require("tools", finder, at("prerequisites"), "a prerequisite is the tool")
        for outdated in tool.invalidates:
            linker.require("tools", outdated, at("invalidates"), f"'{name}' invalidates the tool")
        if tool.compress and tool.compress.method == "summarize" and not declared["summarizer"]:
            findings.warn(at("compress"), "there is no 'summarizer' section, so passages are picked instead")

    for _, policy, place in declared["policies"].values():
        _check_patterns(policy.apply_to, declared["tools"], place.at("apply_to"), findings)
    overlays = declared["overlays"].values()
    families = {*declared["tools"], *(split_major(name)[0] for name in declared["tools"])} if overlays else set()
    for _, overlay, place in overlays:
        _check_patterns(overlay.apply_to, families, place.at("apply_to"), findings)
    for _, rule, place in declared["rules"].values():
        _check_patterns(rule.allow, declared["tools"], place.at("allow"), findings)
        _check_patterns(rule.deny, declared["tools"], place.at("deny"), findings)
    for section in ("policies", "rules", "overlays"):
        for _, guarded, place in declared[section].values():
            _check_methods(guarded.condition or "", place.at("if"), findings)
    for (_, team, place), (_, other, _) in permutations(declared["teams"].values(), 2):
        for name in filter(other.may_name, team.names):
            findings.error(place.at("names"), f"names: '{name}' is also among the names of the team {other.name}")


def _check_methods(condition: str, place: Place, findings: Findings) -> None:
    """A guard on `"delete"` would never hold, and look as if it did."""
    for compared in re.findall(r"""tool\.method\s*(?:[=!]=|(?:not\s+)?in)\s*(\[[^]]*\]|\S+)""", condition):
        for method in _METHOD.findall(compared):
            if not method.isupper():
                findings.error(place, f"if: tool.method is in capitals, so write '{method.upper()}'")


def _check_patterns(patterns: tuple[str, ...], tools: Collection[str], place: Place, findings: Findings) -> None:
    for pattern in patterns:
        if (
            pattern not in ("*", INLINE_SCRIPT)
            and pattern not in tools
            and not ("*" in pattern and any(map(matcher((pattern,)), tools)))
        ):
            findings.warn(place, f"{place.path[-1]}: '{pattern}' matches no tool")


def scan_text(draft: Draft) -> dict[str, Place]:
    """Warns of credentials that are typed out, and returns the variables that the file needs."""
    variables: dict[str, Place] = {}
    for section in _WITH_VARIABLES:
        for _, value, place in draft.declared.get(section, ()):
            for path, text in texts(value):
                for reference in REFERENCE.finditer(text):
                    if reference["name"] and reference["default"] is None:
                        variables.setdefault(reference["name"], place.at(*path))
                if name := _literal_credential(path, text):
                    message = f"'{name}' looks like a credential, and would be stored as typed; use ${{VARIABLE}}"
                    draft.warn(place.at(*path), message)
                # In an operation, `{user.id}` is the placeholder of an argument with that name.
                if found := (IDENTITY_REFERENCE if section == "routes" else ANY_IDENTITY_REFERENCE).search(text):
                    draft.new_errors.append(place.at(*path).problem(advice(found)))
    for _, value, place in (*draft.declared.get("chains", ()), *draft.declared.get("schedules", ())):
        for path, text in texts(value):
            # Within a longer argument, it may be a template for the target to fill.
            if found := IDENTITY_REFERENCE.search(text):
                problems = draft.new_errors if found[0] == text else draft.warnings
                problems.append(place.at(*path).problem(advice(found)))
    return variables


def check_variables(variables: dict[str, Place], findings: Findings) -> None:
    for name, place in variables.items():
        if not os.environ.get(name):
            findings.warn(place, f"the variable {name} is not set here; whatever uses it fails until it is")


def texts(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """Every text that a file gave for a value, with the keys that lead to it."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, BaseModel):
        for key in sorted(value.model_fields_set):
            yield from texts(getattr(value, key), path if key == "options" else (*path, key))
    elif isinstance(value, dict | list | tuple):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts(item, (*path, step))


def _literal_credential(path: KeyPath, text: str) -> str | None:
    key = str(path[-1]) if path else ""
    named = [] if _NOT_CREDENTIAL.search(key) or "parameters" in path else [(key, text)]
    if key in ("url", "path", "base_url", *PROVIDER_ADDRESSES):
        named += _QUERY_VALUE.findall(text)
        named += [
            ("the password in the URL", password) for password in _URL_PASSWORD.findall(REFERENCE.sub("{}", text))
        ]
    return next((name for name, value in named if value and "{" not in value and CREDENTIAL_NAME.search(name)), None)
