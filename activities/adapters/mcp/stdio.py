"""An MCP server as a child process."""

import asyncio
import os
import re
import shutil
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic_core import from_json, to_json

from activities.adapters.base import MAX_REPLY_BYTES
from activities.adapters.mcp.link import Link, Message, cancellation, too_large
from activities.adapters.mcp.replies import Replies
from agent_reach import AdapterFault, NeverSent
from core.base.variables import Variables
from core.catalog.kinds.mcp import McpOptions
from core.connections.login import Login
from core.policy.masking import strike

INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR")
GRACE_S = 1
_TAIL_BYTES = 2000
_EDGE_BYTES = 100
_ID_FIRST = re.compile(rb'\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(\d+)')
_ID_LAST = re.compile(rb'"id"\s*:\s*(\d+)\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$')
# A guard in the server's process group waits on a pipe that only the gateway holds open. However the gateway ends,
# the pipe closes, and the guard ends the whole group.
_GUARDED = f"""
(trap '' TERM; read -r _ <"/dev/fd/$1"; kill -TERM 0; sleep {GRACE_S}; kill -KILL 0) </dev/null >/dev/null 2>&1 &
shift; exec "$@"
"""


class StdioLink(Link):
    def __init__(self, options: McpOptions) -> None:
        super().__init__(options)
        self._options = options
        self._variables = Variables()
        self._process: asyncio.subprocess.Process | None = None
        self._lifeline: int | None = None
        self._readers: list[asyncio.Task[None]] = []
        self._replies = Replies()
        self._tail = b""

    async def open(self) -> None:
        options, variables = self._options, self._variables
        command = [variables.text(word) for word in options.command]
        cwd = Path(variables.text(options.cwd or "."))
        env = {name: os.environ[name] for name in INHERITED if name in os.environ}
        env |= {name: variables.secret(value) for name, value in options.env.items()}
        await asyncio.to_thread(_check_start, command[0], cwd, env.get("PATH"))
        watched, self._lifeline = os.pipe()
        try:
            self._process = process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _GUARDED, "mcp-guard", str(watched), *command),
                cwd=cwd,
                env=env,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                pass_fds=(watched,),
                start_new_session=True,
            )
        except OSError as error:
            raise NeverSent(f"The server could not be started: {error.strerror}.") from error
        finally:
            os.close(watched)
        assert process.stdout and process.stderr
        self._readers = [
            asyncio.create_task(self._read(process.stdout)),
            asyncio.create_task(self._keep_tail(process.stderr)),
        ]
        await super().open()

    async def exchange(
        self, request: Message, headers: Mapping[str, str], variables: Variables, login: Login | None
    ) -> Message:
        variables.secrets |= self._variables.secrets
        if not self._write(request):
            raise NeverSent("The server has exited.")
        try:
            with self._replies.expecting(request) as reply:
                heard = await reply
        except asyncio.CancelledError:
            if self.is_awaited(request):
                self._write(cancellation(request))
            raise
        if isinstance(heard, AdapterFault):
            raise heard
        return heard

    async def tell(self, message: Message) -> None:
        self._write(message)

    def tell_soon(self, message: Message) -> None:
        self._write(message)

    async def shared_stream(self) -> asyncio.Task[None]:
        return self._readers[0]

    async def aclose(self) -> None:
        process, self._process = self._process, None
        try:
            await super().aclose()
            if process and process.stdin:
                process.stdin.close()
                for number in (signal.SIGTERM, signal.SIGKILL):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(process.wait(), GRACE_S)
                    # The guard outlives SIGTERM, so the group's id cannot have passed to a stranger.
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, number)
                await asyncio.wait(self._readers, timeout=GRACE_S)
        finally:
            if self._lifeline is not None:
                os.close(self._lifeline)
                self._lifeline = None
            for reader in self._readers:
                reader.cancel()

    def last_words(self) -> str:
        return str(strike(self._tail.decode(errors="replace").strip(), self._variables.secrets))

    def _write(self, message: Message) -> bool:
        process = self._process
        if not process or not process.stdin or process.returncode is not None or process.stdin.is_closing():
            self.broken = True
        elif not self.broken:
            process.stdin.write(to_json(message) + b"\n")
        return not self.broken

    async def _read(self, output: asyncio.StreamReader) -> None:
        line, overlong = bytearray(), False
        try:
            while chunk := await output.read(1 << 18):
                for place, piece in enumerate(chunk.split(b"\n")):
                    if place:
                        (self._take_overlong if overlong else self._take)(bytes(line))
                        line, overlong = bytearray(), False
                    line += piece
                    if len(line) > MAX_REPLY_BYTES:
                        del line[_EDGE_BYTES:-_EDGE_BYTES]
                        overlong = True
        finally:
            self.broken = True
            self._replies.lose_all("The server exited before it answered.")

    def _take(self, line: bytes) -> None:
        try:
            message = from_json(line)
        except ValueError:
            return  # Many servers print a banner or a log line here.
        if not isinstance(message, dict):
            return
        if "method" not in message:
            self._replies.settle(message.get("id"), message)
        elif (ended := self.ended_listen(message)) is not None:
            self._replies.settle(ended, {"result": {}})
        elif answer := self.hear(message):
            self._write(answer)

    def _take_overlong(self, edges: bytes) -> None:
        if found := _ID_FIRST.match(edges) or _ID_LAST.search(edges[-_EDGE_BYTES:]):
            self._replies.settle(int(found[1]), too_large())

    async def _keep_tail(self, errors: asyncio.StreamReader) -> None:
        while chunk := await errors.read(1 << 16):
            self._tail = (self._tail + chunk)[-_TAIL_BYTES:]


def _check_start(program: str, cwd: Path, path: str | None) -> None:
    if not cwd.is_dir():
        raise NeverSent("The server's `cwd` is not a folder.", transient=False)
    if not shutil.which(cwd / program if "/" in program else program, path=path):
        raise NeverSent("The server's program is not installed, or is not executable.", transient=False)
