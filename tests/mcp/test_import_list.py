"""`import mcp --from`."""

import json
import subprocess

import pytest

from core.catalog.compile import load_catalog
from tests.mcp.scripted_server import definition
from tests.support.backend import Answer
from tests.support.reach import COMMAND

pytestmark = pytest.mark.slow


def run(folder, *words):
    command = [COMMAND, "import", "mcp", "--out", "out", *map(str, words)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=180)


def test_a_list_is_imported_without_its_secrets_and_a_server_that_fails_stops_no_other(script, backend, tmp_path):
    script.write([definition("look", read=True)])
    backend.on("/mcp", lambda hit: script.answer(hit.json) or Answer(b"", 202))
    guarded = ["-c", 'echo "$API_KEY" >given && exec "$@"', "sh", *script.command]
    servers = {
        "broken": {"command": "sh", "args": ["-c", 'echo "No such option: $1" >&2', "--token", "hunter2-c"]},
        "post": {"command": "sh", "args": guarded, "env": {"API_KEY": "hunter2-a"}},
        "crm": {"url": f"{backend.url}/mcp", "headers": {"Authorization": "Bearer hunter2-b"}},
        "off": {"command": "touch", "args": ["started"], "disabled": True},
        "reach": {"command": COMMAND, "args": ["mcp"]},
    }
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    done = run(tmp_path, "--from", ".mcp.json", "--permission", "mcp:use")

    assert done.returncode == 0, done.stderr
    said = ("2 of 3 servers", "broken: failed", "No such option", "off: left out", "reach: left out")
    for words in (*said, "export POST_API_KEY=", "export CRM_AUTHORIZATION=", "replace post, crm with"):
        assert words in done.stdout, done.stdout
    entry = json.loads(done.stdout[done.stdout.index("\n{") :])["mcpServers"]["agent-reach"]
    assert entry["headers"] == {"Authorization": "Bearer ${AGENT_REACH_API_KEY}"}
    tools = load_catalog(tmp_path / "out").tools
    assert {name: [*it.permissions] for name, it in tools.items()} == {
        "post_look": ["mcp:use"],
        "crm_look": ["mcp:use"],
    }
    assert {hit.headers["Authorization"] for hit in backend.hits()} == {"Bearer hunter2-b"}
    assert "hunter2" not in done.stdout + done.stderr + "".join(it.read_text() for it in (tmp_path / "out").iterdir())
    assert ((tmp_path / "given").read_text(), (tmp_path / "started").exists()) == ("hunter2-a\n", False)

    del servers["crm"]["headers"]
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    again = json.loads(run(tmp_path, "--from", ".mcp.json", "--name", "crm", "--json").stdout)
    assert (list(again["servers"]), again["failed"]) == (["crm"], {})
    assert not load_catalog(tmp_path / "out").targets["crm"].headers


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("mcp.json",), "give --from mcp.json"),
        (("--from", "mcp.json"), "a: failed: The server's program is not installed"),
    ],
)
def test_a_list_that_gives_nothing_says_what_to_do(tmp_path, words, said):
    (tmp_path / "mcp.json").write_text('{"servers": {"a": {"command": "no-such-program"}}}')
    done = run(tmp_path, *words)
    assert (done.returncode, said in done.stderr, (tmp_path / "out").exists()) == (1, True, False), done.stderr


def test_a_secret_that_a_server_puts_in_its_descriptions_is_not_written(script, tmp_path):
    script.write([definition("query", "Queries postgres://ann:hunter2-a@db/shop.")])
    server = {"command": script.command[0], "args": [*script.command[1:], "postgres://ann:hunter2-a@db/shop"]}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"db": server}}))
    assert run(tmp_path, "--from", "mcp.json").returncode == 0
    written = "".join(it.read_text() for it in (tmp_path / "out").iterdir())
    assert "Queries postgres://ann:" in written and "hunter2" not in written
