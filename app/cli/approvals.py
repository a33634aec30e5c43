"""`approvals`, `approve` and `reject`."""

from typing import Annotated
from urllib.parse import quote

import typer

from app.cli.calls import CallId, show
from app.cli.common import DEFAULT_URL, ApiKey, AsJson, Url, client, every_item, print_json, print_table
from app.cli.registry import print_diff

Comment = Annotated[str, typer.Option("--comment", "-m", help="Why, for the record.")]


def approvals(
    call_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Show this one in full.")] = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """List the calls that wait for your decision."""
    if call_id:
        approval = client(url, api_key).request("GET", f"/v1/approvals/{quote(call_id, safe='')}")
        diff = None if as_json else approval.pop("diff", None)
        print_json(approval)
        return print_diff(diff) if diff else None
    waiting = every_item(client(url, api_key), "/v1/approvals")
    if as_json:
        return print_json({"items": waiting, "next_cursor": None})
    warned = ["warnings"] if any(item["warnings"] for item in waiting) else []
    columns = ["invocation_id", "caller", "tool", "arguments", "expires_at", *warned]
    return print_table(waiting, columns, empty="Nothing waits for this key's decision.")


def approve(
    call_id: CallId, comment: Comment = "", url: Url = DEFAULT_URL, api_key: ApiKey = None, as_json: AsJson = False
) -> None:
    """Let a waiting call run."""
    show(client(url, api_key).approve(call_id, comment=comment), as_json, failing=False)


def reject(
    call_id: CallId, comment: Comment = "", url: Url = DEFAULT_URL, api_key: ApiKey = None, as_json: AsJson = False
) -> None:
    """Refuse a waiting call. Its caller is shown the comment."""
    show(client(url, api_key).reject(call_id, comment=comment), as_json, failing=False)
