"""Calls an HTTP API, as its operation declares."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from urllib.parse import urljoin

from activities.adapters.base import MAX_REPLY_BYTES, Adapter, Dispatch, Reply
from activities.adapters.common.credentials import Credentials, TlsFiles
from activities.adapters.common.logins import WANTS_A_USER, login_of, pool_of, refuse_token_in, signed, without_keys
from activities.adapters.http.advice import advised
from activities.adapters.http.pool import POOL_SIZE, Address, Origin, Pools, Request, parse_address
from activities.adapters.http.reply import Answer, head_of, read_answer
from activities.adapters.http.transfers import Upload, receive
from agent_reach import AdapterFault, NeverSent, Next, OutcomeUnknown, Refused
from core.base.errors import InvalidArguments
from core.base.variables import MissingVariable, Variables
from core.catalog.kinds.http import HttpOperation, HttpOptions
from core.catalog.kinds.http_wire import url_safe
from core.catalog.targets import Target

MAX_REDIRECTS = 5
MAX_ERROR_BYTES = 256 * 1024
# Giving up a little before the attempt does keeps "never sent" from turning into "outcome unknown".
SHARE_BEFORE_SENDING = 0.9

_ALWAYS = {"User-Agent": "agent-reach", "Accept": "application/json, */*;q=0.8", "Accept-Encoding": "gzip"}
_REDIRECTS = (301, 302, 303, 307, 308)
_PHRASES = {status.value: f" ({status.phrase})" for status in HTTPStatus}


class HttpAdapter(Adapter):
    hears_late_replies = True

    def __init__(self) -> None:
        self._pools = Pools()
        self._credentials = Credentials()

    async def send(self, dispatch: Dispatch) -> Reply:
        target, variables, login = dispatch.target, dispatch.variables, login_of(dispatch)
        send_by = time.monotonic() + dispatch.timeout_s * SHARE_BEFORE_SENDING
        operation = HttpOperation.model_validate(dispatch.operation)
        places = operation.file_arguments()
        outgoing = await dispatch.files.outgoing(places) if places and dispatch.files else None
        try:
            wire = operation.wire(outgoing.arguments if outgoing else dispatch.call.arguments, variables)
        except InvalidArguments as error:
            raise NeverSent(error.message, code=error.code, transient=False) from None
        address = parse_address(variables.text(target.url)).extended(wire.path, wire.query)
        own = await self._headers(target, address, variables, send_by - time.monotonic())
        headers = {**_ALWAYS, **({"Content-Type": wire.body.content_type} if wire.body else {})}
        # An argument may supply a header, but never replace one that an administrator set, or say who is calling.
        from_arguments = {name: value for name, value in wire.headers.items() if name not in operation.headers}
        declared = {name: wire.headers[name] for name in operation.headers}
        if login:
            refuse_token_in(address.query)
            from_arguments, declared = without_keys(from_arguments), without_keys(declared)
        identity = dispatch.headers if target.forward_identity else {}
        for layer in (dispatch.headers, from_arguments, identity, own, declared):
            replaced = {name.lower() for name in layer}
            headers = {name: value for name, value in headers.items() if name.lower() not in replaced} | layer
        if wire.cookies:
            fixed = [headers.pop(name) for name in list(headers) if name.lower() == "cookie"]
            headers["Cookie"] = "; ".join([*fixed, *wire.cookies])
        if login:
            headers = signed(headers, target, login)
        tls = await self._credentials.ssl_context(target, variables) if address.origin.scheme == "https" else None
        content = wire.body and (Upload(wire.body, outgoing) if outgoing else wire.body.content)
        request = Request(operation.method, address, headers, content, tls)

        connect_timeout_s = min(dispatch.connect_timeout_s, send_by - time.monotonic())
        if connect_timeout_s <= 0:
            raise NeverSent("There was no time left to connect to the target.", code="connect_timeout")
        answer = await self._exchange(dispatch, request, connect_timeout_s)
        if answer.status in _REDIRECTS:
            if dispatch.idempotency != "query_safe":
                return await self._redirected_write(dispatch, request, answer, send_by)
            answer = await self._follow(dispatch, request, answer)
        if answer.status == 401 and target.oauth2 and not login:
            self._credentials.forget_token(own)
            raise Refused(
                _answered(answer), detail=answer.detail(), transient=True, credential_refused=True, http_status=401
            )
        return _outcome(answer, is_read=dispatch.idempotency == "query_safe")

    async def probe(self, target: Target, variables: Variables) -> None:
        timeout_s = target.connect_timeout_ms / 1000
        address = parse_address(variables.text(target.url))
        if isinstance(target.health, str):
            health = variables.text(target.health)
            path, _, query = url_safe(health).partition("?")
            where = parse_address(health) if re.match(r"https?://", health) else address.extended(path, query)
        else:
            where = address
        own = await self._headers(target, address, variables, timeout_s)
        tls = await self._credentials.ssl_context(target, variables) if where.origin.scheme == "https" else None
        if not isinstance(target.health, str):
            await self._pools.connect(where.origin, tls, timeout_s)
            return
        headers = {**_ALWAYS, **own} if where.origin.host == address.origin.host else _ALWAYS
        if target.user_auth:
            headers = signed(headers, target, None)
        # A pool of its own: a target that is merely busy is not down.
        async with self._pools.exchange(
            f"{target.name} health", Request("GET", where, headers, None, tls), timeout_s
        ) as response:
            answer = await read_answer(response, MAX_ERROR_BYTES)
        if answer.status == 401:
            self._credentials.forget_token(own)
        if answer.status >= 400 and not (target.user_auth and answer.status in WANTS_A_USER):
            _outcome(answer, is_read=True)

    async def aclose(self) -> None:
        await self._pools.aclose()
        await self._credentials.aclose()

    async def _headers(
        self, target: Target, address: Address, variables: Variables, timeout_s: float
    ) -> dict[str, str]:
        headers = await self._credentials.headers(target, variables, timeout_s)
        if not address.login:
            return headers
        variables.secrets.add(address.login)
        return {"Authorization": f"Basic {address.login}", **headers}

    async def _exchange(self, dispatch: Dispatch, request: Request, connect_timeout_s: float) -> Answer:
        target = dispatch.target
        size = max(POOL_SIZE, target.max_concurrency)
        head = None
        try:
            async with self._pools.exchange(
                pool_of(target, dispatch.login), request, connect_timeout_s, size
            ) as response:
                if response.status < 300 and dispatch.files:
                    return await receive(response, dispatch, dispatch.files, request)
                if response.status < 300:
                    return await read_answer(response, MAX_REPLY_BYTES)
                head = head_of(response)
                return await read_answer(response, MAX_ERROR_BYTES)
        except OutcomeUnknown:
            # The status says what happened, even if the explanation broke off.
            if head is None:
                raise
            return head

    async def _follow(self, dispatch: Dispatch, request: Request, answer: Answer) -> Answer:
        for _ in range(MAX_REDIRECTS):
            request = await self._next_request(dispatch, request, answer)
            answer = await self._exchange(dispatch, request, dispatch.connect_timeout_s)
            if answer.status == 401 and dispatch.login and request.headers is _ALWAYS:
                # It never saw the user's credential, so it has not refused it.
                message = "The target redirected the call to a host that answered HTTP 401."
                raise Refused(message, next=Next.ASK_HUMAN, http_status=401)
            if answer.status not in _REDIRECTS:
                return answer
        message = f"The target redirected the call more than {MAX_REDIRECTS} times."
        raise Refused(message, next=Next.ASK_HUMAN, http_status=answer.status)

    async def _next_request(self, dispatch: Dispatch, request: Request, answer: Answer) -> Request:
        allowed = HttpOptions.model_validate(dispatch.target.options).follow_redirects
        origin = request.address.origin
        try:
            here = f"{origin.scheme}://{origin.authority}{request.address.target}"
            address = parse_address(urljoin(here, answer.headers["location"]))
        except (KeyError, ValueError, NeverSent):
            message = f"{_answered(answer)} It named no usable place to go."
            raise Refused(message, next=Next.ASK_HUMAN, http_status=answer.status) from None
        method, headers, content = request.method, request.headers, request.content
        if method != "HEAD" and (answer.status == 303 or (answer.status in (301, 302) and method == "POST")):
            method, content = "GET", None
            headers = {name: value for name, value in headers.items() if name.lower() != "content-type"}
        upgrade = origin == Origin("http", origin.host, 80) and address.origin == Origin("https", origin.host, 443)
        if allowed != "never" and address.origin == origin:
            return Request(method, address, headers, content, request.tls)
        if allowed != "never" and upgrade and not dispatch.login:
            tls = await self._credentials.ssl_context(dispatch.target, dispatch.variables)
            return Request(method, address, headers, content, tls)
        if allowed != "any_host" or content is not None:
            message = f"{_answered(answer)} The redirect leads where this target's `follow_redirects` does not go."
            raise Refused(message, next=Next.ASK_HUMAN, http_status=answer.status)
        # Any header may be a credential, so another host gets none of them, and no client certificate.
        secure = address.origin.scheme == "https"
        return Request(
            method, address, _ALWAYS, None, await self._credentials.context_for(TlsFiles()) if secure else None
        )

    async def _redirected_write(self, dispatch: Dispatch, request: Request, answer: Answer, until: float) -> Reply:
        """A write is never sent again. Only 303 says that it was done; its result is then fetched, if it can be."""
        if answer.status != 303:
            message = f"{_answered(answer)} A write is not redirected, and it may have taken effect."
            raise OutcomeUnknown(message, transient=False, http_status=answer.status)
        made = {name: value for name, value in answer.headers.items() if name == "location"}
        # Where GET itself is the write, following the redirect could repeat it.
        if request.method not in ("GET", "HEAD"):
            with suppress(AdapterFault, MissingVariable, TimeoutError):
                async with asyncio.timeout(until - time.monotonic()):
                    reply = _outcome(await self._follow(dispatch, request, answer), is_read=True)
                    return replace(reply, headers=reply.headers | made)
        warning = "The target accepted the call (HTTP 303), but its result could not be fetched."
        return Reply(None, warnings=(warning,), headers=made, http_status=answer.status)


def _outcome(answer: Answer, *, is_read: bool) -> Reply:
    status = answer.status
    if 200 <= status < 300 or (status == 304 and is_read):
        return replace(answer.reply(), headers=answer.headers, http_status=status)
    if 400 <= status < 500 or (is_read and status < 400):
        raise advised(Refused, answer, _answered(answer))
    raise advised(OutcomeUnknown, answer, _answered(answer))


def _answered(answer: Answer) -> str:
    return f"The target answered HTTP {answer.status}{_PHRASES.get(answer.status, '')}."
