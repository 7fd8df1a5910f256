"""The only protobuf that is framed by hand.

A message is the concatenation of its fields. So what is constant about an op is encoded once, by
the protobuf library, and a span adds only its ids and times to that.
"""

import struct
from array import array
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import chain, compress, count, repeat
from operator import add

from opentelemetry.proto.common.v1.common_pb2 import (
    AnyValue,
    ArrayValue,
    InstrumentationScope,
    KeyValue,
)
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from nputrace._export.labels import constant_attributes, span_name
from nputrace._model.records import OP_CACHE_SIZE, Column, Link, Op, Pairs, Value
from nputrace._model.traces import Trace, Tree
from nputrace._version import __version__

# Field tags with their lengths, for trace_id, span_id and parent_span_id, then the two times.
_TRACE_ID, _SPAN_ID, _PARENT_ID, _START, _END = b"\x0a\x10", b"\x12\x08", b"\x22\x08", 0x39, 0x41
_ROOT = struct.Struct("<20sQBQBQ")
_CHILD = struct.Struct("<20sQ2sQBQBQ")
_FIELD_1, _FIELD_2, _ATTRIBUTE, _INT_VALUE = b"\x0a", b"\x12", b"\x4a", b"\x18"
#: What a span's ids, times and framing add to its contents, at most.
SPAN_OVERHEAD_BYTES = _CHILD.size + 4
LINK_BYTES = 30


def span_contents(tree: Tree) -> list[bytes]:
    """Each row's fields, apart from its ids, times, status and links."""
    contents = list(map(_constant_fields, tree.ops))
    for first, counters in tree.counters.items():
        doubles = {name: column for name, column in counters.items() if isinstance(column, array)}
        columns = [_double_fields(doubles)] if doubles else []
        for name, column in counters.items():
            if name not in doubles:
                columns.append(list(map(_attribute_field, repeat(name), column)))
        rows = slice(first, first + len(columns[0]))
        contents[rows] = map(b"".join, zip(contents[rows], *columns, strict=True))
    for row in compress(count(), tree.attributes):
        attributes = tree.attributes[row] or {}
        contents[row] += b"".join(map(_attribute_field, attributes, attributes.values()))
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
    ends = list(map(add, starts, tree.durations_ns))
    parents = map(add, tree.parents, repeat(first_id))
    # The arguments of `_CHILD.pack`, as columns.
    fields: tuple[Iterable[object], ...] = (
        *(repeat(ids), count(first_id), repeat(_PARENT_ID), parents),
        *(repeat(_START), starts, repeat(_END), ends),
    )
    frames = map(_child_frame, map(len, contents))
    spans = list(map(b"".join, zip(frames, map(_CHILD.pack, *fields), contents, strict=True)))
    root = _ROOT.pack(ids, first_id, _START, starts[0], _END, ends[0]) + root_fields(trace)
    spans[0] = _framed(_FIELD_2, root + contents[0])
    return spans


def encode_request(resource: Pairs, spans: list[bytes]) -> bytes:
    """An `ExportTraceServiceRequest`. Several in a row parse as one."""
    scope = InstrumentationScope(name="nputrace", version=__version__).SerializeToString()
    described = Resource(attributes=[_key_value(*pair) for pair in resource]).SerializeToString()
    # The spans come last in each message around them, so they are copied only once.
    size, head = sum(map(len, spans)), _framed(_FIELD_1, scope)
    head = _framed(_FIELD_1, described) + _FIELD_2 + _varint(len(head) + size) + head
    return b"".join([_FIELD_1, _varint(len(head) + size), head, *spans])


def _framed(tag: bytes, body: bytes) -> bytes:
    return tag + _varint(len(body)) + body


@lru_cache(maxsize=4096)
def _child_frame(content_bytes: int) -> bytes:
    return _FIELD_2 + _varint(_CHILD.size + content_bytes)


def _varint(number: int) -> bytes:
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _constant_fields(op: Op) -> bytes:
    attributes = [_key_value(*pair) for pair in constant_attributes(op)]
    span = Span(name=span_name(op), kind=Span.SPAN_KIND_INTERNAL, attributes=attributes)
    return span.SerializeToString()


def _double_fields(columns: Mapping[str, Column]) -> list[bytes]:
    befores, layout = _doubles_layout(tuple(columns))
    arguments = zip(map(repeat, befores), columns.values(), strict=True)
    return list(map(layout.pack, *chain.from_iterable(arguments)))


@lru_cache(maxsize=256)
def _doubles_layout(keys: tuple[str, ...]) -> tuple[list[bytes], struct.Struct]:
    befores = [_attribute_field(key, 0.5)[:-8] for key in keys]  # a double ends its field
    return befores, struct.Struct("<" + "".join(f"{len(before)}sd" for before in befores))


@lru_cache(maxsize=OP_CACHE_SIZE, typed=True)
def _attribute_field(key: str, value: Value | None) -> bytes:
    if type(value) is int and value >= 0:  # counts seldom repeat, so the cache does not help them
        pair = _framed(_FIELD_1, key.encode()) + _framed(_FIELD_2, _INT_VALUE + _varint(value))
        return _framed(_ATTRIBUTE, pair)
    return b"" if value is None else Span(attributes=[_key_value(key, value)]).SerializeToString()


def root_fields(trace: Trace) -> bytes:
    """Its parent, status, events and links."""
    span = Span(parent_span_id=trace.parent.span.span_id) if trace.parent else Span()
    if trace.error:
        span.status.CopyFrom(Status(code=Status.STATUS_CODE_ERROR, message=trace.error))
    for event in trace.events:
        span.events.add(
            time_unix_nano=trace.start_unix_ns,
            name=event.name,
            attributes=[_key_value(*pair) for pair in event.attributes],
        )
    return span.SerializeToString() + b"".join(map(_link_field, trace.links))


def state_field(trace: Trace) -> bytes:
    """What every span in an application's trace inherits from it."""
    return Span(trace_state=trace.parent.tracestate).SerializeToString() if trace.parent else b""


def _link_field(link: Link) -> bytes:
    return Span(links=[Span.Link(trace_id=link.trace_id, span_id=link.span_id)]).SerializeToString()


def _key_value(key: str, value: Value) -> KeyValue:
    return KeyValue(key=key, value=_any_value(value))


def _any_value(value: Value) -> AnyValue:
    match value:
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value + 0.0)  # the cache cannot tell -0.0 from 0.0
        case str():
            return AnyValue(string_value=value)
    return AnyValue(array_value=ArrayValue(values=[_any_value(item) for item in value]))
