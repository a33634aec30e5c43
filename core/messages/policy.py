"""What policies decide about a call. These travel in workflow input, so a reload never changes a running call."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field

from core.base.model import Frozen

if TYPE_CHECKING:
    from core.catalog.tools import Tool

Period = Literal["second", "minute", "hour", "day", "month"]


class Limit(Frozen):
    """One counter that a call is charged to."""

    policy: str
    kind: Literal["quota", "burst", "concurrency"]
    amount: int
    period: Period | None = Field(default=None, description="For a quota.")
    tool: str
    per: Literal["tool", "tenant", "caller", "user"] = "tool"
    who: tuple[str, ...] = Field(default=(), description="The tenant, caller or user that the counter belongs to.")


class ApprovalNeed(Frozen):
    roles: tuple[str, ...] = Field(description="Every one of them must approve.")
    expiry_s: float
    policies: tuple[str, ...] = ()


class Mask(Frozen):
    field: str = Field(description="A name at any depth, or a path.")
    rule: str | None = Field(default=None, description="An example such as `139****1234`; without one, hide it all.")


class Summarizer(Frozen):
    base_url: str = Field(description="An OpenAI-compatible API, up to and including `/v1`.")
    model: str = Field(description="The model to ask.")
    api_key: str | None = Field(default=None, description="Sent as a bearer token. Write it as `${VAR}`.")
    timeout_ms: int = Field(default=10_000, gt=0, description="After this, passages are picked instead.")


class TextBudget(Frozen):
    """A tool's `compress`."""

    max_tokens: int
    method: Literal["extract", "summarize"] = "extract"
    query_from: str | None = None
    # Pages belong to one call, so a result that has them cannot be cached.
    keep_pages: bool = True


class Shaping(Frozen):
    """What is done to a reply before the caller, or workflow history, sees it."""

    fields_preserved: tuple[str, ...] = ()
    masks: tuple[Mask, ...] = ()
    compress: TextBudget | None = None
    summarizer: Summarizer | None = None
    max_result_bytes: int = 65_536
    show_untrimmed: bool = False

    @classmethod
    def of(
        cls, tool: "Tool", masks: Iterable[Mask], summarizer: Summarizer | None = None, show_untrimmed: bool = False
    ) -> Self:
        compress = TextBudget(**dict(tool.compress), keep_pages=tool.cache is None) if tool.compress else None
        return cls(
            fields_preserved=tool.fields_preserved,
            masks=tuple(masks),
            compress=compress,
            summarizer=summarizer if compress and compress.method == "summarize" else None,
            max_result_bytes=tool.max_result_bytes,
            show_untrimmed=show_untrimmed,
        )


class Trim(Frozen):
    """What `fields_preserved` took out of one reply."""

    removed: dict[str, str] = Field(description="Each removed field's path, and a keyed hash of what it held.")
    removed_count: int = Field(description="How many paths were removed; `removed` lists the first 100.")
    bytes_before: int
    bytes_after: int
    ratio: float = Field(description="The size after trimming, over the size before.")
