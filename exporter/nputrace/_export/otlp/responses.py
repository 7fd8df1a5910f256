"""Interpret a receiver's response: the part that HTTP and gRPC share."""

import re

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from nputrace._export.delivery import Answer, Verdict

NOT_OTLP = Answer(Verdict.BLOCKED, "answered, but not as an OTLP receiver; check the port")
CHECK_CREDENTIALS = "check its headers, or OTEL_EXPORTER_OTLP_HEADERS"

_TOO_LARGE = re.compile(r"too (?:large|big)|larger than max|exceeds? .{0,40}size", re.IGNORECASE)


def accepted(response: ExportTraceServiceResponse) -> Answer:
    """Also serves for metrics, whose response has the same field numbers."""
    partial = response.partial_success
    return Answer(Verdict.ACCEPTED, partial.error_message, partial.rejected_spans)


def says_too_large(text: str) -> bool:
    """Receivers disagree on the code: the Collector's is 400, and Rotel's OUT_OF_RANGE."""
    return bool(_TOO_LARGE.search(text))
