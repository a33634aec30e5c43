"""A script's result, from its journal and the rows of its calls."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Any

from temporalio import activity

from activities.chains.data import ChainData, failure, files_in
from activities.results.outcomes import OutcomeBuilder
from activities.results.shaping import shape_error
from activities.scripts.interpreters import Interpreters
from activities.scripts.turns import IN_JOURNAL
from agent_reach import ErrorInfo, Next, Status
from core.base.vault import Vault
from core.chains.report import Run
from core.messages.chain import ChainEnd, Stop
from core.messages.outcome import Outcome
from core.messages.plan import Plan
from core.policy.masking import Masker, strike
from core.policy.sizes import CUT, cut
from core.scripts.journal import End, Journal, Turn, Unsent
from core.scripts.limits import MAX_PRINTED_CHARS
from core.store.database import Store

# For the list of writes: of a script that failed, and of a dry run, where the list is the answer.
_MADE_BYTES, _UNSENT_BYTES = 8192, 65_536
_NO_END = ErrorInfo(code="workflow_lost", message="The script's journal has no end.", next=Next.ASK_HUMAN)


@dataclass(frozen=True)
class ScriptEnding:
    store: Store
    vault: Vault
    data: ChainData
    outcomes: OutcomeBuilder
    interpreters: Interpreters

    @activity.defn(name="end_script")
    async def end_script(self, end: ChainEnd) -> Status:
        self.interpreters.forget(end.chain_id)
        return await self.data.end(end, partial(self._outcome, end.stop))

    async def _outcome(self, stop: Stop | None, plan: Plan, run: Run) -> Outcome:
        book = Journal(self.vault, plan.id)
        turns, unsent = await self.store.read(lambda it: (book.all(it, Turn), book.all(it, Unsent)))
        last = (turns[-1].end if turns else None) or End(error=_NO_END)
        if last.error and (stop is None or stop.error.code == IN_JOURNAL.code):
            stop = Stop(error=shape_error(last.error, plan.shaping, arguments={}, secrets=plan.call.hidden))
        if stop:
            outcome = await asyncio.to_thread(failure, run, stop)
        else:
            outcome = await self._success(plan, run, last, saw_part=any(turn.saw_part for turn in turns))
        extra, warnings = dict(outcome.extra), list(outcome.warnings)
        if printed := "".join(turn.printed for turn in turns):
            printed = Masker(plan.shaping.masks).apply_to_error(strike(printed, plan.call.hidden))
            extra["printed"] = printed if len(printed) <= MAX_PRINTED_CHARS else printed[:MAX_PRINTED_CHARS] + CUT
        if plan.chain and plan.chain.dry_run:
            writes = [it.model_dump(exclude={"number"}) for it in sorted(unsent, key=lambda it: it.number)]
            extra |= {"dry_run": True, "writes": await asyncio.to_thread(_listed, writes, _UNSENT_BYTES, warnings)}
        elif stop:
            extra["writes"] = await asyncio.to_thread(lambda: _listed(_made(run), _MADE_BYTES, warnings))
        return outcome.model_copy(update={"extra": extra, "warnings": tuple(warnings)})

    async def _success(self, plan: Plan, run: Run, end: End, *, saw_part: bool) -> Outcome:
        outcome = await self.outcomes.of_chain(plan, end.output, await files_in(end.output, run))
        warnings = [*end.warnings, *outcome.warnings]
        if end.stopped_at is not None:
            warnings.append(
                f"The dry run stopped where the script needs the result of its write on line {end.stopped_at}."
            )
        failed = await asyncio.to_thread(lambda: run.named([slot for slot, row, _ in run.made() if row.error_code]))
        if failed:
            warnings.append(f"Calls that did not succeed: {', '.join(failed)}.")
        if unknown := await asyncio.to_thread(run.unknown):
            warnings.append(f"A person must check: {', '.join(unknown)}.")
        if saw_part:
            warnings.append("A call gave the script only a part of what its target has.")
        update = {
            "warnings": tuple(warnings),
            "truncated": outcome.truncated or saw_part,
            "needs_human": bool(unknown),
            "extra": {**outcome.extra, **({"partial": True} if saw_part else {})},
        }
        return outcome.model_copy(update=update)


def _made(run: Run) -> list[dict[str, Any]]:
    """Those that need a person come first, then those that stand."""
    standing, made = set(run.standing()), []
    for slot, row, undo in sorted(run.made(), key=lambda it: it[1].accepted_at):
        if slot in standing or undo:
            own = {"invocation_id": row.id, "status": row.status, "undone": slot not in standing}
            made.append(
                {"line": run.outline.steps[slot.step].line, "tool": row.tool, "arguments": row.arguments, **own}
            )
    return sorted(made, key=lambda write: (write["status"] == Status.SUCCEEDED, write["undone"]))


def _listed(writes: list[dict[str, Any]], room: int, warnings: list[str]) -> Any:
    shown = cut([{**write, "arguments": cut(write["arguments"], room // 8, [])} for write in writes], room, [])
    if len(shown) < len(writes):
        warnings.append(f"`writes` shows {len(shown)} of {len(writes)}.")
    return shown
