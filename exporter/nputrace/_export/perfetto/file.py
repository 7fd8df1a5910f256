"""Read and change a `.pftrace` that nputrace wrote. `encoder` describes its batches."""

import io
import mmap
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import BinaryIO

from nputrace._export.perfetto import packets
from nputrace._export.perfetto.encoder import REPLACES, TRACE, PerfettoEncoder
from nputrace._export.protobuf import message
from nputrace._export.trace_format import TraceFormat, Window, median_window
from nputrace._model.records import Link
from nputrace._model.traces import OWN_PFTRACE_MARK

HEAD = OWN_PFTRACE_MARK + packets.CLOCK_SNAPSHOT
_MAX_PACKET_BYTES = 1 << 28  # Perfetto's own limit


def _read_varint(file: BinaryIO | mmap.mmap) -> int:
    number = shift = 0
    while byte := file.read(1):
        number |= (byte[0] & 0x7F) << shift
        shift += 7
        if byte[0] < 0x80:
            return number
    raise EOFError


def _packets(file: BinaryIO | mmap.mmap) -> Iterator[bytes]:
    """Yield each whole packet with its framing. The file may end in the middle of one."""
    file.seek(0)
    with suppress(EOFError):
        while file.read(1) == b"\n":
            size = _read_varint(file)
            if size > _MAX_PACKET_BYTES or len(content := file.read(size)) < size:
                return
            yield message(1, content)


def _first_field(packet: bytes) -> tuple[int, bytes]:
    """Return the number and the content of a packet's first field, which is a message or bytes."""
    stream = io.BytesIO(packet[1:])
    with suppress(EOFError, OverflowError):
        _, tag, size = (_read_varint(stream) for _ in range(3))
        return tag >> 3, stream.read(size)
    return 0, b""


def _marked(packet: bytes, label: bytes) -> str | None:
    """Return the span id in a packet that is a marker with this label, or else None."""
    field, content = _first_field(packet)
    is_marker = field == packets.MARKER_FIELD and content.startswith(label)
    return content[len(label) :].hex() if is_marker else None


def _inflated(packet: bytes) -> bytes:
    field, content = _first_field(packet)
    with suppress(zlib.error):  # a damaged block is left as it is
        if field == packets.DEFLATED_FIELD:
            return zlib.decompress(content)
    return b""


def _names_any(block: bytes, traces: set[str]) -> bool:
    return any(packets.marker(TRACE + bytes.fromhex(name)) in block for name in traces)


def end_of_last_packet(content: mmap.mmap) -> int:
    return sum(map(len, _packets(content)))


def overlap(tail: bytes, body: bytes) -> int:
    ends = accumulate(map(len, _packets(io.BytesIO(body))))
    return max((end for end in ends if tail.endswith(body[:end])), default=0)


def replaced_by(body: bytes) -> set[str]:
    return {name for packet in _packets(io.BytesIO(body)) if (name := _marked(packet, REPLACES))}


def holds(file: BinaryIO, traces: set[str]) -> bool:
    return any(_names_any(_inflated(packet), traces) for packet in _packets(file))


def without(file: BinaryIO, traces: set[str]) -> Iterator[bytes]:
    """Yield the file without these traces.

    Track descriptors stay, since they come before a block's first marker.
    """
    edited = False
    for packet in _packets(file):
        if _names_any(block := _inflated(packet), traces):
            kept, trace, edited = [], None, True
            for inner in _packets(io.BytesIO(block)):
                if (trace := _marked(inner, TRACE) or trace) not in traces:
                    kept.append(inner)
            if kept:
                yield packets.deflated_packet(b"".join(kept))
        elif edited and _first_field(packet)[0] == packets.WINDOW_FIELD:
            edited = False  # the batch's median inference may be gone
        else:
            yield packet


def typical_window(file: BinaryIO) -> Window | None:
    windows = []
    for field, content in map(_first_field, _packets(file)):
        if field == packets.WINDOW_FIELD:
            stream = io.BytesIO(content)
            _, start_ns, _, end_ns = (_read_varint(stream) for _ in range(4))
            windows.append((start_ns, end_ns))
    return median_window(windows)


def window_of(file: BinaryIO, root: Link) -> Window | None:
    """Find the start and the end of one inference.

    A trace's end events are written before its begin events, and the first of each is its root's.
    """
    name, end_ns = root.span_id.hex(), None
    for block in map(_inflated, _packets(file)):
        if not _names_any(block, {name}):
            continue
        trace = None
        for packet in _packets(io.BytesIO(block)):
            trace, (field, event) = _marked(packet, TRACE) or trace, _first_field(packet)
            if trace == name and field == packets.EVENT_FIELD:
                time_ns = _read_varint(io.BytesIO(packet[1 - packets.STAMP_BYTES :]))
                if event[1] != packets.END:
                    return (time_ns, end_ns) if end_ns and event[1] == packets.BEGIN else None
                end_ns = end_ns or time_ns
    return None


FORMAT = TraceFormat(
    name="perfetto",
    suffix=".pftrace",
    media_type="application/octet-stream",
    encoding=PerfettoEncoder,
    mark=OWN_PFTRACE_MARK,
    beginning=HEAD.__add__,
    tail=packets.marker(b"end"),
    ending=packets.marker(b"lastBatch" + b"?" * 32).replace(b"?" * 32, b"%b"),
    end_of_last_event=end_of_last_packet,
    overlap=overlap,
    replaced_by=replaced_by,
    holds=holds,
    without=without,
    typical_window=typical_window,
    window_of=window_of,
)
