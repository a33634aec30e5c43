"""`import mcp`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli.common import AsJson, print_json, printable
from app.cli.import_secrets import keep_secrets_out
from core.base.errors import InvalidConfiguration


def import_mcp(
    name: Annotated[str, typer.Option(help="Names the target, and starts every tool's name.")],
    out: Annotated[Path, typer.Option(help="The folder to write manifests to.")],
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="A stdio server.")] = None,
    url: Annotated[str | None, typer.Option(help="A server that speaks streamable HTTP.")] = None,
    header: Annotated[list[str] | None, typer.Option(help="'Name: ${VAR}', for --url. Repeatable.")] = None,
    env: Annotated[list[str] | None, typer.Option(help="NAME or NAME=VALUE, for the command. Repeatable.")] = None,
    prefix: Annotated[str | None, typer.Option(help="Starts every tool's name.", show_default="NAME_")] = None,
    permission: Annotated[list[str] | None, typer.Option(help="One that every tool needs. Repeatable.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files edited since the last import.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a manifest for each tool of an MCP server, pinned to its present definition."""
    import asyncio
    import logging

    import structlog

    from activities.adapters.mcp.importer import draft_tools, list_tools
    from core.catalog.writer import check_import_name, size_advice, write_manifests

    check_import_name(name)
    if bool(url) == bool(command):
        raise InvalidConfiguration("Give either --url URL, or a command after `--`.")
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    target = _target(name, url, command or [], header or [], env or [])
    offered = asyncio.run(list_tools(target))
    variables = keep_secrets_out(name, target.get("headers", {})) | keep_secrets_out(name, target.get("env", {}))
    prefix = f"{name}_" if prefix is None else prefix
    imported = draft_tools(offered, target=name, prefix=prefix, permissions=permission or [])
    skipped = [f"skipped {tool}: {reason}" for tool, reason in imported.skipped]
    if not (count := len(imported.tools)):
        raise InvalidConfiguration("\n".join([*skipped, "Nothing was imported: the server offers no usable tools."]))
    written = write_manifests(out, name, {"target": [{"targets": [target]}], "tools": imported.tools}, force=force)

    reads = [tool["capability"] for tool in imported.tools if tool["idempotency"] == "query_safe"]
    proposal = (
        f"the server calls {len(reads)} of them read-only, so they are `query_safe` and may be retried; check that."
    )
    notes = [*([proposal] if reads else []), *filter(None, [size_advice(count)])]
    if as_json:
        print_json(
            {
                "tools": count,
                "query_safe": reads,
                "skipped": [{"tool": tool, "reason": reason} for tool, reason in imported.skipped],
                "variables": variables,
                "files": written.files,
                "removed": written.removed,
                "notes": notes,
            }
        )
        return
    lines = [
        f"Imported {count} tool{'s' * (count != 1)} into {out} ({len(skipped)} skipped).",
        *skipped,
        *(f"set {variable}: {meaning}" for variable, meaning in variables.items()),
        *(f"note: {note}" for note in notes),
    ]
    typer.echo(printable("\n".join(lines)))


def _target(name: str, url: str | None, command: list[str], headers: list[str], env: list[str]) -> dict[str, Any]:
    if not all(":" in line for line in headers):
        raise InvalidConfiguration("--header takes 'Name: value'.")
    # The gateway may be started from another folder than this command.
    relative = any(not Path(word).is_absolute() and os.path.lexists(word) for word in command)
    keys = {
        "url": url,
        "command": command,
        "cwd": str(Path.cwd()) if relative else None,
        "headers": {key.strip(): value.strip() for key, value in (line.split(":", 1) for line in headers)},
        "env": {key: value if given else f"${{{key}}}" for key, given, value in (it.partition("=") for it in env)},
    }
    return {"name": name, "type": "mcp", **{key: value for key, value in keys.items() if value}}
