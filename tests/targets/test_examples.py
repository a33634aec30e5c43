"""The shipped examples, run as their readers would run them."""

import json
import socketserver
import threading
import tomllib
from contextlib import contextmanager
from pathlib import Path

from activities.results.compression import count_tokens
from tests.support.reach import Reach

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_knowledge_search_keeps_the_answer_and_drops_the_rest(reach):
    home = EXAMPLES / "knowledge"
    reach.configure((home / "tools.yaml").read_text().replace("examples/knowledge", str(home)))
    for question, source, answer in [
        ("Can a customer return opened headphones?", "returns.md", "cannot be returned, for reasons of hygiene"),
        ('When does a parcel count as "lost"?', "delivery.md", "has not moved for ten days"),
    ]:
        result = reach.call("handbook.search", {"question": question}, action="search_knowledge")
        pages = {page["source"]: page["text"] for page in result["data"]["pages"]}
        assert answer in pages[source]
        whole = sum(count_tokens((home / "handbook" / name).read_text()) for name in pages)
        assert sum(map(count_tokens, pages.values())) <= 200 < whole / 3
        assert result["truncated"] and "shortened" in result["warnings"][0]
    assert reach.call("handbook.search", {"question": "?"})["data"] == {"pages": []}


def installed(package, folder):
    """The variables under which a process finds the package as if pip had installed it."""
    project = tomllib.loads((package / "pyproject.toml").read_text())["project"]
    record = folder / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n")
    ((group, entries),) = project["entry-points"].items()
    (record / "entry_points.txt").write_text("\n".join([f"[{group}]", *map(" = ".join, entries.items())]))
    return {"PYTHONPATH": f"{folder}:{package}", "PYTHONDONTWRITEBYTECODE": "1"}


@contextmanager
def printer(jobs):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            order = json.loads(self.rfile.readline())["arguments"]["order_id"]
            if order == "unknown":
                self.wfile.write(b'{"error": "No such order."}\n')
                return
            jobs.append(order)
            if order != "jams":
                self.wfile.write(b'{"result": {"job": %d}}\n' % len(jobs))

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"tcp://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def test_a_package_adds_a_target_type_through_its_entry_point(tmp_path):
    package, jobs = EXAMPLES / "target_plugin", []
    with printer(jobs) as url:
        env = {**installed(package, tmp_path / "site"), "PRINTER_URL": url}
        with Reach(tmp_path, (package / "tools.yaml").read_text(), env=env) as reach:
            results = [reach.call("label.print", {"order_id": order}) for order in ("A7", "unknown", "jams")]
    assert [result["status"] for result in results] == ["succeeded", "failed", "outcome_unknown"]
    assert (results[0]["data"], jobs) == ({"job": 1}, ["A7", "jams"])
