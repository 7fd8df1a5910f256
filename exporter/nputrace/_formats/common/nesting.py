"""Nest a flat list of spans by their times."""

from collections.abc import Iterable

from nputrace._input.limits import MAX_SPAN_DEPTH
from nputrace._model.records import RawSpan


def extent_ns(span: RawSpan) -> tuple[int, int]:
    """Return the start and the end of a span that has both a start and a duration."""
    start_ns = span.start_ns or 0
    return start_ns, start_ns + (span.duration_ns or 0)


def nest_by_time(spans: Iterable[RawSpan]) -> list[RawSpan]:
    """Put each span into the innermost that contains it, and return the outermost.

    Of two equal spans the first is the parent. Past the depth limit, spans become siblings.
    """
    outermost: list[RawSpan] = []
    enclosing: list[tuple[int, list[RawSpan]]] = []
    for span in sorted(spans, key=lambda span: (span.start_ns, -(span.duration_ns or 0))):
        start_ns = span.start_ns or 0
        end_ns = start_ns + (span.duration_ns or 0)
        while enclosing and not start_ns < enclosing[-1][0] >= end_ns:
            enclosing.pop()
        (enclosing[-1][1] if enclosing else outermost).append(span)
        if len(enclosing) < MAX_SPAN_DEPTH:
            span.children = children = list(span.children)
            enclosing.append((end_ns, children))
    return outermost
