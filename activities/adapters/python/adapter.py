"""Runs users' `BaseAdapter` classes."""

import asyncio
import copy
import json
import threading
import traceback
from collections import defaultdict
from pathlib import Path
from typing import Any

import httpx
import structlog
from pydantic_core import to_json

from activities.adapters.base import MAX_REPLY_BYTES, Adapter, Dispatch, Reply
from activities.adapters.common.credentials import Credentials
from activities.adapters.common.logins import login_of, signed
from activities.adapters.python.client import Access, Wire, client_for
from activities.adapters.python.threads import Lanes
from activities.adapters.python.traffic import Traffic
from agent_reach import AdapterContext, AdapterFault, BaseAdapter, NeverSent, OutcomeUnknown
from core.base.errors import InvalidConfiguration
from core.base.variables import Variables
from core.catalog.adapter_files import LoadedAdapter, folded, load_adapters
from core.catalog.targets import Target

log = structlog.get_logger()

# Blocked code cannot be interrupted, so an adapter that hangs would otherwise gain a thread with each attempt.
MAX_THREADS_A_TOOL = 256


class PythonAdapter(Adapter):
    hears_late_replies = True

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._classes: dict[str, LoadedAdapter] = {}
        # Earlier versions too, so that a call runs the code that it was admitted with.
        self._by_code: dict[tuple[str, str], LoadedAdapter] = {}
        self._loading = asyncio.Lock()
        self._lanes = Lanes()
        self._credentials = Credentials()
        self._threads: dict[str, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(MAX_THREADS_A_TOOL))

    async def reload(self) -> None:
        """Read the folder again. While a file is broken, the last good classes serve."""
        async with self._loading:
            try:
                self._classes = await asyncio.to_thread(load_adapters, self._folder)
                self._by_code |= {(folded(name), it.sha256): it for name, it in self._classes.items()}
            except InvalidConfiguration as error:
                log.error("python_adapters_not_loaded", cause=error.message)

    async def find(self, tool: str, code: str | None) -> LoadedAdapter:
        def look() -> LoadedAdapter | None:
            return self._by_code.get((folded(tool), code)) if code else self._classes.get(tool)

        if look() is None:
            await self.reload()
        if loaded := look():
            return loaded
        if self._classes.get(tool):
            message = f"This worker's adapter for {tool} is not the code that was published."
            raise NeverSent(message, code="adapter_mismatch", transient=False)
        raise NeverSent(f"This worker has no Python adapter for {tool}.", transient=False)

    async def send(self, dispatch: Dispatch) -> Reply:
        tool = dispatch.call.tool
        loaded = await self.find(tool, dispatch.code)
        access = await self._access(dispatch)
        threads, traffic, abandoned = self._threads[tool], Traffic(), threading.Event()
        if not threads.acquire(blocking=False):
            raise NeverSent(f"{MAX_THREADS_A_TOOL} calls of {tool} are still running.", code="busy")
        try:
            return await self._lanes.submit(
                lambda pools: _invoke(loaded.cls, dispatch, Wire(access, pools, abandoned.is_set, traffic)),
                on_end=threads.release,
            )
        except AdapterFault as fault:
            traffic.blame_user(fault)
            # Here and not in `_invoke`: tasks that the adapter left behind may send until they have been stopped.
            raise (fault if dispatch.idempotency == "query_safe" else traffic.checked(fault)) from None
        finally:
            abandoned.set()

    async def probe(self, target: Target, variables: Variables) -> None:
        """Only the adapter knows how to reach such a target, so all that can be checked is its variables."""
        _resolved([target.url, target.headers, target.options], variables)

    async def aclose(self) -> None:
        self._lanes.close()
        await self._credentials.aclose()

    async def _access(self, dispatch: Dispatch) -> Access:
        target, variables, loop = dispatch.target, dispatch.variables, asyncio.get_running_loop()
        headers = await self._credentials.headers(target, variables, dispatch.connect_timeout_s)
        if login := login_of(dispatch):
            headers = signed(headers, target, login)
        return Access(
            url=variables.text(target.url).rstrip("/"),
            headers=headers,
            tls=await self._credentials.ssl_context(target, variables) if target.tls else None,
            on_refusal=lambda: loop.call_soon_threadsafe(self._credentials.forget_token, headers),
            login=login,
        )


async def _invoke(adapter: type[BaseAdapter], dispatch: Dispatch, wire: Wire) -> Reply:
    context = _context(dispatch, wire)
    try:
        # A copy, so that a retry gets the arguments as the caller gave them.
        result = await adapter().invoke(copy.deepcopy(dispatch.call.arguments), context)
        text = _json(result)
    except AdapterFault as fault:
        fault.detail = json.loads(_json(fault.detail, fallback=str))
        raise
    # SystemExit too: `sys.exit()` in an adapter ends its call and nothing else.
    except BaseException as error:
        if wire.abandoned() and isinstance(error, asyncio.CancelledError):
            raise
        raise _fault(error, dispatch, wire) from None
    if len(text) > MAX_REPLY_BYTES:
        warning = f"The adapter's result has over {MAX_REPLY_BYTES >> 20} MiB. This is its start, as text."
        return Reply(text[:MAX_REPLY_BYTES].decode(errors="ignore"), truncated=True, warnings=(warning,))
    return Reply(json.loads(text))


def _json(value: Any, **options: Any) -> bytes:
    return to_json(value, inf_nan_mode="null", bytes_mode="base64", **options)


def _fault(error: BaseException, dispatch: Dispatch, wire: Wire) -> AdapterFault:
    if failure := wire.traffic.connect_failure_behind(error):
        code = "connect_timeout" if isinstance(failure, httpx.ConnectTimeout) else None
        return NeverSent(f"The target {dispatch.target.name} could not be reached.", code=code)
    # The type and the place, never the text, which may hold a secret or an argument.
    name, call = type(error).__name__, dispatch.call
    places = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)[1:]]
    log.error("python_adapter_raised", tool=call.tool, invocation_id=call.invocation_id, error=name, at=places[:10])
    return OutcomeUnknown(f"The adapter raised {name}.", code="adapter_error")


def _context(dispatch: Dispatch, wire: Wire) -> AdapterContext:
    call = dispatch.call
    return AdapterContext(
        httpx_client=client_for(dispatch, wire),
        caller_id=call.subject.caller.id,
        tenant_id=call.subject.caller.tenant,
        user=copy.deepcopy(call.subject.user),
        tool=call.tool,
        target=dispatch.target.name,
        target_url=wire.access.url,
        target_options=_resolved(dispatch.target.options, dispatch.variables),
        operation=_resolved(dispatch.operation, dispatch.variables),
        invocation_id=call.invocation_id,
        trace_id=call.trace_id,
        session_id=call.session_id,
        request_id=call.request_id,
        idempotency_key=dispatch.idempotency_key,
        timeout_s=dispatch.timeout_s,
    )


def _resolved(value: Any, variables: Variables) -> Any:
    if isinstance(value, dict):
        return {key: _resolved(item, variables) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_resolved(item, variables) for item in value]
    return variables.secret(value) if isinstance(value, str) else value
