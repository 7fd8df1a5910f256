"""Make inferences children of the application's span, while its trace has room for them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from nputrace._config import Settings
from nputrace._model import attributes as attr
from nputrace._model.records import Link, Tier
from nputrace._model.traces import PlacedTrace, usable_bytes

#: The bytes that have gone into applications' traces, by trace id.
BytesByTrace = Counter[bytes]


def parent_to_caller(
    traces: Iterable[PlacedTrace], settings: Settings, used: BytesByTrace
) -> Iterator[PlacedTrace]:
    """Move each inference into its caller's trace. Any other trace only links to its caller."""
    moved: dict[Link | None, Link] = {}  # the latest child's root, to which its parts link
    for trace in traces:
        if not (caller := trace.caller):
            yield trace
            continue
        from nputrace._export.otlp.parts import size_of

        trace_id = caller.span.trace_id
        trace = replace(trace, link=moved.get(trace.link, trace.link))
        is_new = not (trace.part or attr.REVISION in trace.about)
        if trace.tier is Tier.INFERENCE and is_new and caller.sampled and not settings.link:
            child = replace(trace, trace_id=trace_id)
            if used[trace_id] + (size := size_of(child)) <= usable_bytes(trace.max_bytes):
                used[trace_id] += size
                trace, moved = child, {trace.link_to(0): child.link_to(0)}
        yield trace
