"""The message types of a gRPC service, from a descriptor set or from the server's reflection."""

import asyncio
import time
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from agent_reach import NeverSent, Next

FRESH_S = 60.0
MAX_FILES = 1000

Metadata = tuple[tuple[str, str | bytes], ...]
Files = dict[str, FileDescriptorProto]


class Schemas:
    """For one channel. Failures are `NeverSent`: the method itself has not been called yet."""

    def __init__(self, channel: Any, descriptor_set: str | None) -> None:
        self._channel = channel
        self._descriptor_set = descriptor_set
        self._pools: dict[str, tuple[float, DescriptorPool]] = {}
        self._loading = asyncio.Lock()

    async def pool(self, service: str, metadata: Metadata, *, since: float | None = None) -> DescriptorPool:
        """The types that `service` uses, as loaded no earlier than `since`."""
        since = time.monotonic() - FRESH_S if since is None else since

        def is_stale() -> bool:
            return service not in self._pools or self._pools[service][0] < since

        if is_stale():
            async with self._loading:
                if is_stale():
                    path = self._descriptor_set
                    files = await (asyncio.to_thread(_read, path) if path else self._reflect(service, metadata))
                    pool = await asyncio.to_thread(_pool_of, files)
                    self._pools[service] = (time.monotonic(), pool)
        return self._pools[service][1]

    async def _reflect(self, service: str, metadata: Metadata) -> Files:
        # The two versions differ only in name.
        for version in ("v1", "v1alpha"):
            try:
                return await self._files(version, service, metadata)
            except grpc.aio.AioRpcError as error:
                if (code := error.code().name) != "UNIMPLEMENTED":
                    raise NeverSent(
                        f"The target's reflection service answered {code}.",
                        next=Next.ASK_HUMAN if code == "PERMISSION_DENIED" else None,
                        credential_refused=code == "UNAUTHENTICATED",
                    ) from None
        raise NeverSent("The target has no reflection service, so it needs a `descriptor_set`.", transient=False)

    async def _files(self, version: str, service: str, metadata: Metadata) -> Files:
        # One question a stream, sent as the stream opens. On a two-way stream, a server that hangs up before the
        # question is written has its status, such as UNIMPLEMENTED, replaced by INTERNAL in the client library.
        ask = self._channel.unary_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
            request_serializer=ServerReflectionRequest.SerializeToString,
            response_deserializer=ServerReflectionResponse.FromString,
        )
        files: Files = {}
        asked: set[str] = set()
        requests = [ServerReflectionRequest(file_containing_symbol=service)]
        while requests and len(files) < MAX_FILES:
            for request in requests:
                async for response in ask(request, metadata=metadata):
                    found = response.file_descriptor_response.file_descriptor_proto
                    files |= {file.name: file for file in map(FileDescriptorProto.FromString, found)}
            missing = {name for file in files.values() for name in file.dependency} - files.keys() - asked
            requests = [ServerReflectionRequest(file_by_filename=name) for name in missing]
            asked |= missing
        return files


def _read(path: str) -> Files:
    try:
        return {file.name: file for file in FileDescriptorSet.FromString(Path(path).read_bytes()).file}
    except (OSError, DecodeError):
        raise NeverSent("The target's `descriptor_set` cannot be read as one.", transient=False) from None


def _pool_of(files: Files) -> DescriptorPool:
    pool = DescriptorPool()
    try:
        for name in TopologicalSorter({name: file.dependency for name, file in files.items()}).static_order():
            if name not in files:
                message = f"The target's schema lacks {name}. A descriptor set needs --include_imports."
                raise NeverSent(message, transient=False)
            pool.Add(files[name])
    except (TypeError, CycleError):
        raise NeverSent("The target's schema is not valid.", transient=False) from None
    return pool
