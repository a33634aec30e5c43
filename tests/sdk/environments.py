"""Environments for agent frameworks, installed once into the user's cache folder. None holds the gateway."""

import hashlib
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from app.embedded.programs import cache_folder

AGENTS = Path(__file__).with_name("agents")


@contextmanager
def environment(name, requirements):
    """Its interpreter. No other test run changes the environment inside the block."""
    digest = hashlib.sha256(requirements.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = cache_folder() / "test-environments" / f"{name}-{digest}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    python = folder / "bin" / "python"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "complete").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            install(python, "--requirement", requirements)
            (folder / "complete").touch()
        yield python


def install(python, *what):
    subprocess.run([python, "-I", "-m", "pip", "install", "--quiet", "--no-compile", *what], check=True)
