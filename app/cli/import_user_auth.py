"""What every import does about targets that are called as each user."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import typer

from app.cli.import_report import Gap

UserAuthFlag = Annotated[
    bool | None,
    typer.Option("--user-auth/--no-user-auth", help="Call it with each user's own account.", show_default=False),
]


def user_auth_gaps(targets: Sequence[Mapping[str, Any]]) -> Iterator[Gap]:
    """What must be done at the provider, or by each user, before a call works."""
    public_url = (os.environ.get("AGENT_REACH_PUBLIC_URL") or "PUBLIC_URL").rstrip("/")
    for target in targets:
        if not (auth := target.get("user_auth")):
            continue
        connect = [f"agent-reach connect {target['name']}"]
        if auth["type"] == "secret":
            sent = f"{auth.get('header', 'Authorization')}: {auth.get('format', 'Bearer {secret}')}"
            message = f"Each user of {target['name']} supplies a secret, which is sent as `{sent}`."
            yield Gap("user_auth", False, message, (), "A user does so in the console, or with:", connect)
            continue
        message = f"Each user of {target['name']} signs in at {auth.get('issuer') or auth['authorize_url']}."
        facts = [f"redirect address: {public_url}/connect/callback", "grants: authorization code, refresh token"]
        facts += [f"scopes: {auth['scope']}"] if "scope" in auth else []
        if "client_id" in auth:
            client = f"{auth['client_id']} and {auth['client_secret']}"
            fix = f"Register an application there, and give the gateway its id and secret as {client}:"
        else:
            fix = "The gateway registers itself there, with:"
        yield Gap("user_auth", False, message, (), fix, facts)
