"""`examples`."""

import json
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli.common import DEFAULT_URL, ApiKey, AsJson, Url, client, every_item, print_json, print_table, printable
from app.cli.examples_generate import generate
from core.base.errors import InvalidRequest

app = typer.Typer(help="Generate example tasks, and review those learnt from use.", no_args_is_help=True)
app.command()(generate)

Tenant = Annotated[str | None, typer.Option(help="Only this tenant's.")]
ToolName = Annotated[str | None, typer.Option(help="Only this tool's.")]
Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="From `examples list`.")]
Out = Annotated[Path | None, typer.Option(metavar="FILE", help="A new file. By default, standard output.")]


class State(StrEnum):
    candidate = "candidate"
    adopted = "adopted"


def write_file(path: Path, text: str, mode: str = "w") -> None:
    try:
        with path.open(mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InvalidRequest(f"{path} cannot be written: {error.strerror}.") from None


def _write_lines(rows: Iterable[dict[str, Any]], out: Path | None) -> None:
    lines = [printable(json.dumps(row, ensure_ascii=False)) + "\n" for row in rows]
    if out is None:
        return typer.echo("".join(lines), nl=False)
    # Never over a file that is there: it may hold someone's labels.
    write_file(out, "".join(lines), "x")
    return typer.echo(f"Wrote {len(lines)} tasks to {out}.")


@app.command("list")
def list_examples(
    state: State = State.candidate,
    tenant: Tenant = None,
    tool: ToolName = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """Show the examples that wait for review, or those in use."""
    found = every_item(client(url, api_key), "/v1/examples")
    items = _chosen(found, state=state, tenant=tenant, tool=tool)
    if as_json:
        return print_json({"items": items, "next_cursor": None})
    return print_table(items, ["id", "tenant", "tool", "seen", "offered", "task"])


def _chosen(items: list[dict[str, Any]], **wanted: str | None) -> list[dict[str, Any]]:
    chosen = [item for item in items if all(value in (None, item[name]) for name, value in wanted.items())]
    return sorted(chosen, key=lambda item: (item["tenant"], item["tool"], -item["seen"]))


@app.command()
def adopt(ids: Ids, url: Url = DEFAULT_URL, api_key: ApiKey = None) -> None:
    """Use these examples in their tenants' discovery."""
    page = client(url, api_key).request("POST", "/v1/examples/review", json={"ids": ids, "decision": "adopt"})
    typer.echo(f"Adopted {len(page['items'])}.")


@app.command()
def reject(ids: Ids, url: Url = DEFAULT_URL, api_key: ApiKey = None) -> None:
    """Erase these examples, and do not learn them again."""
    page = client(url, api_key).request("POST", "/v1/examples/review", json={"ids": ids, "decision": "reject"})
    typer.echo(f"Rejected {len(page['items'])}.")


@app.command()
def export(
    state: State = State.adopted,
    tenant: Tenant = None,
    out: Out = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
) -> None:
    """Write examples in the form that `eval --examples` and `eval --tasks` read."""
    tools: dict[str, list[str]] = {}
    for item in _chosen(every_item(client(url, api_key), "/v1/examples"), state=state, tenant=tenant):
        tools.setdefault(item["task"], []).append(item["tool"])
    _write_lines(({"task": task, "expected": sorted(set(names))} for task, names in tools.items()), out)


@app.command()
def sample(
    count: Annotated[int, typer.Option(help="How many different tasks.")] = 200,
    days: Annotated[float, typer.Option(help="How far back to look.")] = 7,
    tenant: Tenant = None,
    out: Out = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
) -> None:
    """Draw real tasks at random, to be labelled for `eval`."""
    params = {"count": count, "days": days} | ({"tenant": tenant} if tenant else {})
    page = client(url, api_key).request("GET", "/v1/discoveries/sample", params=params)
    _write_lines(({"task": item["task"], "expected": None} | item for item in page["items"]), out)
