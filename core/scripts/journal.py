"""What is kept of a running script, so that any process can run its code again and arrive at the same place.

That is, for each turn, all that the code learnt from outside: the time, and which calls had ended, in which order.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic_core import to_json
from sqlalchemy import Connection

from agent_reach import ErrorInfo, Result
from core.base.model import Message
from core.base.vault import Vault
from core.messages.chain import Slot
from core.messages.script import Errand
from core.messages.tool import PlannedCompensation
from core.store import journal

M = TypeVar("M", bound=Message)


class Ask(Message):
    """A call or a sleep, as the code asked for it. The step of its slot is the place in the code that asked."""

    slot: Slot
    line: int
    number: int = 0
    tool: str = ""
    arguments: dict[str, Any] = {}
    undo: PlannedCompensation | None = None
    sleep_s: float | None = None

    @property
    def digest(self) -> str:
        return hashlib.sha256(to_json([self.slot, self.tool, self.arguments, self.undo, self.sleep_s])).hexdigest()[:32]


class Told(Message):
    slot: Slot
    # Only one that could change, as an unknown outcome does when it is resolved. A success stays in its row alone.
    result: Result | None = None
    # A write of a dry run.
    unsent: bool = False


class End(Message):
    output: Any = None
    error: ErrorInfo | None = None
    warnings: tuple[str, ...] = ()
    # A dry run went no further than the write on this line.
    stopped_at: int | None = None


class Turn(Message):
    now: float
    told: tuple[Told, ...] = ()
    errands: tuple[Errand, ...] = ()
    # Of each errand's `Ask`.
    digests: tuple[str, ...] = ()
    printed: str = ""
    # It was told of a result that is not all that the target has.
    saw_part: bool = False
    end: End | None = None


class Unsent(Message):
    """A write that a dry run would have sent. Its arguments are masked."""

    line: int
    tool: str
    arguments: Any
    needs_approval: bool
    # Its place among the script's calls.
    number: int


class Doubts(Message):
    """The writes whose outcome the code was told is unknown, each as a digest of its tool and arguments."""

    digests: frozenset[str] = frozenset()


_KINDS: dict[type[Message], str] = {Ask: "ask", Turn: "turn", Unsent: "unsent", Doubts: "doubts"}


@dataclass(frozen=True)
class Journal:
    vault: Vault
    script_id: str

    def read(self, connection: Connection, kind: type[M], key: Slot | int = 0) -> M | None:
        sealed = journal.find(connection, self.script_id, _KINDS[kind], _name(key))
        return None if sealed is None else kind.model_validate_json(self.vault.unseal(sealed))

    def all(self, connection: Connection, kind: type[M]) -> list[M]:
        """Turns come in their order."""
        found = journal.of_kind(connection, self.script_id, _KINDS[kind])
        return [kind.model_validate_json(self.vault.unseal(sealed)) for sealed in found]

    def entry(self, value: Message, key: Slot | int = 0) -> journal.Entry:
        sealed = self.vault.seal(value.model_dump_json().encode())
        return journal.Entry(self.script_id, _KINDS[type(value)], _name(key), sealed)


def _name(key: Slot | int) -> str:
    return f"{key:06}" if isinstance(key, int) else key.call_id("")


def write_digest(tool: str, arguments: dict[str, Any]) -> str:
    """To most targets 5.0 and "5" are 5, and a null is nothing."""
    same = json.loads(
        to_json(arguments),
        parse_int=str,
        parse_float=lambda text: str(int(it)) if (it := float(text)).is_integer() else text,
        object_hook=lambda fields: {name: it for name, it in fields.items() if it is not None},
    )
    return hashlib.sha256(json.dumps([tool, same], sort_keys=True).encode()).hexdigest()[:32]
