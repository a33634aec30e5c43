"""Clients for the Agent-Reach gateway, and the base of Python adapters."""

from importlib import import_module
from typing import TYPE_CHECKING

from agent_reach.adapter import AdapterContext, BaseAdapter
from agent_reach.faults import AdapterFault, NeverSent, OutcomeUnknown, Refused
from agent_reach.files import File
from agent_reach.results import ErrorInfo, Next, Result, Status

if TYPE_CHECKING:
    from agent_reach.browsing import Browsed
    from agent_reach.clients import AsyncReachClient, ReachClient
    from agent_reach.errors import GatewayError
    from agent_reach.records import ChainResult, Page, TextPage
    from agent_reach.runs import AgentRun, ToolReply
    from agent_reach.tools import Tool, Tools
else:
    # On first use: every command and every workflow imports this package, and most need no HTTP client.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        homes = ("records", "tools", "browsing", "errors", "clients", "runs")
        modules = (import_module(f"{__name__}.{module}") for module in homes)
        return next(getattr(module, name) for module in modules if hasattr(module, name))


__all__ = [
    "AdapterContext",
    "AdapterFault",
    "AgentRun",
    "AsyncReachClient",
    "BaseAdapter",
    "Browsed",
    "ChainResult",
    "ErrorInfo",
    "File",
    "GatewayError",
    "NeverSent",
    "Next",
    "OutcomeUnknown",
    "Page",
    "ReachClient",
    "Refused",
    "Result",
    "Status",
    "TextPage",
    "Tool",
    "ToolReply",
    "Tools",
]
