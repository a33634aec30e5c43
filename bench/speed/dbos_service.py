"""One DBOS workflow with one HTTP step, run in an environment of its own: `python dbos_service.py PORT TARGET_PORT`"""

import contextlib
import sqlite3
import sys

import httpx
import uvicorn
from dbos import DBOS
from fastapi import Body, FastAPI

port, target_port = sys.argv[1:]
target = httpx.AsyncClient(base_url=f"http://127.0.0.1:{target_port}", trust_env=False)

# As in our store: a write-ahead log, which is faster than DBOS's own choice, synced at every commit.
with contextlib.closing(sqlite3.connect("dbos.sqlite")) as database:
    database.execute("PRAGMA journal_mode=WAL")
    assert database.execute("PRAGMA synchronous").fetchone() == (2,), "this SQLite does not default to FULL"
DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.sqlite", "log_level": "ERROR"})


@DBOS.step()
async def send(kind: str, value: str) -> object:
    reply = await (target.post("/orders", json={"ref": value}) if kind == "write" else target.get(f"/stock/{value}"))
    return reply.raise_for_status().json()


@DBOS.workflow()
async def call(kind: str, value: str) -> object:
    return await send(kind, value)


@contextlib.asynccontextmanager
async def running(_: FastAPI):
    DBOS.launch()
    yield


app = FastAPI(lifespan=running)


@app.post("/{kind}")
async def handle(kind: str, value: str = Body()) -> object:
    return await call(kind, value)


uvicorn.run(app, port=int(port), loop="uvloop", log_level="error", access_log=False, timeout_keep_alive=600)
