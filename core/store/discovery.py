"""Discovery's tables: what was asked, what was learnt from it, and which tools are out."""

from typing import Annotated, Any

from pydantic import Field
from sqlalchemy import Boolean, Column, Connection, Double, Index, Integer, String, Table, Text, func, select

from core.base.ids import first_id_at
from core.base.model import Frozen
from core.store.tables import Id, Json, calls, meta, metadata, partial_index, upsert

discoveries = Table(
    "discoveries",
    metadata,
    Column("id", Id, primary_key=True),
    Column("at", Double, nullable=False),
    Column("tenant", String, nullable=False),
    Column("caller", String, nullable=False),
    Column("user_id", String),
    Column("session_id", String),
    Column("request_id", String),
    Column("task", Text, nullable=False),
    # [{"name", "score"}], as offered.
    Column("tools", Json, nullable=False),
    partial_index("discoveries_by_session", "session_id", "id", where="session_id IS NOT NULL"),
    partial_index("discoveries_by_request", "request_id", "id", where="request_id IS NOT NULL"),
)

# Discoveries over MCP that name no request, for the few minutes in which a call may follow them.
searches = Table(
    "searches",
    metadata,
    Column("id", Id, primary_key=True),
    Column("at", Double, nullable=False),
    Column("tenant", String, nullable=False),
    Column("caller", String, nullable=False),
    Column("user_id", String),
    Column("session_id", String),
    # Empty if it is too long for an example.
    Column("task", Text, nullable=False),
    # The names of those offered.
    Column("tools", Json, nullable=False),
)

# The tools that succeeded in each job, which is a request or a search.
uses = Table(
    "uses",
    metadata,
    Column("job", Id, primary_key=True),
    Column("tool", String, primary_key=True),
    Column("tenant", String, nullable=False),
    Column("call_id", Id, nullable=False),
    Column("at", Double, nullable=False),
    Index("uses_by_tenant", "tenant", "at"),
)

# Only those that a person has reviewed. The columns are described on `Companion`.
companions = Table(
    "companions",
    metadata,
    Column("id", Id, primary_key=True),
    Column("tenant", String, nullable=False),
    Column("tool", String, nullable=False),
    Column("companion", String, nullable=False),
    Column("state", String, nullable=False),
    Column("reviewed_by", String, nullable=False),
)

# The columns are described on `Example`.
examples = Table(
    "examples",
    metadata,
    Column("id", Id, primary_key=True),
    Column("tenant", String, nullable=False),
    Column("tool", String, nullable=False),
    Column("task", Text, nullable=False),
    Column("state", String, nullable=False),
    Column("offered", Boolean, nullable=False),
    Column("seen", Integer, nullable=False),
    Column("last_at", Double, nullable=False),
    Column("reviewed_by", String),
    Index("examples_by_tool", "tenant", "tool"),
)

# The columns are described on `Standing`.
standings = Table(
    "standings",
    metadata,
    Column("tool", String, primary_key=True),
    Column("state", String, nullable=False),
    Column("since", Double, nullable=False),
    Column("reason", Text, nullable=False),
)

_LAST_EVALUATION = "last_evaluation"
MetricName = Annotated[str, Field(pattern=r"^[a-z0-9_@]{1,30}$")]


class Evaluation(Frozen):
    """The headline of an evaluation, as published to a gateway."""

    tasks: int = Field(gt=0)
    tools: int = Field(ge=0)
    model: str
    metrics: dict[MetricName, Annotated[float, Field(ge=0, le=1)]] = Field(max_length=20)
    catalog_version: str = ""
    # Set by the gateway.
    at: float = 0
    actor: str = ""


class Sampled(Frozen):
    task: str
    offered: list[str]
    # The tools that then succeeded in the same request.
    called: list[str]


def forget_searches(connection: Connection, before: float) -> None:
    connection.execute(searches.delete().where(searches.c.id < first_id_at(before)))


def save_evaluation(connection: Connection, evaluation: Evaluation) -> None:
    value = {"value": evaluation.model_dump_json()}
    saving = upsert(connection, meta).values(name=_LAST_EVALUATION, **value)
    connection.execute(saving.on_conflict_do_update(index_elements=["name"], set_=value))


def last_evaluation(connection: Connection) -> Evaluation | None:
    stored = connection.scalar(select(meta.c.value).where(meta.c.name == _LAST_EVALUATION))
    return Evaluation.model_validate_json(stored) if stored else None


def sample_discoveries(connection: Connection, count: int, since: float, tenant: str | None) -> list[Sampled]:
    """Different tasks, drawn at random."""
    recent: list[Any] = [discoveries.c.id >= first_id_at(since), *([discoveries.c.tenant == tenant] if tenant else [])]
    drawn = select(func.max(discoveries.c.id)).where(*recent).group_by(discoveries.c.task)
    rows = connection.execute(
        select(discoveries).where(discoveries.c.id.in_(drawn.order_by(func.random()).limit(count)))
    ).all()
    called = connection.execute(
        select(discoveries.c.id, calls.c.tool)
        .distinct()
        .join_from(discoveries, calls, calls_that_followed())
        .where(discoveries.c.id.in_([row.id for row in rows]), calls.c.tool.not_like("(%)"))
    ).all()
    tools: dict[str, list[str]] = {}
    for discovery_id, tool in called:
        tools.setdefault(discovery_id, []).append(tool)
    return [
        Sampled(task=row.task, offered=[tool["name"] for tool in row.tools], called=sorted(tools.get(row.id, [])))
        for row in rows
    ]


def calls_that_followed() -> Any:
    """Joins a discovery to the calls that its caller then made with success in the same request."""
    return (
        (calls.c.request_id == discoveries.c.request_id)
        & (calls.c.id >= discoveries.c.id)
        & (calls.c.tenant == discoveries.c.tenant)
        # Not if they name different users.
        & func.coalesce(calls.c.user_id == discoveries.c.user_id, True)
        # Concatenated, or SQLite may prefer the index by caller or status, and read far more than one request's calls.
        & (calls.c.caller.concat("") == discoveries.c.caller)
        & (calls.c.status.concat("") == "succeeded")
        & chosen_by_caller()
    )


def chosen_by_caller() -> Any:
    """A call, or a step of a chain or script that the caller wrote itself, whose tool is such as `(chain)`."""
    parent = calls.alias("parent")
    written = select(parent.c.id).where(parent.c.id == calls.c.parent_id, parent.c.tool.like("(%)"))
    return calls.c.parent_id.is_(None) | written.correlate(calls).exists()
