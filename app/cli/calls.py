"""`call`, and the commands that act on one call."""

import json
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Any

import typer

from agent_reach import Result
from app.cli.common import (
    DEFAULT_URL,
    ApiKey,
    AsJson,
    AsUser,
    Url,
    client,
    every_item,
    json_option,
    print_json,
    print_table,
    printable,
)
from core.base.errors import InvalidRequest

CallId = Annotated[str, typer.Argument(metavar="ID", help="The call's invocation id.")]
IdempotencyKey = Annotated[str | None, typer.Option(help="Run the command again with it to get the same call.")]
SessionId = Annotated[str | None, typer.Option("--session", help="The session that it belongs to.")]
User = Annotated[str | None, typer.Option(help="The person behind the agent, as JSON.")]
Select = Annotated[str | None, typer.Option(help="JMESPath over the result's data, such as 'items[].id'.")]


class Outcome(StrEnum):
    succeeded = "succeeded"
    failed = "failed"


class Action(StrEnum):
    accept = "accept"
    decline = "decline"
    cancel = "cancel"


def show(result: Result, as_json: bool, *, failing: bool = True) -> None:
    """A call that has ended in anything but success fails the command."""
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        typer.echo(f"{result.status}  {result.invocation_id}  {result.duration_ms} ms", err=True)
        notes = [*result.warnings, *([f"{result.error.code}: {result.error.message}"] if result.error else [])]
        if link := getattr(result.error, "connect_url", None):
            notes.append(f"connect_url: {link}")
        notes += [f"{name}: {value}" for name, value in result.headers.items()]
        if result.next_page is not None:
            notes.append(f"next page: {json.dumps(result.next_page, ensure_ascii=False)}")
        if result.progress:
            notes.append(f"progress: {json.dumps(result.progress, ensure_ascii=False)}")
        verb = "would send" if getattr(result, "dry_run", False) else "sent"
        for write in result.writes:
            sent = f"{write['tool']} {json.dumps(write['arguments'], ensure_ascii=False)}"
            notes.append(f"line {write['line']} {verb}: {sent}{' (undone)' if write.get('undone') else ''}")
        notes += result.printed.splitlines()
        if result.input:
            notes.append(f"To answer: agent-reach answer {result.invocation_id} name=text name:=JSON")
        for note in notes:
            typer.echo(printable(note), err=True)
        if (shown := result.error.detail if result.error else result.input or result.data) is not None:
            print_json(shown)
    if failing and result.ended and not result.ok:
        raise typer.Exit(1)


def _object_from(words: Iterable[str | None], what: str) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for word in filter(None, words):
        name, equals, value = word.partition("=")
        if word.lstrip().startswith("{"):
            given |= json_option(word, what)
        elif not equals:
            raise InvalidRequest(f"{word} is not a JSON object, name=text or name:=JSON.")
        else:
            given[name.removesuffix(":")] = json_option(value, name) if name.endswith(":") else value
    return given


def call(
    tool: str,
    arguments: Annotated[
        list[str] | None, typer.Argument(help="A JSON object, or name=text and name:=JSON pairs.")
    ] = None,
    args: Annotated[str | None, typer.Option("--args", "--arguments", help="The arguments as a JSON object.")] = None,
    user: User = None,
    session: SessionId = None,
    idempotency_key: IdempotencyKey = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    select: Select = None,
    as_user: AsUser = None,
) -> None:
    """Call a tool, as in: agent-reach call refund_create order_id=A7 amount:=5"""
    given = _object_from((args, *(arguments or ())), "The arguments' object")
    reach = client(url, api_key, as_user)
    context = {"user": json_option(user, "--user"), "session_id": session}
    show(reach.call(tool, given, select=select, idempotency_key=idempotency_key, **context), as_json)


def result(
    call_id: CallId,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    select: Select = None,
    as_user: AsUser = None,
) -> None:
    """Show a call's result, or where it stands."""
    show(client(url, api_key, as_user).get_call(call_id, select=select), as_json)


def answer(
    call_id: CallId,
    content: Annotated[
        list[str] | None, typer.Argument(help="A JSON object, or name=text and name:=JSON pairs.")
    ] = None,
    action: Annotated[Action, typer.Option(help="What to do with the question.")] = Action.accept,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    as_user: AsUser = None,
) -> None:
    """Answer a call's question, as in: agent-reach answer ID confirm:=true"""
    given = _object_from(content or (), "The answer's object")
    show(client(url, api_key, as_user).answer(call_id, given, action=action.value), as_json)


def cancel(
    call_id: CallId, url: Url = DEFAULT_URL, api_key: ApiKey = None, as_json: AsJson = False, as_user: AsUser = None
) -> None:
    """Cancel a call or a chain. A write that has been sent cannot be cancelled."""
    show(client(url, api_key, as_user).cancel(call_id), as_json, failing=False)


def resolve(
    call_id: CallId,
    outcome: Annotated[Outcome, typer.Argument(help="What you found at the target.")],
    data: Annotated[str | None, typer.Option(help="The result to give the caller, as JSON.")] = None,
    comment: Annotated[str, typer.Option(help="For the record.")] = "",
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """Settle a call whose outcome is unknown."""
    settled = client(url, api_key).resolve(call_id, outcome.value, data=json_option(data, "--data"), comment=comment)
    show(settled, as_json, failing=False)


def tools(url: Url = DEFAULT_URL, api_key: ApiKey = None, as_json: AsJson = False, as_user: AsUser = None) -> None:
    """List the tools that your key may use."""
    found = every_item(client(url, api_key, as_user), "/v1/tools")
    if as_json:
        return print_json({"items": found, "next_cursor": None})
    return print_table(found, ["name", "idempotency", "description"], empty="No tool is open to this key.")
