"""One child process, in a process group of its own that ends with it."""

import os
import selectors
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from agent_reach import NeverSent

MAX_STDERR_BYTES = 2048
_CHUNK = 65_536
_POLL_S = 0.05
# A descendant that left the group may hold the pipes open for ever.
_DRAIN_S = 0.5


class Finished(NamedTuple):
    # None when it was stopped for saying too much.
    exit_code: int | None
    stdout: bytes
    # The end of it, where the cause usually is.
    stderr: bytes
    cut: bool


class Process:
    """`run` blocks. `kill` may come from another thread at any time, even before it."""

    def __init__(self, stdin: bytes, limit: int, *, stop_when_full: bool, cwd: str | None) -> None:
        self._stdin = memoryview(stdin)
        self._limit = limit
        self._stop_when_full = stop_when_full
        self._cwd = cwd
        self._stdout, self._stderr = bytearray(), bytearray()
        self._lock = threading.Lock()
        self._group: int | None = None
        self._killed = False

    def kill(self) -> None:
        with self._lock:
            self._killed = True
            # Once only: the number may be given to another process later.
            group, self._group = self._group, None
            if group:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, signal.SIGKILL)

    def run(self, argv: list[str], env: dict[str, str]) -> Finished:
        pipe = subprocess.PIPE
        try:
            # Not the event loop's own: uvloop would fork the whole gateway while every other call waits.
            child = subprocess.Popen(
                argv, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, cwd=self._cwd, env=env, start_new_session=True
            )
        except OSError as error:
            lasting = isinstance(error, FileNotFoundError | PermissionError | NotADirectoryError)
            raise NeverSent(f"The program could not be started: {error.strerror}.", transient=not lasting) from None
        with child:
            self._group = child.pid
            try:
                stopped = self._killed or self._exchange(child)
                exit_code = None if stopped else child.wait()
            finally:
                self.kill()
        stderr = self._stderr
        if len(stderr) > MAX_STDERR_BYTES:
            # From the start of a line, or half a secret could be left that nothing recognises.
            stderr = stderr[-MAX_STDERR_BYTES:].partition(b"\n")[2]
        return Finished(exit_code, bytes(self._stdout[: self._limit]), bytes(stderr), len(self._stdout) > self._limit)

    def _exchange(self, child: subprocess.Popen[bytes]) -> bool:
        """Whether it must be stopped early."""
        assert child.stdin and child.stdout and child.stderr
        give_up_at = float("inf")
        os.set_blocking(child.stdin.fileno(), False)
        with selectors.DefaultSelector() as pipes:
            pipes.register(child.stdin, selectors.EVENT_WRITE)
            pipes.register(child.stdout, selectors.EVENT_READ)
            pipes.register(child.stderr, selectors.EVENT_READ)
            while pipes.get_map() and time.monotonic() < give_up_at:
                for key, _ in pipes.select(_POLL_S):
                    if key.fileobj is child.stdin:
                        if not self._write(key.fd):
                            pipes.unregister(child.stdin)
                            child.stdin.close()
                    elif not (chunk := os.read(key.fd, _CHUNK)):
                        pipes.unregister(key.fileobj)
                    elif key.fileobj is child.stderr:
                        self._stderr = (self._stderr + chunk)[-2 * MAX_STDERR_BYTES :]
                    elif len(self._stdout) <= self._limit:
                        self._stdout += chunk
                    elif self._stop_when_full:
                        return True
                if give_up_at == float("inf") and child.poll() is not None:
                    self.kill()
                    give_up_at = time.monotonic() + _DRAIN_S
        return False

    def _write(self, descriptor: int) -> bool:
        """Whether there is more to write."""
        try:
            self._stdin = self._stdin[os.write(descriptor, self._stdin[:_CHUNK]) :]
        except BrokenPipeError:
            return False
        except BlockingIOError:
            return True
        return bool(self._stdin)
