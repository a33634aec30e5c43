"""Starts the shop and a gateway in front of it, and shows them off."""

import asyncio
import os
import shlex
import shutil
import sys
from pathlib import Path
from uuid import uuid4

import typer

import eval
import manifests
from agent_reach import AsyncReachClient, GatewayError
from app.console.sign_ins import LINK_LIFE_S, SignIns
from app.demo.hosting import running_shop
from app.demo.tour import Tour, TourFailed, run_tour
from app.runtime.serve import running_gateway
from core.auth.identity import ADMIN
from core.base.settings import Settings
from core.catalog.catalog import Catalog
from eval.runner import evaluate
from eval.tasks import read_tasks

MANIFESTS = Path(manifests.__file__).parent
# The demo publishes a catalog and makes an admin's key, so it never uses servers that the environment names.
EMBEDDED = dict.fromkeys(
    ("temporal_addr", "redis_addr", "qdrant_url", "db_dsn", "capabilities_dir", "routes_dir", "adapters_dir")
)


async def run_demo(*, port: int, data: Path, keep_serving: bool) -> None:
    quiet = {"log_level": os.environ.get("AGENT_REACH_LOG_LEVEL") or "warning"}
    settings = Settings(**{**EMBEDDED, **quiet, "config": MANIFESTS, "data": data, "port": port})  # type: ignore[arg-type]
    typer.echo("Starting the example shop and the gateway. The first start downloads Temporal, Redis and a model.")
    with running_shop() as shop_url:
        os.environ["SHOP_URL"] = shop_url
        async with running_gateway(settings) as running:
            url, keys = running.url, running.gateway.keys
            agent_key = await keys.create("demo-agent", roles=["support"])
            manager_key = await keys.create("demo-manager", roles=["finance_manager"])
            admin_key = await keys.create("demo-admin", roles=[ADMIN, "finance_manager", "support"])
            # Straight to loopback, whatever proxy the environment names.
            agent, manager = (AsyncReachClient(url, key, trust_env=False) for key in (agent_key, manager_key))
            async with agent, manager:
                try:
                    await run_tour(Tour(agent, manager, session_id=f"tour-{uuid4().hex[:8]}"))
                except GatewayError as error:
                    raise TourFailed(f"The gateway refused a request of the tour: {error}") from error
            async with AsyncReachClient(url, admin_key, trust_env=False) as admin:
                await _publish_evaluation(admin, running.gateway.live.current)
            typer.echo(_what_next(url, agent_key, admin_key))
            if keep_serving:
                link = await SignIns(running.gateway.redis, running.gateway.vault, keys).link(
                    await keys.authenticate(admin_key)
                )
                typer.echo(f"Open the console, signed in. The link works once, within {LINK_LIFE_S // 60} minutes:\n")
                typer.secho(f"   {url}{link}\n", bold=True)
                typer.echo("Serving until you press Ctrl-C.")
                await running.until_stopped()


async def _publish_evaluation(admin: AsyncReachClient, catalog: Catalog) -> None:
    tasks = Path(eval.__file__).with_name("shop_tasks.jsonl")
    results = await asyncio.to_thread(lambda: evaluate(catalog, read_tasks(tasks), baselines=False))
    metrics = {name: estimate.value for name, estimate in results.metrics.items()}
    sizes = {"tasks": len(results.outcomes), "tools": len(catalog.tools)}
    headline = {**sizes, "model": results.model, "metrics": metrics, "catalog_version": catalog.version}
    await admin.request("PUT", "/v1/evaluation", json=headline)
    typer.echo(
        f"\nOn the shop's {sizes['tasks']} model-labelled tasks, discovery has recall@8 {metrics['recall@8']:.2f}."
    )


def _what_next(url: str, agent_key: str, admin_key: str) -> str:
    # As this process was started, since `make demo` leaves the command off PATH.
    command = "agent-reach" if shutil.which("agent-reach") else shlex.quote(sys.argv[0])
    return f"""
Try it yourself, in another terminal:

   export AGENT_REACH_URL={url}
   export AGENT_REACH_API_KEY={agent_key}
   {command} discover "how many kettles are left?"

   MCP      {url}/mcp, with that key as the bearer token
   Console  {url}/console, with the admin's key {admin_key}
   Tools    {MANIFESTS}
"""
