"""Other people's MCP programs, installed once into the user's cache folder."""

import hashlib
import shutil
import subprocess
import sys

import pytest
from filelock import FileLock

from app.embedded import conda
from app.embedded.programs import cache_folder

NODE_PACKAGES = (
    "@modelcontextprotocol/client@2.6.0",
    "@modelcontextprotocol/conformance@0.2.0-alpha.11",
    "@modelcontextprotocol/sdk@1.32.3",
    "@modelcontextprotocol/server-everything@2026.8.31",
    "@modelcontextprotocol/server-filesystem@2026.8.31",
)
OIDC_PROVIDER = "oidc-provider@9.16.1"
AXE = "axe-core@4.14.1"
NODE_22 = "nodejs 22.*"
GIT_SERVER = "mcp-server-git==2026.10.19"


def node_folder(packages=NODE_PACKAGES):
    """The folder that holds `node_modules`. Skips the test where there is no Node."""
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("needs Node.js 20 or later, with npm")

    def install(folder):
        quietly = ("--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts")
        _run("npm", "install", "--prefix", folder, *quietly, *packages)

    return _installed("node", packages, install)


def node_program(name):
    return str(node_folder() / "node_modules" / ".bin" / name)


def node_22():
    """The conformance suite needs Node 22. Where the machine's is older, conda-forge's is used."""
    node_folder()
    version = subprocess.run(["node", "--version"], capture_output=True, text=True).stdout
    if int(version.removeprefix("v").split(".")[0]) >= 22:
        return "node"

    def install(folder):
        _run(sys.executable, "-P", conda.__file__, NODE_22, folder, cache_folder() / "conda")

    return str(_installed("nodejs", NODE_22, install) / "bin" / "node")


def git_server():
    """`mcp-server-git`, in an environment of its own: it may want another version of the MCP SDK."""
    if not shutil.which("git"):
        pytest.skip("needs git")

    def install(folder):
        _run(sys.executable, "-m", "venv", folder)
        _run(folder / "bin" / "python", "-m", "pip", "install", "--quiet", GIT_SERVER)

    return str(_installed("mcp-server-git", (GIT_SERVER, sys.version), install) / "bin" / "mcp-server-git")


def _installed(name, pins, install):
    folder = cache_folder() / "tests" / f"{name}-{hashlib.sha256(repr(pins).encode()).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "installed").exists():
            install(folder)
            (folder / "installed").touch()
    return folder


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
