"""A large file from one tool to another: `python -m bench.files`. It exits non-zero if a byte or a promise is lost."""

import argparse
import contextlib
import hashlib
import json
import random
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import psutil

from tests.support.chains import chain_ended, source, statuses, step
from tests.support.postgres import postgres_server
from tests.support.reach import Reach, tool
from tests.support.s3 import s3_server
from tests.support.waiting import eventually

MIB = 2**20
MAX_GROWTH_MB = 50
STEPS = [step("get", "fetch"), step("send", "put", arguments={"content": {"$file": source("steps.get.file")}})]


class Target(ThreadingHTTPServer):
    """Serves one file and takes uploads. It can stop halfway through either, until `go_on` is set."""

    def __init__(self, content: bytes) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.content, self.url = content, f"http://127.0.0.1:{self.server_address[1]}"
        # The digest of each upload that was begun, or None if it broke off.
        self.uploads: list[str | None] = []
        self.stop_in, self.halfway, self.go_on = "", threading.Event(), threading.Event()

    def pass_halfway(self, method: str) -> None:
        if self.stop_in == method:
            self.stop_in = ""
            self.halfway.set()
            self.go_on.wait(120)

    def handle_error(self, *_: Any) -> None:
        """A gateway that is killed resets its connections."""


class Handler(BaseHTTPRequestHandler):
    server: Target

    def do_GET(self) -> None:
        content = memoryview(self.server.content)
        self._head(len(content))
        self.wfile.write(content[: len(content) // 2])
        self.server.pass_halfway("GET")
        self.wfile.write(content[len(content) // 2 :])

    def do_PUT(self) -> None:
        size = int(self.headers["Content-Length"])
        self.server.uploads.append(None)
        body = self.rfile.read(size // 2)
        self.server.pass_halfway("PUT")
        body += self.rfile.read(size - size // 2)
        if len(body) == size:
            self.server.uploads[-1] = hashlib.sha256(body).hexdigest()
        self._head(0)

    def _head(self, size: int) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "application/zip")
        self.send_header("Content-Length", str(size))
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def start(reach: Reach) -> dict[str, Any]:
    return reach.post("/v1/chains", {"steps": STEPS, "budget_ms": 120_000, "wait_ms": 0}).raise_for_status().json()


def measure(reach: Reach, target: Target) -> dict[str, Any]:
    process, done = psutil.Process(reach.process.pid), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            samples.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    began = time.monotonic()
    chain = chain_ended(reach, start(reach))
    done.set()
    growth_mb = round((max(samples) - samples[0]) / 1e6, 1)
    return {"status": chain["status"], "seconds": round(time.monotonic() - began, 1), "memory_growth_mb": growth_mb}


def killed_in(method: str, reach: Reach, target: Target) -> dict[str, Any]:
    def parts() -> set[Path]:
        return set((reach.data / "files").glob("*"))

    before, target.stop_in, target.halfway, target.go_on = parts(), method, threading.Event(), threading.Event()
    chain = start(reach)
    target.halfway.wait(60)
    reach.kill(children=True)
    target.go_on.set()
    reach.start()
    chain = chain_ended(reach, chain)
    whole = (chain["steps"]["get"]["data"] or {}).get("file")
    eventually(lambda: {path.stem for path in parts() - before} <= {whole}, what="the half file is gone")
    return statuses(chain)


@contextlib.contextmanager
def storage(name: str) -> Iterator[dict[str, Any]]:
    if name == "database":
        with postgres_server() as new_database:
            yield {"db_dsn": new_database()}
    elif name == "s3":
        with s3_server() as s3:
            yield {"files_url": f"s3://{s3.new_bucket()}", "env": s3.env}
    else:
        yield {}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=100)
    parser.add_argument("--storage", nargs="*", default=["folder", "database", "s3"])
    options = parser.parse_args()
    content = random.Random(1).randbytes(options.mib * MIB)
    digest, target, held = hashlib.sha256(content).hexdigest(), Target(content[:9]), True
    threading.Thread(target=target.serve_forever, daemon=True).start()
    raw = {"body": "content", "content_type": "application/zip", "timeout_ms": 20_000, "budget_ms": 100_000}
    tools = [tool("fetch", target.url, timeout_ms=20_000, budget_ms=100_000), tool("put", target.url, "PUT", **raw)]
    for name in options.storage:
        with (
            tempfile.TemporaryDirectory() as folder,
            storage(name) as where,
            Reach(folder, {"tools": tools}, **where) as reach,
        ):
            # A small file first, so that code which loads on first use is not counted.
            target.content = content[:9]
            chain_ended(reach, start(reach))
            target.content, target.uploads = content, []
            figures = measure(reach, target) | {"same_bytes": target.uploads == [digest]}
            held &= figures["same_bytes"] and figures["memory_growth_mb"] < MAX_GROWTH_MB
            print(json.dumps({"storage": name, "mib": options.mib, **figures}), flush=True)
            for method, uploads in (("GET", [digest]), ("PUT", [None])) if name == "folder" else ():
                target.uploads = []
                steps = killed_in(method, reach, target)
                held &= target.uploads == uploads
                counts = {"uploads_begun": len(target.uploads), "uploads_whole": target.uploads.count(digest)}
                print(json.dumps({"killed_halfway_through": method, **steps, **counts}), flush=True)
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
