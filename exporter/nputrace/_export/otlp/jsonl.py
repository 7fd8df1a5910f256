"""Convert requests to OTLP/JSON. Protobuf's JSON printer is slow, and writes ids in base64."""

from collections.abc import Iterable, Iterator
from typing import Any

import orjson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from nputrace._export.delivery import Batch, runs_within
from nputrace._export.otlp.encoder import OtlpEncoder

#: The Collector's `otlpjsonfile` receiver splits a line of 1 MiB, and then cannot parse it.
MAX_LINE_BYTES = 1_000_000
_HEAD, _GROUP_TAIL, _TAIL = b'{"resourceSpans":[', b"]}]}", b"]}"


def traces_json(request: bytes) -> bytes:
    """Convert a request to one JSON document, for the body of a POST."""
    groups = [head + b",".join(spans) + _GROUP_TAIL for head, spans in _groups(request)]
    return _HEAD + b",".join(groups) + _TAIL


def json_lines(request: bytes) -> bytes:
    """Split a request into lines, each a whole request. Only a lone span can exceed the limit."""
    lines: list[bytes] = []
    for head, spans in _groups(request):
        before, after = _HEAD + head, _GROUP_TAIL + _TAIL + b"\n"
        sizes = (len(span) + 1 for span in spans)
        for run in runs_within(sizes, MAX_LINE_BYTES - len(before) - len(after)):
            lines += before, b",".join(spans[run]), after
    return b"".join(lines)


class JsonLinesEncoder(OtlpEncoder):
    def flush(self) -> Iterator[Batch]:
        for batch in super().flush():
            yield batch._replace(body=json_lines(batch.body))


def _groups(request: bytes) -> Iterator[tuple[bytes, list[bytes]]]:
    """Yield the JSON of each resource and scope up to its first span, and that of its spans."""
    for resource in ExportTraceServiceRequest.FromString(request).resource_spans:
        for scope in resource.scope_spans:
            name = {"name": scope.scope.name, "version": scope.scope.version}
            group = {
                "resource": {"attributes": _attributes(resource.resource.attributes)},
                "scopeSpans": [{"scope": name, "spans": []}],
            }
            head = orjson.dumps(group).removesuffix(_GROUP_TAIL)
            yield head, [orjson.dumps(_span(span)) for span in scope.spans]


def metrics_json(request: bytes) -> bytes:
    """Convert a metrics request to JSON.

    They are small and have no ids, so protobuf's printer will do.
    """
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2

    message = metrics_service_pb2.ExportMetricsServiceRequest.FromString(request)
    return orjson.dumps(_numeric_counts(MessageToDict(message, use_integers_for_enums=True)))


def _numeric_counts(value: Any, key: str = "") -> Any:
    """Turn counts from strings into numbers. OTLP allows both, but Rotel drops the strings."""
    if isinstance(value, dict):
        return {name: _numeric_counts(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_numeric_counts(item, key) for item in value]
    return int(value) if key in ("count", "bucketCounts", "asInt") else value


def _span(span: Span) -> dict[str, Any]:
    members: dict[str, Any] = {"traceId": span.trace_id.hex(), "spanId": span.span_id.hex()}
    if span.trace_state:
        members["traceState"] = span.trace_state
    if span.parent_span_id:
        members["parentSpanId"] = span.parent_span_id.hex()
    members |= {
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": str(span.start_time_unix_nano),
        "endTimeUnixNano": str(span.end_time_unix_nano),
        "attributes": _attributes(span.attributes),
    }
    if span.events:
        members["events"] = [
            {"timeUnixNano": str(event.time_unix_nano), "name": event.name}
            | {"attributes": _attributes(event.attributes)}
            for event in span.events
        ]
    if span.links:
        links = [{"traceId": to.trace_id.hex(), "spanId": to.span_id.hex()} for to in span.links]
        members["links"] = links
    if span.status.code:
        members["status"] = {"message": span.status.message, "code": span.status.code}
    return members


def _attributes(pairs: Iterable[KeyValue]) -> list[dict[str, Any]]:
    return [{"key": pair.key, "value": _value(pair.value)} for pair in pairs]


def _value(value: AnyValue) -> dict[str, Any]:
    match value.WhichOneof("value"):
        case "int_value":
            return {"intValue": str(value.int_value)}
        case "double_value":
            return {"doubleValue": value.double_value}
        case "bool_value":
            return {"boolValue": value.bool_value}
        case "array_value":
            return {"arrayValue": {"values": [_value(item) for item in value.array_value.values]}}
    return {"stringValue": value.string_value}
