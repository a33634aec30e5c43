"""Messages added to a Redis stream."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field, field_validator

from core.catalog.kinds.base import Kind, Operation, Options
from core.catalog.kinds.templates import before_placeholders, check_address, fill_name, placeholders_in, refuse_keys
from core.catalog.targets import Target
from core.catalog.tools import Action


class RedisStreamOptions(Options):
    def check_target(self, target: Target) -> None:
        refuse_keys(target, "oauth2")
        check_address(target, ("redis", "rediss", "unix"), "redis://:PASSWORD@HOST:PORT/0")
        if target.tls and target.url.startswith(("redis:", "unix:")):
            raise ValueError("'tls' needs an address that starts with rediss://")


class RedisStreamOperation(Operation):
    default_action: ClassVar[Action] = "send_message"

    stream: str = Field(description="The stream's key. After a fixed start, arguments may fill `{names}`.")
    maxlen: int | None = Field(default=None, gt=0, description="Trim the stream to about this many entries.")

    @field_validator("stream")
    @classmethod
    def _starts_fixed(cls, stream: str) -> str:
        if not before_placeholders(stream):
            raise ValueError("needs a fixed start, such as orders:{region}, or an argument could choose any key")
        return stream

    def placeholders(self) -> frozenset[str]:
        return placeholders_in(self.stream)

    def check_arguments(self, arguments: Mapping[str, Any]) -> None:
        fill_name(self.stream, arguments)


KIND = Kind(RedisStreamOperation, "activities.adapters.redis_stream.adapter:RedisStreamAdapter", RedisStreamOptions)
