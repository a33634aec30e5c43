"""The target type `lines`: one line of JSON goes out over TCP, and one comes back.

The server answers `{"result": ...}` once it has done the work, and `{"error": ...}` if it did none of it.
"""

import asyncio
import json
from urllib.parse import urlsplit

from pydantic import Field

from activities.plugin import (
    MAX_REPLY_BYTES,
    Adapter,
    Dispatch,
    Kind,
    NeverSent,
    Operation,
    OutcomeUnknown,
    Refused,
    Reply,
    Target,
    Variables,
)


class LinesOperation(Operation):
    verb: str = Field(description="What the server is asked to do.")


class LinesAdapter(Adapter):
    async def send(self, dispatch: Dispatch) -> Reply:
        operation = LinesOperation.model_validate(dispatch.operation)
        request = {"verb": operation.verb, "id": dispatch.idempotency_key, "arguments": dispatch.call.arguments}
        reader, writer = await _connect(dispatch.target, dispatch.variables, dispatch.connect_timeout_s)
        try:
            writer.write(json.dumps(request).encode() + b"\n")
            answer = json.loads(await reader.readline())
        except (OSError, ValueError):
            # From the first byte on, the server may have acted.
            raise OutcomeUnknown("The server gave no readable answer.") from None
        finally:
            writer.close()
        return _reply(answer)

    async def probe(self, target: Target, variables: Variables) -> None:
        _, writer = await _connect(target, variables, target.connect_timeout_ms / 1000)
        writer.close()


def _reply(answer: object) -> Reply:
    if isinstance(answer, dict) and answer.get("error") is None:
        return Reply(answer.get("result"))
    # Only the answer that the protocol defines as a refusal proves that nothing was done.
    if isinstance(answer, dict) and answer.get("result") is None:
        raise Refused("The server refused the request.", detail=answer["error"])
    raise OutcomeUnknown("The server's answer is neither a result nor a refusal.", detail=answer)


async def _connect(
    target: Target, variables: Variables, timeout_s: float
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    address = urlsplit(variables.text(target.url))
    try:
        async with asyncio.timeout(timeout_s):
            return await asyncio.open_connection(address.hostname, address.port, limit=MAX_REPLY_BYTES)
    except (OSError, ValueError):
        # The error's own text names the address, which is not for agents to see.
        raise NeverSent("The server cannot be reached.") from None


KIND = Kind(LinesOperation, "reach_lines:LinesAdapter")
