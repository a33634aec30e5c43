"""The README and the pages that a new user reads first do what they say."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from app.demo.hosting import running_shop
from app.embedded.ports import free_port
from core.catalog.compile import load_catalog
from tests.support.reach import COMMAND
from tests.support.waiting import eventually

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_readme_leaves_no_page_out(page):
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()


@pytest.mark.parametrize("page", ["README.md", "docs/quickstart.zh.md", "docs/agents.md"])
def test_the_configuration_on_a_page_compiles(page, tmp_path):
    for number, text in enumerate(blocks(page, "yaml")):
        (tmp_path / f"{number}.yaml").write_text(text)
    assert load_catalog(tmp_path).tools


@pytest.mark.slow
def test_the_readmes_commands_start_a_gateway_that_its_program_calls(tmp_path):
    script = blocks("README.md", "sh")[1].split("\n", 1)[1]
    # The program runs in the same shell, so with the same key.
    script = script.replace("agent-reach serve", 'echo "$AGENT_REACH_API_KEY" > key\nexec agent-reach serve')
    port, log = free_port(), tmp_path / "log"
    with running_shop() as shop, log.open("w") as output:
        env = {**os.environ, "PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}", "SHOP_URL": shop}
        env |= {"AGENT_REACH_PORT": str(port), "AGENT_REACH_URL": f"http://127.0.0.1:{port}"}
        shell = subprocess.Popen(["sh", "-ec", script], cwd=tmp_path, env=env, stdout=output, stderr=output)
        try:
            eventually(lambda: '"serving"' in log.read_text() or shell.poll() is not None, seconds=240)
            assert shell.poll() is None, log.read_text()
            env["AGENT_REACH_API_KEY"] = (tmp_path / "key").read_text().strip()
            program = [sys.executable, "-c", blocks("README.md", "python")[0]]
            assert "Hangzhou" in subprocess.run(program, env=env, capture_output=True, text=True, check=True).stdout
        finally:
            shell.send_signal(signal.SIGTERM)
            assert shell.wait(90) == 0
