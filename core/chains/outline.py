"""What is stored of a chain beside the rows of its calls."""

from core.base.model import Message
from core.catalog.chains import Chain
from core.chains.graph import needs_of


class StepOutline(Message):
    id: str
    tool: str
    needs: tuple[str, ...] = ()
    compensate: str | None = None


class Outline(Message):
    """It holds no arguments, so it outlives the plan."""

    steps: tuple[StepOutline, ...]
    has_output: bool = False
    # The calls whose `if` did not hold.
    skipped: tuple[str, ...] = ()
    # How many items each `for_each` found, by step id.
    items: dict[str, int] = {}
    cancelled_by: str | None = None
    # A step has failed, so no other may begin.
    halted: bool = False

    @classmethod
    def of(cls, chain: Chain) -> "Outline":
        steps = (
            StepOutline(
                id=step.id,
                tool=step.tool,
                needs=tuple(needs_of(step)),
                compensate=step.compensate and step.compensate.tool,
            )
            for step in chain.steps
        )
        return cls(steps=tuple(steps), has_output=chain.output is not None)
