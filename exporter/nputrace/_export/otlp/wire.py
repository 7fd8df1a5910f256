"""OTLP's protobuf messages, framed by hand. The SDK's encoder is the oracle in their tests.

A message is the concatenation of its fields. So what is constant about an op is encoded once, and
a span adds only its ids, its times and its counters to that.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import compress, count, repeat
from operator import add

from nputrace._export.labels import constant_attributes, resource_attributes, span_name
from nputrace._export.otlp.fields import (
    FIELD_1,
    FIELD_2,
    attribute_columns,
    attributes,
    framed,
    varint,
)
from nputrace._model.records import OP_CACHE_SIZE, Attributes, Link, Op, Pairs
from nputrace._model.templates import Template, once_per_template
from nputrace._model.traces import Trace, Tree
from nputrace._version import __version__

# Field tags with their lengths, for trace_id, span_id and parent_span_id, then the two times.
_TRACE_ID, _SPAN_ID, _PARENT_ID, _START, _END = b"\x0a\x10", b"\x12\x08", b"\x22\x08", 0x39, 0x41
_ROOT = struct.Struct("<20sQBQBQ")
_CHILD = struct.Struct("<20sQ2sQBQBQ")
_TRACE_STATE, _NAME, _EVENT, _LINK, _STATUS = b"\x1a", b"\x2a", b"\x5a", b"\x6a", b"\x7a"
_KIND_INTERNAL, _CODE_ERROR, _EVENT_TIME, _EVENT_ATTRIBUTE = b"\x30\x01", b"\x18\x02", 0x09, b"\x1a"
_SCOPE = framed(FIELD_1, framed(FIELD_1, b"nputrace") + framed(FIELD_2, __version__.encode()))

#: What a span's ids, times and framing add to its contents, at most.
SPAN_OVERHEAD_BYTES = _CHILD.size + 4
LINK_BYTES = 30


def span_contents(tree: Tree) -> list[bytes]:
    """Each row's fields, apart from its ids, times, status and links."""
    if tree.template:
        contents = list(_template_contents(tree.template))
        contents[0] += attributes((tree.attributes[0] or {}).items())
    else:
        contents = _row_contents(tree.ops, tree.attributes)
    for first, counters in tree.counters.items():
        columns = attribute_columns(counters)
        rows = slice(first, first + len(columns[0]))
        if len(columns) == 1:
            contents[rows] = map(add, contents[rows], columns[0])
        else:
            contents[rows] = map(b"".join, zip(contents[rows], *columns, strict=True))
    return contents


def encode_spans(
    trace: Trace, contents: list[bytes], links: Mapping[int, Link] | None = None
) -> list[bytes]:
    """Each row as an entry of `ScopeSpans.spans`. `links` takes the place of the launchers."""
    tree, first_id = trace.tree, trace.first_span_id
    if links is None:
        links = {row: trace.link_to(launcher) for row, launcher in tree.launchers.items()}
    contents = list(contents) if links else contents
    for row, link in links.items():
        contents[row] += _link_field(link)
    if state := state_field(trace):
        contents = list(map(add, contents, repeat(state)))

    ids = _TRACE_ID + trace.trace_id + _SPAN_ID
    starts = list(map(add, tree.starts_ns, repeat(trace.start_unix_ns)))
    ends = map(add, starts, tree.durations_ns)
    parents = map(add, tree.parents, repeat(first_id))
    # The arguments of `_CHILD.pack`, as columns.
    fields: tuple[Iterable[object], ...] = (
        *(repeat(ids), count(first_id), repeat(_PARENT_ID), parents),
        *(repeat(_START), starts, repeat(_END), ends),
    )
    frames = map(_child_frame, map(len, contents))
    spans = list(map(b"".join, zip(frames, map(_CHILD.pack, *fields), contents, strict=True)))
    root = _ROOT.pack(ids, first_id, _START, starts[0], _END, starts[0] + tree.durations_ns[0])
    spans[0] = framed(FIELD_2, root + root_fields(trace) + contents[0])
    return spans


def encode_request(resource: Pairs, spans: list[bytes]) -> bytes:
    """An `ExportTraceServiceRequest`. Several in a row parse as one."""
    described = framed(FIELD_1, attributes(resource_attributes(resource).items(), FIELD_1))
    # The spans come last in each message around them, so they are copied only once.
    size = sum(map(len, spans))
    head = described + FIELD_2 + varint(len(_SCOPE) + size) + _SCOPE
    return b"".join([FIELD_1, varint(len(head) + size), head, *spans])


def root_fields(trace: Trace) -> bytes:
    """Its parent, events, status and links."""
    fields = [_PARENT_ID + trace.parent.span.span_id] if trace.parent else []
    for event in trace.events:
        time, name = struct.pack("<BQ", _EVENT_TIME, trace.start_unix_ns), event.name.encode()
        described = attributes(event.attributes, _EVENT_ATTRIBUTE)
        fields.append(framed(_EVENT, time + framed(FIELD_2, name) + described))
    if trace.error:
        fields.append(framed(_STATUS, framed(FIELD_2, trace.error.encode()) + _CODE_ERROR))
    return b"".join([*fields, *map(_link_field, trace.links)])


def state_field(trace: Trace) -> bytes:
    """What every span in an application's trace inherits from it."""
    state = trace.parent and trace.parent.tracestate
    return framed(_TRACE_STATE, state.encode()) if state else b""


def _row_contents(ops: Sequence[Op], own: Sequence[Attributes | None]) -> list[bytes]:
    contents = list(map(_constant_fields, ops))
    for row in compress(count(), own):
        contents[row] += attributes((own[row] or {}).items())
    return contents


@once_per_template
def _template_contents(template: Template) -> list[bytes]:
    return _row_contents(template.ops, template.attributes)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _constant_fields(op: Op) -> bytes:
    name = framed(_NAME, span_name(op).encode())
    return name + _KIND_INTERNAL + attributes(constant_attributes(op))


@lru_cache(maxsize=4096)
def _child_frame(content_bytes: int) -> bytes:
    return FIELD_2 + varint(_CHILD.size + content_bytes)


def _link_field(link: Link) -> bytes:
    return framed(_LINK, _TRACE_ID + link.trace_id + _SPAN_ID + link.span_id)
