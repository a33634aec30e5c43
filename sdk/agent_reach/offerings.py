"""The resources and prompts of MCP servers, for both clients."""

import time
from collections.abc import Mapping
from typing import Any, Unpack
from uuid import uuid4

from agent_reach.api import LONG_POLL_MS, MIN_POLL_S, Api, CallOptions
from agent_reach.flows import Flow, given, operation
from agent_reach.results import Result, Status


class Listed(list[dict[str, Any]]):
    """Items as MCP describes them. `warnings` has one for each server whose part is missing."""

    def __init__(self) -> None:
        super().__init__()
        self.warnings: list[str] = []


class OfferingsApi(Api):
    @operation
    def resources(self) -> Flow[Listed]:
        """Every resource that this caller may read."""
        return self._listed("/v1/resources")

    @operation
    def resource_templates(self) -> Flow[Listed]:
        return self._listed("/v1/resources/templates")

    @operation
    def prompts(self) -> Flow[Listed]:
        return self._listed("/v1/prompts")

    @operation
    def read_resource(self, uri: str, **options: Unpack[CallOptions]) -> Flow[Result]:
        """`data["contents"]` has its parts, each with `text` or, in base64, `blob`."""
        return self._fetch("/v1/resources/read", {"uri": uri}, options)

    @operation
    def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, **options: Unpack[CallOptions]
    ) -> Flow[Result]:
        """`data["messages"]` has its messages."""
        return self._fetch("/v1/prompts/get", {"name": name, "arguments": dict(arguments or {})}, options)

    @operation
    def complete(
        self,
        argument: str,
        value: str = "",
        *,
        prompt: str | None = None,
        template: str | None = None,
        context: Mapping[str, str] | None = None,
        **options: Unpack[CallOptions],
    ) -> Flow[Result]:
        """`data["values"]` has what the server suggests for an argument of a prompt or a template."""
        body = {"argument": argument, "value": value, "prompt": prompt, "template": template}
        return self._fetch("/v1/completions", {**body, "context": dict(context or {})}, options)

    def _listed(self, path: str) -> Flow[Listed]:
        listed, cursor = Listed(), None
        while True:
            page = yield from self._send("GET", path, params={"cursor": cursor}, wait_ms=LONG_POLL_MS)
            listed += page["items"]
            listed.warnings += page["warnings"]
            if not (cursor := page["next_cursor"]):
                return listed

    def _fetch(self, path: str, body: dict[str, Any], options: Mapping[str, Any]) -> Flow[Result]:
        """It is followed by sending it again under its key, as only this route gives its content whole."""
        body = given({"tenant_id": self.tenant_id, **body, **options})
        key, headers = body.pop("idempotency_key", None) or uuid4().hex, body.pop("headers", None)
        deadline = time.monotonic() + body.get("wait_ms", self.max_wait_s * 1000) / 1000
        while True:
            body["wait_ms"] = wait_ms = max(0, min(round((deadline - time.monotonic()) * 1000), LONG_POLL_MS))
            sending = self._send("POST", path, json=body, headers=headers, idempotency_key=key, wait_ms=wait_ms)
            result = Result.model_validate((yield from sending))
            if result.status != Status.RUNNING or time.monotonic() >= deadline:
                return result
            yield MIN_POLL_S
