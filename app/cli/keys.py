"""`keys`. These open the store themselves, so they work whether or not the gateway runs."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from app.cli.common import AsJson, Data, Db, print_json, print_table, settings_from

if TYPE_CHECKING:
    from core.auth.keys import Keys

T = TypeVar("T")
app = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)


def _with_keys(data: Path | None, db: str | None, work: "Callable[[Keys], Awaitable[T]]") -> T:
    from core.auth.keys import Keys
    from core.store.opening import open_store

    async def run() -> T:
        async with open_store(settings_from(data=data, db_dsn=db)) as store:
            return await work(Keys(store))

    return asyncio.run(run())


@app.command()
def create(
    name: str,
    data: Data = None,
    db: Db = None,
    tenant: Annotated[str, typer.Option(help="The tenant that it belongs to.")] = "default",
    role: Annotated[list[str] | None, typer.Option(help="A role; repeat for more.")] = None,
    permission: Annotated[list[str] | None, typer.Option(help="A permission; repeat for more.")] = None,
) -> None:
    """Print a new key for the caller NAME. Only its hash is kept, so it is shown this once."""
    roles, permissions = role or (), permission or ()
    typer.echo(
        _with_keys(data, db, lambda keys: keys.create(name, tenant=tenant, roles=roles, permissions=permissions))
    )


@app.command("list")
def list_keys(data: Data = None, db: Db = None, as_json: AsJson = False) -> None:
    """List the keys, revoked ones too."""
    found = [key.model_dump(mode="json") for key in _with_keys(data, db, lambda keys: keys.all())]
    if as_json:
        return print_json({"items": found, "next_cursor": None})
    for key in found:
        key |= {name: ", ".join(key[name]) for name in ("roles", "permissions")}
        key["state"] = "revoked" if key["revoked_at"] else "active"
    return print_table(found, ["id", "name", "tenant", "roles", "permissions", "state"], empty="No keys.")


@app.command()
def revoke(
    id_or_name: str,
    data: Data = None,
    db: Db = None,
    tenant: Annotated[str | None, typer.Option(help="Needed when the name exists in several tenants.")] = None,
) -> None:
    """Revoke one key by its id, or all of a caller's by its name. Gateways follow within a second."""
    for key in _with_keys(data, db, lambda keys: keys.revoke(id_or_name, tenant=tenant)):
        typer.echo(f"Revoked {key.id} ({key.tenant}/{key.name}).")
