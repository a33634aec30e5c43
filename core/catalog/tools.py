"""A tool: what an agent may ask for. It holds no address, protocol or secret."""

from datetime import date
from typing import Any, Literal

from pydantic import Field

from core.base.model import Frozen
from core.messages.tool import Act, attempt_timeout_ms
from core.messages.tool import Action as Action
from core.messages.tool import Idempotency as Idempotency

MAX_BUDGET_MS = 7 * 86_400_000

McpRequest = Literal["resources/read", "resources/list", "completion/complete"]
EntryKind = Literal["tool", "prompt", McpRequest]


class CacheRule(Frozen):
    ttl_s: float = Field(default=0, ge=0, description="How long a result is served again without a call.")
    stale_s: float = Field(default=0, ge=0, description="How old a result may be when it stands in for a failed read.")


class Compression(Frozen):
    max_tokens: int = Field(default=1000, gt=0, description="The budget for the long text in a result.")
    method: Literal["extract", "summarize"] = Field(
        default="extract", description="Pick passages with the embedding model, or ask the `summarizer`."
    )
    query_from: str | None = Field(
        default=None, description="The argument that says what matters. By default, every text argument."
    )


class Presets(Frozen):
    """What overlays have taken out of a caller's hands. A value may hold `$from`."""

    fixed: dict[str, Any]
    defaults: dict[str, Any]
    # The arguments that are fixed or hidden, and the others.
    reserved: frozenset[str]
    open: frozenset[str]
    # For `reserved_names`.
    spellings: frozenset[str]
    spread: frozenset[str] | None
    # With the schema of all that is sent.
    whole: "Tool"
    # For each argument whose value holds `$from`, with the schema of that one alone.
    alone: dict[str, "Tool"]


class Tool(Frozen):
    name: str = Field(min_length=1, max_length=200, description="What agents call it. Also spelt `capability`.")
    description: str = Field(default="", description="Purpose, input, result and scenario. Discovery searches it.")
    approval_summary: str = Field(
        default="", max_length=500, description="What approvers read first, such as `Refund {amount} on {order.id}`."
    )
    input_schema: dict[str, Any] = Field(
        default={"type": "object"}, description="The arguments: JSON Schema, or the short form."
    )
    repair_arguments: bool = Field(default=True, description="Repair slips, such as a number sent as text.")
    output_schema: dict[str, Any] | None = Field(default=None, description="The result, for readers. Not enforced.")
    action: Action = Field(default="invoke_tool", description="The kind of work, for rules and records.")
    idempotency: Idempotency = Field(
        default="none", description="Whether it is safe to repeat. GET and HEAD default to `query_safe`."
    )
    destructive: bool = Field(
        default=False,
        description="It deletes or overwrites, for rules. Always true of HTTP DELETE, and by default of an MCP write.",
    )
    idempotency_header: str = Field(default="Idempotency-Key", description="Carries the call's key to the target.")
    timeout_ms: int | None = Field(default=None, gt=0, le=3_600_000, description="The limit for each attempt.")
    sla_p95_ms: int | None = Field(
        default=None, gt=0, le=1_440_000, description="Without `timeout_ms`, an attempt gets 2.5 times this, else 10 s."
    )
    budget_ms: int = Field(
        default=30_000,
        gt=0,
        le=MAX_BUDGET_MS,
        description="The limit for the whole call; for `submit_task`, a day by default.",
    )
    input_timeout_ms: int = Field(
        default=600_000, gt=0, le=MAX_BUDGET_MS, description="How long a target's question waits for its answer."
    )
    permissions: tuple[str, ...] = Field(default=(), description="A caller needs all of them.")
    category: str = Field(default="", description="For rules and browsing.")
    tags: tuple[str, ...] = Field(default=(), description="For rules and discovery.")
    examples: tuple[str, ...] = Field(default=(), description="Tasks that this tool fits, in users' words.")
    prerequisites: dict[str, str] = Field(
        default={}, description="For an argument, the tool that finds its value. Discovery offers the two together."
    )
    priority: float = Field(default=0, ge=-1, le=1, description="Decides between tools of like relevance.")
    fields_preserved: tuple[str, ...] = Field(default=(), description="Keep only these paths of the result.")
    reply_headers: tuple[str, ...] = Field(default=(), description="Further HTTP headers to show in the result.")
    reply_as: Literal["auto", "text", "file"] = Field(
        default="auto", description="Overrules a reply's media type. A `file` is neither masked nor trimmed."
    )
    compress: Compression | None = Field(default=None, description="Shorten long text in the result.")
    max_result_bytes: int = Field(
        default=65_536, ge=512, le=524_288, description="A larger result is cut, and read on in pages."
    )
    cache: CacheRule | None = Field(default=None, description="For `query_safe` tools only.")
    invalidates: tuple[str, ...] = Field(default=(), description="Tools whose cached results this write outdates.")
    fallback: str | None = Field(default=None, description="A `query_safe` tool that answers when this read fails.")
    owner: str = Field(default="", description="The team that answers for it.")
    version: str = Field(default="1", description="The tool's own version, such as `1.4.0`.")
    state: Literal["active", "deprecated", "retired"] = Field(default="active", description="Its place in life.")
    sunset: date | None = Field(default=None, description="When a deprecated tool is due to be retired.")
    successor: str | None = Field(default=None, description="The tool to use instead.")
    # The compiler works out the excluded fields: they are no keys of a file.
    # One for each way in which its legs differ, and none if nothing is known of the tool.
    acts: tuple[Act, ...] = Field(default=(Act(),), exclude=True)
    presets: Presets | None = Field(default=None, exclude=True)
    # The other kinds are called as tools are, but never offered as tools.
    kind: EntryKind = Field(default="tool", exclude=True)
    # The arguments that take a file on every leg.
    file_arguments: frozenset[str] = Field(default=frozenset(), exclude=True)

    @property
    def is_read(self) -> bool:
        return self.idempotency == "query_safe"

    @property
    def read_only(self) -> bool:
        return self.is_read and not self.destructive

    @property
    def attempt_timeout_ms(self) -> int:
        return attempt_timeout_ms(self.timeout_ms, self.sla_p95_ms)


Presets.model_rebuild()
