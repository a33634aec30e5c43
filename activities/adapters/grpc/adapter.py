"""Calls a unary gRPC method with JSON."""

import asyncio
import re
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf import json_format
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, EncodeError
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from activities.adapters.base import MAX_REPLY_BYTES, Adapter, Dispatch, Reply
from activities.adapters.common.clients import Clients
from activities.adapters.common.credentials import Credentials, TlsFiles, tls_files
from activities.adapters.grpc.schemas import Metadata, Schemas
from agent_reach import AdapterFault, NeverSent, Next, OutcomeUnknown, Refused
from core.base.proxies import proxy_for
from core.base.variables import Variables
from core.catalog.kinds.grpc import PLAIN_SCHEMES, TLS_SCHEMES, GrpcOperation, GrpcOptions
from core.catalog.targets import Target

# Giving up a little before the attempt does keeps "never sent" from turning into "outcome unknown".
SHARE_BEFORE_SENDING = 0.9

_CHANNEL_OPTIONS = (
    # No retries, not even transparent ones, nor any that DNS could ask for in a service config.
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    # Or a new channel would inherit the reconnection backoff of an old one.
    ("grpc.use_local_subchannel_pool", 1),
    # As seldom as servers allow by default. It also makes the kernel give up on a peer that has vanished.
    ("grpc.keepalive_time_ms", 300_000),
    ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
    ("grpc.primary_user_agent", "agent-reach"),
)
_DIRECT = ("grpc.enable_http_proxy", 0)
# gRPC defines these as a verdict on the request or its sender. Any other may come halfway through the work.
_REFUSALS = {"INVALID_ARGUMENT", "NOT_FOUND", "ALREADY_EXISTS", "FAILED_PRECONDITION", "OUT_OF_RANGE"}
_REFUSALS |= {"PERMISSION_DENIED", "UNAUTHENTICATED"}
# A library makes statuses of its own once the method has run: RESOURCE_EXHAUSTED of a reply that is too large, that or
# PERMISSION_DENIED of a stream that was reset, and UNIMPLEMENTED of too many replies or none. Only their words tell
# them from a method's, and those words only ever add doubt.
_TOO_LARGE = re.compile(r"(?i)larger than|too large|exceeds? .*(size|limit)|size exceeds")
_BROKEN_OFF = re.compile(r"(?i)RST_STREAM|stream removed|cardinality")
_MOVES = {
    "PERMISSION_DENIED": Next.ASK_HUMAN,
    "UNIMPLEMENTED": Next.ASK_HUMAN,
    "DATA_LOSS": Next.ASK_HUMAN,
    "RESOURCE_EXHAUSTED": Next.WAIT,
}
_PEER = re.compile(r"\b(ipv[46]|unix|dns):\S+")


class _Server:
    def __init__(self, address: str, tls: TlsFiles | None, descriptor_set: str | None) -> None:
        if tls is None:
            self.channel = grpc.aio.insecure_channel(address, (*_CHANNEL_OPTIONS, _DIRECT))
        else:
            paths = (tls.ca_file, tls.key_file or tls.cert_file, tls.cert_file)
            credentials = grpc.ssl_channel_credentials(*(Path(path).read_bytes() if path else None for path in paths))
            self.channel = grpc.aio.secure_channel(address, credentials, (*_CHANNEL_OPTIONS, _way_to(address)))
        self.schemas = Schemas(self.channel, descriptor_set)

    async def is_reachable(self) -> bool:
        """Asked before a call, since its UNAVAILABLE would not say whether the request had left."""
        states = grpc.ChannelConnectivity
        while (state := self.channel.get_state(try_to_connect=True)) in (states.IDLE, states.CONNECTING):
            await self.channel.wait_for_state_change(state)
        return bool(state == states.READY)

    async def aclose(self) -> None:
        await self.channel.close()


