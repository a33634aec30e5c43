"""One script's code, running in a process of its own. Everything here blocks, and so belongs in a thread.

What the code does follows from its turns alone: its randomness is seeded by its id, its clock stands at the turn's
time, and it hears of one call at a time.
"""

import contextlib
import os
import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_monty import (
    ExternalSettledResult,
    FunctionSnapshot,
    FutureSnapshot,
    Monty,
    MontyComplete,
    MontyCrashedError,
    MontyRuntimeError,
    MontySession,
    MontySyntaxError,
    NameLookupSnapshot,
    SyncSnapshot,
)

from agent_reach import ErrorInfo, Next, Result
from core.catalog.chains import MAX_ARGUMENT_BYTES, Compensation
from core.chains.expressions import is_literal
from core.messages.chain import Slot
from core.messages.outcome import account_in
from core.messages.script import SLEEP
from core.messages.tool import PlannedCompensation
from core.scripts import limits
from core.scripts.code import is_name, shadowed_builtins, unused_calls
from core.scripts.journal import Ask, End
from core.scripts.values import Converter, TooBig

# The interpreter lets no code derive an exception, and makes a list of the generator in `next(x for x in xs)`.
_PRELUDE = """
import asyncio, json
ToolError = RuntimeError
__next = next
def next(items, *default):
    return __next(iter([items.pop(0)] if items else []) if isinstance(items, list) else items, *default)
"""
# In `[str(id) for id in ids]` at the top level it reads the built-in `id`, unless a global has that name.
_REBIND = "\ntry:\n    {0} = {0}\nexcept NameError:\n    pass"
_FILE = "<python-input-1>"
_MAX_MESSAGE_CHARS = 1000
_USAGE = 'as in `await call("tool", {"name": value}, undo={"tool": "other", "arguments": {…}})`'


def call(tool: Any, arguments: Any = None, *, undo: Any = None) -> tuple[Any, Any, Any]:
    return tool, {} if arguments is None else arguments, undo


def result(tool: Any, arguments: Any = None, *, undo: Any = None) -> tuple[Any, Any, Any]:
    return call(tool, arguments, undo=undo)


_FUNCTIONS = {"call": call, "result": result}


@dataclass(frozen=True)
class Program:
    id: str
    code: str
    input: Any
    dry_run: bool
    cpu_s: float
    memory_mb: int


class Heard(NamedTuple):
    """Without a result, it is a sleep that is over, or a write that a dry run did not send."""

    slot: Slot
    result: Result | None


@dataclass
class Advance:
    asks: list[Ask] = field(default_factory=list)
    printed: str = ""
    end: End | None = None


class _Waiting(NamedTuple):
    ask: Ask
    future: int
    wants_data: bool
    is_used: bool


class _Over(Exception):
    """A limit, which the code cannot catch."""


