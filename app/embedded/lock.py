"""One gateway a data folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from core.base.errors import SetupError


@contextmanager
def hold_data_folder(data: Path) -> Iterator[None]:
    """Make the folder, and keep other gateways out of it. The kernel frees the lock however the process ends."""
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        (data / "run").mkdir(mode=0o700, exist_ok=True)
        lock = (data / "run" / "gateway.lock").open("a+")
    except OSError as error:
        raise SetupError(
            f"The data folder {data} cannot be used: {error.strerror}. Choose another with --data."
        ) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise SetupError(
                f"Another gateway (process {lock.read().strip() or 'unknown'}) is using the data folder {data}. "
                "Stop it, or choose another folder with --data."
            ) from None
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        yield
