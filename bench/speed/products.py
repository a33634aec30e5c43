"""Starting each product in front of the target."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path as FilePath

import httpx
import psutil

from app.embedded.ports import free_port
from app.embedded.programs import cache_folder
from bench.speed.load import Path, over_mcp
from bench.speed.target import MASKED
from tests.support.reach import Reach, tool
from tests.support.waiting import eventually

CONTEXTFORGE = ("mcp-contextforge-gateway==1.1.0",)
DBOS = ("dbos==3.9.0", "fastapi", "httpx", "uvicorn", "uvloop", "httptools")
FASTMCP = ("fastmcp==4.2.10", "uvloop", "httptools")


@dataclass
class Product:
    name: str
    pid: int
    paths: list[Path]

    def _processes(self) -> list[psutil.Process]:
        return [process := psutil.Process(self.pid), *process.children(recursive=True)]

    def cpu_s(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._processes())

    def memory_mb(self) -> float:
        """PSS where the system has it."""
        sizes = (process.memory_full_info() for process in self._processes())
        return sum(getattr(size, "pss", size.rss) for size in sizes) / 1e6


@contextlib.contextmanager
def _serving(command: list[object], port: int, folder: FilePath, env: dict[str, str] | None = None) -> Iterator[int]:
    def listening() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} ended:\n{(folder / 'log').read_text()[-3000:]}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            list(map(str, command)), env=env, cwd=folder if env else None, stdout=log, stderr=log
        )
    try:
        eventually(listening, seconds=300)
        yield process.pid
    finally:
        family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        for member in (process, *family):
            with contextlib.suppress(psutil.Error):
                member.kill()
        process.wait()


def _environment(name: str, python: str, packages: tuple[str, ...]) -> FilePath:
    """The `bin` of a virtual environment with the packages, kept in the user's cache."""
    folder = cache_folder() / "bench" / name
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != " ".join(packages):
        print(f"Installing {packages[0]}", file=sys.stderr)
        subprocess.run([python, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *packages], check=True)
        stamp.write_text(" ".join(packages))
    return folder / "bin"


def _mcp_paths(name: str, port: int, endpoint: str, token: str, holds: tuple[str, ...] = ()) -> list[Path]:
    headers = {"Authorization": f"Bearer {token}"}
    return [
        Path(name, "read", port, over_mcp(endpoint, "stock", "sku"), headers, ("available_qty", *holds)),
        Path(name, "write", port, over_mcp(endpoint, "order", "ref"), headers, ("placed", *holds)),
    ]


@contextlib.contextmanager
def target(folder: FilePath) -> Iterator[Product]:
    port = free_port()
    with _serving([sys.executable, "-m", "bench.speed.target", port], port, folder) as pid:
        read = Path("bare target", "read", port, lambda value: (f"/stock/{value}", None))
        yield Product("bare target", pid, [read])


@contextlib.contextmanager
def bare_workflow(folder: FilePath, target_port: int) -> Iterator[Product]:
    port, name = free_port(), "bare workflow"
    with _serving([sys.executable, "-m", "bench.speed.bare", port, target_port, folder], port, folder) as pid:
        paths = [Path(name, kind, port, lambda value, kind=kind: (f"/{kind}", value)) for kind in ("read", "write")]
        yield Product(name, pid, paths)


@contextlib.contextmanager
def agent_reach(
    folder: FilePath, target_port: int, tools: int, workflows: str = "always"
) -> Iterator[tuple[Product, Reach]]:
    url = f"http://127.0.0.1:{target_port}"
    name = f"Agent-Reach{'' if workflows == 'always' else ' on demand'}, {tools} tools"
    sku, ref = ({field: {"type": "string", "required": True, "description": "Which one."}} for field in ("sku", "ref"))
    others = [
        tool(
            f"record_{n}",
            f"{url}/records/{n}/{{sku}}",
            input_schema=sku,
            description=f"Look up record {n} of a SKU in the warehouse ledger. Returns its quantity.",
        )
        for n in range(tools - 3)
    ]
    config = {
        "tools": [
            tool("stock", url + "/stock/{sku}", input_schema=sku),
            tool("stock_cached", url + "/stock/{sku}", input_schema=sku, cache={"ttl_s": 3600}),
            tool("order", url + "/orders", "POST", input_schema=ref),
            *others,
        ],
        "policies": [
            {"name": "limit", "quota": "100000000/day", "per": "caller"},
            {"name": "private", "mask_fields": ["phone"], "mask_rule": "139****1234"},
        ],
    }
    with Reach(folder, config, workflows=workflows) as reach:
        reach.wait_for_index()
        paths = _mcp_paths(name, reach.port, "/mcp", reach.agent_key, (MASKED,))
        cached = over_mcp("/mcp", "stock_cached", "sku")
        paths.append(Path(name, "cache hit", reach.port, cached, paths[0].headers, (MASKED,), same_value=True))
        yield Product(name, reach.process.pid, paths), reach


