"""Build Perfetto's `TracePacket`s by hand. The tests parse them with Perfetto's own definitions.

A file is a sequence of packets. Ours carry no interned or incremental state, so each stands alone
and an op's bytes can be cached. Deflate removes the repetition.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from nputrace._export.protobuf import (
    double,
    fixed64,
    header,
    integer,
    message,
    text,
    varint,
    varint_pairs,
)
from nputrace._model.compression import deflated
from nputrace._model.records import OP_CACHE_SIZE, Value

BEGIN, END, INSTANT, _COUNTER = 1, 2, 3, 4  # TrackEvent.Type
EVENT_FIELD, MARKER_FIELD, DEFLATED_FIELD, WINDOW_FIELD = 11, 36, 50, 78  # of TracePacket
_REALTIME = 1  # BuiltinClock
_EXPLICIT_ORDER = 3
#: CounterDescriptor.Unit. Any other unit goes by its name.
_BUILTIN_UNITS = {"ns": 1, "bytes": 3}
_SEQUENCE = integer(10, 0x3E80)  # two bytes long, which fills a stamp
_CLOCK = integer(58, _REALTIME)


def packet(field: int, content: bytes) -> bytes:
    """Encode a packet that has only this field."""
    return message(1, message(field, content))


#: Makes Unix time the trace's clock. Without it, Perfetto needs a conversion to time since boot.
CLOCK_SNAPSHOT = packet(6, message(1, integer(1, _REALTIME) + integer(2, 0)) + integer(2, 1))


def marker(content: bytes) -> bytes:
    """Encode a synchronisation marker, a packet that Perfetto skips.

    nputrace uses its content to label the packets that follow.
    """
    return packet(MARKER_FIELD, content)


def deflated_packet(content: bytes) -> bytes:
    return packet(DEFLATED_FIELD, deflated(content))


def window(start_unix_ns: int, end_unix_ns: int) -> bytes:
    """Encode a time range as a UiState.

    Perfetto's UI ignores it, but our viewer page zooms to it.
    """
    return packet(WINDOW_FIELD, integer(1, start_unix_ns) + integer(2, end_unix_ns))


def track(uuid: int, name: str, parent: int | None, rank: int, unit: str | None = None) -> bytes:
    """Encode a TrackDescriptor, for a counter if it has a unit.

    Siblings of one name are drawn as one.
    """
    fields = [integer(1, uuid), text(2, name), integer(12, rank)]
    if parent:
        fields.append(integer(5, parent))
    if unit is None:
        fields.append(integer(11, _EXPLICIT_ORDER))
    else:
        unit_field = integer(3, _BUILTIN_UNITS[unit]) if unit in _BUILTIN_UNITS else text(6, unit)
        fields.append(message(8, unit_field + text(7, unit)))  # siblings share an axis by unit
    return message(1, message(60, b"".join(fields)) + _SEQUENCE)


# An event's packet is `event_head(...)`, then the TrackEvent's other fields, then a stamp.

STAMP_BYTES = 16
_TIMESTAMP_TAG = varint(8 << 3)


@lru_cache(maxsize=16_384)
def event_head(kind: int, track_uuid: int, fields_bytes: int = 0) -> bytes:
    event = integer(9, kind) + integer(11, track_uuid)
    head = header(EVENT_FIELD, len(event) + fields_bytes) + event
    return header(1, len(head) + fields_bytes + STAMP_BYTES) + head


def sample_head(track_uuid: int) -> bytes:
    """Encode a counter sample's packet up to its value.

    The caller appends the value as a double, and then the bytes from `stamps`.
    """
    field = double(44, 0)
    return event_head(_COUNTER, track_uuid, len(field)) + field[:-8]


def slice_name(name: str, category: str) -> bytes:
    return text(23, name) + text(22, category)


def flow(flow_id: int) -> bytes:
    return fixed64(47, flow_id)


@lru_cache(maxsize=OP_CACHE_SIZE, typed=True)
def argument(name: str, value: Value | None) -> bytes:
    """Encode a DebugAnnotation, or nothing for None."""
    return b"" if value is None else nested_argument(name, value)


def nested_argument(name: str, value: Any) -> bytes:
    """Encode a DebugAnnotation whose value may hold lists and mappings."""
    return message(4, text(10, name) + _value(value))


def _value(value: Any) -> bytes:
    match value:
        case bool():
            return integer(2, value)
        case int():
            return integer(4, value)
        case float():
            return double(5, value)
        case str():
            return text(6, value)
        case Mapping():
            return b"".join(message(11, text(10, key) + _value(v)) for key, v in value.items())
    return b"".join(message(12, _value(item)) for item in value)


def stamps(times_unix_ns: Iterable[int]) -> list[bytes]:
    """Encode the timestamp, clock and sequence fields that end an event's packet, for each time.

    A timestamp is a varint of nine bytes. Its five high bytes are the same for a quarter of a
    second, so they come from a cache.
    """
    pairs, join = varint_pairs(), b"".join
    return [
        join((_TIMESTAMP_TAG, pairs[ns & 0x3FFF], pairs[ns >> 14 & 0x3FFF], _stamp_end(ns >> 28)))
        for ns in times_unix_ns
    ]


@lru_cache(maxsize=256)
def _stamp_end(bits: int) -> bytes:
    pairs = varint_pairs()
    last_five = pairs[bits & 0x3FFF] + pairs[bits >> 14 & 0x3FFF] + varint(bits >> 28)
    return last_five + _CLOCK + _SEQUENCE
