"""A `.pftrace` file: `HEAD`, then batches. Any number of batches make a whole trace.

A batch is a few packets that each hold others, deflated, and then the time range of its median
inference, which is where a viewer should start.
"""

from typing import BinaryIO

from nputrace._export.compression import deflated
from nputrace._export.perfetto import packets

SUFFIX = ".pftrace"

_PRODUCER = packets.packet(packets.message(60, packets.integer(1, 1), packets.text(2, "nputrace")))
HEAD = _PRODUCER + packets.CLOCK_SNAPSHOT


def deflated_packet(content: bytes) -> bytes:
    return packets.packet(packets.message(50, deflated(content)))


def window_packet(start_unix_ns: int, end_unix_ns: int) -> bytes:
    """A UiState. Perfetto's UI does not act on it, so our viewer page does."""
    return packets.packet(
        packets.message(78, packets.integer(1, start_unix_ns), packets.integer(2, end_unix_ns))
    )


_WINDOW = window_packet(2**60, 2**60)  # every Unix time since 1973 is as long


def typical_window(file: BinaryIO) -> tuple[int, int] | None:
    """The start and end of a typical inference, in Unix nanoseconds, if the trace has any."""
    windows = []
    file.seek(0)
    while file.read(1) and (size := _read_varint(file)):
        end = file.tell() + size
        if size == len(_WINDOW) - 2 and file.read(4) == _WINDOW[2:6]:
            start_ns, _, end_ns = _read_varint(file), file.read(1), _read_varint(file)
            windows.append((start_ns, end_ns))
        file.seek(end)
    return median_window(windows)


def median_window(windows: list[tuple[int, int]]) -> tuple[int, int] | None:
    """Of two in the middle, the shorter, since a first inference is often slow."""
    windows = sorted(windows, key=lambda window: window[1] - window[0])
    return windows[(len(windows) - 1) // 2] if windows else None


def _read_varint(file: BinaryIO) -> int:
    number = shift = 0
    while byte := file.read(1):
        number |= (byte[0] & 0x7F) << shift
        shift += 7
        if byte[0] < 0x80:
            break
    return number
