"""Reading the steps' data from their rows, and ending the chain with it."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection
from temporalio import activity

from activities.results.outcomes import OutcomeBuilder
from agent_reach import Next, Status
from agent_reach.files import File
from core.base.vault import Vault
from core.calls import lifecycle
from core.calls.states import CallStates
from core.chains import withheld
from core.chains.expressions import steps_in
from core.chains.report import Run
from core.chains.scope import Scope, Views
from core.chains.withheld import Withheld
from core.files.handles import ID
from core.messages.chain import ChainEnd, Stop
from core.messages.outcome import Outcome
from core.messages.plan import Plan
from core.policy.sizes import size_up_to
from core.store import calls, chains, journal
from core.store.calls import CallRow
from core.store.database import Store
from core.store.events import add_event

MAX_OUTPUT_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True)
class ChainData:
    store: Store
    vault: Vault
    states: CallStates
    outcomes: OutcomeBuilder

    async def scope(self, plan: Plan, names: Collection[str]) -> Scope:
        """Only the named steps are read. One that has no data is left out, and so counts as missing."""
        run = Run(await self.states.row(plan.id), {})
        wanted = {step.id: index for index, step in enumerate(run.outline.steps) if step.id in names}
        ids = [slot.call_id(plan.id) for index in wanted.values() for slot in run.slots(index)]
        if ids:
            run.children = await self.store.read(lambda connection: chains.children(connection, plan.id, ids))

        def gather() -> Scope:
            steps, files = {}, {}
            for name, index in wanted.items():
                rows = run.rows(index)
                if name in run.outline.items:
                    steps[name] = Views.of_all([self.views_of(row) for row in rows])
                elif rows and rows[0].status == Status.SUCCEEDED:
                    steps[name] = self.views_of(rows[0])
                    if len(stored := rows[0].answer().stored_files) == 1:
                        files[name] = stored[0].handle
            return Scope(plan.call.arguments, steps, files=files)

        return await asyncio.to_thread(gather)

    def views_of(self, row: CallRow) -> Views:
        result = row.answer()
        if row.withheld:
            marks = Withheld.model_validate_json(self.vault.unseal(row.withheld))
        elif result.data_freshness == "cached" and not result.truncated:
            marks = Withheld()  # A step with masks is never served from the cache.
        else:
            marks = withheld.guess(result.data, cut=result.truncated)
        return Views(marks.seen(result.data), marks.shaken(result.data), result.data)

    @activity.defn(name="end_chain")
    async def end_chain(self, end: ChainEnd) -> Status:
        async def outcome_of(plan: Plan, run: Run) -> Outcome:
            return failure(run, end.stop) if end.stop else await self._success(plan, run)

        return await self.end(end, outcome_of)

    async def end(self, end: ChainEnd, outcome_of: Callable[[Plan, Run], Awaitable[Outcome]]) -> Status:
        if (plan := await self.states.plan(end.chain_id)) is None:
            return await self.states.status(end.chain_id)
        chain = await self.states.row(plan.id)
        run = Run(chain, await self.store.read(lambda connection: chains.calls_of(connection, chain)))
        if end.stop and end.may_undo_more and run.chain.is_open and run.left_to_undo():
            return Status.RUNNING
        outcome = await outcome_of(plan, run)

        def close(connection: Connection, row: CallRow) -> CallRow:
            if not row.is_open:
                return row
            chains.forget_unmasked(connection, row.id)
            if row.is_script:
                journal.forget(connection, [row.id])
            if outcome.needs_human and outcome.status != Status.OUTCOME_UNKNOWN and outcome.error:
                add_event(connection, calls.call_event(row, "chain.not_undone", f"{row.tool}: {outcome.error.message}"))
            return lifecycle.end(
                connection, row, outcome.model_copy(update={"warnings": plan.warnings + outcome.warnings})
            )

        await self.states.outdate_cache(plan)
        return Status((await self.states.change(plan.id, close, plan)).status)

    async def _success(self, plan: Plan, run: Run) -> Outcome:
        assert plan.chain is not None
        template = plan.chain.output
        names = [step.id for step in plan.chain.steps] if template is None else steps_in(template)
        scope = await self.scope(plan, names)
        data: Any
        if template is None:
            data = {name: step.shown for name, step in scope.steps.items()}
        else:
            data = await asyncio.to_thread(scope.output, template)
        warnings = [
            f"Step {run.label(slot)} ended {row.status}."
            for slot, row, _ in run.made()
            if row.status != Status.SUCCEEDED
        ]
        too_large = await asyncio.to_thread(size_up_to, data, MAX_OUTPUT_BYTES) > MAX_OUTPUT_BYTES
        if too_large:
            data, warnings = None, [*warnings, f"The output has over {MAX_OUTPUT_BYTES} bytes. Read the steps instead."]
        outcome = await self.outcomes.of_chain(plan, data, await files_in(data, run))
        if (
            not plan.shaping.masks
            and not outcome.truncated
            and all(it.shaken == it.shown for it in scope.steps.values())
        ):
            outcome = outcome.model_copy(
                update={"withheld": self.vault.seal(Withheld().model_dump_json().encode()).hex()}
            )
        cut = too_large or outcome.truncated or any(row.answer().truncated for _, row, _ in run.made())
        update = {"warnings": (*warnings, *outcome.warnings), "truncated": cut, "needs_human": bool(run.unknown())}
        return outcome.model_copy(update=update)


async def files_in(output: Any, run: Run) -> tuple[File, ...]:
    """Those of the steps' files that the chain's output names."""
    if not (made := [file for _, row, _ in run.made() for file in row.answer().stored_files]):
        return ()
    named = await asyncio.to_thread(lambda: set(ID.findall(to_json(output).decode())))
    return tuple({file.file: file for file in made if file.file in named}.values())


def failure(run: Run, stop: Stop) -> Outcome:
    undone, standing, unknown = run.undone(), run.standing(), run.unknown()
    not_undone = run.named(standing)
    told = [stop.error.message]
    for heading, names in (("Undone", undone), ("Not undone", not_undone), ("A person must check", unknown)):
        if names:
            told.append(f"{heading}: {', '.join(names)}.")
    needs_human = bool(unknown or run.left_to_undo()) or any(run.row(slot, undo=True) for slot in standing)
    update: dict[str, object] = {"message": " ".join(told)}
    # Running it again would repeat the writes that stand.
    if needs_human or not_undone:
        update |= {"next": Next.ASK_HUMAN, "retry_after_ms": None}
    in_doubt = any(row.status == Status.OUTCOME_UNKNOWN for _, row, _ in run.made())
    return Outcome(
        status=Status.OUTCOME_UNKNOWN if in_doubt else stop.status,
        error=stop.error.model_copy(update=update),
        needs_human=needs_human,
        extra={"undone": undone, "not_undone": not_undone},
    )
