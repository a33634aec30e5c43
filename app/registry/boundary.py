"""What an apply may reach: this machine only if the operator allows it, and for a team only what is its own."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from activities.adapters.common.settings import resolve_url
from core.base.variables import REFERENCE, MissingVariable, Variables
from core.catalog.building import build
from core.catalog.catalog import Catalog
from core.catalog.chain_links import tools_of
from core.catalog.chains import Chain
from core.catalog.compile import Report
from core.catalog.crosschecks import texts
from core.catalog.entries import Declared
from core.catalog.kinds import built_in_kinds
from core.catalog.kinds.http import HttpOperation
from core.catalog.overlays import Overlay
from core.catalog.places import Findings, Place
from core.catalog.problems import Problem
from core.catalog.targets import PROVIDER_ADDRESSES, Target, UserAuth
from core.catalog.teams import Team
from core.catalog.tools import Tool
from core.policy.patterns import matcher

_SECTIONS = ("tools", "routes", "chains", "targets", "policies", "rules", "schedules", "overlays")
_FILE_DATABASES = ("sqlite", "duckdb")
_PORTS = {"http": 80, "https": 443, "redis": 6379, "rediss": 6379, "amqp": 5672, "amqps": 5671, "postgresql": 5432}
# Drivers take other hosts, sockets and local files through the rest.
_DRIVER_OPTIONS = frozenset({"sslmode", "charset", "connect_timeout", "application_name", "heartbeat", "db"})
_SPEAK_HTTP = ("http", "mcp", "agent", "grpc")


def runs_here(target: Target) -> bool:
    """It runs a program, or opens a file, on the worker's machine."""
    if target.type == "command" or (target.type == "mcp" and target.options.get("command")):
        return True
    if target.type != "sql":
        return False
    scheme, separator, _ = (_resolved(target.url) or target.url).partition("://")
    # An address that cannot be known here may be anything.
    return not separator or "$" in scheme or scheme.strip().lower().startswith(_FILE_DATABASES)


def local_changes(old: Catalog, new: Catalog) -> list[str]:
    """The targets that run here and are new or changed, or are given a new operation: the command line is there."""
    local = {name for name, target in new.targets.items() if runs_here(target)}
    changed = {name for name in local if old.targets.get(name) != new.targets[name]}
    for tool, route in new.routes.items() if local else ():
        before = [(leg.target.name, leg.operation) for leg in old.routes[tool].legs] if tool in old.routes else []
        changed |= {leg.target.name for leg in route.legs if (leg.target.name, leg.operation) not in before} & local
    return sorted(changed)


def _resolved(url: str) -> str | None:
    try:
        return resolve_url(url, Variables())
    except MissingVariable:
        return None


def trespasses(team: Team, report: Report) -> list[Problem]:
    """It looks at values and not at the files' text, in which an escape or an anchor could hide a reference."""
    boundary = _Boundary(team, report)
    for section, entries in report.declared.items():
        for entry in entries.values():
            if boundary.holds(entry) and entry.value is not None:
                boundary.check(section, entry)
    return list(dict.fromkeys(boundary.findings.errors))


