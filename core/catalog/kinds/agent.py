"""Other agents, over plain HTTP or A2A."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from core.catalog.kinds.base import Kind, Operation
from core.catalog.kinds.http import HttpOperation, HttpOptions
from core.catalog.tools import Action


class AgentOptions(HttpOptions):
    protocol: Literal["http", "a2a"] = Field(default="http", description="How the agent takes tasks.")


class AgentOperation(Operation):
    default_action: ClassVar[Action] = "submit_task"

    path: str = Field(default="", description="HTTP: where the arguments are posted as JSON.")
    poll_path: str | None = Field(
        default=None,
        pattern=r"^/[^{}]*\{task_id\}[^{}]*$",
        description="HTTP: where to ask, such as `/tasks/{task_id}`.",
    )
    callback: bool = Field(default=False, description="HTTP: the agent posts the result back. Needs `public_url`.")
    text_from: str = Field(default="task", description="A2A: the argument that is the text. The rest go as data.")

    @property
    def submission(self) -> HttpOperation:
        return HttpOperation(method="POST", path=self.path)

    def placeholders(self) -> frozenset[str]:
        return self.submission.placeholders()

    def check_arguments(self, arguments: Mapping[str, Any]) -> None:
        self.submission.check_arguments(arguments)


KIND = Kind(AgentOperation, "activities.adapters.agent.adapter:AgentAdapter", AgentOptions, extra="a2a")
