"""Running a chain and looking at it. A chain is a call, so its id works wherever a call's does."""

import asyncio
from dataclasses import dataclass
from functools import partial

from app.services.calls import Calls
from app.services.read_access import result_for
from core.auth.identity import Caller
from core.base.errors import NotFound
from core.calls.admission import Admission, Origin
from core.calls.requests import ChainRequest
from core.catalog.live import LiveCatalog
from core.chains.report import ChainResult, Run
from core.chains.topology import Topology, topology_of
from core.messages.outcome import account_in
from core.store import chains
from core.store.database import Store, StoreDown


@dataclass(frozen=True)
class Chains:
    live: LiveCatalog
    store: Store
    admission: Admission
    calls: Calls

    async def submit(self, caller: Caller, request: ChainRequest, origin: Origin) -> ChainResult:
        entry = await self.admission.admit(caller, request, origin)
        result = await self.calls.follow(entry, request.wait_ms, origin)
        try:
            run = await self._run(caller, entry.row.id)
        except StoreDown:
            # It is accepted, so this must not look like a refusal. The caller polls for the rest.
            run = Run(entry.row, {})
            origin.carried.clear()
            if entry.row.is_open and result.ended:
                self.calls.left_open(entry.row)
        else:
            run.chain.result = result
        return (await self._report(caller, run)).model_copy(update={"replayed": entry.replayed})

    async def get(self, caller: Caller, chain_id: str, wait_ms: int, origin: Origin) -> ChainResult:
        await self.calls.get(caller, chain_id, wait_ms, origin)
        return await self._report(caller, await self._run(caller, chain_id))

    async def cancel(self, caller: Caller, chain_id: str) -> ChainResult:
        """No further step begins; those that were sent are awaited, and then the finished ones are undone."""
        await self._run(caller, chain_id)
        await self.calls.cancel(caller, chain_id)
        return await self._report(caller, await self._run(caller, chain_id))

    async def topology(self, caller: Caller, chain_id: str) -> Topology:
        run = await self._run(caller, chain_id)
        return await asyncio.to_thread(topology_of, run, await self._report(caller, run))

    async def _run(self, caller: Caller, chain_id: str) -> Run:
        row = await self.calls.readable(caller, chain_id)
        if row.outline is None:
            raise NotFound("No such chain.")
        return Run(row, await self.store.read(lambda connection: chains.calls_of(connection, row)))

    async def _report(self, caller: Caller, run: Run) -> ChainResult:
        shown = partial(result_for, self.live.current, caller)
        failed = [row for row in (run.chain, *run.children.values()) if row.result and account_in(row.result.error)]
        linked = {row.id: await self.calls.with_link(caller, row, shown(row)) for row in failed}
        return await asyncio.to_thread(run.result, lambda row: linked[row.id] if row.id in linked else shown(row))
