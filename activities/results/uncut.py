"""A result as it was before it was cut to size."""

from pydantic_core import from_json
from sqlalchemy import Connection

from activities.results.compression import SHORTENED
from activities.results.shaping import CHANGED, READ_ON
from agent_reach import Result
from core.store import calls
from core.store.calls import CallRow


def overflow_for(connection: Connection, row: CallRow) -> str | None:
    # A fallback's result is a copy, whose pages stay with the fallback's own call.
    source = f"{row.id}.fallback" if getattr(row.result, "fallback", None) else row.id
    return calls.overflow_of(connection, source) if row.answer().truncated else None


def uncut(result: Result, overflow: str | None, *, steps_were_cut: bool = False) -> Result:
    if overflow is None:
        return result
    # Cutting keeps a value's kind, and a text is stored as it is.
    data = overflow if isinstance(result.data, str) else from_json(overflow)
    warnings = [it for it in result.warnings if not _is_about_size(it)]
    partial = steps_were_cut or bool(getattr(result, "partial", False))
    truncated = partial or any(it.startswith(CHANGED) for it in warnings)
    return result.model_copy(update={"data": data, "warnings": warnings, "truncated": truncated})


def _is_about_size(warning: str) -> bool:
    return warning.startswith(SHORTENED) or warning.endswith(READ_ON.partition("}")[2])
