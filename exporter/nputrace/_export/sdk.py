"""Build the OpenTelemetry SDK's spans by decoding our OTLP, so that the two cannot differ."""

from collections.abc import Iterable
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, Status, StatusCode, TraceFlags, TraceState

from nputrace._export.labels import resource_attributes
from nputrace._model.traces import PlacedTrace
from nputrace._version import __version__

_SCOPE = InstrumentationScope("nputrace", __version__)
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


def readable_spans(trace: PlacedTrace, encoded: list[bytes]) -> list[ReadableSpan]:
    """Decode one part of a trace, given as entries of `ScopeSpans.spans`, into SDK spans."""
    spans = trace_pb2.ScopeSpans.FromString(b"".join(encoded)).spans
    resource = Resource(resource_attributes(trace.resource))
    state = TraceState.from_header([spans[0].trace_state])
    return [_readable(span, resource, state, row == 0) for row, span in enumerate(spans)]


def _readable(
    span: trace_pb2.Span, resource: Resource, state: TraceState, is_root: bool
) -> ReadableSpan:
    failed = span.status.code == trace_pb2.Status.STATUS_CODE_ERROR
    parent_id = span.parent_span_id
    return ReadableSpan(
        span.name,
        _context(span.trace_id, span.span_id, False, state),
        _context(span.trace_id, parent_id, is_root, state) if parent_id else None,
        resource,
        _attributes(span.attributes),
        [Event(e.name, _attributes(e.attributes), e.time_unix_nano) for e in span.events],
        [Link(_context(link.trace_id, link.span_id, False, None)) for link in span.links],
        status=Status(StatusCode.ERROR, span.status.message) if failed else Status(),
        start_time=span.start_time_unix_nano,
        end_time=span.end_time_unix_nano,
        instrumentation_scope=_SCOPE,
    )


def _context(
    trace_id: bytes, span_id: bytes, remote: bool, state: TraceState | None
) -> SpanContext:
    return SpanContext(int.from_bytes(trace_id), int.from_bytes(span_id), remote, _SAMPLED, state)


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    if value.HasField("array_value"):
        return tuple(map(_value, value.array_value.values))
    return getattr(value, value.WhichOneof("value") or "string_value")
