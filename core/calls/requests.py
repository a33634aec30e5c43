"""A call, a chain or a script, as it is asked for."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)
from pydantic_core import from_json

from core.base.errors import InvalidArguments, describe
from core.base.model import Asked
from core.catalog.chains import MAX_STEPS, Step
from core.catalog.repair import MAX_UNQUOTED_VALUES, Unquoted, unquoted
from core.catalog.schemas import has_more_values
from core.catalog.scripts import BUDGET_MS, MAX_CODE_CHARS
from core.catalog.tools import MAX_BUDGET_MS, Action

# No control characters: labels go into headers, logs and SQL text columns.
Label = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$")]
Comment = Annotated[str, Field(max_length=4000, pattern=r"^[^\x00]*$")]
MAX_WAIT_MS = 300_000
# A longer wait is shortened: the answer is then 202, and the caller polls.
Wait = Annotated[int, Field(ge=0), AfterValidator(lambda ms: min(ms, MAX_WAIT_MS))]


def _arguments(given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Arguments that came as text stay marked so, for admission to tell of it or refuse it."""
    given = unquoted(given)
    return given if isinstance(given, Unquoted) else validate(given)


def _step(given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if not isinstance(given, dict):
        return validate(given)
    given = _with_unquoted_arguments(given)
    if isinstance(undo := given.get("compensate"), dict):
        given["compensate"] = undo = _with_unquoted_arguments(undo)
    step = validate(given)
    update = {"compensate": step.compensate.model_copy(update=_marked(undo))} if isinstance(undo, dict) else {}
    return step.model_copy(update=update | _marked(given))


def _with_unquoted_arguments(call: dict[str, Any]) -> dict[str, Any]:
    return {name: unquoted(value) if name == "arguments" else value for name, value in call.items()}


def _marked(call: dict[str, Any]) -> dict[str, Any]:
    """Validation makes a plain copy, which has lost the mark."""
    return {"arguments": call["arguments"]} if isinstance(call.get("arguments"), Unquoted) else {}


class RequestContext(Asked):
    """What a caller may say about any call or chain."""

    user: dict[str, Any] | None = Field(default=None, description="The person behind the agent.")
    session_id: Label | None = Field(default=None, description="The conversation or business session.")
    request_id: Label | None = Field(default=None, description="One turn of the session.")
    tags: tuple[Label, ...] = Field(default=(), max_length=32, description="For routing conditions.")
    channel: Label | None = Field(default=None, description="For routing conditions.")
    caller: Label | None = Field(default=None, description="A label for the record. It grants nothing.")
    tenant_id: Label | None = Field(default=None, description="If given, it must be the credential's tenant.")
    budget_ms: int | None = Field(default=None, gt=0, le=MAX_BUDGET_MS, description="Lowers a tool's time budget.")
    wait_ms: Wait | None = Field(default=None, description="How long to wait for the end. By default, the budget.")


class CallRequest(RequestContext):
    tool: Label
    arguments: Annotated[dict[str, Any], WrapValidator(_arguments)] = {}
    action: Action | None = Field(default=None, description="The tool's own action, or `invoke_tool`.")
    select: str | None = Field(default=None, max_length=1000, description="JMESPath over the result's data.")


class ChainRequest(RequestContext):
    steps: tuple[Annotated[Step, WrapValidator(_step)], ...] = Field(min_length=1, max_length=MAX_STEPS)
    input: dict[str, Any] | None = Field(default=None, description="What `$from` finds under `input`.")
    output: Any = Field(default=None, description="The result, built with `$from`.")
    budget_ms: int = Field(default=30_000, gt=0, le=MAX_BUDGET_MS, description="For all steps together.")

    @field_validator("steps", mode="before")
    @classmethod
    def _little_text(cls, steps: Any) -> Any:
        """Reading text exactly is slow, so the steps share the limit of one call."""
        calls = [step for step in steps[:MAX_STEPS] if isinstance(step, dict)] if isinstance(steps, list) else []
        calls += [step["compensate"] for step in calls if isinstance(step.get("compensate"), dict)]
        read = []
        for text in (call["arguments"] for call in calls if isinstance(call.get("arguments"), str)):
            with suppress(ValueError):
                read.append(from_json(text.encode()))
        if has_more_values(read, MAX_UNQUOTED_VALUES + len(read)):
            raise ValueError(f"arguments as text hold over {MAX_UNQUOTED_VALUES:,} values; send them as objects")
        return steps


class ScriptRequest(RequestContext):
    code: str = Field(min_length=1, max_length=MAX_CODE_CHARS, description="Python. Its last expression is the result.")
    input: Annotated[dict[str, Any], WrapValidator(_arguments)] = Field(default={}, description="The code's `input`.")
    dry_run: bool = Field(default=False, description="Perform the reads, and only list the writes.")
    budget_ms: int = Field(default=BUDGET_MS, gt=0, le=MAX_BUDGET_MS, description="For all calls together.")

    @classmethod
    def of(cls, call: CallRequest) -> "ScriptRequest":
        """A script may be sent as a call of `(script)`, so whatever can hand a model a tool can hand it this one."""
        context = {name: getattr(call, name) for name in call.model_fields_set & RequestContext.model_fields.keys()}
        if strays := call.arguments.keys() - {"code", "input", "dry_run"}:
            raise InvalidArguments(f"A script takes `code`, `input` and `dry_run`, but not `{min(strays)[:100]}`.")
        try:
            return cls.model_validate({**call.arguments, **context})
        except ValidationError as error:
            raise InvalidArguments(describe(error.errors())) from None


AnyRequest = CallRequest | ChainRequest | ScriptRequest
