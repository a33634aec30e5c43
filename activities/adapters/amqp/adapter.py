"""Publishes a message, and waits for the broker to confirm it."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aio_pika
from aio_pika import exceptions
from aio_pika.abc import AbstractChannel, AbstractConnection
from aio_pika.connection import make_url
from aiormq.exceptions import ChannelAccessRefused

from activities.adapters.base import Adapter, Dispatch, Reply
from activities.adapters.common.clients import Clients
from activities.adapters.common.credentials import Credentials
from activities.adapters.common.queue_messages import message_of
from activities.adapters.common.settings import resolve_url
from agent_reach import AdapterFault, NeverSent, Next, OutcomeUnknown, Refused
from core.base.variables import Variables
from core.catalog.kinds.amqp import AmqpOperation
from core.catalog.targets import Target

# These log the frames that they handle, message bodies included. Every fault reaches the call's record anyway.
for _name in ("aio_pika", "aiormq"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)

# The broker closes the channel with one of these instead of taking the message.
_NOT_TAKEN = (exceptions.ChannelNotFoundEntity, exceptions.ChannelPreconditionFailed, ChannelAccessRefused)


class _Broker:
    """One plain connection: the library's robust one would reconnect and replay on its own.

    A channel carries one message at a time, since a refusal closes it and would leave the others unconfirmed.
    """

    def __init__(self, url: str, tls: ssl.SSLContext | None) -> None:
        self._url = url
        self._tls = tls
        self._connection: AbstractConnection | None = None
        self._connecting = asyncio.Lock()
        self.idle: list[AbstractChannel] = []

    async def channel(self, *, fresh: bool) -> AbstractChannel:
        async with self._connecting:
            connection = self._connection
            if connection is None or not connection.transport or connection.transport.connection.is_closed:
                self.idle.clear()
                await self.aclose()
                # Kept even if it fails to connect, as it must be closed all the same.
                connection = self._connection = aio_pika.Connection(make_url(self._url), ssl_context=self._tls)
                await connection.connect()
        # Waits while the broker is short of memory or disk, and reads nothing from publishers.
        assert connection.transport
        await connection.transport.ready()
        while self.idle and not fresh:
            if not (channel := self.idle.pop()).is_closed:
                return channel
        return await connection.channel(publisher_confirms=True, on_return_raises=True)

    async def aclose(self) -> None:
        if self._connection:
            await self._connection.close()


class AmqpAdapter(Adapter):
    # A message cannot be called back, so its confirmation is worth waiting for.
    hears_late_replies = True

    def __init__(self) -> None:
        self._brokers = Clients(_Broker.aclose)
        self._credentials = Credentials()

    async def send(self, dispatch: Dispatch) -> Reply:
        operation = AmqpOperation.model_validate(dispatch.operation)
        target, variables = dispatch.target, dispatch.variables
        name, key = variables.text(operation.exchange), operation.key_for(dispatch.call.arguments, variables.text)
        message = message_of(dispatch)
        outgoing = aio_pika.Message(
            message.body,
            headers=dict(message.headers),
            content_type="application/json",
            message_id=message.id,
            delivery_mode=2 if operation.persistent else 1,
        )
        async with self._channel(target, variables, dispatch.connect_timeout_s) as (broker, channel):
            try:
                exchange = await channel.get_exchange(name, ensure=False)
                await exchange.publish(outgoing, key, mandatory=operation.mandatory)
            except (Exception, asyncio.CancelledError) as error:
                if _is_cancelled():
                    # The confirmation is overdue, so the connection is not to be trusted.
                    self._brokers.forget(target.name)
                    raise
                # Only once its message is answered: a late return would be taken for the next one's.
                if isinstance(error, exceptions.DeliveryError):
                    broker.idle.append(channel)
                elif not channel.is_closed:
                    with suppress(Exception):
                        await asyncio.wait_for(channel.close(), dispatch.connect_timeout_s)
                raise _fault_of(error, delayed="x-delay" in message.headers) from None
            broker.idle.append(channel)
        return Reply({"message_id": message.id})

    async def probe(self, target: Target, variables: Variables) -> None:
        async with self._channel(target, variables, target.connect_timeout_ms / 1000, fresh=True) as (_, channel):
            await channel.close()

    async def aclose(self) -> None:
        await self._brokers.aclose()
        await self._credentials.aclose()

    @asynccontextmanager
    async def _channel(
        self, target: Target, variables: Variables, timeout_s: float, *, fresh: bool = False
    ) -> AsyncIterator[tuple[_Broker, AbstractChannel]]:
        url = resolve_url(target.url, variables)
        if target.tls and not url.startswith("amqps:"):
            raise NeverSent("The target has `tls`, but its address is not amqps://.", transient=False)
        tls = await self._credentials.ssl_context(target, variables) if url.startswith("amqps:") else None
        with self._brokers.use(target.name, (url, tls), lambda: _Broker(url, tls)) as broker:
            try:
                async with asyncio.timeout(timeout_s):
                    channel = await broker.channel(fresh=fresh)
            except TimeoutError:
                raise NeverSent("The broker was not ready for a message in time.", code="connect_timeout") from None
            except (exceptions.AuthenticationError, exceptions.ProbableAuthenticationError):
                raise NeverSent("The broker refused the gateway's credentials.", credential_refused=True) from None
            except (Exception, asyncio.CancelledError):
                if _is_cancelled():
                    raise
                raise NeverSent("The broker or its virtual host cannot be reached.") from None
            yield broker, channel


def _is_cancelled() -> bool:
    """The library also raises `CancelledError` at those who wait on a connection that has ended."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def _fault_of(error: BaseException, *, delayed: bool) -> AdapterFault:
    if isinstance(error, exceptions.PublishError) and delayed:
        # RabbitMQ's delayed exchange returns every mandatory message, and delivers it all the same.
        message = "The broker returned a delayed message, which it may still deliver. Set `mandatory: false`."
        return OutcomeUnknown(message, transient=False)
    if isinstance(error, exceptions.PublishError):
        return Refused("No queue takes this message, so the broker returned it.")
    if isinstance(error, _NOT_TAKEN):
        move = Next.ASK_HUMAN if isinstance(error, ChannelAccessRefused) else None
        return Refused("The broker refused the message.", detail=str(error.args[-1]), next=move)
    if isinstance(error, exceptions.DeliveryError):
        # One full queue is enough for a nack, while the message still goes to the others.
        return OutcomeUnknown("A queue rejected the message. Other queues may have taken it.")
    return OutcomeUnknown("The connection to the broker was lost before it confirmed the message.")
