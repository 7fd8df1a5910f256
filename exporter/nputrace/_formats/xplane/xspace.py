"""Decode an XSpace, the protobuf message in an `.xplane.pb`.

    XSpace  1 planes, 2 errors, 3 warnings, 4 host names
    XPlane  2 name, 3 lines, 4 events' metadata, 5 stats' metadata, 6 stats
    XLine   1 id, 2 name, 3 start in nanoseconds, 4 events, 11 display name

These three are only framing, and are walked here, because `protobuf` would take up to thirty times
a file's size before its events could be counted. It decodes the small messages inside them.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from nputrace._input.limits import MAX_XPLANE_MESSAGE_BYTES, check_held
from nputrace._model.diagnostics import CaptureError, Code

SHORTER_RUN = "profile fewer steps, or set python_tracer_level to 0"
COPY_AGAIN = "copy it again as binary, once the profiler has stopped"

#: The fields that are read. A `*` marks one that repeats.
#: Names are bytes, because one that is not UTF-8 would make its whole message unreadable.
_MESSAGES = {
    "XEvent": "1 int64 metadata_id, 2 int64 offset_ps, 3 int64 duration_ps, 4 *bytes stats, "
    "5 int64 num_occurrences",
    "XStat": "1 int64 metadata_id, 2 double real, 3 uint64 unsigned, 4 int64 signed, "
    "5 bytes text, 7 uint64 reference",
    "XMetadata": "2 bytes name, 4 bytes display_name, 5 *bytes stats",
    "MapEntry": "1 int64 key, 2 bytes value",
}
_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5
#: About the memory that a field takes, with the span that it may become.
_HELD_BYTES_PER_FIELD = 450


def _declare() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="xplane.proto", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, kind, title in map(str.split, fields.split(",")):
            field = message.field.add(name=title, number=int(number))
            field.type = getattr(field, f"TYPE_{kind.lstrip('*').upper()}")
            field.label = field.LABEL_REPEATED if "*" in kind else field.LABEL_OPTIONAL
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {n: message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in _MESSAGES}


_CLASSES = _declare()
#: By field number, where the content of each field lies. Varints are under the negated number.
_Fields = dict[int, list[Any]]
StatValue = str | int | float


class XSpace:
    """Holds a file's planes. Any method raises ValueError or DecodeError if the file is damaged."""

    def __init__(self, data: bytes) -> None:
        self._data, self._held_bytes = data, len(data)
        fields = self.fields(slice(0, len(data)))
        self.planes = [XPlane(self, place) for place in fields[1]]
        self.faults = [self.text(place) for place in fields[2] + fields[3]]
        self.host_names = [self.text(place) for place in fields[4]]

    def fields(self, place: slice) -> _Fields:
        """Walk one message, and count its fields against the limit on memory."""
        data, position, end = self._data, place.start, place.stop
        found: _Fields = defaultdict(list)
        count = 0
        while position < end:
            tag, position = _varint(data, position)
            kind = tag & 7
            if kind in (_VARINT, _SIZED):
                value, position = _varint(data, position)
                if kind == _SIZED:
                    found[tag >> 3].append(slice(position, position := position + value))
                else:
                    found[-(tag >> 3)].append(value - (value >> 63 << 64))
            elif kind in (_FIXED_64, _FIXED_32):
                position += 8 if kind == _FIXED_64 else 4
            if kind not in (_VARINT, _FIXED_64, _SIZED, _FIXED_32) or tag < 8:
                raise ValueError("a field has an impossible tag")
            if (count := count + 1) == 1024:
                self.hold(count * _HELD_BYTES_PER_FIELD)
                count = 0
        self.hold(count * _HELD_BYTES_PER_FIELD)
        if position > end:
            if place.start:
                raise ValueError("a field is longer than its message")
            cause = f"the XPlane ends after {end:,} of at least {position:,} bytes"
            raise CaptureError(Code.CUT_SHORT, cause, COPY_AGAIN)
        return found

    def hold(self, size_bytes: int) -> None:
        self._held_bytes += size_bytes
        check_held(self._held_bytes, SHORTER_RUN)

    def content(self, place: slice) -> bytes:
        if place.stop - place.start > MAX_XPLANE_MESSAGE_BYTES:
            raise ValueError(f"one event or name is over {MAX_XPLANE_MESSAGE_BYTES >> 20} MiB")
        return self._data[place]

    def text(self, place: slice) -> str:
        return _text(self.content(place))


class XLine(NamedTuple):
    id: int
    name: str
    start_ns: int
    events: list[slice]


class XPlane:
    """Holds the lines of one device or of the host. Ids mean something only within a plane."""

    def __init__(self, space: XSpace, place: slice) -> None:
        self.space, self._fields = space, space.fields(place)
        self.name = "".join(map(space.text, self._fields[2][-1:]))
        self.device = self.name.partition(":")[2] if self.name.startswith("/device:") else None
        self.lines = [self._line(space.fields(line)) for line in self._fields[3]]

    def _line(self, fields: _Fields) -> XLine:
        name = "".join(map(self.space.text, (fields[11] or fields[2])[-1:]))
        return XLine(sum(fields[-1][-1:]), name, sum(fields[-3][-1:]), fields[4])

    def stats(self) -> dict[str, StatValue]:
        found = (self.stat(self.space.content(place)) for place in self._fields[6])
        return {name: value for name, value in found if value is not None}

    def events(self, line: XLine) -> Iterator[Any]:
        """Yield the line's XEvent messages."""
        return map(_CLASSES["XEvent"].FromString, map(self.space.content, line.events))

    def kind(self, metadata_id: int) -> tuple[str, str, list[bytes]]:
        """Return the name, the display name and the stats that events with this id share."""
        if metadata_id not in self._event_metadata:
            raise ValueError("an event has no name")
        metadata = _CLASSES["XMetadata"].FromString(self._event_metadata[metadata_id])
        return _text(metadata.name), _text(metadata.display_name), metadata.stats

    def stat(self, encoded: bytes) -> tuple[str, StatValue | None]:
        """Return a stat's name and value. The value is None for bytes, such as a program."""
        stat = _CLASSES["XStat"].FromString(encoded)
        value = None
        for field, content in stat.ListFields():
            if field.name == "reference":
                value = self._stat_names.get(content)
            elif field.name != "metadata_id":
                value = _text(content) if field.name == "text" else content
        return self._stat_names.get(stat.metadata_id, ""), value

    @cached_property
    def _event_metadata(self) -> dict[int, bytes]:
        return self._map(4)

    @cached_property
    def _stat_names(self) -> dict[int, str]:
        decode = _CLASSES["XMetadata"].FromString
        return {key: _text(decode(value).name) for key, value in self._map(5).items()}

    def _map(self, number: int) -> dict[int, bytes]:
        places = self._fields[number]
        self.space.hold(2 * sum(place.stop - place.start for place in places))
        entries = map(_CLASSES["MapEntry"].FromString, map(self.space.content, places))
        return {entry.key: entry.value for entry in entries}


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """Return a number and the position after it, which is past the end if the data is cut."""
    value = shift = 0
    for byte in data[position : position + 10]:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return value, position + shift // 7
    if shift == 70:
        raise ValueError("a number has no end")
    return value, len(data) + 1


def _text(content: bytes) -> str:
    return content.decode(errors="replace")
