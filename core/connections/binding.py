"""What a credential is tied to, so that an edit of its target cannot send it anywhere else."""

import hashlib
import json

from core.base.errors import InvalidRequest, Unavailable
from core.base.variables import MissingVariable, Variables
from core.catalog.targets import Target, UserAuth
from core.messages.tool import PlannedTarget, PlannedUserAuth

AnyTarget = Target | PlannedTarget


def auth_of(target: AnyTarget) -> UserAuth | PlannedUserAuth:
    if target.user_auth is None:
        raise InvalidRequest(f"The target '{target.name}' does not use its users' own accounts.")
    return target.user_auth


def resolved(template: str | None) -> str:
    if not template or "${" not in template:
        return template or ""
    try:
        return Variables().text(template)
    except MissingVariable as error:
        raise Unavailable(f"The target is not set up: {error}.") from None


def binding_of(target: AnyTarget) -> str:
    """Of the addresses as resolved, since a variable can be edited too."""
    auth = auth_of(target)
    parts = (target.url, auth.type, auth.issuer, auth.token_url, auth.client_id, auth.audience)
    return hashlib.sha256(json.dumps([resolved(part).rstrip("/") for part in parts]).encode()).hexdigest()[:32]
