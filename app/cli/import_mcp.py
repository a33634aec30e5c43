"""`import mcp`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli.common import AsJson, ListAll, counted, print_json
from app.cli.import_again import RECORD, Earlier, Options, Reset, named_values, read_earlier
from app.cli.import_report import ConfigFolder, as_data, gone, in_configuration, left_out, print_report, unset_variables
from app.cli.import_secrets import keep_secrets_out
from app.cli.import_user_auth import UserAuthFlag, user_auth_gaps
from core.base.errors import InvalidConfiguration, SetupError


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
    reset: Reset = False,
    config: ConfigFolder = None,
    list_all: ListAll = False,
    user_auth: UserAuthFlag = None,
    token: Annotated[
        str | None, typer.Option(help="'${VAR}', a bearer token for this import alone. Implies --user-auth.")
    ] = None,
) -> None:
    """Write a manifest for each tool of an MCP server, pinned to its present definition."""
    import asyncio
    import logging

    import structlog

    from activities.adapters.mcp.importer import draft_tools, list_tools
    from activities.adapters.mcp.sign_in import declared_user_auth
    from core.catalog.writer import check_import_name, size_advice, write_manifests

    check_import_name(name)
    if bool(url) == bool(command):
        raise InvalidConfiguration("Give either --url URL, or a command after `--`.")
    if command and (user_auth or token):
        raise InvalidConfiguration("--user-auth and --token are for a --url.")
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    headers = named_values(header, "--header", "Name: value")
    values = {key: value if has else f"${{{key}}}" for key, has, value in (it.partition("=") for it in env or ())}
    # The server gets what was typed. What is recorded and written has variables in the place of credentials.
    given: Options = {"header": dict(headers), "env": dict(values), "prefix": prefix, "permission": permission or []}
    given["user-auth"] = True if token and user_auth is None else user_auth
    variables = keep_secrets_out(name, given["header"]) | keep_secrets_out(name, given["env"])
    earlier = read_earlier(out, name)
    chosen, said = earlier.merge(given, forget=given if reset else _for_another_server(earlier, url, command))
    headers = chosen.get("header", {}) | headers
    if token:
        headers = _without_authorization(headers) | {"Authorization": f"Bearer {token}"}
    as_user = chosen.get("user-auth") is True
    if as_user and (kept := _without_authorization(chosen.get("header", {}))) != chosen.get("header", {}):
        chosen["header"] = kept
        said.append("the Authorization header served this import alone, and was not written")
    target = _target(name, url, command or [], chosen.get("header", {}), chosen.get("env", {}))
    live = _target(name, url, command or [], headers, chosen.get("env", {}) | values)
    try:
        offered = asyncio.run(list_tools(live))
        if as_user and url:
            target["user_auth"] = asyncio.run(declared_user_auth(name, url))
    except SetupError as error:
        raise SetupError("\n".join([error.message, *said])) from error
    prefix = chosen.get("prefix", f"{name}_")
    imported = draft_tools(offered, target=name, prefix=prefix, permissions=chosen.get("permission", []))
    skipped = [f"skipped {tool}: {reason}" for tool, reason in imported.skipped]
    if not (count := len(imported.tools)) and not imported.others:
        raise InvalidConfiguration("\n".join([*skipped, "Nothing was imported: the server offers no usable tools."]))
    target |= imported.target_keys
    groups = {"tools": imported.tools, "resources": imported.others}
    files = {"target": [{"targets": [target], RECORD: chosen}], **{key: it for key, it in groups.items() if it}}
    written = write_manifests(out, name, earlier.beside(files), force=force)

    reads = [tool["capability"] for tool in imported.tools if tool["idempotency"] == "query_safe"]
    proposal = (
        f"the server calls {len(reads)} of them read-only, so they are `query_safe` and may be retried; check that."
    )
    notes = [*([proposal] if reads else []), *filter(None, [size_advice(count)]), *imported.notes, *said]
    gaps = [
        *unset_variables(target, variables),
        *user_auth_gaps([target]),
        *left_out(imported.skipped, "Have the server correct them, or declare these tools in a file of your own."),
        *in_configuration(name, prefix, out, config, written.files),
        *gone(earlier.tools, [tool["capability"] for tool in (*imported.tools, *imported.others)]),
    ]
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
                "gaps": as_data(gaps),
            }
        )
        return
    summary = f"Imported {counted(count, 'tool')} into {out} ({len(skipped)} skipped)."
    print_report([summary], notes, gaps, list_all=list_all)


def _for_another_server(earlier: Earlier, url: str | None, command: list[str] | None) -> tuple[str, ...]:
    """The options to forget: one server's credentials must not reach another."""
    is_same = any((it.get("url"), it.get("command")) == (url, command or None) for it in earlier.targets)
    # Forgetting `user-auth` for another URL would turn each user's account into none, or a shared one.
    return () if is_same else ("header", "env", *(["user-auth"] if command else []))


def _without_authorization(headers: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in headers.items() if key.lower() != "authorization"}


def _target(
    name: str, url: str | None, command: list[str], headers: dict[str, str], env: dict[str, str]
) -> dict[str, Any]:
    # The gateway may be started from another folder than this command.
    relative = any(not Path(word).is_absolute() and os.path.lexists(word) for word in command)
    keys = {
        "url": url,
        "command": command,
        "cwd": str(Path.cwd()) if relative else None,
        "headers": headers,
        "env": env,
    }
    return {"name": name, "type": "mcp", **{key: value for key, value in keys.items() if value}}
