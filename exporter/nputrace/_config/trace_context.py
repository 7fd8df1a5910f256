"""Parse the W3C trace context that a sidecar or the environment gives."""

import re

from nputrace._model.records import Link
from nputrace._model.traces import Caller

TRACEPARENT_FORM = "00-<32 hex digits>-<16 hex digits>-01"
_MEMBER = r"[a-z0-9][a-z0-9_*/@-]{0,255}=[ -+\--<>-~]{0,255}[!-+\--<>-~]"


def is_tracestate(text: str) -> bool:
    members = [member for part in text.split(",") if (member := part.strip(" \t"))]
    return all(re.fullmatch(_MEMBER, member) for member in members)


def caller_from(traceparent: str, tracestate: str = "") -> Caller | None:
    """Return the application's span that a `traceparent` names, or None if it is not valid."""
    from opentelemetry.trace import get_current_span
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    tracestate = tracestate if is_tracestate(tracestate) else ""  # the SDK would log it, raw
    carrier = {"traceparent": traceparent.strip().lower(), "tracestate": tracestate}
    span = get_current_span(TraceContextTextMapPropagator().extract(carrier)).get_span_context()
    if not span.is_valid:
        return None
    ids = Link(span.trace_id.to_bytes(16), span.span_id.to_bytes(8))
    return Caller(ids, span.trace_state.to_header(), span.trace_flags.sampled)
