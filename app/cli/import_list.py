"""Reads the list of MCP servers that Claude, Claude Code, Cursor or VS Code keeps."""

import json
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import json5
from dotenv import dotenv_values

from app.cli.import_list_secrets import Secrets
from core.base.errors import InvalidConfiguration
from core.base.file_errors import reading
from core.base.variables import REFERENCE
from core.catalog.documents import Unreadable, as_flag, as_text
from core.catalog.writer import variable_name
from core.openapi.document import listing, mapping

MAX_LIST_BYTES = 64 * 1024 * 1024
# Comments need the slower parser.
MAX_COMMENTED_BYTES = 512 * 1024
_PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}")
_TYPES = {"", "stdio", "sse", "http", "streamablehttp"}

Client = Literal["claude", "claude-code", "cursor", "vscode", "vscode-settings"]


@dataclass
class Listed:
    """One server, with variables in the places of its secrets."""

    secrets: Secrets
    url: str | None = None
    transport: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    command: list[str] = field(default_factory=list)
    cwd: str | None = None
    env: dict[str, str] = field(default_factory=dict)


class ServerList:
    def __init__(self, path: Path) -> None:
        self.path = path
        root = mapping(_parse(path))
        self.workspace = _workspace(path.absolute())
        nested = mapping(root.get("mcp")) or {"servers": root.get("mcp.servers"), "inputs": root.get("mcp.inputs")}
        # Claude Code keeps the servers of each folder beside those of the user.
        projects = mapping(root.get("projects"))
        project = mapping(projects.get(str(self.workspace)))
        found = [it for it in (root.get("mcpServers"), project.get("mcpServers")) if isinstance(it, dict)]
        self.client = _client(path.absolute(), root)
        if not found:
            root = root if "servers" in root else nested
            found = [root["servers"]] if isinstance(root.get("servers"), dict) else []
        self.entries: dict[str, Any] = {key: entry for servers in found for key, entry in servers.items()}
        others = {key: mapping(it) for key, it in projects.items() if it is not project}
        self.other_folders = [key for key, it in others.items() if it.get("mcpServers")]
        if not self.entries:
            elsewhere = f" Run this in {' or '.join(self.other_folders)}." if self.other_folders else ""
            raise InvalidConfiguration(f"{path} lists no servers under `mcpServers` or `servers`.{elsewhere}")
        self.names = _names(list(self.entries))
        self._disabled = listing(project.get("disabledMcpServers"))
        self._inputs = {str(it.get("id")): it for it in map(mapping, listing(root.get("inputs")))}
        used = re.findall(r"\$\{(env:|input:|)([^}:]+)", json.dumps(self.entries, ensure_ascii=False))
        self._taken = {variable_name(name) if kind == "input:" else name for kind, name in used}

    def is_disabled(self, key: str) -> bool:
        entry = mapping(self.entries[key])
        return key in self._disabled or as_flag(entry.get("disabled")) is True or as_flag(entry.get("enabled")) is False

    def read(self, key: str) -> Listed:
        """Raises `InvalidConfiguration`, whose words hold no value from the list."""
        if not isinstance(entry := self.entries[key], dict):
            raise InvalidConfiguration("It must be an object, with a `command` or a `url`.")
        secrets = Secrets(self.names[key], self._taken)
        kind = re.sub(r"[-_]", "", str(entry.get("type") or "")).lower()
        url = entry.get("url") or entry.get("serverUrl") or entry.get("httpUrl")
        if kind not in _TYPES:
            raise InvalidConfiguration("Its `type` must be stdio, http or sse.")
        if url and kind != "stdio":
            headers = self._values(entry, "headers", secrets)
            address = secrets.within(self._text(url, "url", secrets).strip(), "key")
            return Listed(secrets, address, "sse" if kind == "sse" else None, headers)
        if not entry.get("command"):
            raise InvalidConfiguration("It has neither a `command` nor a `url`.")
        env = self._env_file(entry, secrets) | self._values(entry, "env", secrets)
        cwd = str(self._path(entry["cwd"], "cwd", secrets)) if entry.get("cwd") else None
        return Listed(secrets, command=secrets.command(self._command(entry, secrets)), cwd=cwd, env=env)

    def _command(self, entry: dict[str, Any], secrets: Secrets) -> list[str]:
        if not isinstance(arguments := entry.get("args") or [], list):
            raise InvalidConfiguration("Its `args` must be a list.")
        words = [self._text(entry["command"], "command", secrets).strip()]
        # Cursor takes a whole command line here.
        if " " in words[0] and not arguments and not Path(words[0]).is_absolute():
            with suppress(ValueError):
                words = shlex.split(words[0])
        return [_at_home(words[0]), *words[1:], *(self._text(word, "args", secrets) for word in arguments)]

    def _values(self, entry: dict[str, Any], key: str, secrets: Secrets) -> dict[str, str]:
        if not isinstance(values := entry.get(key) or {}, dict):
            raise InvalidConfiguration(f"Its `{key}` must be an object.")
        texts = {name: self._text(it, f"{key}.{name}", secrets) for name, it in values.items() if it is not None}
        return {name: secrets.named(name, text) for name, text in texts.items()}

    def _env_file(self, entry: dict[str, Any], secrets: Secrets) -> dict[str, str]:
        """All of its values count as secrets: that is what such a file is for."""
        if not entry.get("envFile"):
            return {}
        path = self._path(entry["envFile"], "envFile", secrets)
        with reading(path, InvalidConfiguration), path.open(encoding="utf-8-sig") as file:
            values = dotenv_values(stream=file, interpolate=False)
        kept = {name: it for name, it in values.items() if it is not None and name not in mapping(entry.get("env"))}
        if any("\0" in it for it in kept.values()):
            raise InvalidConfiguration(f"{path} is not UTF-8 text. Save the file as UTF-8.")
        return {name: it and secrets.hide(name, it) for name, it in kept.items()}

    def _path(self, value: Any, key: str, secrets: Secrets) -> Path:
        text = _at_home(self._text(value, key, secrets))
        return Path(text) if text.startswith("${") else self.workspace / text

    def _text(self, value: Any, key: str, secrets: Secrets) -> str:
        """The client's placeholders become what they stand for, or the gateway's variables."""
        if not isinstance(text := as_text(value), str):
            raise InvalidConfiguration(f"Its `{key}` must be text.")
        if re.search(r"[\x00\ud800-\udfff]", text):
            raise InvalidConfiguration(f"Its `{key}` holds a character that no text may have.")
        known = {
            "workspaceFolder": str(self.workspace),
            "workspaceRoot": str(self.workspace),
            "workspaceFolderBasename": self.workspace.name,
            "userHome": str(Path.home()),
            "pathSeparator": "/",
            "/": "/",
        }

        def meaning(placeholder: re.Match[str]) -> str:
            kind, _, name = placeholder[1].partition(":")
            if placeholder[1] in known:
                return known[placeholder[1]]
            if kind == "input" and name:
                return self._input(name, secrets)
            reference = REFERENCE.fullmatch(f"${{{name}}}" if kind == "env" and name else placeholder[0])
            if not reference or reference["file"]:
                raise InvalidConfiguration(f"Its `{key}` has a `${{…}}` that only the client can fill in.")
            return reference[0]

        return _PLACEHOLDER.sub(meaning, text)

    def _input(self, name: str, secrets: Secrets) -> str:
        declared, variable = self._inputs.get(name, {}), variable_name(name)
        secrets.meanings[variable] = str(declared.get("description") or f"the input {name}")
        if not isinstance(default := as_text(declared.get("default")), str) or not default:
            return f"${{{variable}}}"
        if declared.get("password") or "}" in default:
            secrets.values[variable] = os.environ.get(variable) or default
            return f"${{{variable}}}"
        return f"${{{variable}:-{default}}}"


