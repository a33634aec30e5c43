"""`approvals`, `approve` and `reject`."""

from typing import Annotated
from urllib.parse import quote

import typer

from agent_reach.records import Page
from app.cli.calls import CallId, show
from app.cli.common import DEFAULT_URL, ApiKey, AsJson, Url, client, every_item, print_json, print_table
from app.cli.registry import print_diff

Comment = Annotated[str, typer.Option("--comment", "-m", help="Why, for the record.")]
Others = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="More calls, each decided alike.")]


def approvals(
    call_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Show this one in full.")] = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    search: Annotated[str, typer.Option("--search", "-q", help="Words in the tool, caller, user or arguments.")] = "",
) -> None:
    """List the calls that wait for your decision, the most urgent first."""
    if call_id:
        approval = client(url, api_key).request("GET", f"/v1/approvals/{quote(call_id, safe='')}")
        diff = None if as_json else approval.pop("diff", None)
        print_json(approval)
        return print_diff(diff) if diff else None
    waiting = every_item(client(url, api_key), "/v1/approvals", q=search)
    if as_json:
        return print_json({"items": waiting, "next_cursor": None, "total": len(waiting)})
    warned = ["warnings"] if any(item["warnings"] for item in waiting) else []
    columns = ["invocation_id", "caller", "tool", "summary", "arguments", "expires_at", *warned]
    return print_table(waiting, columns, empty="Nothing waits for this key's decision.")


def approve(
    call_id: CallId,
    comment: Comment = "",
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    others: Others = None,
) -> None:
    """Let waiting calls run."""
    if others:
        return _report(client(url, api_key).decide([call_id, *others], "approve", comment=comment), as_json)
    return show(client(url, api_key).approve(call_id, comment=comment), as_json, failing=False)


def reject(
    call_id: CallId,
    comment: Comment = "",
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    others: Others = None,
) -> None:
    """Refuse waiting calls. Their callers are shown the comment."""
    if others:
        return _report(client(url, api_key).decide([call_id, *others], "reject", comment=comment), as_json)
    return show(client(url, api_key).reject(call_id, comment=comment), as_json, failing=False)


def _report(decided: Page, as_json: bool) -> None:
    if as_json:
        print_json({"items": decided.items})
    else:
        rows = [{**item, "error": item["error"] and item["error"]["message"]} for item in decided.items]
        print_table(rows, ["invocation_id", "status", "error"], empty="")
    if any(item["error"] for item in decided.items):
        raise typer.Exit(1)
