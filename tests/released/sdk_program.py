"""An agent's program, run with a release's SDK: `python sdk_program.py URL AGENT_KEY APPROVER_KEY`."""

import asyncio
import json
import sys

import agent_reach
from agent_reach import AsyncReachClient, GatewayError, ReachClient


def refusal(work):
    try:
        work()
    except GatewayError as error:
        return [error.code, error.next]


def use(agent, approver):
    best = agent.discover("find order A7")[0]
    yield "discover", [best.name, agent.call(best.name).data]
    first, again = (agent.call("pay", {"case": "keyed"}, idempotency_key="sdk-1") for _ in range(2))
    yield "key", [first.status, first.replayed, again.replayed, again.invocation_id == first.invocation_id]
    yield "reused", refusal(lambda: agent.call("pay", {"case": "other"}, idempotency_key="sdk-1"))[0]
    yield "unknown", agent.call("dropped", {"case": "unknown"}).error.next
    yield "pages", agent.read_page(agent.call("long").invocation_id).text[:9]

    hold = {"id": "hold", "tool": "hold", "arguments": {"case": "chain"}}
    chain = agent.chain([hold, {"id": "pay", "tool": "pay", "arguments": {"id": {"$from": "steps.hold.id"}}}])
    yield "chain", [chain.status, agent.get_chain(chain.chain_id).status, len(agent.topology(chain.chain_id)["nodes"])]

    approved, rejected, cancelled = (agent.call("refund", {"case": case}) for case in ("yes", "no", "never mind"))
    yield "waiting", [approved.status, [it["arguments"]["case"] for it in approver.approvals().items]]
    approver.approve(approved.invocation_id, comment="Checked")
    approver.reject(rejected.invocation_id)
    agent.cancel(cancelled.invocation_id)
    yield (
        "decided",
        [agent.get_call(it.invocation_id, wait_ms=120_000).status for it in (approved, rejected, cancelled)],
    )
    yield "late", refusal(lambda: approver.approve(cancelled.invocation_id))[0]


async def use_async(url, key):
    async with AsyncReachClient(base_url=url, api_key=key) as agent:
        return (await agent.call("look")).status


if __name__ == "__main__":
    url, agent_key, approver_key = sys.argv[1:]
    with ReachClient(base_url=url, api_key=agent_key) as agent, ReachClient(base_url=url, api_key=approver_key) as boss:
        seen = dict(use(agent, boss))
    json.dump({"code": agent_reach.__file__, "async": asyncio.run(use_async(url, agent_key)), **seen}, sys.stdout)