@contextlib.contextmanager
def dbos(folder: FilePath, target_port: int) -> Iterator[Product]:
    python, port = _environment("dbos", sys.executable, DBOS) / "python", free_port()
    command = [python, FilePath(__file__).with_name("dbos_service.py"), port, target_port]
    with _serving(command, port, folder, {"HOME": str(folder)}) as pid:
        paths = [Path("DBOS", kind, port, lambda value, kind=kind: (f"/{kind}", value)) for kind in ("read", "write")]
        yield Product("DBOS", pid, paths)


@contextlib.contextmanager
def fastmcp(folder: FilePath, target_port: int) -> Iterator[Product]:
    python = _environment("fastmcp", sys.executable, FASTMCP) / "python"
    port, token = free_port(), secrets.token_hex(16)
    env = {"HOME": str(folder), "FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_LOG_LEVEL": "ERROR"}
    with _serving(
        [python, FilePath(__file__).with_name("fastmcp_proxy.py"), port, target_port, token], port, folder, env
    ) as pid:
        yield Product("FastMCP", pid, _mcp_paths("FastMCP", port, "/mcp", token))


@contextlib.contextmanager
def contextforge(folder: FilePath, target_port: int, python: str) -> Iterator[Product]:
    """With its records on, as ours are. Its rate limiter and access log are off, and it reaches no other host."""
    programs, port = _environment("contextforge", python, CONTEXTFORGE), free_port()
    needs_secret = (
        "JWT_SECRET_KEY AUTH_ENCRYPTION_SECRET PLATFORM_ADMIN_PASSWORD DEFAULT_USER_PASSWORD BASIC_AUTH_PASSWORD"
    )
    on = "AUTH_REQUIRED MCP_REQUIRE_AUTH SSRF_ALLOW_LOCALHOST MCPGATEWAY_UI_AIRGAPPED DISABLE_ACCESS_LOG"
    off = (
        "RATE_LIMITING_ENABLED RATE_LIMITING_REDIS_ENABLED OTEL_ENABLE_OBSERVABILITY MCPGATEWAY_CATALOG_ENABLED "
        "DCR_ENABLED "
        "MCPGATEWAY_CATALOG_AUTO_HEALTH_CHECK MCPGATEWAY_A2A_ENABLED LLMCHAT_ENABLED OAUTH_DISCOVERY_ENABLED"
    )
    env = {
        **{name: f"Zz9#{secrets.token_urlsafe(40)}" for name in needs_secret.split()},
        **dict.fromkeys(on.split(), "true"),
        **dict.fromkeys(off.split(), "false"),
        **{"PATH": os.environ["PATH"], "HOME": str(folder), "HOST": "127.0.0.1", "PORT": str(port)},
        **{"DATABASE_URL": f"sqlite:///{folder}/forge.db", "LOG_LEVEL": "ERROR"},
    }
    command = [
        programs / "mcpgateway",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--log-level",
        "error",
        "--no-access-log",
    ]
    with _serving(command, port, folder, env) as pid:
        mint = [programs / "python", "-m", "mcpgateway.utils.create_jwt_token", "--username", "admin@example.com"]
        minted = subprocess.run(
            [*mint, "--exp", "600", "--secret", env["JWT_SECRET_KEY"]],
            env=env,
            cwd=folder,
            capture_output=True,
            text=True,
            check=True,
        )
        paths = _mcp_paths("ContextForge", port, "/mcp/", minted.stdout.split()[-1])
        for name, method, path, field in (("stock", "GET", "/stock/{sku}", "sku"), ("order", "POST", "/orders", "ref")):
            entry = {
                "name": name,
                "url": f"http://127.0.0.1:{target_port}{path}",
                "integration_type": "REST",
                "request_type": method,
                "input_schema": {"type": "object", "properties": {field: {"type": "string"}}, "required": [field]},
            }
            httpx.post(
                f"http://127.0.0.1:{port}/tools", json={"tool": entry}, headers=paths[0].headers, timeout=60
            ).raise_for_status()
        yield Product("ContextForge", pid, paths)
