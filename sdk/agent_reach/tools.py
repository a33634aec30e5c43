"""Tools as a client got them, ready to hand to a model or a framework."""

from collections.abc import Iterable
from typing import Any, Literal, Protocol

from pydantic import Field, PrivateAttr

from agent_reach import frameworks
from agent_reach.names import exported_name
from agent_reach.records import Answer
from agent_reach.schemas import gemini_schema, plain_schema, portable_schema


class Runner(Protocol):
    def _answer_model(self, tool: "Tool", arguments: dict[str, Any]) -> str: ...
    async def _answer_model_async(self, tool: "Tool", arguments: dict[str, Any]) -> str: ...


class Tool(Answer):
    name: str
    description: str = ""
    input_schema: dict[str, Any] = Field(default_factory=dict)
    score: float | None = Field(default=None, description="How well it fits the task, if it was discovered.")
    example: dict[str, Any] | None = None
    why: dict[str, Any] | None = Field(default=None, description="Why it was offered, if it was discovered.")
    # Its calls are made for the same user, and in the same session, as the discovery that offered it.
    _context: dict[str, Any] = PrivateAttr(default_factory=dict)
    _client: Runner | None = PrivateAttr(default=None)
    # Only of the two `browsing_tools`, which are not the gateway's.
    _stands_for: Literal["browse", "call"] | None = PrivateAttr(default=None)

    @property
    def exported_name(self) -> str:
        return exported_name(self.name)

    def to_openai(self) -> dict[str, Any]:
        """An entry of `tools` for Chat Completions."""
        return {"type": "function", "function": self._heading() | {"parameters": plain_schema(self.input_schema)}}

    def to_openai_responses(self) -> dict[str, Any]:
        """An entry of `tools` for the Responses API, whose strict mode would make every argument required."""
        return {"type": "function", **self.to_openai()["function"], "strict": False}

    def to_anthropic(self) -> dict[str, Any]:
        return self._heading() | {"input_schema": portable_schema(self.input_schema)}

    def to_gemini(self) -> dict[str, Any]:
        """An entry of `function_declarations`."""
        parameters = gemini_schema(self.input_schema)
        return self._heading() | ({"parameters": parameters} if parameters else {})

    def to_langchain_tool(self) -> Any:
        """A `StructuredTool`. Needs the `langchain` extra."""
        return frameworks.langchain_tool(self._binding())

    def to_llamaindex_tool(self) -> Any:
        """A `FunctionTool`. Needs the `llamaindex` extra."""
        return frameworks.llamaindex_tool(self._binding())

    def _heading(self) -> dict[str, Any]:
        return {"name": self.exported_name, "description": self.description or self.name}

    def _binding(self) -> frameworks.Binding:
        if (client := self._client) is None:
            raise ValueError(f"The tool {self.name} has no client to call through: get it from `discover` or `tools`.")

        def run(**arguments: Any) -> str:
            return client._answer_model(self, arguments)

        async def run_async(**arguments: Any) -> str:
            return await client._answer_model_async(self, arguments)

        return frameworks.Binding(
            **self._heading(), schema=portable_schema(self.input_schema), run=run, run_async=run_async
        )


class Tools(list[Tool]):
    """A list of tools, best first, with what discovery said about it."""

    def __init__(self, tools: Iterable[Tool] = (), about: dict[str, Any] | None = None) -> None:
        super().__init__(tools)
        about = about or {}
        # Why the list is empty.
        self.reason: str | None = about.get("reason")
        # The tools as typed Python, if that was asked for.
        self.signatures: str | None = about.get("signatures")
        self.warnings: list[str] = about.get("warnings", [])
        self.tokens: int = about.get("tokens", 0)
        self.tokens_saved: int = about.get("tokens_saved", 0)
