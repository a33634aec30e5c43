from core.auth.identity import Caller, Subject
from core.base.ids import first_id_at, new_id
from core.catalog.catalog import Catalog
from core.catalog.selection import Selection
from core.catalog.tools import Tool
from core.discovery.messages import DiscoverRequest
from core.store.calls import CallRow
from core.store.tables import calls

TOOLS = {
    "weather_now": "Tell the current weather and temperature in a city.",
    "refund_create": "Refund a paid order to the customer.",
    "parcel_track": "Where a parcel is now, by its tracking number.",
    "mail_send": "Send an email to someone.",
    "invoice_make": "为订单开具增值税发票。",
}


def catalog_of(tools=TOOLS, **routing):
    """A tool is a description, or its keys."""
    keyed = {name: {"description": tool} if isinstance(tool, str) else tool for name, tool in tools.items()}
    made = {name: Tool(name=name, **keys) for name, keys in keyed.items()}
    return Catalog(version=new_id(), tools=made, routing=Selection.model_validate(routing))


async def ask(discovery, catalog, task, *, allowed=None, tenant="default", caller="agent", **request):
    subject = Subject(caller=Caller(id=caller, tenant=tenant))
    allowed = frozenset(catalog.tools if allowed is None else allowed)
    return await discovery.discover(catalog, subject, allowed, DiscoverRequest(task=task, **request))


def names(answer):
    return [tool.name for tool in answer.tools]


async def add_calls(store, tool, count, at, *, next=None, **columns):
    """Audit rows of calls that succeeded or, given the `next` of their error, failed."""
    status = "failed" if next else "succeeded"
    error = next and {"code": "upstream_error", "message": "No.", "next": next}
    row = {
        "tenant": "default",
        "caller": "agent",
        "tool": tool,
        "action": "invoke_tool",
        "status": status,
        "target": "backend",
        "trace_id": "t",
        "catalog_version": "v",
        "accepted_at": at,
        "ended_at": at,
        "duration_ms": 40,
        "result": {"invocation_id": "x", "status": status, "error": error},
    } | columns
    rows = [CallRow(id=first_id_at(at)[:14] + new_id()[14:], **row).model_dump(mode="json") for _ in range(count)]
    await store.write(lambda connection: connection.execute(calls.insert(), rows))
