"""One supervised server process."""

import asyncio
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import psutil
import structlog

from app.embedded.programs import find_program
from app.embedded.services import ServicesFile
from core.base.errors import SetupError

log = structlog.get_logger()

START_TIMEOUT_S = 120
STOP_TIMEOUT_S = 10
MAX_RESTART_DELAY_S = 10
MAX_LOG_BYTES = 5_000_000
TAIL_BYTES = 4000
INHERITED = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH")
# The server starts only once its pid is on disk: a gateway killed in between leaves no process that is not recorded.
GATE = ("/bin/sh", "-c", 'read -r go && exec "$@"', "sh")


class Child:
    """Subclasses say what to run. It works in `<data>/<name>/` and logs to `<data>/logs/<name>.log`."""

    name: ClassVar[str]
    program_name: ClassVar[str]
    package: ClassVar[str]
    ready_line: ClassVar[re.Pattern[bytes]]
    environment: ClassVar[dict[str, str]] = {}

    def __init__(self, data: Path, services: ServicesFile) -> None:
        self.folder = data / self.name
        self.log_file = data / "logs" / f"{self.name}.log"
        self._services = services
        self._process: asyncio.subprocess.Process | None = None
        self._output: asyncio.Task[None] | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._tail = b""

    def prepare(self) -> list[str]:
        """Make the folder fit for a start, and return the program's arguments."""
        raise NotImplementedError

    def details(self) -> dict[str, str]:
        """Its entry in the services file."""
        raise NotImplementedError

    def on_ready(self) -> None:
        """Runs after each start, before anyone is told."""

    def repair(self, program: Path, output: str) -> bool:
        """Mend what stopped it from starting, and say whether another start is worth trying."""
        return False

    async def start(self) -> None:
        program = await asyncio.to_thread(find_program, self.program_name, self.package)
        for folder in (self.folder, self.log_file.parent):
            folder.mkdir(mode=0o700, exist_ok=True)
        await self._launch(program)
        self._keeper = asyncio.create_task(self._keep_alive(program))

    async def stop(self) -> None:
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
        await self._end()

    async def _keep_alive(self, program: Path) -> None:
        delay_s = 0.0
        while self._process:
            since = time.monotonic()
            code = await self._process.wait()
            log.warning("embedded_server_died", server=self.name, exit_code=code, log=str(self.log_file))
            if time.monotonic() - since > MAX_RESTART_DELAY_S:
                delay_s = 0
            await asyncio.sleep(delay_s)
            delay_s = min(delay_s * 2 + 0.1, MAX_RESTART_DELAY_S)
            try:
                await self._launch(program)
            except (SetupError, OSError, psutil.Error) as error:
                log.error("embedded_server_restart_failed", server=self.name, cause=str(error))
                await self._end()
            else:
                log.info("embedded_server_restarted", server=self.name)

    async def _launch(self, program: Path) -> None:
        while not await self._spawn(program):
            await self._end()
            output = self._tail.decode(errors="replace")
            if not await asyncio.to_thread(self.repair, program, output):
                last = " ".join(output.splitlines()[-3:]) or "it printed nothing"
                raise SetupError(f"The embedded {self.name} server did not start: {last} (see {self.log_file})")
        await asyncio.to_thread(self.on_ready)

    async def _spawn(self, program: Path) -> bool:
        await self._end()
        arguments = await asyncio.to_thread(self.prepare)
        self._process = process = await asyncio.create_subprocess_exec(
            *GATE,
            program,
            *arguments,
            cwd=self.folder,
            env={name: os.environ[name] for name in INHERITED if name in os.environ} | self.environment,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            # Out of the terminal's process group: Ctrl-C must not reach it before the gateway has drained.
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        ready: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._output = asyncio.create_task(self._copy_output(process.stdout, ready))
        self._services.record(self.name, process.pid, self.details())
        process.stdin.write(b"go\n")
        process.stdin.close()
        try:
            return await asyncio.wait_for(ready, START_TIMEOUT_S)
        except TimeoutError:
            return False

    async def _copy_output(self, output: asyncio.StreamReader, ready: asyncio.Future[bool]) -> None:
        self._tail = b""
        while chunk := await output.read(65_536):
            if not ready.done() and self.ready_line.search(self._tail + chunk):
                ready.set_result(True)
            self._tail = (self._tail + chunk)[-TAIL_BYTES:]
            # Keep reading on a full disk, or the server would block on its pipe.
            with suppress(OSError):
                await asyncio.to_thread(append_log, self.log_file, chunk)
        if not ready.done():
            ready.set_result(False)

    async def _end(self) -> None:
        if process := self._process:
            for send in (process.terminate, process.kill):
                if process.returncode is None:
                    with suppress(ProcessLookupError, TimeoutError):
                        send()
                        await asyncio.wait_for(process.wait(), STOP_TIMEOUT_S)
        if self._output:
            await asyncio.wait([self._output], timeout=1)
            self._output.cancel()


def append_log(path: Path, chunk: bytes) -> None:
    with path.open("ab") as file:
        file.write(chunk)
        full = file.tell() > MAX_LOG_BYTES
    if full:
        path.replace(path.with_suffix(".log.1"))
