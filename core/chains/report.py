"""What ran, what was undone and what was not."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel, Field

from agent_reach import ErrorInfo, Result, Status
from agent_reach.results import OPEN_STATUSES
from core.chains.outline import Outline, StepOutline
from core.messages.chain import Slot
from core.store.calls import CallRow

SKIPPED, WAITING, NOT_RUN = "skipped", "waiting", "not_run"
# A step with several items takes the first of these that any of them has.
_GRAVITY = (
    Status.INPUT_REQUIRED,
    *(Status.PENDING_APPROVAL, Status.RUNNING, Status.OUTCOME_UNKNOWN, Status.FAILED, Status.REJECTED, Status.EXPIRED),
    *(Status.CANCELLED, WAITING, NOT_RUN, Status.SUCCEEDED, SKIPPED),
)


class StepResult(Result):
    """Beside a call's statuses, a step may be `waiting`, `skipped` or `not_run`; then it has no invocation id."""

    invocation_id: str = ""
    tool: str
    compensation: Result | None = Field(default=None, description="The call that was made to undo it.")
    items: list["StepResult"] | None = Field(default=None, description="For a `for_each`, each item's call.")


class ChainResult(BaseModel):
    chain_id: str
    trace_id: str
    status: str
    steps: dict[str, StepResult]
    output: Any = Field(default=None, description="What the chain's `output` gives, once it has succeeded.")
    input: dict[str, Any] | None = Field(default=None, description="With `input_required`, a step's question.")
    error: ErrorInfo | None = None
    undone: list[str] = Field(description="The steps that were compensated, in that order.")
    not_undone: list[str] = Field(description="In a chain that did not succeed, the writes that stand or may stand.")
    needs_human_confirmation: bool
    duration_ms: int
    replayed: bool = False
    warnings: list[str]

    @property
    def ended(self) -> bool:
        return self.status not in OPEN_STATUSES


class Run:
    """A chain's row and the rows of its calls."""

    def __init__(self, chain: CallRow, children: Mapping[str, CallRow]) -> None:
        self.chain = chain
        self.outline = Outline.model_validate(chain.outline)
        self.children = children

    def slots(self, index: int) -> list[Slot]:
        items = self.outline.items.get(self.outline.steps[index].id)
        return [Slot(step=index)] if items is None else [Slot(step=index, item=item) for item in range(items)]

    def row(self, slot: Slot, *, undo: bool = False) -> CallRow | None:
        return self.children.get(slot.call_id(self.chain.id, undo=undo))

    def rows(self, index: int) -> list[CallRow]:
        return [row for slot in self.slots(index) if (row := self.row(slot))]

    def label(self, slot: Slot) -> str:
        return self.outline.steps[slot.step].id + ("" if slot.item is None else f"[{slot.item}]")

    def named(self, slots: Iterable[Slot]) -> list[str]:
        """A script's calls may be thousands, so those that one place in its code made are named together."""
        if self.outline.script is None:
            return [self.label(slot) for slot in slots]
        counts = Counter(self.outline.steps[slot.step] for slot in slots)
        return [f"{count} × {step.tool} on line {step.line}" for step, count in counts.items()]

    def made(self) -> Iterator[tuple[Slot, CallRow, CallRow | None]]:
        """Each call that was made, and its compensation."""
        for index in range(len(self.outline.steps)):
            for slot in self.slots(index):
                if row := self.row(slot):
                    yield slot, row, self.row(slot, undo=True)

    def undone(self) -> list[str]:
        done = [(undo.accepted_at, slot) for slot, _, undo in self.made() if undo and undo.status == Status.SUCCEEDED]
        return self.named(slot for _, slot in sorted(done, key=lambda pair: pair[0]))

    def standing(self) -> list[Slot]:
        """The writes that took effect, or may have, and were not undone."""
        return [
            slot
            for slot, row, undo in self.made()
            if _took_effect(row) and not (undo and undo.status == Status.SUCCEEDED)
        ]

    def left_to_undo(self) -> list[Slot]:
        """The calls that succeeded and have a compensation, which has not been asked for."""
        return [
            slot
            for slot, row, undo in self.made()
            if row.status == Status.SUCCEEDED and undo is None and self.outline.steps[slot.step].compensate
        ]

    def unknown(self) -> list[str]:
        return self.named(slot for slot, row, _ in self.made() if row.answer().needs_human_confirmation)

    def result(self, view: Callable[[CallRow], Result]) -> ChainResult:
        own = view(self.chain)
        failed = own.ended and not own.ok
        return ChainResult(
            chain_id=self.chain.id,
            steps={step.id: self._step(index, step, view) for index, step in enumerate(self.outline.steps)},
            output=own.data if self.outline.has_output else None,
            undone=self.undone(),
            not_undone=self.named(self.standing()) if failed else [],
            **{name: getattr(own, name) for name in _FROM_THE_CALL},
        )

    def _step(self, index: int, step: StepOutline, view: Callable[[CallRow], Result]) -> StepResult:
        calls = [self._call(slot, step, view) for slot in self.slots(index)]
        if step.id not in self.outline.items:
            return calls[0]
        gravest = min(calls, key=lambda call: _GRAVITY.index(call.status), default=None)
        rows = self.rows(index)
        ended_at = [row.accepted_at + row.answer().duration_ms / 1000 for row in rows]
        return StepResult(
            tool=step.tool,
            status=gravest.status if gravest else Status.SUCCEEDED,
            error=gravest.error if gravest else None,
            data=[call.data for call in calls if call.status != SKIPPED],
            attempts=sum(call.attempts for call in calls),
            needs_human_confirmation=any(call.needs_human_confirmation for call in calls),
            duration_ms=round((max(ended_at) - min(row.accepted_at for row in rows)) * 1000) if rows else 0,
            items=calls,
        )

    def _call(self, slot: Slot, step: StepOutline, view: Callable[[CallRow], Result]) -> StepResult:
        row, undo = self.row(slot), self.row(slot, undo=True)
        if row is None:
            still_to_come = self.chain.is_open and not self.outline.halted
            skipped = slot.call_id(self.chain.id) in self.outline.skipped
            return StepResult(tool=step.tool, status=SKIPPED if skipped else WAITING if still_to_come else NOT_RUN)
        return StepResult(**{**dict(view(row)), "tool": step.tool, "compensation": view(undo) if undo else None})


_FROM_THE_CALL = ("trace_id", "status", "error", "needs_human_confirmation", "duration_ms", "warnings", "input")


def _took_effect(row: CallRow) -> bool:
    # A chain within the chain may have failed and still left writes behind.
    left_behind = row.result is not None and bool(getattr(row.result, "not_undone", None))
    return row.is_write and (row.status in (Status.SUCCEEDED, Status.OUTCOME_UNKNOWN) or left_behind)
