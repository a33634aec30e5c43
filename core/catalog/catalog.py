"""All configuration as one immutable, versioned value."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from core.catalog.chains import Chain
from core.catalog.overlays import Overlaid, Overlay
from core.catalog.policies import Policy, Summarizer, Webhook
from core.catalog.schedules import Schedule
from core.catalog.selection import Selection
from core.catalog.targets import Route, Target
from core.catalog.teams import Team
from core.catalog.tools import Tool


# Compared and hashed by identity, so whatever is derived from a catalog can be cached against it.
@dataclass(frozen=True, eq=False)
class Catalog:
    """Every tool has either a route or a chain, under its own name."""

    version: str = "empty"
    tools: Mapping[str, Tool] = field(default_factory=dict)
    routes: Mapping[str, Route] = field(default_factory=dict)
    chains: Mapping[str, Chain] = field(default_factory=dict)
    targets: Mapping[str, Target] = field(default_factory=dict)
    roles: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    policies: tuple[Policy, ...] = ()
    routing: Selection = field(default_factory=Selection)
    notifications: tuple[Webhook, ...] = ()
    schedules: tuple[Schedule, ...] = ()
    summarizer: Summarizer | None = None
    teams: tuple[Team, ...] = ()
    # `tools` are as these left them.
    overlays: tuple[Overlay, ...] = ()
    overlaid: Mapping[str, tuple[Overlaid, ...]] = field(default_factory=dict)
    # The tools that overlays hide. They are not among `tools`, so nothing can offer or call them by mistake.
    hidden: Mapping[str, Tool] = field(default_factory=dict)
