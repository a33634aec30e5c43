"""Imports one MCP server."""

import asyncio
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from activities.adapters.mcp.address import find_address
from activities.adapters.mcp.importer import Imported, draft_tools, list_tools
from activities.adapters.mcp.sign_in import declared_user_auth
from app.cli.common import counted
from app.cli.import_again import RECORD, Earlier, Options, read_earlier
from app.cli.import_report import Gap, gone, in_configuration, left_out, unset_variables
from app.cli.import_secrets import keep_secrets_out
from app.cli.import_tls import TLS_FLAGS, tls_of, trust
from app.cli.import_user_auth import user_auth_gaps
from core.base.errors import InvalidConfiguration, SetupError
from core.catalog.writer import Document, Written, size_advice, write_manifests
from core.policy.masking import strike


@dataclass(frozen=True)
class Wanted:
    """A server, and the options for its import."""

    name: str
    url: str | None = None
    transport: str | None = None
    command: list[str] = field(default_factory=list)
    cwd: str | None = None
    # Where the command's relative paths start, if it has any and no `cwd`.
    folder: Path = field(default_factory=Path.cwd)
    headers: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    tls: Options = field(default_factory=dict)
    prefix: str | None = None
    permissions: list[str] = field(default_factory=list)
    user_auth: bool | None = None
    token: str | None = None
    # What each variable among these stands for.
    variables: dict[str, str] = field(default_factory=dict)
    # The earlier options that do not carry over.
    forget: tuple[str, ...] = ()


@dataclass(frozen=True)
class Done:
    target: Document
    prefix: str
    imported: Imported
    written: Written
    earlier: Earlier
    variables: dict[str, str]
    said: list[str]

    @property
    def reads(self) -> list[str]:
        return [tool["capability"] for tool in self.imported.tools if tool["idempotency"] == "query_safe"]

    def notes(self) -> list[str]:
        reads, advice = len(self.reads), size_advice(len(self.imported.tools))
        proposal = (
            f"the server calls {reads} of them read-only, so they are `query_safe` and may be retried; check that."
        )
        return [*([proposal] if reads else []), *filter(None, [advice]), *self.imported.notes, *self.said]

    def gaps(self, out: Path, config: Path | None) -> list[Gap]:
        imported = self.imported
        return [
            *unset_variables(self.target, self.variables),
            *user_auth_gaps([self.target]),
            *left_out(imported.skipped, "Have the server correct them, or declare these tools in a file of your own."),
            *in_configuration(self.target["name"], self.prefix, out, config, self.written.files),
            *gone(self.earlier.tools, [tool["capability"] for tool in (*imported.tools, *imported.others)]),
        ]

    def summary(self, out: Path) -> str:
        return (
            f"Imported {counted(len(self.imported.tools), 'tool')} into {out} ({len(self.imported.skipped)} skipped)."
        )

    def as_data(self) -> dict[str, Any]:
        return {
            "tools": len(self.imported.tools),
            "query_safe": self.reads,
            "skipped": [{"tool": tool, "reason": reason} for tool, reason in self.imported.skipped],
            "variables": self.variables,
            "files": self.written.files,
            "removed": self.written.removed,
            "notes": self.notes(),
        }


