"""The demo's tour: real calls through the SDK. To extend it, add a function to `STEPS`."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

import typer

from agent_reach import AsyncReachClient, Result, Status
from app.demo.records import SILENT_CUSTOMER
from core.base.errors import ReachError

WAIT_MS = 60_000


class TourFailed(ReachError):
    code = "tour_failed"


@dataclass(frozen=True)
class Tour:
    # A support agent, and a finance manager who approves its large refunds.
    agent: AsyncReachClient
    manager: AsyncReachClient
    session_id: str
    request_id: str | None = None

    @property
    def ids(self) -> dict[str, Any]:
        return {"session_id": self.session_id, "request_id": self.request_id}

    async def call(
        self, tool: str, arguments: dict[str, Any], *, expect: str = Status.SUCCEEDED, **options: Any
    ) -> Result:
        say(f"call({_json(tool)}, {_json(arguments)})")
        return show(await self.agent.call(tool, arguments, **self.ids, **options), expect)

    async def discover(self, task: str) -> None:
        say(f"discover({_json(task)})")
        tools = await self.agent.discover(task, max_tools=3, **self.ids)
        if not tools:
            raise TourFailed(f"Discovery offered no tool: {tools.reason}")
        answer(", ".join(f"{tool.name} ({tool.score:.2f})" for tool in tools))


def say(line: str) -> None:
    typer.secho(f"   {line}", fg="cyan")


def answer(line: str) -> None:
    typer.echo(f"     -> {line}")


def show(result: Result, expect: str) -> Result:
    notes = [f"{result.duration_ms} ms"] if result.ended else []
    notes += ["replayed"] if result.replayed else []
    notes += [result.data_freshness] if result.data_freshness != "live" else []
    noted = f" ({', '.join(notes)})" if notes else ""
    answer(f"{result.status}{noted} {'' if result.data is None else _json(result.data)}".rstrip())
    if result.status != expect:
        cause = f": {result.error.message}" if result.error else ""
        raise TourFailed(f"Call {result.invocation_id} is {result.status}, not {expect}{cause}")
    return result


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


async def find_tools(tour: Tour) -> None:
    await tour.discover("where is the customer's parcel?")
    await tour.discover("北京今天会下雪吗，天气会不会影响送货")


async def read(tour: Tour) -> None:
    await tour.call("stock.query", {"sku": "LAMP-1"})


async def write_and_replay(tour: Tour) -> None:
    key = uuid4().hex
    for _ in range(2):
        await tour.call("refund_create", {"order_id": "A7", "amount": 20}, idempotency_key=key)
    order = await tour.agent.call("order_search", {"order_id": "A7"}, **tour.ids)
    say("what has the shop paid back on order A7?")
    answer(_json(order.data["refunded"]) if order.ok else order.status)


async def masked_field(tour: Tour) -> None:
    await tour.call("customer_lookup", {"customer_id": "C1001"})


async def approval(tour: Tour) -> None:
    held = await tour.call("refund_create", {"order_id": "A9", "amount": 1899}, expect=Status.PENDING_APPROVAL)
    say(f"the finance manager: approve({_json(held.invocation_id)})")
    await tour.manager.approve(held.invocation_id, comment="The desk came back.")
    show(await tour.agent.get_call(held.invocation_id, wait_ms=WAIT_MS), Status.SUCCEEDED)


def _step(name: str, tool: str, arguments: dict[str, str], **keys: Any) -> dict[str, Any]:
    """Each argument is taken from an earlier step, or from the chain's input."""
    return {"id": name, "tool": tool, "arguments": {key: {"$from": at} for key, at in arguments.items()}, **keys}


_SKU = {"sku": "steps.order.items[0].sku"}
_RELEASE = {"tool": "stock.release", "arguments": {"hold_id": {"$from": "steps.hold.id"}}}
REPLACEMENT = [
    _step("order", "order_search", {"order_id": "input.order_id"}),
    _step("stock", "stock.query", _SKU),
    _step("customer", "customer_lookup", {"customer_id": "steps.order.customer_id"}),
    _step("parcel", "parcel.track", {"number": "steps.order.tracking_number"}),
    _step("hold", "stock.reserve", _SKU, needs=["stock"], compensate=_RELEASE),
    _step("postage", "shipping.quote", {**_SKU, "city": "steps.customer.city"}),
    _step(
        "tell",
        "sms_send",
        {"customer_id": "steps.customer.customer_id", "text": "input.text"},
        needs=["hold", "postage", "parcel"],
    ),
]


async def chain(tour: Tour) -> None:
    await tour.discover("the kettle broke: set another aside and text the customer")
    say(f"chain({', '.join(step['id'] for step in REPLACEMENT)})")
    given = {"order_id": "A7", "text": "A new kettle is on its way."}
    run = await tour.agent.chain(REPLACEMENT, input=given, **tour.ids, budget_ms=WAIT_MS, wait_ms=WAIT_MS)
    if not run.ok:
        raise TourFailed(f"Chain {run.chain_id} is {run.status}: {run.error.message if run.error else 'no error'}")
    topology = await tour.agent.topology(run.chain_id)
    answer(f"{run.status}; the slowest path was {' > '.join(topology['critical_path'])}")


async def unknown_outcome(tour: Tour) -> None:
    # With a key, or on the same data folder it would join the open call of the tour before.
    message = {"customer_id": SILENT_CUSTOMER, "text": "您的订单已发货。"}
    await tour.call("sms_send", message, expect=Status.OUTCOME_UNKNOWN, idempotency_key=uuid4().hex)


async def leave_an_approval(tour: Tour) -> None:
    await tour.discover("the second desk arrived scratched, give some money back")
    refund = {"order_id": "A9", "amount": 600, "reason": "The second desk arrived scratched."}
    await tour.call("refund_create", refund, expect=Status.PENDING_APPROVAL, idempotency_key=uuid4().hex)


STEPS: list[tuple[str, Callable[[Tour], Awaitable[None]]]] = [
    ("Ask for tools in plain words, in English or Chinese", find_tools),
    ("Call one; it runs as a Temporal workflow", read),
    ("Send a write twice under one idempotency key; the shop sees it once", write_and_replay),
    ("A policy masks phone numbers before an agent sees them", masked_field),
    ("A refund over 500 waits for a person", approval),
    ("A chain runs its steps side by side, and would undo them if one failed", chain),
    ("A write with no clear answer is never sent again: it waits for a person to settle it", unknown_outcome),
    ("One more refund waits for you to decide, in the console", leave_an_approval),
]


async def run_tour(tour: Tour) -> None:
    for number, (title, step) in enumerate(STEPS, 1):
        typer.secho(f"\n{number}. {title}", bold=True)
        await step(replace(tour, request_id=f"{tour.session_id}-{number}"))
