"""A chain: a graph of calls under one time budget."""

import re
from typing import Any, Literal

from pydantic import Field

from core.base.model import Frozen
from core.messages.chain import MAX_CALLS

MAX_STEPS = 100
MAX_ITEMS = 100
MAX_ARGUMENT_BYTES = 128 * 1024
# What the other limits come to.
MAX_TOTAL_BYTES = MAX_CALLS * MAX_ARGUMENT_BYTES

# The name under which a chain that an agent submits is recorded.
INLINE = "(chain)"


class Compensation(Frozen):
    tool: str = Field(min_length=1, max_length=200, description="The tool that undoes the step.")
    arguments: dict[str, Any] = Field(default={}, description="May take values from the step's own result.")


class Step(Frozen):
    id: str = Field(pattern=r"^[^\x00-\x1f\x7f]+$", max_length=100, description="Its name within the chain.")
    tool: str = Field(min_length=1, max_length=200, description="A tool, or a chain in the configuration.")
    arguments: dict[str, Any] = Field(default={}, description='Any value may be `{"$from": JMESPath}`.')
    needs: tuple[str, ...] = Field(default=(), description="Steps that must end first, beside those it reads.")
    condition: str | None = Field(default=None, alias="if", description="Skip the step unless this holds.")
    for_each: list[Any] | dict[str, Any] | str | None = Field(
        default=None, description="A list, or where to find one. The tool is called once for each `item`."
    )
    on_error: Literal["fail", "continue"] = Field(default="fail", description="Whether its failure fails the chain.")
    compensate: Compensation | None = Field(default=None, description="Undoes the step if the chain fails.")

    @property
    def calls(self) -> tuple["Step | Compensation", ...]:
        return (self, self.compensate) if self.compensate else (self,)

    @property
    def condition_reads_item(self) -> bool:
        return re.search(r"(?<![\w.\"'])item\b", self.condition or "") is not None


class Chain(Frozen):
    steps: tuple[Step, ...] = Field(min_length=1, max_length=MAX_STEPS, description="The calls.")
    output: Any = Field(default=None, description="The result, built with `$from`. By default, each step's data.")
    unmasked: tuple[str, ...] = Field(
        default=(), description="Paths such as `steps.customer.phone` that later steps get unmasked."
    )
