"""`import mcp`."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.common import AsJson, ListAll, print_json
from app.cli.import_again import Reset, named_values
from app.cli.import_report import ConfigFolder, as_data, print_report
from app.cli.import_tls import CaFile, CertFile, KeyFile, tls_options
from app.cli.import_user_auth import UserAuthFlag
from core.base.errors import InvalidConfiguration


def import_mcp(
    name: Annotated[
        str, typer.Option(help="Names the target, and starts every tool's name. With --from, picks one server.")
    ] = "",
    out: Annotated[Path, typer.Option(help="The folder to write manifests to.")] = ...,  # type: ignore[assignment]
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="A stdio server.")] = None,
    url: Annotated[str | None, typer.Option(help="A server that speaks streamable HTTP, or HTTP+SSE.")] = None,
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
    source: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="The list of servers of Claude, Cursor or VS Code.")
    ] = None,
    ca_file: CaFile = None,
    cert_file: CertFile = None,
    key_file: KeyFile = None,
) -> None:
    """Write a manifest for each tool of an MCP server, pinned to its present definition."""
    import logging

    import structlog

    from app.cli.import_mcp_server import Wanted, import_server
    from core.catalog.writer import check_import_name

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    wanted = Wanted(
        name,
        url,
        command=command or [],
        headers=named_values(header, "--header", "Name: value"),
        env={key: value if has else f"${{{key}}}" for key, has, value in (it.partition("=") for it in env or ())},
        tls=tls_options(ca_file, cert_file, key_file),
        prefix=prefix,
        permissions=permission or [],
        user_auth=user_auth,
        token=token,
    )
    if source:
        if url or command or header or env:
            raise InvalidConfiguration("With --from, the list gives each server's URL or command, headers and env.")
        if not name and (prefix is not None or user_auth or token or ca_file or cert_file or key_file):
            raise InvalidConfiguration("--prefix, --user-auth, --token and TLS files are for one server: add --name.")
        from app.cli.import_mcp_list import ListImport

        servers = ListImport(source.expanduser(), out)
        servers.run(wanted, force=force, reset=reset)
        servers.report(config, as_json=as_json, list_all=list_all)
        return
    if _names_a_list(first := command[0] if command else url or ""):
        raise InvalidConfiguration(f"{first} is not a server. To import a list of servers, give --from {first}.")
    if bool(url) == bool(command):
        raise InvalidConfiguration("Give either --url URL, or a command after `--`, or a list of servers with --from.")
    if not name:
        raise typer.BadParameter("it is needed with --url or a command.", param_hint="--name")
    check_import_name(name)
    done = import_server(wanted, out, force=force, reset=reset)
    gaps = done.gaps(out, config)
    if as_json:
        print_json({**done.as_data(), "gaps": as_data(gaps)})
    else:
        print_report([done.summary(out)], done.notes(), gaps, list_all=list_all)


def _names_a_list(word: str) -> bool:
    return word.lower().endswith((".json", ".jsonc")) and "://" not in word
