"""`browse`."""

from typing import Annotated

import typer

from app.cli.common import (
    DEFAULT_URL,
    ApiKey,
    AsJson,
    AsUser,
    Url,
    client,
    json_option,
    print_json,
    print_table,
    printable,
)
from app.cli.discover import AsSignatures


def browse(
    group: Annotated[str | None, typer.Argument(help="List this group's tools.")] = None,
    tool: Annotated[str | None, typer.Option(help="Show this tool in full.")] = None,
    signatures: AsSignatures = False,
    user: Annotated[str | None, typer.Option(metavar="JSON", help="The person behind the agent.")] = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    as_user: AsUser = None,
) -> None:
    """Show the groups of tools, one group's tools, or one tool."""
    reach = client(url, api_key, as_user)
    body = {"group": group, "tool": tool, "signatures": signatures, "user": json_option(user, "--user")}
    page = whole = reach.request("POST", "/v1/browse", json=body)
    while cursor := page["next_cursor"]:
        page = reach.request("POST", "/v1/browse", json=body | {"cursor": cursor})
        whole = (
            page
            | {key: whole[key] + page[key] for key in ("groups", "tools")}
            | {"signatures": "\n".join(filter(None, (whole["signatures"], page["signatures"]))) or None}
        )
    if as_json:
        print_json(whole)
    elif whole["signatures"]:
        typer.echo(printable(whole["signatures"]), nl=False)
    elif tool:
        print_json(whole["tool"])
    elif group:
        print_table(whole["tools"], ["name", "description"])
    else:
        print_table(whole["groups"], ["name", "count", "about"], empty="No tool is open to this key.")
