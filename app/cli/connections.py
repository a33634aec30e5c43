"""`connect`, `connections` and `disconnect`."""

import sys
from typing import Annotated

import typer

from app.cli.common import DEFAULT_URL, ApiKey, AsJson, AsUser, Url, client, one_line, print_json, print_table
from core.base.errors import InvalidRequest

TargetName = Annotated[str, typer.Argument(metavar="TARGET", help="The target's name.")]
Tenant = Annotated[str | None, typer.Option(help="For an admin: the tenant.")]
UserId = Annotated[str | None, typer.Option(help="For an admin: whose connection it is.")]


def connect(
    target: TargetName,
    code: Annotated[str | None, typer.Option(help="Finish, with the code that the browser showed.")] = None,
    link: Annotated[bool, typer.Option("--link", help="Only print the link, and ask for nothing.")] = False,
    as_user: AsUser = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """Connect your own account at a target. A personal token is asked for, or read from standard input."""
    reach = client(url, api_key, as_user)
    if code is not None:
        return _connected(reach.confirm_connection(code), as_json)
    begun = reach.request("POST", "/v1/connections", json={"target": target})
    at_terminal = sys.stdin.isatty()
    if begun["type"] == "secret" and not link:
        secret = typer.prompt("Your token", hide_input=True, err=True) if at_terminal else sys.stdin.read()
        if not secret.strip():
            raise InvalidRequest("Standard input holds no token. Pipe one in, or get a link to a form with --link.")
        return _connected(reach.set_secret(target, secret.strip()), as_json)
    typer.echo("Open this link in a browser. It works once.", err=True)
    if as_json:
        print_json(begun)
    else:
        typer.echo(one_line(begun["connect_url"]))
    if link or not at_terminal:
        return typer.echo("If the page shows a code, run this command again with --code CODE.", err=True)
    if typed := typer.prompt("The code, if the page shows one", default="", show_default=False, err=True).strip():
        return _connected(reach.confirm_connection(typed), as_json)
    if not (found := [it for it in reach.connections(target=target, own=True).items if it["status"] == "connected"]):
        raise InvalidRequest(f"{target} is not connected yet. Finish in the browser, then give its code with --code.")
    return _connected(found[0], as_json)


def connections(
    tenant: Tenant = None,
    user_id: UserId = None,
    target: Annotated[str | None, typer.Option(help="Only those to this target.")] = None,
    as_user: AsUser = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """List the accounts that you have connected. An admin gets everyone's."""
    reach = client(url, api_key, as_user)
    filters = {"tenant": tenant, "user_id": user_id, "target": target, "limit": 1000}
    page = reach.connections(**filters)
    items = page.items
    while page.next_cursor:
        page = reach.connections(**filters, cursor=page.next_cursor)
        items += page.items
    if as_json:
        return print_json({"items": items, "next_cursor": None})
    columns = ["tenant", "user_id", "target", "status", "scope", "connected_at", "last_used_at"]
    return print_table(items, columns, empty="No account is connected.")


def disconnect(
    target: TargetName,
    tenant: Tenant = None,
    user_id: UserId = None,
    as_user: AsUser = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
) -> None:
    """Forget your account at a target, and revoke the grant where its provider offers that."""
    client(url, api_key, as_user).disconnect(target, tenant=tenant, user_id=user_id)
    typer.echo(f"Disconnected from {one_line(target)}.")


def _connected(connection: dict[str, object], as_json: bool) -> None:
    return print_json(connection) if as_json else typer.echo(f"Connected to {one_line(connection['target'])}.")
