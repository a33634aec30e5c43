"""Spans over OTLP. They are made from a call's row when it ends, so a call that outlives a process has whole spans."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from core.base.errors import SetupError
from core.base.ids import span_id
from core.store.calls import CallRow

_SCOPE = InstrumentationScope("agent-reach")
_TIMEOUT_S = 5


def traces_url(endpoint: str) -> str:
    try:
        parts = urlsplit(endpoint.strip())
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise SetupError("AGENT_REACH_OTLP_ENDPOINT is not a URL such as http://collector:4318.")
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/v1/traces") + "/v1/traces").geturl()


class Spans:
    def __init__(self, endpoint: str) -> None:
        # Detected again last, so that OTEL_SERVICE_NAME wins.
        self._resource = Resource.create({SERVICE_NAME: "agent-reach"}).merge(OTELResourceDetector().detect())
        exporter = OTLPSpanExporter(traces_url(endpoint), timeout=_TIMEOUT_S)
        self._processor = BatchSpanProcessor(exporter, max_queue_size=16_384, schedule_delay_millis=1000)

    def send(self, row: CallRow, tool: str) -> None:
        """`tool` is a name from the catalog or a stand-in: backends index span names."""
        for span in self._spans(row, tool):
            self._processor.on_end(span)

    def close(self) -> None:
        self._processor.shutdown()  # type: ignore[no-untyped-call]

    def _spans(self, row: CallRow, tool: str) -> Iterator[ReadableSpan]:
        def context(span: str) -> SpanContext:
            return SpanContext(int(row.trace_id, 16), int(span, 16), False, TraceFlags(TraceFlags.SAMPLED))

        def span(
            name: str, own: str, parent: str | None, start: float, end: float, kind: SpanKind, facts: dict[str, Any]
        ) -> ReadableSpan:
            error = facts.get("error.type")
            return ReadableSpan(
                name,
                context(span_id(own)),
                context(parent) if parent else None,
                self._resource,
                {key: value for key, value in facts.items() if value is not None},
                kind=kind,
                status=Status(StatusCode.ERROR, error) if error else Status(),
                start_time=int(start * 1e9),
                end_time=int(max(start, end) * 1e9),
                instrumentation_scope=_SCOPE,
            )

        start, end, call = row.accepted_at, row.ended_at or row.accepted_at, span_id(row.id)
        parent = span_id(row.parent_id) if row.parent_id else row.parent_span_id
        kind = SpanKind.INTERNAL if row.parent_id else SpanKind.SERVER
        operation = "invoke_workflow" if row.kind == "chain" else "execute_tool"
        yield span(f"{operation} {tool}", row.id, parent, start, end, kind, _facts(row, operation))
        if waited_ms := row.timings.get("approval"):
            yield span("approval", f"{row.id}#approval", call, start, start + waited_ms / 1000, SpanKind.INTERNAL, {})
        for note in row.attempts:
            facts = {
                "agent_reach.attempt": note.number,
                "agent_reach.target": note.target,
                "agent_reach.reason": note.reason,
                "agent_reach.outcome": note.outcome,
                "error.type": note.error_code,
                "http.response.status_code": note.http_status,
            }
            until = end if note.duration_ms is None else note.started_at + note.duration_ms / 1000
            name = f"attempt {note.target}"
            yield span(name, f"{row.id}#{note.number}", call, note.started_at, until, SpanKind.CLIENT, facts)


def _facts(row: CallRow, operation: str) -> dict[str, Any]:
    """Never arguments, data or an error's message."""
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.tool.name": row.tool,
        "gen_ai.tool.call.id": row.id,
        "gen_ai.conversation.id": row.session_id,
        "error.type": row.error_code,
        "agent_reach.request_id": row.request_id,
        "agent_reach.tenant": row.tenant,
        "agent_reach.caller": row.caller,
        "agent_reach.action": row.action,
        "agent_reach.status": str(row.status),
        "agent_reach.target": row.target,
        "agent_reach.data_freshness": row.result.data_freshness if row.result else None,
        "agent_reach.catalog_version": row.catalog_version,
    }