class GrpcAdapter(Adapter):
    def __init__(self) -> None:
        self._servers = Clients(_Server.aclose)
        self._credentials = Credentials()

    async def send(self, dispatch: Dispatch) -> Reply:
        target, started = dispatch.target, time.monotonic()
        operation = GrpcOperation.model_validate(dispatch.operation)
        send_by = started + dispatch.timeout_s * SHARE_BEFORE_SENDING
        own = await self._credentials.headers(target, dispatch.variables, send_by - started)
        metadata = _metadata(dispatch.headers | own)
        connect_timeout_s = min(dispatch.connect_timeout_s, send_by - time.monotonic())
        async with self._server(target, dispatch.variables, connect_timeout_s) as server:
            try:
                async with asyncio.timeout(send_by - time.monotonic()):
                    method, request = await _request(server.schemas, operation, dispatch.call.arguments, metadata)
            except TimeoutError:
                raise NeverSent("The target did not describe its methods in time.", code="connect_timeout") from None
            call = server.channel.unary_unary("/{}/{}".format(*operation.names()))
            try:
                content = await call(
                    request, timeout=started + dispatch.timeout_s - time.monotonic(), metadata=metadata
                )
            except grpc.aio.AioRpcError as error:
                raise self._fault(target, error, own, operation.also_refused) from None
        return await asyncio.to_thread(_reply, method, content, operation.json_names)

    async def probe(self, target: Target, variables: Variables) -> None:
        own = await self._credentials.headers(target, variables)
        request = HealthCheckRequest(service=target.health if isinstance(target.health, str) else "")
        async with self._server(target, variables, target.connect_timeout_ms / 1000) as server:
            check = server.channel.unary_unary("/grpc.health.v1.Health/Check")
            try:
                answer = await check(request.SerializeToString(), metadata=_metadata(own))
            except grpc.aio.AioRpcError as error:
                # A server with no health service has at least answered.
                if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                    return
                raise self._fault(target, error, own) from None
        if HealthCheckResponse.FromString(answer).status != HealthCheckResponse.SERVING:
            raise NeverSent("The target says that it is not serving.")

    async def aclose(self) -> None:
        await self._servers.aclose()
        await self._credentials.aclose()

    @asynccontextmanager
    async def _server(self, target: Target, variables: Variables, timeout_s: float) -> AsyncIterator[_Server]:
        address, secure = _address(variables.text(target.url), has_tls=target.tls is not None)
        tls = tls_files(target, variables) if secure else None
        # The context only checks the files, and is another object once one of them has changed.
        context: ssl.SSLContext | None = await self._credentials.context_for(tls) if tls and any(tls) else None
        descriptor_set = variables.text(GrpcOptions.model_validate(target.options).descriptor_set or "")
        settings = (address, tls, context, descriptor_set)
        with self._servers.use(target.name, settings, lambda: _Server(address, tls, descriptor_set)) as server:
            try:
                async with asyncio.timeout(timeout_s):
                    reachable = await server.is_reachable()
            except TimeoutError:
                raise NeverSent("The target did not accept a connection in time.", code="connect_timeout") from None
            if not reachable:
                # This channel would now wait for up to two minutes before it tried again.
                self._servers.forget(target.name)
                raise NeverSent("The target cannot be reached" + (", or TLS failed." if secure else "."))
            yield server

    def _fault(
        self, target: Target, error: Any, own: dict[str, str], also_refused: tuple[str, ...] = ()
    ) -> AdapterFault:
        code, said = error.code().name, error.details() or ""
        message = f"The target answered {code}."
        detail = {"code": code, "message": _PEER.sub("the target", said)}
        if code == "DEADLINE_EXCEEDED":
            return OutcomeUnknown("The target did not answer before the deadline.", code="request_timeout")
        if code == "UNAVAILABLE":
            return OutcomeUnknown("The target became unavailable during the call.", detail={"code": code})
        if code == "RESOURCE_EXHAUSTED" and _TOO_LARGE.search(said):
            return OutcomeUnknown(message, detail=detail, transient=False)
        if code in ("PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "UNIMPLEMENTED") and _BROKEN_OFF.search(said):
            return OutcomeUnknown("The target broke off the call.", detail=detail)
        if code == "UNAUTHENTICATED":
            self._credentials.forget_token(own)
            return Refused(message, detail=detail, transient=bool(target.oauth2), credential_refused=True)
        move = _MOVES.get(code)
        if code in _REFUSALS or code in also_refused:
            return Refused(message, detail=detail, transient=code in ("ABORTED", "RESOURCE_EXHAUSTED"), next=move)
        return OutcomeUnknown(message, detail=detail, transient=code != "UNIMPLEMENTED", next=move)


def _address(url: str, *, has_tls: bool) -> tuple[str, bool]:
    """For the channel, and whether it uses TLS."""
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
        secure = parts.scheme in TLS_SCHEMES or (has_tls and not parts.scheme)
        if parts.hostname and (secure or (parts.scheme in ("", *PLAIN_SCHEMES) and not has_tls)):
            host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
            return f"dns:///{host}:{parts.port or (443 if secure else 80)}", secure
    except ValueError:
        pass
    raise NeverSent("The target's address is not grpc://HOST:PORT or, for TLS, grpcs://HOST.", transient=False)


def _way_to(address: str) -> tuple[str, str | int]:
    """The channel's option for the proxy. By itself, gRPC would send even loopback through one."""
    place = urlsplit(address.removeprefix("dns:/"))
    if (proxy := proxy_for("https", place.hostname or "", place.port)) is None:
        return _DIRECT
    # gRPC would ignore any other, and go around it.
    if not proxy.startswith("http://"):
        raise NeverSent("gRPC needs the proxy that the environment names to be an http URL.", transient=False)
    return "grpc.http_proxy", proxy


def _metadata(headers: dict[str, str]) -> Metadata:
    lowered = {name.lower(): value for name, value in headers.items()}
    if not all(name.endswith("-bin") or (value.isascii() and value.isprintable()) for name, value in lowered.items()):
        raise NeverSent("The target's `headers` must be printable ASCII, unless named `…-bin`.", transient=False)
    return tuple((name, value.encode() if name.endswith("-bin") else value) for name, value in lowered.items())


async def _request(
    schemas: Schemas, operation: GrpcOperation, arguments: dict[str, Any], metadata: Metadata
) -> tuple[Any, bytes]:
    """The method's descriptor and the encoded request."""
    started, service = time.monotonic(), operation.names()[0]
    try:
        return _encode(await schemas.pool(service, metadata), operation, arguments)
    except (NeverSent, Refused):
        # The server may have been deployed anew since its schema was read.
        return _encode(await schemas.pool(service, metadata, since=started), operation, arguments)


def _encode(pool: DescriptorPool, operation: GrpcOperation, arguments: dict[str, Any]) -> tuple[Any, bytes]:
    service, name = operation.names()
    try:
        method = pool.FindServiceByName(service).methods_by_name[name]
    except KeyError:
        raise NeverSent("The target does not have the method that this tool names.", transient=False) from None
    if method.client_streaming or method.server_streaming:
        raise NeverSent("The tool names a streaming method. Only unary methods can be called.", transient=False)
    try:
        request = json_format.ParseDict(arguments, GetMessageClass(method.input_type)(), descriptor_pool=pool)
        return method, request.SerializeToString()
    except (json_format.ParseError, EncodeError, ValueError) as error:
        message = "The arguments do not fit the method's request."
        raise Refused(message, code="invalid_arguments", detail=str(error)) from None


def _reply(method: Any, content: bytes, json_names: bool) -> Reply:
    try:
        data = json_format.MessageToDict(
            GetMessageClass(method.output_type).FromString(content),
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=not json_names,
            descriptor_pool=method.output_type.file.pool,
            unquote_int64_if_possible=True,
        )
    except (DecodeError, json_format.Error, TypeError, ValueError):
        # The method has run, so this is a success. Its bytes are withheld, as no mask could see into them.
        return Reply(None, truncated=True, warnings=("The target's reply does not fit its schema, and is withheld.",))
    return Reply(data)
