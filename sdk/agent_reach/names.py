"""Names that model providers and MCP clients accept, whatever a tool or an argument is really called."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from agent_reach.results import ErrorInfo, Result

MAX_LENGTH = 64
# Providers allow `[A-Za-z0-9_-]{1,64}`, and Gemini wants a letter or an underscore first.
TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
ARGUMENT_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
# All that Anthropic takes. Over MCP arguments never become keywords, so they need not be identifiers.
LISTED_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")
# LangChain and LlamaIndex pass arguments as keywords, beside keywords of their own.
RESERVED_ARGUMENTS = frozenset({"self", "config", "callbacks", "run_manager"})
# A name that merely looks rewritten is rewritten too, so that it cannot stand for another.
REWRITTEN = re.compile(r".*_h[0-9a-f]{8}", re.DOTALL)


def exported_name(name: str) -> str:
    """The name itself if it is acceptable, else its readable part and a hash. It never depends on other tools."""
    return name if TOOL_NAME.fullmatch(name) and not REWRITTEN.fullmatch(name) else _rewrite(name, "tool")


def exported_argument(name: str) -> str:
    acceptable = ARGUMENT_NAME.fullmatch(name) and name not in RESERVED_ARGUMENTS and not REWRITTEN.fullmatch(name)
    return name if acceptable else _rewrite(name, "argument")


def listed_argument(name: str) -> str:
    return name if LISTED_ARGUMENT.fullmatch(name) and not REWRITTEN.fullmatch(name) else _rewrite(name, "argument")


class Renaming:
    """Between a tool's own argument names and those that a model was given. False if they are the same."""

    def __init__(self, names: Iterable[str] = (), export: Callable[[str], str] = exported_argument) -> None:
        self._exported = {name: exported for name in names if (exported := export(name)) != name}
        self._own = {exported: name for name, exported in self._exported.items()}

    def __bool__(self) -> bool:
        return bool(self._own)

    def exported(self, name: str) -> str:
        return self._exported.get(name, name)

    def restored(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """An argument's own name is taken too."""
        return {self._own.get(name, name): value for name, value in arguments.items()}

    def error(self, error: ErrorInfo) -> ErrorInfo:
        return error.model_copy(update={"message": self._retold(error.message)})

    def result(self, result: Result) -> Result:
        """With the names that the model knows in all that the gateway says. The data stays as it is."""
        if not self:
            return result
        update: dict[str, Any] = {
            "error": result.error and self.error(result.error),
            "warnings": [*map(self._retold, result.warnings)],
        }
        if result.next_page:
            update["next_page"] = {self.exported(name): value for name, value in result.next_page.items()}
        return result.model_copy(update=update)

    def _retold(self, text: str) -> str:
        """The gateway quotes an argument's name, alone or at the start of a path."""
        names = "|".join(map(re.escape, sorted(self._exported, key=len, reverse=True))) or "(?!)"
        return re.sub(rf"(?<=['`])(?:{names})(?=['`.\[])", lambda found: self._exported[found[0]], text)


def name_table(names: Iterable[str]) -> dict[str, str]:
    """Maps each exported name back to the tool's own."""
    return {exported_name(name): name for name in names}


def _rewrite(name: str, noun: str) -> str:
    suffix = "_h" + hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    words = re.findall(r"[A-Za-z0-9]+", name)
    if not words or words[0][0].isdigit():
        words.insert(0, noun)
    return "_".join(words)[: MAX_LENGTH - len(suffix)] + suffix
