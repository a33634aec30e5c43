"""The header that binds a request to one user."""

from collections.abc import Sequence
from urllib.parse import unquote_to_bytes

from core.base.errors import InvalidRequest

USER_HEADER = "X-User-Id"
# As for a JWT's subject. A call's row keeps 200 characters of its user's id, so no id that was cut equals a bound one.
MAX_USER_ID_CHARS = 190


def is_user_id(text: str) -> bool:
    return bool(text.strip()) and len(text) <= MAX_USER_ID_CHARS and text.isprintable()


def user_named(values: Sequence[bytes]) -> str:
    """From every value that the header came with. One that was passed over would leave the request unbound."""
    # A proxy may join repeated headers with commas.
    if len(values) != 1 or b"," in values[0]:
        raise InvalidRequest(f"{USER_HEADER}: name one user, once. Write a comma in an id as %2C.")
    try:
        user_id = unquote_to_bytes(values[0].strip(b" \t")).decode()
    except UnicodeError:
        raise InvalidRequest(f"{USER_HEADER}: the id must be UTF-8, as it is or percent-encoded.") from None
    if not is_user_id(user_id):
        raise InvalidRequest(f"{USER_HEADER}: the id must have 1 to {MAX_USER_ID_CHARS} printable characters.")
    return user_id
