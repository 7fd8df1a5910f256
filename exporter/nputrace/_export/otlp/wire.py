"""OTLP's protobuf messages, framed by hand. The SDK's encoder is the oracle in their tests.

What is constant about an op is encoded once, and a span adds only its ids, times and counters.
"""

import struct
from collections.abc import Mapping
from functools import lru_cache, partial
from itertools import count, repeat
from operator import add

from nputrace._export.labels import constant_attributes, resource_attributes, span_name
from nputrace._export.protobuf import (
    double,
    fixed64,
    header,
    integer,
    message,
    pair_columns,
    pairs,
    text,
)
from nputrace._export.rows import RowEncoder
from nputrace._model.records import OP_CACHE_SIZE, Link, Op, Pairs, Value
from nputrace._model.traces import PlacedTrace
from nputrace._version import __version__

# The tags and sizes of a span's trace id, own id and parent's id, and the tags of its two times.
_TRACE_ID, _SPAN_ID, _PARENT_ID, _START, _END = b"\x0a\x10", b"\x12\x08", b"\x22\x08", 0x39, 0x41
#: The ids and the times with which a root begins, and those of any other span.
_ROOT, _HEAD = struct.Struct("<20sQBQBQ"), struct.Struct("<20sQ2sQBQBQ")
_TRACE_STATE, _NAME, _ATTRIBUTE, _EVENT, _LINK, _STATUS = 3, 5, 9, 11, 13, 15  # fields of Span
_KIND_INTERNAL, _CODE_ERROR = integer(6, 1), integer(3, 2)
_SCOPE = message(1, text(1, "nputrace") + text(2, __version__))

#: What a span's ids, times and framing add to its contents, at most.
SPAN_OVERHEAD_BYTES = _HEAD.size + 4
#: `encode_spans` gives a span as its framing, its ids and times, and its contents.
PIECES_PER_SPAN = 3
LINK_BYTES = 30


def encode_spans(
    trace: PlacedTrace, contents: list[bytes], links: Mapping[int, Link] | None = None
) -> list[bytes]:
    """Encode a trace as pieces that join into `ScopeSpans.spans`.

    `contents` is from `span_contents`. Each span links to its launcher, unless `links` is given.
    """
    tree = trace.tree
    if links is None:
        links = {row: trace.link_to(launcher) for row, launcher in tree.launchers.items()}
    contents = list(contents) if links else contents
    for row, link in links.items():
        contents[row] += _link_field(link)
    if state := state_field(trace):
        contents = list(map(add, contents, repeat(state)))

    pieces = [b""] * (PIECES_PER_SPAN * len(contents))
    pieces[::3], pieces[2::3] = map(_child_header, map(len, contents)), contents
    ids, first_id = _TRACE_ID + trace.trace_id + _SPAN_ID, trace.first_span_id
    zero_ns, pack = trace.start_unix_ns, _HEAD.pack
    starts_ns = [zero_ns + start_ns for start_ns in tree.starts_ns]
    rows = zip(count(first_id), tree.parents, starts_ns, tree.durations_ns)
    pieces[1::3] = [
        pack(ids, span_id, _PARENT_ID, first_id + parent, _START, start_ns, _END, start_ns + ns)
        for span_id, parent, start_ns, ns in rows
    ]
    end_ns = starts_ns[0] + tree.durations_ns[0]
    pieces[0] = header(2, _ROOT.size + len(contents[0]))
    pieces[1] = _ROOT.pack(ids, first_id, _START, starts_ns[0], _END, end_ns)
    return pieces


def encode_request(resource: Pairs, spans: list[bytes]) -> bytes:
    """Wrap spans in an `ExportTraceServiceRequest`. Several requests in a row parse as one."""
    # The spans come last in each message around them, so they are copied only once.
    size = sum(map(len, spans))
    head = message(1, pairs(partial(_attribute, field=1), resource_attributes(resource)))
    head += header(2, len(_SCOPE) + size) + _SCOPE
    return b"".join([header(1, len(head) + size), head, *spans])


def span_contents(trace: PlacedTrace) -> list[bytes]:
    """Encode each span's fields, apart from its ids, its times and the link to its launcher."""
    contents = _ROWS.encode(trace.tree)
    if trace.caller or trace.events or trace.error or trace.link or trace.replaces:
        contents[0] = _root_fields(trace) + contents[0]
    return contents


def _root_fields(trace: PlacedTrace) -> bytes:
    """Encode the fields that only a root has: its caller, events, status and links."""
    fields = [_PARENT_ID + trace.parent.span.span_id] if trace.parent else []
    for event in trace.events:
        attributes = pairs(partial(_attribute, field=3), dict(event.attributes))
        content = fixed64(1, trace.start_unix_ns) + text(2, event.name) + attributes
        fields.append(message(_EVENT, content))
    if trace.error:
        fields.append(message(_STATUS, text(2, trace.error) + _CODE_ERROR))
    return b"".join([*fields, *map(_link_field, trace.links)])


def state_field(trace: PlacedTrace) -> bytes:
    """Encode the `tracestate` that every span inherits when it is in an application's trace."""
    state = trace.caller and trace.parent and trace.parent.tracestate
    return text(_TRACE_STATE, state) if state else b""


@lru_cache(maxsize=4096)
def _child_header(content_bytes: int) -> bytes:
    return header(2, _HEAD.size + content_bytes)


def _link_field(link: Link) -> bytes:
    return message(_LINK, _TRACE_ID + link.trace_id + _SPAN_ID + link.span_id)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _constant_fields(op: Op) -> bytes:
    return text(_NAME, span_name(op)) + _KIND_INTERNAL + _attributes(constant_attributes(op))


@lru_cache(maxsize=OP_CACHE_SIZE, typed=True)
def _attribute(key: str, value: Value | None, field: int = _ATTRIBUTE) -> bytes:
    if value is None:
        return b""
    content = _any_value(value)
    return _attribute_head(key, len(content), field) + content


@lru_cache(maxsize=4096)
def _attribute_head(key: str, value_bytes: int, field: int) -> bytes:
    """Encode a `KeyValue` up to the content of its `AnyValue`."""
    head = text(1, key) + header(2, value_bytes)
    return header(field, len(head) + value_bytes) + head


def _any_value(value: Value) -> bytes:
    if isinstance(value, float):
        return double(4, value)
    if isinstance(value, int):
        return integer(2 if isinstance(value, bool) else 3, value)
    if isinstance(value, str):
        return text(1, value)
    return message(5, b"".join([message(1, _any_value(item)) for item in value]))


_attributes = partial(pairs, _attribute)
_ROWS = RowEncoder(_constant_fields, _attributes, partial(pair_columns, _attribute))
