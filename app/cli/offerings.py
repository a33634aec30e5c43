"""`resources` and `prompts`."""

from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.calls import show
from app.cli.common import DEFAULT_URL, ApiKey, AsJson, AsUser, Url, client, one_line, print_json, print_table
from app.cli.import_again import named_values

if TYPE_CHECKING:
    from agent_reach.offerings import Listed


def resources(
    uri: Annotated[str | None, typer.Argument(help="The one to read.")] = None,
    templates: Annotated[bool, typer.Option("--templates", help="List the templates of URIs.")] = False,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    as_user: AsUser = None,
) -> None:
    """List the resources of MCP servers that your key may read, or read one."""
    reach = client(url, api_key, as_user)
    if uri is not None:
        show(reach.read_resource(uri), as_json)
    elif templates:
        _print(reach.resource_templates(), ["uriTemplate", "name", "description"], as_json)
    else:
        _print(reach.resources(), ["uri", "name", "mimeType"], as_json)


def prompts(
    name: Annotated[str | None, typer.Argument(help="The one to get.")] = None,
    arguments: Annotated[list[str] | None, typer.Argument(help="Its arguments, as name=text.")] = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    as_user: AsUser = None,
) -> None:
    """List the prompts of MCP servers that your key may use, or get one."""
    reach = client(url, api_key, as_user)
    if name is None:
        _print(reach.prompts(), ["name", "description"], as_json)
    else:
        show(reach.get_prompt(name, named_values(arguments, "A prompt", "name=text")), as_json)


def _print(listed: "Listed", columns: list[str], as_json: bool) -> None:
    if as_json:
        return print_json({"items": listed, "next_cursor": None, "warnings": listed.warnings})
    for warning in listed.warnings:
        typer.echo(f"warning: {one_line(warning)}", err=True)
    return print_table(listed, columns, empty="None is open to this key.")
