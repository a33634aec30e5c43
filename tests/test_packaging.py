import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PACKAGES = ["activities", "app", "core", "eval", "manifests", "workflows", "sdk/agent_reach"]


def wheel_of(project, folder):
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, project]
    subprocess.run(command, check=True)
    return zipfile.ZipFile(next(folder.glob("*.whl")))


def sources(*packages):
    files = (path for package in packages for path in (ROOT / package).rglob("*") if path.is_file())
    kept = (path for path in files if "__pycache__" not in path.parts and not path.name.startswith("."))
    return {path.relative_to(ROOT).as_posix().removeprefix("sdk/") for path in kept}


def contents(wheel):
    return {name for name in wheel.namelist() if ".dist-info/" not in name}


def test_the_gateways_wheel_holds_every_file_of_its_packages_and_the_sdk(tmp_path):
    expected = sources(*PACKAGES)
    assert contents(wheel_of(ROOT, tmp_path)) == expected


def test_the_clients_wheel_holds_the_sdk_alone_and_needs_only_httpx_and_pydantic(tmp_path):
    wheel = wheel_of(ROOT / "sdk", tmp_path)
    assert contents(wheel) == sources("sdk/agent_reach")
    metadata = wheel.read(next(name for name in wheel.namelist() if name.endswith("/METADATA"))).decode()
    needs = map(Requirement, re.findall(r"^Requires-Dist: (.*)", metadata, re.MULTILINE))
    # The last comes with pydantic anyway.
    assert {need.name for need in needs if not need.marker} == {"httpx", "pydantic", "typing-extensions"}


def test_every_dependency_is_pinned_within_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    pins = {canonicalize_name(name): version for name, version in lines}
    extras = [text for extra in project["optional-dependencies"].values() for text in extra]
    needs = [need for need in map(Requirement, project["dependencies"] + extras) if need.name != project["name"]]
    unpinned = [need for need in needs if pins.get(canonicalize_name(need.name), "none") not in need.specifier]
    assert unpinned == [] and all(canonicalize_name(need.name) in pins for need in needs)
