"""Messages published to an AMQP 0-9-1 broker, such as RabbitMQ."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from core.base.errors import InvalidArguments
from core.catalog.kinds.base import Kind, Operation, Options
from core.catalog.kinds.templates import check_address, fill_name, placeholders_in, refuse_keys
from core.catalog.targets import Target
from core.catalog.tools import Action

MAX_ROUTING_KEY_BYTES = 255


class AmqpOptions(Options):
    def check_target(self, target: Target) -> None:
        refuse_keys(target, "oauth2")
        check_address(target, ("amqp", "amqps"), "amqp://USER:PASSWORD@HOST:PORT/VHOST")
        if target.tls and target.url.startswith("amqp:"):
            raise ValueError("'tls' needs an address that starts with amqps://")


class AmqpOperation(Operation):
    default_action: ClassVar[Action] = "send_message"

    queue: str = Field(default="", description="Publish straight to this queue.")
    exchange: str = Field(default="", description="Or publish to this exchange.")
    routing_key: str = Field(default="", description="With an `exchange`, arguments may fill `{names}`.")
    persistent: bool = Field(default=True, description="Ask the broker to keep the message on disk.")
    mandatory: bool = Field(default=True, description="A message that reaches no queue is a refusal.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.queue) == bool(self.exchange or self.routing_key):
            raise ValueError("give either a 'queue', or an 'exchange' and its 'routing_key'")
        if placeholders_in(self.queue, self.exchange, "" if self.exchange else self.routing_key):
            raise ValueError("a {placeholder} may stand only in the 'routing_key' of an 'exchange'")
        return self

    def placeholders(self) -> frozenset[str]:
        return placeholders_in(self.routing_key)

    def check_arguments(self, arguments: Mapping[str, Any]) -> None:
        self.key_for(arguments)

    def key_for(self, arguments: Mapping[str, Any], variable: Callable[[str], str] = str) -> str:
        key = fill_name(self.queue or self.routing_key, arguments, variable)
        if len(key.encode()) > MAX_ROUTING_KEY_BYTES:
            raise InvalidArguments(f"The arguments make a routing key of over {MAX_ROUTING_KEY_BYTES} bytes.")
        return key


KIND = Kind(AmqpOperation, "activities.adapters.amqp.adapter:AmqpAdapter", AmqpOptions, extra="amqp")
