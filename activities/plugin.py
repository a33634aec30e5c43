"""All that a package needs to add a target type. These names stay put when the modules behind them move.

`agent-reach check` imports this with a plug-in's `Kind`, so it must load no client library.
"""

from typing import TYPE_CHECKING

from activities.adapters.base import MAX_REPLY_BYTES, Adapter, Dispatch, Reply
from activities.adapters.common.clients import Clients
from activities.adapters.common.settings import resolve, resolve_url
from activities.adapters.common.threads import on_own_thread
from agent_reach import AdapterFault, NeverSent, OutcomeUnknown, Refused
from core.base.errors import InvalidArguments
from core.base.variables import MissingVariable, Variables
from core.catalog.kinds.base import Kind, Operation, Options
from core.catalog.kinds.templates import check_address, fill_name, placeholders_in, refuse_keys
from core.catalog.targets import Target
from core.catalog.tools import MAX_BUDGET_MS, Action, Idempotency
from core.messages.call import Call

if TYPE_CHECKING:
    from activities.adapters.common.credentials import Credentials
else:
    # On first use, since it brings an HTTP client to fetch tokens with.
    def __getattr__(name):
        if name != "Credentials":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from activities.adapters.common.credentials import Credentials

        return Credentials


__all__ = [
    "MAX_BUDGET_MS",
    "MAX_REPLY_BYTES",
    "Action",
    "Adapter",
    "AdapterFault",
    "Call",
    "Clients",
    "Credentials",
    "Dispatch",
    "Idempotency",
    "InvalidArguments",
    "Kind",
    "MissingVariable",
    "NeverSent",
    "Operation",
    "Options",
    "OutcomeUnknown",
    "Refused",
    "Reply",
    "Target",
    "Variables",
    "check_address",
    "fill_name",
    "on_own_thread",
    "placeholders_in",
    "refuse_keys",
    "resolve",
    "resolve_url",
]
