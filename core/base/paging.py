"""How every list is answered."""

from collections.abc import Callable, Sequence
from typing import Generic, Self, TypeVar

from pydantic import BaseModel

T = TypeVar("T")
MAX_PAGE = 1000


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_cursor: str | None = None

    @classmethod
    def of(cls, found: Sequence[T], limit: int, cursor: Callable[[T], str]) -> Self:
        """Fetch one item more than `limit`: it shows that there is another page."""
        return cls(items=list(found[:limit]), next_cursor=cursor(found[limit - 1]) if len(found) > limit else None)
