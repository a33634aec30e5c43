"""The code of a release, run beside the current code."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.reach import COMMAND, Reach

FOLDER = Path(__file__).parent
ROOT = FOLDER.parents[1]
FORMATS = sorted(path.name for path in FOLDER.glob("format_*"))
# The payloads of the recordings are encrypted under it.
SECRET = "the secret of the recorded releases"


def recorded(format, name):
    return json.loads((FOLDER / format / f"{name}.json").read_text(encoding="utf-8"))


def unpack(commit, folder):
    """The files of a commit of this repository. Skips the test if they cannot be had."""
    archive = folder / "release.tar"
    try:
        subprocess.run(["git", "archive", "-o", archive, commit], cwd=ROOT, check=True, capture_output=True, text=True)
    except FileNotFoundError:
        pytest.skip(f"git is not installed, and the release {commit} is taken from the repository's history")
    except subprocess.CalledProcessError as error:
        pytest.skip(f"this checkout lacks the release {commit}, as a shallow clone does: {error.stderr.strip()}")
    with tarfile.open(archive) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder / "code")
    return folder / "code"


def importing(*folders):
    """The variables under which these folders come before whatever is installed."""
    return {"PYTHONPATH": os.pathsep.join(map(str, folders))}


def run_script(script, *words, env):
    """What a script prints, as JSON. `-P` keeps its own folder off the import path."""
    command = [sys.executable, "-P", script, *words]
    done = subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class Release(Reach):
    """A gateway that runs the code in `checkout`."""

    def __init__(self, checkout, folder, config=None, *, env=None, **settings):
        super().__init__(folder, config, env={**importing(checkout, checkout / "sdk"), **(env or {})}, **settings)

    async def _first_keys(self):
        # By the release's own command: the current code would migrate the store past what the release can open.
        def create(*words):
            return subprocess.check_output([COMMAND, "keys", "create", *words], env=self.env, text=True).strip()

        return create("admin", "--role", "admin"), create("agent", "--permission", "*")
