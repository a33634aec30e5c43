"""From what a target said to what the caller may see."""

import asyncio
import time
from functools import partial
from typing import Any, Literal

import structlog

from activities.adapters.base import Dispatch, Reply
from activities.results.headers import chosen_headers, show_headers
from activities.results.shaping import Shaper
from agent_reach import AdapterFault, ErrorInfo, NeverSent, Next, Refused, Status
from agent_reach.files import File
from core.base.vault import Vault
from core.catalog.tools import Tool
from core.chains.withheld import compare
from core.messages.outcome import AttemptNote, Outcome
from core.messages.plan import Plan
from core.policy.cache import ResultCache
from core.policy.masking import Masker, strike

log = structlog.get_logger()

# Temporal stalls on a payload over 2 MiB.
_MAX_KEPT_BYTES = 1024 * 1024


def outcome_of(heard: Reply | AdapterFault) -> Literal["succeeded", "never_sent", "refused", "unknown"]:
    if isinstance(heard, Reply):
        return "succeeded"
    if isinstance(heard, NeverSent):
        return "never_sent"
    return "refused" if isinstance(heard, Refused) else "unknown"


def error_of(fault: AdapterFault) -> ErrorInfo:
    move = fault.next or _usual_move(fault)
    return ErrorInfo(
        code=fault.code, message=fault.message, next=move, retry_after_ms=fault.retry_after_ms, detail=fault.detail
    )


def _usual_move(fault: AdapterFault) -> Next:
    if fault.credential_refused:
        return Next.ASK_HUMAN
    if fault.retry_after_ms is not None:
        return Next.WAIT
    if fault.transient or fault.code == "budget_exceeded":
        return Next.RETRY
    if fault.code == "invalid_arguments" or (isinstance(fault, Refused) and fault.code != "task_failed"):
        return Next.FIX_ARGUMENTS
    return Next.ASK_HUMAN


def for_history(outcome: Outcome) -> Outcome:
    """Without the pages of a large result, and without its data if even that is too much."""
    small: dict[str, object] = {
        name: outcome.extra[name] for name in ("headers", "next_page", "files") if name in outcome.extra
    }
    if outcome.overflow is not None or outcome.extra.keys() & {"attachments", "partial"}:
        lost = "The database was down, so only this much of the reply was kept. It has no further pages."
        outcome = outcome.model_copy(update={"truncated": True, "warnings": (*outcome.warnings, lost)})
        small["partial"] = True
    outcome = outcome.model_copy(update={"overflow": None, "extra": small})
    if len(outcome.model_dump_json().encode()) <= _MAX_KEPT_BYTES:
        return outcome
    warning = "The database was down, and the reply was too large to keep meanwhile."
    return Outcome(
        status=outcome.status, error=outcome.error, attempt=outcome.attempt, truncated=True, warnings=(warning,)
    )


class OutcomeBuilder:
    """Everything is masked here: what an activity returns is stored in workflow history."""

    def __init__(self, shaper: Shaper, cache: ResultCache, vault: Vault) -> None:
        self._vault = vault
        self._shaper = shaper
        self._cache = cache

    async def of(
        self, plan: Plan, dispatch: Dispatch, heard: Reply | AdapterFault, note: AttemptNote, tool: Tool | None = None
    ) -> Outcome:
        """`tool` is as the catalog has it. Without it there is no `next_page`."""
        note = note.model_copy(
            update={
                "duration_ms": round((time.time() - note.started_at) * 1000, 1),
                "outcome": outcome_of(heard),
                "error_code": None if isinstance(heard, Reply) else heard.code,
                "http_status": heard.http_status,
            }
        )
        if isinstance(heard, AdapterFault):
            error = self._shaper.shape_error(
                error_of(heard), plan.shaping, arguments=plan.call.arguments, secrets=dispatch.variables.secrets
            )
            note = note.model_copy(update={"message": error.message, "detail": error.detail})
            return Outcome(status=Status.FAILED, error=error, attempt=note)
        try:
            return await self._success(plan, dispatch, heard, note, tool)
        except Exception as error:
            # The target did the work, so the call has succeeded whatever became of its reply.
            log.error("a reply could not be shaped", invocation_id=plan.id, error=type(error).__name__)
            warning = "The target's reply could not be read, and is withheld."
            return Outcome(status=Status.SUCCEEDED, truncated=True, warnings=(warning,), attempt=note)

    async def of_chain(self, plan: Plan, output: Any, files: tuple[File, ...] = ()) -> Outcome:
        return await self._shape(plan, Reply(output, files=files), set(plan.call.hidden))

    async def _shape(self, plan: Plan, reply: Reply, secrets: set[str]) -> Outcome:
        shaped = await self._shaper.shape(
            reply.data, plan.shaping, arguments=plan.call.arguments, secrets=secrets, whose=plan.whose
        )
        extra = {"untrimmed": shaped.untrimmed, "attachments": list(reply.attachments), "partial": reply.truncated}
        if reply.files:
            masker = Masker(plan.shaping.masks)
            await asyncio.to_thread(masker.learn, plan.call.arguments)
            extra["files"] = [masker.apply(strike(file.model_dump(), secrets)) for file in reply.files]
        sealed = None
        if plan.call.is_step and not plan.chain:
            cuts = {"cut": shaped.truncated, "cut_by_adapter": reply.truncated}
            marks = await asyncio.to_thread(compare, reply.data, shaped.data, unmasked=plan.call.unmasked, **cuts)
            sealed = self._vault.seal(marks.model_dump_json().encode()).hex()
        return Outcome(
            status=Status.SUCCEEDED,
            data=shaped.data,
            truncated=reply.truncated or shaped.truncated,
            warnings=(*reply.warnings, *(text.replace("{invocation_id}", plan.id) for text in shaped.warnings)),
            extra={name: value for name, value in extra.items() if value},
            trim=shaped.trim.model_dump(mode="json") if shaped.trim else None,
            overflow=shaped.overflow,
            withheld=sealed,
        )

    async def _success(
        self, plan: Plan, dispatch: Dispatch, reply: Reply, note: AttemptNote, tool: Tool | None
    ) -> Outcome:
        outcome = (await self._shape(plan, reply, dispatch.variables.secrets)).model_copy(update={"attempt": note})
        beside: dict[str, Any] = {}
        if reply.layout:
            beside["layout"] = list(reply.layout)
            outcome = outcome.model_copy(update={"extra": outcome.extra | beside})
        if chosen := chosen_headers(plan, dispatch, reply):
            showing = partial(show_headers, plan, dispatch, chosen, reply.data, tool)
            grows = plan.shaping.masks or "link" in chosen
            shown = await asyncio.to_thread(showing) if grows else showing()
            beside |= shown.fields
            outcome = outcome.model_copy(
                update={"extra": outcome.extra | beside, "warnings": (*outcome.warnings, *shown.warnings)}
            )
        # Pages and files belong to this call alone, as does what was withheld for a step's hidden values.
        its_own = outcome.overflow is not None or reply.attachments or reply.files or (chosen and plan.call.hidden)
        if plan.cache and plan.tool.cache and not its_own:
            await self._cache.put(
                plan.tool.name,
                plan.cache.key,
                plan.tool.cache,
                plan.cache.generation,
                outcome.data,
                truncated=outcome.truncated,
                warnings=outcome.warnings,
                extra=beside,
            )
        return outcome
