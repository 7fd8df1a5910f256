"""Interpret a receiver's response: the part that HTTP and gRPC share."""

import re

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from nputrace._export.delivery import Answer, Verdict

NOT_OTLP = Answer(Verdict.BLOCKED, "answered, but not as an OTLP receiver; check the port")
CHECK_CREDENTIALS = (
    "check its headers, or OTEL_EXPORTER_OTLP_HEADERS, which go only to their own endpoint"
)

_TOO_LARGE = re.compile(
    r"too (?:large|big)|larger than max|exceeds? .{0,40}size|HTTP Status Code 413", re.IGNORECASE
)
#: A Collector wraps its backend's answer in these.
_WRAPPING = re.compile(r"rpc error: code = \w+ desc = |Permanent error: |, Details=\[\]")


def accepted(response: ExportTraceServiceResponse) -> Answer:
    """Turn a successful response into an `Answer`, with any spans that it rejected.

    A metrics response has the same field numbers, so it is read with this too.
    """
    partial = response.partial_success
    return Answer(Verdict.ACCEPTED, partial.error_message, partial.rejected_spans)


def answered(status: object, reason: str) -> str:
    """Format a receiver's status and the reason that it gave as one line."""
    reason = " ".join(_WRAPPING.sub("", reason).split())
    return f"answered {status} ({reason})" if reason else f"answered {status}"


def says_too_large(reason: str) -> bool:
    """Whether a reason says that the request was too large.

    Status codes do not tell: the Collector answers 400, or 500 for its backend's 413.
    """
    return bool(_TOO_LARGE.search(reason))
