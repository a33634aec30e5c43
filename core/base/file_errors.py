"""One wording for the faults of a file that a user names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from core.base.errors import ReachError
from core.catalog.documents import Unreadable


@contextmanager
def reading(name: Path | str, refusal: type[ReachError]) -> Iterator[None]:
    """Turns a failure to open, decode or parse into `refusal`, with the file and line."""
    try:
        yield
    except OSError as error:
        raise refusal(f"{name} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise refusal(f"{name}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except Unreadable as error:
        raise refusal(f"{name}:{error.line or 1}: {error.message}") from None
