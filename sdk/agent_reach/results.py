"""What the gateway answers to a call. Unknown statuses, codes and fields are kept, so old clients read new gateways."""

from contextlib import suppress
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agent_reach.files import File


class Status(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    RUNNING = "running"
    PENDING_APPROVAL = "pending_approval"
    INPUT_REQUIRED = "input_required"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    OUTCOME_UNKNOWN = "outcome_unknown"


OPEN_STATUSES = (Status.RUNNING, Status.PENDING_APPROVAL, Status.INPUT_REQUIRED)


class Next(StrEnum):
    """What a model should do about an error."""

    RETRY = "retry"
    FIX_ARGUMENTS = "fix_arguments"
    WAIT = "wait"
    ASK_HUMAN = "ask_human"
    GIVE_UP = "give_up"


class ErrorInfo(BaseModel):
    model_config = ConfigDict(extra="allow")

    code: str
    message: str
    next: str = Next.GIVE_UP
    retry_after_ms: int | None = None
    sent: bool | None = Field(default=None, description="False when the call provably never reached a target.")
    detail: Any = Field(default=None, description="What the target said, masked.")


class Result(BaseModel):
    model_config = ConfigDict(extra="allow")

    invocation_id: str
    trace_id: str = ""
    status: str
    data: Any = None
    error: ErrorInfo | None = None
    data_freshness: str = Field(default="live", description="`live`, `cached` or `stale`.")
    data_age_ms: int | None = Field(default=None, description="How old cached or stale data is.")
    attempts: int = 0
    needs_human_confirmation: bool = False
    duration_ms: int = 0
    replayed: bool = Field(default=False, description="This is the result of an earlier call.")
    truncated: bool = False
    warnings: list[str] = Field(default_factory=list)
    headers: dict[str, str] = Field(
        default_factory=dict, description="The headers of the target's reply that matter, with names in lower case."
    )
    next_page: dict[str, Any] | None = Field(
        default=None, description="All the arguments with which the same tool gives the next page."
    )

    @property
    def progress(self) -> dict[str, Any] | None:
        """While it is open, what its target last reported: `{progress, total?, message?}`."""
        return (self.model_extra or {}).get("progress")

    @property
    def input(self) -> dict[str, Any] | None:
        """With `input_required`, the question: `{message, schema}` or `{message, url}`."""
        return (self.model_extra or {}).get("input")

    @property
    def round(self) -> dict[str, Any] | None:
        """With `input_required`, all that is unanswered, in MCP's shapes: `{id, questions, expires_at}`."""
        return (self.model_extra or {}).get("round")

    @property
    def printed(self) -> str:
        """What a script printed."""
        return (self.model_extra or {}).get("printed") or ""

    @property
    def writes(self) -> list[dict[str, Any]]:
        """Those that a script made before it failed or, in a dry run, would make."""
        return (self.model_extra or {}).get("writes") or []

    @property
    def stored_files(self) -> list[File]:
        """Its `files`, but for any that a mask has made unusable."""
        found = []
        for described in (self.model_extra or {}).get("files") or ():
            with suppress(ValidationError):
                found.append(File.model_validate(described))
        return found

    @property
    def ok(self) -> bool:
        return self.status == Status.SUCCEEDED

    @property
    def ended(self) -> bool:
        return self.status not in OPEN_STATUSES