class Interpreter:
    def __init__(self, pool: Monty, program: Program) -> None:
        self._pool, self.program = pool, program
        self.turns = 0
        self._lock = threading.Lock()
        self._session: MontySession | None = None
        self._at: SyncSnapshot | None = None
        self.parked: bytes | None = None
        self._lines = program.code.encode().split(b"\n")
        self._line_starts = [0, *accumulate(len(line) + 1 for line in self._lines)]
        self._unused: frozenset[tuple[int, int]] = frozenset()
        self._steps: dict[tuple[int, str, str | None], int] = {}
        self._items: Counter[int] = Counter()
        self._waiting: dict[Slot, _Waiting] = {}
        self._blocked: list[Ask] = []
        # By the text of each `ToolError` that was raised.
        self._raised: dict[str, ErrorInfo] = {}
        self._lookups = self._argument_bytes = self._printed = 0
        self._now, self._advance = 0.0, Advance()

    @property
    def pid(self) -> int | None:
        return self._session.worker_pid if self._session else None

    def advance(self, heard: Sequence[Heard], now: float) -> Advance:
        """One turn. Raises `MontyCrashedError` if its process died for another cause than a limit."""
        with self._lock:
            self._now, self._advance = now, Advance()
            try:
                self._advance.end = self._run(heard)
            except (MontyRuntimeError, MontySyntaxError) as error:
                self._advance.end = End(error=self._error_of(error))
            except _Over as over:
                self._advance.end = End(error=self._mistake("script_limit", str(over), self._line_of(self._at)))
            except MontyCrashedError as crash:
                if not crash.timed_out:
                    raise
                self._advance.end = End(error=self._out_of_time(None))
            if self._advance.end:
                self._advance.asks = []
            self.turns += 1
            return self._advance

    def park(self) -> None:
        """End its process, and keep its state in memory. This only saves a replay, so nothing relies on it."""
        with self._lock:
            if self._session and isinstance(self._at, FutureSnapshot):
                with contextlib.suppress(MontyCrashedError):
                    self.parked = self._at.dump()
                    self._leave()

    def close(self) -> None:
        with self._lock:
            self._leave()

    def _leave(self) -> None:
        session, self._session, self._at = self._session, None, None
        if session:
            session.__exit__(None, None, None)

    def _enter(self) -> SyncSnapshot:
        program = self.program
        self._session = session = self._pool.checkout(
            limits={
                "max_feed_duration_secs": program.cpu_s,
                "max_memory": program.memory_mb * 2**20,
                "max_recursion_depth": limits.MAX_DEPTH,
                "max_suspensions": 10 * limits.MAX_LOOKUPS,
            },
            os_policy={"datetime": "call_host", "sleep": "call_host", "random_start": {"seed": program.id}},
        ).__enter__()
        _make_way(session.worker_pid)
        if parked := self.parked:
            self.parked = None
            return session.load_snapshot(parked, print_callback=self._print)
        self._unused = unused_calls(program.code) if program.dry_run else frozenset()
        session.feed_run(_PRELUDE + "".join(map(_REBIND.format, shadowed_builtins(program.code))))
        return session.feed_start(program.code, inputs={"input": program.input}, print_callback=self._print)

    def _run(self, heard: Sequence[Heard]) -> End | None:
        at = self._until_it_waits(self._at or self._enter())
        for slot, result in heard:
            if isinstance(at, FutureSnapshot) and (waiting := self._waiting.pop(slot, None)):
                if result is None and waiting.is_used:
                    self._blocked.append(waiting.ask)
                elif waiting.future in at.pending_call_ids:
                    at = self._until_it_waits(at.resume({waiting.future: self._answer(waiting, result)}))
        if isinstance(at, MontyComplete):
            return self._end(at)
        if self._waiting:
            return None
        if self._blocked:
            return End(stopped_at=self._blocked[0].line)
        return End(error=self._mistake("script_error", "It waits for something that never ends", self._line_of(at)))

    def _until_it_waits(self, at: SyncSnapshot) -> FutureSnapshot | MontyComplete:
        while True:
            self._at = at
            if isinstance(at, FutureSnapshot | MontyComplete):
                return at
            at = self._serve(at)

    def _serve(self, at: FunctionSnapshot | NameLookupSnapshot) -> SyncSnapshot:
        self._lookups += 1
        if self._lookups - self._items.total() > limits.MAX_LOOKUPS:
            raise _Over(f"A script may read the clock, or ask for what it lacks, {limits.MAX_LOOKUPS:,} times")
        if isinstance(at, NameLookupSnapshot):
            return at.resume(value=_FUNCTIONS[at.variable_name]) if at.variable_name in _FUNCTIONS else at.resume()
        name = at.function_name
        if at.is_os_function and name != "asyncio.sleep":
            time = self._clock(name, at)
            return at.resume_not_handled() if time is None else at.resume({"return_value": time})
        if not at.is_os_function and name not in _FUNCTIONS:
            message = f"name '{name}' is not defined. A tool is called as `await call(\"tool\", arguments)`"
            return at.resume({"exc_type": "NameError", "message": message})
        try:
            self._ask(at)
        except TypeError as error:
            return at.resume({"exc_type": "TypeError", "message": str(error)})
        return at.resume({"future": ...})

    def _clock(self, name: str, at: FunctionSnapshot) -> Any:
        now = datetime.fromtimestamp(self._now, UTC)
        if name == "datetime.now":
            zone = at.args[0] if at.args else None
            return now.astimezone(zone) if zone else now.replace(tzinfo=None)
        return {"time.time": self._now, "date.today": now.date()}.get(name)

    def _ask(self, at: FunctionSnapshot) -> None:
        line, column = self._place(at)
        if self._items.total() >= limits.MAX_CALLS:
            raise _Over(f"A script may make at most {limits.MAX_CALLS:,} calls and sleeps")
        if at.is_os_function:
            step, asked = SLEEP, {"sleep_s": at.args[0]}
        else:
            asked = self._call_of(at)
            step = self._steps.setdefault((line, asked["tool"], asked["undo"] and asked["undo"].tool), len(self._steps))
        ask = Ask(slot=Slot(step=step, item=self._items[step]), line=line, number=self._items.total(), **asked)
        self._items[step] += 1
        is_used = step != SLEEP and (line, column) not in self._unused
        self._waiting[ask.slot] = _Waiting(ask, at.call_id, at.function_name == "call", is_used)
        self._advance.asks.append(ask)

    def _call_of(self, at: FunctionSnapshot) -> dict[str, Any]:
        try:
            given = call(*at.args, **at.kwargs)
        except TypeError:
            raise TypeError(f"{at.function_name}() takes a tool's name and a dict, {_USAGE}") from None
        converter = Converter(MAX_ARGUMENT_BYTES)
        try:
            tool, arguments, undo = converter.json(given)
        except TooBig:
            raise _Over(f"A call's arguments may have at most {MAX_ARGUMENT_BYTES:,} bytes") from None
        if not (isinstance(tool, str) and is_name(tool) and isinstance(arguments, dict)):
            raise TypeError(f"{at.function_name}() takes a tool's name and a dict, {_USAGE}")
        self._argument_bytes += converter.size
        if self._argument_bytes > limits.MAX_ALL_ARGUMENT_BYTES:
            raise _Over(f"The arguments of all calls may have at most {limits.MAX_ALL_ARGUMENT_BYTES:,} bytes")
        return {"tool": tool, "arguments": arguments, "undo": None if undo is None else _undo_of(undo)}

    def _answer(self, waiting: _Waiting, result: Result | None) -> ExternalSettledResult:
        if result is None:
            return {"return_value": None}
        if not waiting.wants_data:
            return {"return_value": {**result.model_dump(mode="json", exclude={"data"}), "data": result.data}}
        if (error := result.error) is None:
            return {"return_value": result.data}
        text = f"{error.code}: {error.message}"
        if result.needs_human_confirmation and error.code != result.status:
            text = f"{result.status}: {text}"
        self._raised[text] = error.model_copy(update={"message": f"{waiting.ask.tool}: {error.message}"})
        return {"exc_type": "RuntimeError", "message": text}

    def _end(self, complete: MontyComplete) -> End:
        unsent = [ask.line for ask in self._advance.asks if ask.tool]
        # After an error that was caught, the other tasks of its `gather` may rightly be left behind.
        if unsent and not self._raised:
            return End(error=self._mistake("script_error", "This call lacks `await`, so it was not sent", unsent[0]))
        try:
            output = Converter(limits.MAX_OUTPUT_BYTES).json(complete.output)
        except TooBig:
            raise _Over(f"A script's result may have at most {limits.MAX_OUTPUT_BYTES:,} bytes") from None
        except TypeError as error:
            return End(error=self._mistake("script_error", f"In the script's result, {error}", None))
        left = f"The script ended without awaiting its call on line {unsent[0]}, which was not sent." if unsent else ""
        return End(output=output, warnings=(left,) if left else ())

    def _print(self, _: str, text: str) -> None:
        # One character more, by which the end can tell that something was left out.
        kept = text[: max(0, limits.MAX_PRINTED_CHARS + 1 - self._printed)]
        self._printed += len(kept)
        self._advance.printed += kept

    def _error_of(self, error: MontyRuntimeError | MontySyntaxError) -> ErrorInfo:
        line = next((frame.line for frame in reversed(error.traceback()) if frame.filename == _FILE), None)
        kind, _, text = error.display("type-msg").partition(": ")
        if kind == "RuntimeError" and (cause := self._raised.get(text)):
            passed_on = {"next": cause.next, "retry_after_ms": cause.retry_after_ms, "detail": cause.detail}
            mistake = self._mistake(cause.code, cause.message, line)
            return mistake.model_copy(update={**passed_on, **account_in(cause)})
        if kind == "TimeoutError" and "time limit exceeded" in text:
            return self._out_of_time(line)
        if kind == "MemoryError":
            return self._mistake("script_limit", f"A script may use {self.program.memory_mb} MiB of memory", line)
        if kind == "RecursionError":
            return self._mistake("script_limit", f"A script's functions may nest {limits.MAX_DEPTH} deep", line)
        return self._mistake("script_error", f"{kind}: {text[:_MAX_MESSAGE_CHARS]}" if text else kind, line)

    def _out_of_time(self, line: int | None) -> ErrorInfo:
        return self._mistake("script_limit", f"A script may compute for {self.program.cpu_s:g} s", line)

    @staticmethod
    def _mistake(code: str, message: str, line: int | None) -> ErrorInfo:
        message = f"{f'Line {line}: ' if line else ''}{message.rstrip('.')}."
        return ErrorInfo(code=code, message=message, next=Next.FIX_ARGUMENTS, **({"line": line} if line else {}))

    def _line_of(self, at: SyncSnapshot | None) -> int | None:
        return None if at is None or isinstance(at, MontyComplete) else self._place(at)[0]

    def _place(self, at: FunctionSnapshot | NameLookupSnapshot | FutureSnapshot) -> tuple[int, int]:
        """Line 0 is text that the code gave to `eval`."""
        if at.position.filename != _FILE:
            return 0, 0
        line = bisect_right(self._line_starts, at.position.start)
        return line, len(self._lines[line - 1][: at.position.start - self._line_starts[line - 1]].decode())


def _undo_of(given: Any) -> PlannedCompensation:
    try:
        undo = Compensation.model_validate(given)
        is_literal(undo.arguments)
        if not is_name(undo.tool):
            raise ValueError("`tool` is no tool's name")
    except ValidationError:
        raise TypeError(f"`undo` is a tool's name and its arguments, {_USAGE}") from None
    except ValueError as error:
        raise TypeError(f"in `undo`, {error}") from None
    return PlannedCompensation.model_validate(undo)


def _make_way(pid: int | None) -> None:
    """A script that computes must not slow the gateway's calls."""
    if pid:
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, pid, min(19, os.getpriority(os.PRIO_PROCESS, 0) + 15))
