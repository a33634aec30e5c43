"""`companions`."""

from typing import Annotated

import typer

from app.cli.common import DEFAULT_URL, ApiKey, AsJson, Url, client, every_item, print_json, print_table
from app.cli.examples import Tenant

app = typer.Typer(help="Review which tools discovery has seen used together.", no_args_is_help=True)

Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="From `companions list`.")]


@app.command("list")
def list_companions(
    tenant: Tenant = None, url: Url = DEFAULT_URL, api_key: ApiKey = None, as_json: AsJson = False
) -> None:
    """Show each tool's companions, the most often seen first."""
    items = [it for it in every_item(client(url, api_key), "/v1/companions") if tenant in (None, it["tenant"])]
    items.sort(key=lambda it: (it["tenant"], -it["seen"], it["tool"]))
    if as_json:
        return print_json({"items": items, "next_cursor": None})
    return print_table(items, ["id", "tenant", "tool", "companion", "seen", "share", "state"])


@app.command()
def adopt(ids: Ids, url: Url = DEFAULT_URL, api_key: ApiKey = None) -> None:
    """Offer these companions with their tools."""
    page = client(url, api_key).request("POST", "/v1/companions/review", json={"ids": ids, "decision": "adopt"})
    typer.echo(f"Adopted {len(page['items'])}.")


@app.command()
def reject(ids: Ids, url: Url = DEFAULT_URL, api_key: ApiKey = None) -> None:
    """Never offer these as companions."""
    page = client(url, api_key).request("POST", "/v1/companions/review", json={"ids": ids, "decision": "reject"})
    typer.echo(f"Rejected {len(page['items'])}.")