def _parse(path: Path) -> Any:
    with reading(path, InvalidConfiguration):
        with path.open("rb") as file:
            content = file.read(MAX_LIST_BYTES + 1)
        if len(content) > MAX_LIST_BYTES:
            raise InvalidConfiguration(f"{path} is larger than {MAX_LIST_BYTES >> 20} MiB.")
        text = content.decode("utf-8-sig")
        try:
            return json.loads(text)
        except RecursionError:
            raise Unreadable("it is nested too deeply.") from None
        except json.JSONDecodeError as error:
            if len(content) > MAX_COMMENTED_BYTES:
                raise Unreadable(f"this is not JSON, at column {error.colno}.", error.lineno) from None
        try:
            return json5.loads(text)
        except (ValueError, RecursionError) as error:
            # Its words quote the text, which may be a secret.
            place = re.match(r"<string>:(\d+) .* at column (\d+)", str(error), re.DOTALL)
            line, column = place.groups() if place else (1, 1)
            raise Unreadable(f"this is not JSON, at column {column}.", int(line)) from None


def _client(path: Path, root: dict[str, Any]) -> Client:
    if "mcpServers" not in root and "projects" not in root:
        return "vscode" if "servers" in root else "vscode-settings"
    if path.parent.name == ".cursor":
        return "cursor"
    return "claude-code" if path.name in (".mcp.json", ".claude.json") else "claude"


def _workspace(path: Path) -> Path:
    """The project that a list belongs to. A user's own list serves whichever is open."""
    if path.parent.name in (".vscode", ".cursor") and path.parent.parent != Path.home():
        return path.parent.parent
    return path.parent if path.name == ".mcp.json" else Path.cwd()


def _at_home(text: str) -> str:
    return f"{Path.home()}{text[1:]}" if text.startswith("~/") else text


def _names(keys: list[str]) -> dict[str, str]:
    """A name for each target. They name files too, and some disks ignore case."""
    names: dict[str, str] = {}
    # A key that is a good name keeps it, wherever it stands.
    for key in sorted(keys, key=lambda key: not re.fullmatch(r"\w[\w-]{0,39}", key)):
        name = first = re.sub(r"[^\w-]+", "-", key).strip("-")[-40:].lstrip("-") or "server"
        number = 1
        while name.casefold() in map(str.casefold, names.values()):
            name = f"{first[:35]}-{(number := number + 1)}"
        names[key] = name
    return names
