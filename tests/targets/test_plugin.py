"""A target type in a package of its own: the module that it is written against, and the example."""

import ast
import json
import re
import runpy
import socketserver
import subprocess
import sys
import threading
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest

from activities import plugin
from agent_reach import NeverSent, OutcomeUnknown, Refused
from tests.support.reach import Reach

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "examples" / "target_plugin"
PRINT = {"verb": "print"}
# What the printer says once it has printed these orders.
ODD_ANSWERS = {
    "jams": b"",
    "crashes": b'"internal error"\n',
    "runs-dry": b'{"result": {"job": 1}, "error": "Out of ink after one page."}\n',
    "null-error": b'{"result": {"job": 1}, "error": null}\n',
}


def test_the_example_imports_nothing_of_the_gateway_but_the_public_module():
    imported = set()
    for node in (node for file in PACKAGE.rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {start + alias.name for alias in node.names}
    own = {name for name in imported if name.partition(".")[0] not in {*sys.stdlib_module_names, "pydantic"}}
    assert own and own <= {f"activities.plugin.{name}" for name in plugin.__all__}


def test_the_manual_teaches_every_public_name_and_no_inner_module():
    manual = (ROOT / "docs" / "extending.md").read_text()
    assert set(re.findall(r"\b(?:activities|core)\.\w+", manual)) == {"activities.plugin"}
    for name in plugin.__all__:
        assert getattr(plugin, name) and re.search(rf"`{name}\b", manual), name


def test_the_public_module_loads_no_client_library():
    code = "import sys, activities.plugin; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "activities.plugin" in loaded.split()
    assert not {"aio_pika", "fastapi", "grpc", "httpx", "mcp", "redis", "sqlalchemy", "temporalio"} & {*loaded.split()}


def installed(package, folder):
    """The variables under which a process finds the package as if pip had installed it."""
    project = tomllib.loads((package / "pyproject.toml").read_text())["project"]
    record = folder / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n")
    ((group, entries),) = project["entry-points"].items()
    (record / "entry_points.txt").write_text("\n".join([f"[{group}]", *map(" = ".join, entries.items())]))
    return {"PYTHONPATH": f"{folder}:{package}:{ROOT}:{ROOT / 'sdk'}", "PYTHONDONTWRITEBYTECODE": "1"}


@contextmanager
def printer(jobs):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            order = json.loads(self.rfile.readline())["arguments"]["order_id"]
            if order == "unknown":
                self.wfile.write(b'{"error": "No such order."}\n')
                return
            jobs.append(order)
            self.wfile.write(ODD_ANSWERS.get(order, b'{"result": {"job": %d}}\n' % len(jobs)))

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"tcp://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.fixture
def label(direct):
    direct.adapters.add("lines", runpy.run_path(PACKAGE / "reach_lines.py")["LinesAdapter"]())
    return lambda url, order: direct.send({"type": "lines", "url": url}, PRINT, {"order_id": order})


async def test_the_example_says_refused_or_never_sent_of_what_was_not_printed(label):
    jobs = []
    with printer(jobs) as url, pytest.raises(Refused):
        await label(url, "unknown")
    with pytest.raises(NeverSent):
        await label(url, "A7")
    assert jobs == []


@pytest.mark.parametrize("order", ["jams", "crashes", "runs-dry"])
async def test_the_example_takes_no_other_answer_for_a_refusal(label, order):
    jobs = []
    with printer(jobs) as url, pytest.raises(OutcomeUnknown):
        await label(url, order)
    assert jobs == [order]


async def test_the_example_takes_a_null_error_for_none(label):
    with printer([]) as url:
        assert (await label(url, "null-error")).data == {"job": 1}


@pytest.mark.slow
def test_a_package_adds_a_target_type_through_its_entry_point(tmp_path):
    jobs = []
    with printer(jobs) as url:
        env = {**installed(PACKAGE, tmp_path / "site"), "PRINTER_URL": url}
        with Reach(tmp_path, (PACKAGE / "tools.yaml").read_text(), env=env) as reach:
            results = [reach.call("label.print", {"order_id": order}) for order in ("A7", "unknown", "jams")]
    assert [result["status"] for result in results] == ["succeeded", "failed", "outcome_unknown"]
    assert (results[0]["data"], jobs) == ({"job": 1}, ["A7", "jams"])
