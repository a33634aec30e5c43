"""What is tried before a version is published: its targets' health, its adapters' code, and discovery's accuracy."""

import asyncio
from dataclasses import dataclass

from activities.adapters.pool import Adapters
from agent_reach import NeverSent
from app.registry.accuracy import check_accuracy
from app.registry.boundary import runs_here
from app.registry.messages import Check
from core.base.errors import InvalidRequest
from core.base.variables import REFERENCE
from core.catalog.catalog import Catalog
from core.catalog.crosschecks import texts
from core.catalog.targets import PROVIDER_ADDRESSES, Target
from core.catalog.teams import FOLDER
from core.registry.diff import Version
from core.registry.requests import ChangeRequest

_AT_ONCE = 16


class DryRunFailed(InvalidRequest):
    code = "dry_run_failed"


def require_passed(checks: list[Check]) -> None:
    if failed := [f"{it.kind} {it.name}: {it.detail}" for it in checks if it.outcome == "failed"]:
        more = [f"and {len(failed) - 20} more"] if len(failed) > 20 else []
        if any(it.outcome == "failed" and it.kind != "accuracy" for it in checks):
            more.append("To publish targets and adapters that do not work yet, give --allow-unhealthy.")
        raise DryRunFailed("\n".join(["Nothing was published.", *failed[:20], *more]))


@dataclass(frozen=True)
class DryRun:
    adapters: Adapters

    async def run(self, old: Version, new: Version, request: ChangeRequest, *, unreviewed: bool) -> list[Check]:
        """While a change is `unreviewed`, nothing is tried that would run its commands or send a secret anew."""
        checks = await self._code(old.catalog, new.catalog)
        measured: list[Check] = []
        # A rollback is for when things are broken, and must not wait for them.
        if request.action == "apply":
            checks += await self._targets(old.catalog, new.catalog, unreviewed)
            measured = await asyncio.to_thread(check_accuracy, old, new, unreviewed)
        # A team cannot decide that others' tools may be found less often.
        own = f"{FOLDER}{request.team}/" if request.team else ""
        return [
            *(_waive(it) if request.allow_unhealthy else it for it in checks),
            *(_waive(it) if request.allow_accuracy_drop and it.name.startswith(own) else it for it in measured),
        ]

    async def _code(self, old: Catalog, new: Catalog) -> list[Check]:
        checks = []
        for name, route in new.routes.items():
            if route.code and route.code != getattr(old.routes.get(name), "code", None):
                try:
                    await self.adapters.python.find(name, route.code)
                    checks.append(Check(kind="adapter", name=name, outcome="passed"))
                except NeverSent as fault:
                    detail = f"{fault.message} Put the code in the gateway's --adapters-dir first."
                    checks.append(Check(kind="adapter", name=name, outcome="failed", detail=detail))
        return checks

    async def _targets(self, old: Catalog, new: Catalog, unreviewed: bool) -> list[Check]:
        turns = asyncio.Semaphore(_AT_ONCE)

        async def probe(target: Target) -> Check:
            if unreviewed and _exposes(old.targets.get(target.name), target):
                detail = "It would run a program or be sent a secret, so it is probed after approval."
                return Check(kind="target", name=target.name, outcome="deferred", detail=detail)
            async with turns:
                problem = await self.adapters.probe(target)
            shallow = target.type == "http" and not isinstance(target.health, str)
            note = "It has no `health` path, so only its address was tried, not its credentials." if shallow else ""
            return Check(
                kind="target", name=target.name, outcome="failed" if problem else "passed", detail=problem or note
            )

        # Compact entries repeat one address many times over, and one probe answers for them all.
        alike: dict[str, list[Target]] = {}
        for name, target in new.targets.items():
            if old.targets.get(name) != target:
                alike.setdefault(target.model_dump_json(exclude={"name"}), []).append(target)
        probed = await asyncio.gather(*(probe(targets[0]) for targets in alike.values()))
        return [
            check.model_copy(update={"name": target.name})
            for check, targets in zip(probed, alike.values(), strict=True)
            for target in targets
        ]


def _waive(check: Check) -> Check:
    return check.model_copy(update={"outcome": "waived"}) if check.outcome == "failed" else check


def _exposes(old: Target | None, new: Target) -> bool:
    def secrets(target: Target) -> set[str]:
        found = {reference[0] for _, text in texts(target) for reference in REFERENCE.finditer(text)}
        return found | ({target.tls.model_dump_json()} if target.tls else set())

    def addresses(target: Target) -> object:
        provider = target.user_auth and [getattr(target.user_auth, key) for key in PROVIDER_ADDRESSES]
        return target.type, target.url, target.health, target.oauth2 and target.oauth2.token_url, provider

    if runs_here(new) or new.type == "sql":
        return True
    return bool(secrets(new)) and not (old and addresses(old) == addresses(new) and secrets(new) <= secrets(old))