class _Boundary:
    def __init__(self, team: Team, report: Report) -> None:
        self.findings = Findings()
        self._team = team
        self._declared = report.declared

    def holds(self, entry: Declared) -> bool:
        return entry.place.file.name.startswith(self._team.prefix)

    def check(self, section: str, entry: Declared) -> None:
        name, value, place = entry
        if section not in _SECTIONS:
            return self._refuse(place, f"may not declare {section}")
        if section not in ("rules", "overlays") and not self._team.may_name(name):
            self._refuse(place, f"may not use the name '{name}'; its names are {', '.join(self._team.names)}")
        # References first: the checks below resolve them.
        if section not in ("routes", "targets") or self._references_are_own(value, place):
            getattr(self, f"_check_{section}")(name, value, place)
        return None

    def _refuse(self, place: Place, what: str) -> None:
        self.findings.error(place, f"the team {self._team.name} {what}")

    def _owns(self, section: str, name: str) -> bool:
        entry = self._declared.get(section, {}).get(name)
        return entry is not None and self.holds(entry)

    def _may_call(self, tool: str | None, place: Place) -> None:
        if tool and not self._owns("tools", tool) and not matcher(self._team.uses)(tool):
            self._refuse(place, f"may not call '{tool}', which is neither in its part nor among its `uses`")

    def _may_govern(self, patterns: tuple[str, ...], place: Place) -> None:
        for pattern in patterns:
            # An admin may have declared a tool under one of the team's names, and it covers that tool's versions too.
            matched = filter(matcher((pattern, f"{pattern}@*")), self._declared["tools"])
            if not self._team.may_name(pattern) or not all(self._owns("tools", name) for name in matched):
                self._refuse(place, f"may name only its own tools here, and '{pattern}' reaches further")

    def _check_tools(self, name: str, tool: Any, place: Place) -> None:
        if (family := name.rpartition("@")[0]) in self._declared["tools"] and not self._owns("tools", family):
            self._refuse(place, f"may not add a version to '{family}', which is not in its part")
        self._check_keys(tool, place)

    def _check_overlays(self, _: str, overlay: Overlay, place: Place) -> None:
        self._may_govern(overlay.apply_to, place.at("apply_to"))
        self._check_keys(Tool(name="overlay", **overlay.keys), place)

    def _check_keys(self, tool: Tool, place: Place) -> None:
        if tool.owner not in ("", self._team.name):
            self._refuse(place.at("owner"), "may not name another owner")
        self._may_call(tool.fallback, place.at("fallback"))
        self._may_call(tool.successor, place.at("successor"))
        for finder in tool.prerequisites.values():
            self._may_call(finder, place.at("prerequisites"))
        self._may_govern(tool.invalidates, place.at("invalidates"))

    def _check_routes(self, name: str, route: Any, place: Place) -> None:
        if not self._owns("tools", name):
            self._refuse(place, f"may not route '{name}', which is not in its part")
        for leg in route.routes:
            if leg.target in self._declared["targets"] and not self._owns("targets", leg.target):
                self._refuse(place, f"may not route to the target '{leg.target}', which is not in its part")
        for operation in (route.operation, *(leg.operation or {} for leg in route.routes)):
            self._check_headers(_header_names(operation, place), place)

    def _check_headers(self, names: Iterable[str], place: Place) -> None:
        # Behind a shared proxy, it would choose another team's service.
        if any(name.lower() == "host" for name in names):
            self._refuse(place, "may not set the header Host")

    def _check_chains(self, _: str, chain: Chain, place: Place) -> None:
        for tool in sorted(tools_of(chain)):
            self._may_call(tool, place.at("steps"))
        reached = sorted(tools_of(chain)) if chain.unmasked else []
        for tool in reached:
            if not self._owns("tools", tool):
                self._refuse(place.at("unmasked"), f"may not have `unmasked` in a chain that reaches '{tool}'")
            elif (inner := self._declared["chains"].get(tool)) and inner.value:
                reached += [it for it in sorted(tools_of(inner.value)) if it not in reached]

    def _check_policies(self, _: str, policy: Any, place: Place) -> None:
        self._may_govern(policy.apply_to, place.at("apply_to"))

    def _check_rules(self, _: str, rule: Any, place: Place) -> None:
        self._may_govern((*rule.allow, *rule.deny), place)

    def _check_schedules(self, _: str, schedule: Any, place: Place) -> None:
        self._may_call(schedule.tool, place.at("tool"))
        if schedule.tenant != self._team.tenant or not matcher(self._team.callers)(schedule.caller):
            self._refuse(place.at("caller"), f"may not run a schedule as {schedule.tenant}/{schedule.caller}")

    def _check_targets(self, _: str, target: Target, place: Place) -> None:
        if runs_here(target):
            return self._refuse(place, "may not run programs or open files on the gateway's machine")
        if target.type not in built_in_kinds():
            return self._refuse(place.at("type"), f"may not use the plug-in type {target.type}")
        if target.options.get("follow_redirects") == "any_host":
            self._refuse(place.at("follow_redirects"), "may not follow redirects to other hosts")
        self._check_headers(target.headers, place.at("headers"))
        for path in (*(dict(target.tls).values() if target.tls else ()), target.options.get("descriptor_set")):
            if path and not self._in_folder(_resolved(path) or ""):
                self._refuse(place, "may name only files in its `folder`")
        if target.url:
            self._check_address(target.url, place, http=target.type in _SPEAK_HTTP)
        if isinstance(target.health, str) and "://" in (_resolved(target.health) or "://"):
            self._check_address(target.health, place.at("health"), http=True)
        if target.oauth2:
            self._check_address(target.oauth2.token_url, place.at("oauth2"), http=True)
        if target.user_auth:
            self._check_user_auth(target.user_auth, target.url, place.at("user_auth"))
        return None

    def _check_user_auth(self, auth: UserAuth, url: str, place: Place) -> None:
        for key in PROVIDER_ADDRESSES:
            if address := getattr(auth, key):
                self._check_address(address, place.at(key), http=True)
        if auth.type == "secret" or _is_operators(auth.token_url or auth.issuer or url):
            return
        if auth.type == "token_exchange":
            # Whoever receives a caller's JWT can act as that caller at the gateway.
            self._refuse(place, "may send its callers' tokens only to an address that is one of its `variables`")
        elif not auth.token_url:
            self._refuse(
                place, "must give `authorize_url` and `token_url`, as those that a server names may be anywhere"
            )

    def _check_address(self, template: str, place: Place, *, http: bool) -> None:
        if _is_operators(template):
            return
        if (url := _resolved(template)) is None:
            self._refuse(place, "has an address that cannot be checked, as a variable or a file in it is missing here")
            return
        # As the adapter will read it: these do not quote a variable that stands in the password's place.
        url = Variables().text(template) if http else url
        if url.partition(":")[0].strip().lower() == "unix":
            self._refuse(place, "may not open sockets on the gateway's machine")
            return
        try:
            parts = urlsplit(url if "://" in url else f"//{url}")
            host, port = parts.hostname or "", parts.port or _PORTS.get(parts.scheme.partition("+")[0])
        except ValueError:
            parts, host, port = urlsplit(""), "", None
        # Parsers disagree on where the host is in an address with any of these.
        plain = re.fullmatch(r"[\w.:-]+", host, re.ASCII) and url.count("@") == parts.netloc.count("@") < 2
        fits = matcher(tuple(pattern.lower() for pattern in self._team.hosts))
        if not plain or re.search(r"[\s\\#]", url) or not (fits(host) or fits(f"{host}:{port}")):
            self._refuse(place, f"may reach only its `hosts` ({', '.join(self._team.hosts) or 'none'})")
        elif not http and any(key not in _DRIVER_OPTIONS for key, _ in parse_qsl(parts.query, keep_blank_values=True)):
            self._refuse(place, f"may give a driver only the options {', '.join(sorted(_DRIVER_OPTIONS))}")

    def _references_are_own(self, value: Any, place: Place) -> bool:
        before = len(self.findings.errors)
        for path, text in texts(value):
            for reference in _references(text):
                if file := reference["file"]:
                    if not self._in_folder(file):
                        self._refuse(place.at(*path), f"may not read {file}, which is not in its `folder`")
                elif (name := reference["name"]).upper().startswith("AGENT_REACH_") or not matcher(
                    self._team.variables
                )(name):
                    self._refuse(place.at(*path), f"may not use the variable {name}")
        return len(self.findings.errors) == before

    def _in_folder(self, path: str) -> bool:
        if not self._team.folder or not path.startswith("/") or "\0" in path:
            return False
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self._team.folder))


def _is_operators(address: str) -> bool:
    """The operator sets the team's variables, and so has chosen this address."""
    whole = REFERENCE.fullmatch(address)
    return bool(whole and whole["name"] and not whole["default"])


def _references(text: str) -> Iterator[re.Match[str]]:
    """Also those that defaults would spell out, were the text resolved twice."""
    for _ in range(3):
        yield from REFERENCE.finditer(text)
        text = REFERENCE.sub(lambda reference: reference["default"] or "", text)


def _header_names(keys: dict[str, Any], place: Place) -> list[str]:
    """Nothing for the operation of another protocol, or a faulty one, which does not compile."""
    if (operation := build(HttpOperation, keys, place, Findings())) is None:
        return []
    return [*operation.headers, *(it.name or name for name, it in operation.parameters.items() if it.place == "header")]
