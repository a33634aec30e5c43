"""What policies decide about a call. These are part of its plan, so a reload never changes a running call."""

from typing import Literal

from pydantic import Field

from core.base.model import Message

Period = Literal["second", "minute", "hour", "day", "month"]


class Limit(Message):
    """One counter that a call is charged to."""

    policy: str
    kind: Literal["quota", "burst", "concurrency"]
    amount: int
    period: Period | None = Field(default=None, description="For a quota.")
    tool: str
    per: Literal["tool", "tenant", "caller", "user"] = "tool"
    who: tuple[str, ...] = Field(default=(), description="The tenant, caller or user that the counter belongs to.")


class ApprovalNeed(Message):
    roles: tuple[str, ...] = Field(description="Every one of them must approve.")
    expiry_s: float
    policies: tuple[str, ...] = ()
    people: dict[str, int] = Field(default={}, description="How many of a role must approve, where that is over 1.")


class Mask(Message):
    field: str = Field(description="A name at any depth, or a path.")
    rule: str | None = Field(default=None, description="An example such as `139****1234`; without one, hide it all.")


class PlannedSummarizer(Message):
    base_url: str
    model: str
    api_key: str | None = None
    timeout_ms: int = 10_000


class TextBudget(Message):
    """A tool's `compress`."""

    max_tokens: int
    method: Literal["extract", "summarize"] = "extract"
    query_from: str | None = None
    # Pages belong to one call, so a result that has them cannot be cached.
    keep_pages: bool = True


class Shaping(Message):
    """What is done to a reply before the caller, or workflow history, sees it."""

    fields_preserved: tuple[str, ...] = ()
    masks: tuple[Mask, ...] = ()
    compress: TextBudget | None = None
    summarizer: PlannedSummarizer | None = None
    max_result_bytes: int = 65_536
    show_untrimmed: bool = False


class Trim(Message):
    """What `fields_preserved` took out of one reply."""

    removed: dict[str, str] = Field(description="Each removed field's path, and a keyed hash of what it held.")
    removed_count: int = Field(description="How many paths were removed; `removed` lists the first 100.")
    bytes_before: int
    bytes_after: int
    ratio: float = Field(description="The size after trimming, over the size before.")
