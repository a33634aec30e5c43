"""`script`."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.calls import IdempotencyKey, SessionId, User, show
from app.cli.common import DEFAULT_URL, ApiKey, AsJson, AsUser, Url, client, json_option
from core.base.errors import InvalidScript
from core.base.file_errors import reading


def script(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The Python code.")],
    given: Annotated[str | None, typer.Option("--input", help="The script's input, as JSON.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Perform the reads, and only list the writes.")] = False,
    budget_ms: Annotated[int | None, typer.Option(help="The time for all calls together.")] = None,
    user: User = None,
    session: SessionId = None,
    idempotency_key: IdempotencyKey = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    as_user: AsUser = None,
) -> None:
    """Run a script that calls tools."""
    with reading(file, InvalidScript):
        code = file.read_text(encoding="utf-8-sig")
    result = client(url, api_key, as_user).script(
        code,
        input=json_option(given, "--input"),
        dry_run=dry_run,
        budget_ms=budget_ms,
        user=json_option(user, "--user"),
        session_id=session,
        idempotency_key=idempotency_key,
    )
    show(result, as_json)
