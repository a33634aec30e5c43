"""Runs a program and reads what it prints."""

import asyncio
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from activities.adapters.base import Adapter, Dispatch, Reply
from activities.adapters.command.process import Finished, Process
from activities.adapters.common.settings import resolve
from activities.adapters.common.threads import on_own_thread
from agent_reach import NeverSent, OutcomeUnknown, Refused
from core.base.errors import InvalidArguments
from core.base.variables import Variables
from core.catalog.kinds.command import CommandOperation, CommandOptions
from core.catalog.targets import Target

_INHERITED = ("PATH", "HOME", "LANG", "TZ", "TMPDIR")
_DEFAULTS = {"PATH": os.defpath, "LANG": "C.UTF-8", "PYTHONUTF8": "1"}


class CommandAdapter(Adapter):
    async def send(self, dispatch: Dispatch) -> Reply:
        operation = CommandOperation.model_validate(dispatch.operation)
        variable = partial(resolve, variables=dispatch.variables)
        try:
            argv = operation.words(dispatch.call.arguments, variable)
            stdin = operation.input(dispatch.call.arguments, variable)
        except InvalidArguments as error:
            raise NeverSent(error.message, code=error.code, transient=False) from None
        cwd, env = _surroundings(dispatch.target, dispatch.variables)
        ids = {name.upper().replace("-", "_").removeprefix("X_"): value for name, value in dispatch.headers.items()}
        is_read = dispatch.idempotency == "query_safe"
        process = Process(stdin, operation.max_output_bytes, stop_when_full=is_read, cwd=cwd)
        try:
            finished = await on_own_thread(lambda: process.run(_with_interpreter(argv, cwd), ids | env))
        finally:
            process.kill()
        return _outcome(operation, finished, is_read=is_read)

    async def probe(self, target: Target, variables: Variables) -> None:
        cwd, _ = _surroundings(target, variables)
        if not await asyncio.to_thread(Path(cwd or ".").is_dir):
            raise NeverSent("The target's working folder does not exist.")


def _surroundings(target: Target, variables: Variables) -> tuple[str | None, dict[str, str]]:
    options = CommandOptions.model_validate(target.options)
    env = _DEFAULTS | {name: os.environ[name] for name in _INHERITED if name in os.environ}
    env |= {name: resolve(value, variables, name=name) for name, value in options.env.items()}
    return variables.text(options.cwd or "") or None, env


def _with_interpreter(argv: list[str], cwd: str | None) -> list[str]:
    if not argv[0].lower().endswith(".py"):
        return argv
    if not Path(cwd or ".", argv[0]).is_file():
        raise NeverSent("The target's script does not exist.", transient=False)
    return [sys.executable, *argv]


def _outcome(operation: CommandOperation, finished: Finished, *, is_read: bool) -> Reply:
    code = finished.exit_code
    if code is None or code in operation.ok_exit_codes:
        data = _parsed(finished.stdout, operation.output, cut=finished.cut)
        warnings = [f"The output was cut at {operation.max_output_bytes:,} bytes."] if finished.cut else []
        if operation.output == "json" and data is not None and data == _text(finished.stdout):
            warnings.append("The program's output is not JSON; this is its text.")
        return Reply(data, finished.cut, tuple(warnings))
    detail = {"exit_code": code, "stderr": _text(finished.stderr), "stdout": _parsed(finished.stdout, operation.output)}
    if operation.refuses_with(code, is_read=is_read):
        raise Refused(f"The program refused the call (exit code {code}).", detail=detail)
    if code < 0:
        raise OutcomeUnknown(f"The program was ended by signal {-code}.", detail=detail)
    raise OutcomeUnknown(f"The program failed (exit code {code}).", detail=detail, transient=False)


def _text(output: bytes) -> str:
    return output.decode("utf-8-sig", errors="replace")


def _parsed(output: bytes, form: str, *, cut: bool = False) -> Any:
    text = _text(output)
    if form == "json" or (form == "auto" and text.lstrip().startswith(("{", "["))):
        with suppress(ValueError):
            # Partial parsing would also take the first of several JSON lines for the whole.
            return from_json(text, allow_inf_nan=False, allow_partial=cut and _ends_early(text))
    return text or None


def _ends_early(text: str) -> bool:
    try:
        from_json(text)
    except ValueError as error:
        return str(error).startswith("EOF")
    return False