def import_server(wanted: Wanted, out: Path, *, force: bool, reset: bool) -> Done:
    name, url = wanted.name, wanted.url
    if wanted.command and (wanted.user_auth or wanted.token):
        raise InvalidConfiguration("--user-auth and --token are for a --url.")
    if wanted.command and any(wanted.tls.values()):
        raise InvalidConfiguration("--ca-file, --cert-file and --key-file are for a --url.")
    # The server gets what was typed. What is recorded and written has variables in the place of credentials.
    given: Options = {"header": dict(wanted.headers), "env": dict(wanted.env), "prefix": wanted.prefix}
    given |= {"permission": wanted.permissions, **wanted.tls}
    given["user-auth"] = True if wanted.token and wanted.user_auth is None else wanted.user_auth
    variables = wanted.variables | keep_secrets_out(name, given["header"]) | keep_secrets_out(name, given["env"])
    earlier = read_earlier(out, name)
    chosen, said = earlier.merge(given, forget=given if reset else wanted.forget + _for_another_server(earlier, wanted))
    headers = chosen.get("header", {}) | wanted.headers
    if wanted.token:
        headers = _without_authorization(headers) | {"Authorization": f"Bearer {wanted.token}"}
    as_user = chosen.get("user-auth") is True
    if as_user and (kept := _without_authorization(chosen.get("header", {}))) != chosen.get("header", {}):
        chosen["header"] = kept
        said.append("the Authorization header served this import alone, and was not written")
    tls = tls_of(chosen)
    target = _target(wanted, chosen.get("header", {}), chosen.get("env", {}), tls)
    live = _target(wanted, headers, chosen.get("env", {}) | wanted.env, tls)
    try:
        try:
            offered = asyncio.run(list_tools(live))
        except SetupError:
            if not url or (found := asyncio.run(find_address(live))) == _address(live):
                raise
            target, live = (_without(it, "transport") | found for it in (target, live))
            said += _differences(wanted, found)
            offered = asyncio.run(list_tools(live))
        if as_user and url:
            target["user_auth"] = asyncio.run(declared_user_auth(name, target["url"], trust(tls)))
    except SetupError as error:
        raise SetupError("\n".join([error.message, *said])) from error
    prefix = chosen.get("prefix", f"{name}_")
    imported = draft_tools(offered, target=name, prefix=prefix, permissions=chosen.get("permission", []))
    if not imported.tools and not imported.others:
        skipped = [f"skipped {tool}: {reason}" for tool, reason in imported.skipped]
        raise InvalidConfiguration("\n".join([*skipped, "Nothing was imported: the server offers no usable tools."]))
    target |= imported.target_keys
    secrets = [os.environ[variable] for variable in variables if variable in os.environ]
    groups = _struck({"tools": imported.tools, "resources": imported.others}, secrets)
    files = {"target": [{"targets": [target], RECORD: chosen}], **{key: it for key, it in groups.items() if it}}
    written = write_manifests(out, name, earlier.beside(files), force=force)
    return Done(target, prefix, imported, written, earlier, variables, said)


def _struck(value: Any, secrets: list[str], key: str = "") -> Any:
    """A server may tell how it was started. Only prose is changed: a weak password may also be a tool's name."""
    if isinstance(value, dict):
        return {name: _struck(it, secrets, name) for name, it in value.items()}
    if isinstance(value, list):
        return [_struck(it, secrets, key) for it in value]
    return strike(value, secrets) if isinstance(value, str) and key in ("description", "title", "examples") else value


def _for_another_server(earlier: Earlier, wanted: Wanted) -> tuple[str, ...]:
    """The options to forget: one server's credentials must not reach another."""
    # The last import may have followed a redirect that added or removed a slash.
    place = ((wanted.url or "").rstrip("/"), wanted.command)
    is_same = any((str(it.get("url", "")).rstrip("/"), it.get("command", [])) == place for it in earlier.targets)
    # Forgetting `user-auth` for another URL would turn each user's account into none, or a shared one.
    return () if is_same else ("header", "env", *TLS_FLAGS, *(["user-auth"] if wanted.command else []))


def _without_authorization(headers: dict[str, str]) -> dict[str, str]:
    return _without(headers, "authorization")


def _without(values: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key.lower() != name}


def _address(target: Document) -> Document:
    return {key: target[key] for key in ("url", "transport") if key in target}


def _differences(wanted: Wanted, found: Document) -> list[str]:
    moved = "the address redirects, so the target's `url` is the one that it leads to"
    older = "the server speaks the older HTTP+SSE transport, so the target has `transport: sse`"
    return [*([moved] if found["url"] != wanted.url else []), *([older] if "transport" in found else [])]


def _target(wanted: Wanted, headers: dict[str, str], env: dict[str, str], tls: dict[str, str]) -> Document:
    # The gateway may be started from another folder than this command.
    words = (word for word in wanted.command if word and not Path(word).is_absolute())
    relative = any(os.path.lexists(wanted.folder / word) for word in words)
    keys = {
        "url": wanted.url,
        "transport": wanted.transport,
        "command": wanted.command,
        "cwd": wanted.cwd or (str(wanted.folder) if relative else None),
        "headers": headers,
        "env": env,
        "tls": tls,
    }
    return {"name": wanted.name, "type": "mcp", **{key: value for key, value in keys.items() if value}}
