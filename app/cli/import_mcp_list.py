"""`import mcp --from`: imports each server of a client's list."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import typer

from app.cli.common import counted, one_line, print_json
from app.cli.import_again import read_earlier
from app.cli.import_list import ServerList
from app.cli.import_list_entry import entry_for, is_gateway
from app.cli.import_mcp_server import Done, Wanted, import_server
from app.cli.import_report import Gap, as_data, print_report
from core.base.errors import InvalidConfiguration, SetupError
from core.policy.masking import strike


class ListImport:
    def __init__(self, path: Path, out: Path) -> None:
        self._list, self._out = ServerList(path), out
        # By each server's key in the list.
        self.done: dict[str, Done] = {}
        self.failed: dict[str, str] = {}
        self.left: dict[str, str] = {}

    def run(self, common: Wanted, *, force: bool, reset: bool) -> None:
        """`common` has the options that were typed. Its name, if it has one, picks one server."""
        servers = self._list
        keys = [key for key in servers.entries if common.name in ("", key, servers.names[key])]
        if not keys:
            raise InvalidConfiguration(f"{servers.path} has no '{common.name}', only {', '.join(servers.entries)}.")
        for key in keys:
            if is_gateway(key, servers.entries[key]):
                self.left[key] = "it is the gateway itself"
            elif servers.is_disabled(key) and not common.name:
                self.left[key] = "it is disabled"
            else:
                try:
                    self.done[key] = self._one(key, common, force=force, reset=reset)
                except (InvalidConfiguration, SetupError) as error:
                    self.failed[key] = error.message.removeprefix("Nothing was imported").lstrip(".: ")
        if not self.done:
            lines = [*self._failures(), *(f"{key}: {reason}" for key, reason in self.left.items())]
            raise SetupError("\n".join([f"Nothing was imported from {servers.path}.", *lines]))

    def report(self, config: Path | None, *, as_json: bool, list_all: bool) -> None:
        # Only once all are written: a policy may name the tools of any of them.
        gaps = self._gaps(config)
        entry, notes = entry_for(self._list.client), self._notes()
        if as_json:
            servers = {key: {"target": it.target["name"], **it.as_data()} for key, it in self.done.items()}
            outcome = {"servers": servers, "failed": self.failed, "left_out": self.left}
            print_json({**outcome, "entry": entry, "notes": notes, "gaps": as_data(gaps)})
            return
        tried = counted(len(self.done) + len(self.failed), "server")
        lines = [f"Imported {len(self.done)} of {tried} into {self._out}."]
        for key, done in self.done.items():
            name = done.target["name"]
            lines.append(f"  {key}: {counted(len(done.imported.tools), 'tool')}{'' if name == key else f', as {name}'}")
        lines += [*(f"  {key}: left out, as {reason}" for key, reason in self.left.items()), *self._failures()]
        each = [f"{key}: {note}" for key, done in self.done.items() for note in done.notes()]
        print_report(lines, [*each, *notes], gaps, list_all=list_all)
        advice = f"In {self._list.path}, replace {', '.join(self.done)} with this, and a key of `agent-reach keys`:"
        typer.echo(f"\n{one_line(advice)}\n{json.dumps(entry, indent=2, ensure_ascii=False)}")

    def _one(self, key: str, common: Wanted, *, force: bool, reset: bool) -> Done:
        name, listed = self._list.names[key], self._list.read(key)
        if not force and any(it.get("type") != "mcp" for it in read_earlier(self._out, name).targets):
            raise SetupError(f"An API was imported as {name}. Rename the server in the list, or use --force.")
        wanted = replace(
            common,
            name=name,
            url=listed.url,
            transport=listed.transport,
            command=listed.command,
            cwd=listed.cwd,
            folder=self._list.workspace,
            headers=listed.headers,
            env=listed.env,
            variables=listed.secrets.meanings,
            # The list says all that the server gets.
            forget=("header", "env"),
        )
        try:
            with _variables_set(listed.secrets.values):
                return import_server(wanted, self._out, force=force, reset=reset)
        except (InvalidConfiguration, SetupError) as error:
            # A server that does not start may print its arguments.
            raise SetupError(strike(error.message, listed.secrets.values.values())) from None

    def _failures(self) -> list[str]:
        lines = []
        for key, message in self.failed.items():
            first, *rest = message.splitlines()
            lines += [f"  {key}: failed: {first}", *(f"      {line}" for line in rest)]
        return lines

    def _notes(self) -> list[str]:
        again = f"to import one server again, or to give it options of its own: --from {self._list.path} --name NAME"
        others = f"the list has more servers for {counted(len(self._list.other_folders), 'folder')}; run this in each"
        return [*([again] if self.failed else []), *([others] if self._list.other_folders else [])]

    def _gaps(self, config: Path | None) -> list[Gap]:
        gaps: list[Gap] = []
        for key, done in self.done.items():
            # The folder's errors are the same for all.
            own = (gap for gap in done.gaps(self._out, config) if gap not in gaps)
            gaps += [gap if gap.kind == "errors" else replace(gap, message=f"{key}: {gap.message}") for gap in own]
        return gaps


@contextmanager
def _variables_set(values: Mapping[str, str]) -> Iterator[None]:
    """So the import tries the very target that it writes. A server's process inherits none of these."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
