"""Unary gRPC methods, called with JSON."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from core.catalog.kinds.base import Kind, Operation, Options
from core.catalog.kinds.templates import check_address
from core.catalog.targets import Target

PLAIN_SCHEMES = ("grpc", "http")
TLS_SCHEMES = ("grpcs", "https")


class GrpcOptions(Options):
    descriptor_set: str | None = Field(
        default=None, description="A file from `protoc --include_imports -o FILE`. Without it, server reflection."
    )

    def check_target(self, target: Target) -> None:
        if "://" not in target.url and not target.url.startswith("${"):
            target = target.model_copy(update={"url": f"//{target.url}"})
        check_address(target, ("", *PLAIN_SCHEMES, *TLS_SCHEMES), "grpc://HOST:PORT or grpcs://HOST")
        if target.tls and target.url.partition("://")[0] in PLAIN_SCHEMES:
            raise ValueError("'tls' needs an address that starts with grpcs://")
        for name in target.headers:
            if not re.fullmatch(r"(?!grpc-)[a-z0-9_.-]+", name.lower()):
                raise ValueError("the names in 'headers' take letters, digits, '_', '.' and '-', and no 'grpc-' prefix")


class GrpcOperation(Operation):
    method: str = Field(description="`package.Service/Method`, or the method alone beside `service`.")
    service: str | None = Field(default=None, description="`package.Service`.")
    json_names: bool = Field(default=False, description="Name the result's fields in camelCase, not as declared.")
    also_refused: tuple[Literal["ABORTED", "RESOURCE_EXHAUSTED", "UNIMPLEMENTED"], ...] = Field(
        default=(), description="Further statuses that this method gives only when it has changed nothing."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not re.fullmatch(r"\w+(\.\w+)*/\w+", "/".join(self.names()), re.ASCII):
            raise ValueError("method: should be like package.Service/Method")
        return self

    def names(self) -> tuple[str, str]:
        """The service's full name, and the method's."""
        if self.service:
            return self.service, self.method
        service, _, method = self.method.removeprefix("/").rpartition("/" if "/" in self.method else ".")
        return service, method


KIND = Kind(GrpcOperation, "activities.adapters.grpc.adapter:GrpcAdapter", GrpcOptions, extra="grpc")
