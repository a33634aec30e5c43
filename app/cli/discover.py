"""`discover` and `standing`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from app.cli.common import DEFAULT_URL, ApiKey, AsJson, Url, client, json_option, print_json, print_table, printable
from core.base.errors import InvalidRequest

AsSignatures = Annotated[bool, typer.Option("--signatures", help="Print the tools as typed Python, for a script.")]


class Override(StrEnum):
    kept = "kept"
    hidden = "hidden"
    healthy = "healthy"


def _arguments(schema: dict[str, Any]) -> list[dict[str, Any]]:
    # `true` is a schema too.
    fields = {name: it if isinstance(it, dict) else {} for name, it in schema.get("properties", {}).items()}
    return [
        {
            "argument": name,
            "type": field.get("enum") or field.get("type"),
            "required": "yes" if name in schema.get("required", ()) else "",
            "description": field.get("description"),
        }
        for name, field in fields.items()
    ]


def discover(
    task: Annotated[list[str], typer.Argument(metavar="TASK", help="What needs doing, in plain words.")],
    max_tools: Annotated[int, typer.Option(help="The most tools to show.")] = 8,
    max_tokens: Annotated[int | None, typer.Option(help="A budget for their definitions.")] = None,
    user: Annotated[str | None, typer.Option(metavar="JSON", help="The person behind the agent.")] = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    show_arguments: Annotated[bool, typer.Option("--show-arguments", help="List what each tool takes.")] = False,
    on_behalf_of: Annotated[str | None, typer.Option("--as", help="For admins: ask for the key of this name.")] = None,
    tenant: Annotated[str | None, typer.Option(help="That key's tenant, if it is not yours.")] = None,
    expect: Annotated[str | None, typer.Option(metavar="TOOL", help="Say why this tool is left out.")] = None,
    signatures: AsSignatures = False,
) -> None:
    """Find the tools that fit a task."""
    body = {
        "task": " ".join(task),
        "max_tools": max_tools,
        "max_tokens": max_tokens,
        "user": json_option(user, "--user"),
        **({"signatures": True} if signatures else {}),
    }
    why = {name: it for name, it in (("on_behalf_of", on_behalf_of), ("tenant_id", tenant), ("tool", expect)) if it}
    answer = client(url, api_key).request("POST", "/v1/explain/discovery" if why else "/v1/discover", json=body | why)
    if as_json:
        return print_json(answer)
    _print_offer(answer, show_arguments)
    if left_out := answer.get("left_out"):
        typer.echo("\nLeft out:")
        print_table(left_out, ["name", "reason"])
    return None


def why_offered(tool: dict[str, Any]) -> str:
    why = tool.get("why", {})
    need, words, companion = why.get("needed_by"), why.get("words"), why.get("used_with")
    reasons = (
        need and f"finds {need['argument']} for {need['tool']}",
        companion and f"used with {companion}",
        words and f"words: {', '.join(words)}",
        why.get("meaning") and "meaning",
        why.get("example") and "an example",
    )
    return "; ".join(filter(None, reasons))


def _print_offer(answer: dict[str, Any], show_arguments: bool) -> None:
    for warning in answer["warnings"]:
        typer.echo(f"warning: {printable(warning)}", err=True)
    if not answer["tools"]:
        return typer.echo(printable(answer["reason"]))
    if answer.get("signatures"):
        return typer.echo(printable(answer["signatures"]), nl=False)
    rows = [tool | {"score": f"{tool['score']:.2f}", "why": why_offered(tool)} for tool in answer["tools"]]
    print_table(rows, ["score", "name", "why", "description"])
    if show_arguments:
        for tool in rows:
            typer.echo(f"\n{printable(tool['name'])} takes:")
            print_table(_arguments(tool["input_schema"]), ["argument", "type", "required", "description"])
    return typer.echo(f"\nAbout {answer['tokens']} tokens; {answer['tokens_saved']} fewer than the full list.")


def standing(
    tool: Annotated[str | None, typer.Argument(help="A tool whose standing to set.")] = None,
    state: Annotated[
        Override | None, typer.Argument(help="Pin it in or out of discovery, or hand it back to the rule as healthy.")
    ] = None,
    reason: Annotated[str, typer.Option(help="For the record.")] = "",
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """Show which tools are out of discovery or on probation, or overrule that."""
    reach = client(url, api_key)
    if tool and not state:
        raise InvalidRequest(f"Say what {tool} is to be: kept, hidden or healthy.")
    if tool:
        page = reach.request("POST", "/v1/standings", json={"tool": tool, "state": state, "reason": reason})
    else:
        page = reach.request("GET", "/v1/standings")
    if as_json:
        return print_json(page)
    return print_table(page["items"], ["tool", "state", "reason"], empty="Every tool is in good standing.")
