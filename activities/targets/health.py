"""Active health checks. Each worker process judges for itself, since what it can reach is what matters to it."""

import asyncio
import time
from collections import Counter

import structlog

from activities.adapters.pool import Adapters
from activities.targets.breaker import target_key
from core.base.background import Background
from core.catalog.live import LiveCatalog
from core.catalog.targets import Target

log = structlog.get_logger()
FAILURES_TO_GO_DOWN = 2
_AT_ONCE = 32


class Health:
    def __init__(self, live: LiveCatalog, adapters: Adapters, background: Background) -> None:
        self.live = live
        self._adapters = adapters
        self._background = background
        self._failures: Counter[str] = Counter()
        self._due: dict[str, float] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._checked: tuple[str, dict[str, Target]] = ("", {})

    def is_down(self, target: Target) -> bool:
        return bool(target.health) and self._failures[target_key(target)] >= FAILURES_TO_GO_DOWN

    async def check_due(self) -> None:
        catalog = self.live.current
        if self._checked[0] != catalog.version:
            targets = {target_key(target): target for target in catalog.targets.values() if target.health}
            self._checked = (catalog.version, targets)
        now = time.monotonic()
        for key, target in self._checked[1].items():
            if self._due.get(key, 0) <= now:
                self._due[key] = float("inf")
                self._background.spawn(self._check(key, target))

    async def _check(self, key: str, target: Target) -> None:
        async with self._turns:
            problem = await self._adapters.probe(target)
        was_down = self.is_down(target)
        self._failures[key] = self._failures[key] + 1 if problem else 0
        self._due[key] = time.monotonic() + target.health_interval_s
        if self.is_down(target) and not was_down:
            log.warning("target is down", target=target.name, cause=problem)
        elif was_down and not problem:
            log.info("target is up again", target=target.name)
