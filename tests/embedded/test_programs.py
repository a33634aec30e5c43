import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.embedded import programs
from app.embedded.ports import free_port
from app.embedded.programs import find_program
from core.base.errors import SetupError


@pytest.fixture(autouse=True)
def empty_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))


def test_a_program_on_path_is_used(tmp_path):
    (tmp_path / "redis-server").touch(mode=0o755)
    assert find_program("redis-server", "redis-server") == tmp_path / "redis-server"


def test_gateways_that_start_together_install_once_over_an_interrupted_install(tmp_path, monkeypatch):
    program = tmp_path / "agent-reach/programs/redis-server/bin/redis-server"
    program.parent.mkdir(parents=True)
    program.write_text("half")
    installs = []

    def install(spec, prefix, cache, lock):
        installs.append(spec)
        time.sleep(0.2)
        program.parent.mkdir(parents=True)
        program.write_text("whole")

    monkeypatch.setattr(programs, "_install", install)
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda _: find_program("redis-server", "redis-server").read_text(), range(4)))
    assert (found, len(installs)) == (["whole"] * 4, 1)


def test_with_no_network_the_error_says_what_to_do(monkeypatch):
    for name in ("https_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(SetupError, match="install redis-server yourself and put it on PATH"):
        find_program("redis-server", "redis-server")
