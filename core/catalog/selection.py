"""The `routing:` section: how discovery chooses."""

from typing import Literal

from pydantic import Field

from core.base.model import Frozen
from core.catalog.policies import Rule

Mode = Literal["hybrid", "semantic", "lexical"]
Signal = Literal["description_similarity", "historical_success_rate", "latency_p50", "priority"]


class Semantic(Frozen):
    embedding_model: str | None = Field(
        default=None,
        description="A fastembed model's name, `multilingual`, a folder, or a model at `embedding_url`. "
        "By default, Xenova/all-MiniLM-L6-v2.",
    )
    embedding_url: str | None = Field(
        default=None,
        description="The base URL of an OpenAI-compatible API. `text-embedding-*` models default to OpenAI's.",
    )
    embedding_api_key: str = Field(
        default="${OPENAI_API_KEY:-}",
        pattern=r"^(\$\{(\w+(:-)?|file:[^}]+)\})?$",
        description="That API's key, as `${NAME}` or `${file:PATH}`.",
    )
    top_k: int | None = Field(
        default=None,
        gt=0,
        le=100,
        description="How many of the most relevant tools are ranked, and the most that an answer holds.",
    )
    similarity_threshold: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="A tool of lower relevance is not offered. By default, a low bar that only stops unrelated tasks.",
    )


class RankingTerm(Frozen):
    by: Signal = Field(description="What to rank by.")
    weight: float = Field(ge=0, description="Its share of the rank, relative to the other weights.")


class Unhealthy(Frozen):
    enabled: bool = Field(default=True, description="Whether tools that keep failing leave discovery.")
    error_rate: float = Field(default=0.03, gt=0, lt=1, description="A day is bad when more than this share fails.")
    days: int = Field(default=3, ge=1, le=7, description="How many bad UTC days running take a tool out.")
    min_calls: int = Field(default=50, ge=1, description="A day with fewer calls is not judged.")
    rest_hours: float = Field(default=24, gt=0, description="How long the tool stays out before its probation.")


class Learning(Frozen):
    mode: Literal["off", "review", "auto"] = Field(
        default="review", description="Whether tasks that led to a successful call are kept, and who adopts them."
    )
    over_mcp: bool = Field(
        default=True, description="Also learn from MCP clients that send no `request_id`, by keeping tasks for 15 min."
    )
    max_per_tool: int = Field(default=20, ge=1, le=100, description="Examples kept for one tool in one tenant.")
    max_per_tenant: int = Field(default=5000, ge=1, le=50_000, description="Examples kept in one tenant.")


class Selection(Frozen):
    mode: Mode = Field(default="hybrid", description="Search by meaning, by words, or both.")
    semantic: Semantic = Field(default=Semantic(), description="The embedding model, and what is offered.")
    rules: tuple[Rule, ...] = Field(default=(), description="Who may see and call which tools.")
    ranking: tuple[RankingTerm, ...] = Field(
        default=(), description="The order of relevant tools. By default, health decides between near ties."
    )
    unhealthy: Unhealthy = Field(default=Unhealthy(), description="When a failing tool leaves discovery.")
    learning: Learning = Field(default=Learning(), description="How use becomes examples and companions.")
    rate_per_minute: int = Field(default=3000, ge=0, description="Discoveries for each caller; 0 is no limit.")
