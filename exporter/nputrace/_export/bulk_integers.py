"""Arithmetic on a whole column of 64-bit numbers at once, for the protobuf encoders.

Hundreds of numbers are packed into one big integer, each in a lane of fixed width. One addition,
shift or mask on that then acts on all of them, with no loop in Python. Lanes are little-endian, as
protobuf is. Every user has a test against the plain way.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import repeat
from struct import Struct

_MAX_LANES = 1024
_SEVEN_BITS, _EIGHTH_BIT = (int.from_bytes(byte * 9) for byte in (b"\x7f", b"\x80"))


class Lanes:
    def __init__(self, count: int, width_bytes: int) -> None:
        self.count, self._bytes = count, count * width_bytes
        padding = "x" * (width_bytes - 8)
        self._numbers = Struct("<" + f"q{padding}" * count if padding else f"<{count}q")
        #: Times a number, this has that number in every lane.
        self.ones = int.from_bytes((1).to_bytes(width_bytes, "little") * count, "little")

    def pack(self, numbers: Sequence[int]) -> int:
        """A negative number borrows from the next lane, until an addition makes it positive."""
        unsigned = int.from_bytes(self._numbers.pack(*numbers), "little")
        return unsigned - 2 * signs if (signs := unsigned & self._signs) else unsigned

    def to_bytes(self, packed: int) -> bytes:
        return packed.to_bytes(self._bytes, "little")

    def split(self, content: bytes | memoryview) -> tuple[bytes, ...]:
        """Into one equal piece for each lane."""
        return _pieces(self.count, len(content) // self.count).unpack(content)

    def spread(self, packed: int) -> int:
        """Give each group of seven bits its own byte, as a varint does. It takes nine bytes."""
        for mask, factor in self._spreading_steps:
            packed += (packed & mask) * factor
        return packed

    @cached_property
    def positions(self) -> int:
        return self.pack(range(self.count))

    @cached_property
    def _signs(self) -> int:
        return self.ones << 63

    @cached_property
    def _spreading_steps(self) -> list[tuple[int, int]]:
        """Group n must move up by n bits: by 8, 4, 2 and 1 in turn."""

        def moved_by(shift: int) -> int:
            return sum(0x7F << (8 * n - n % (2 * shift)) for n in range(9) if n & shift)

        return [(self.ones * moved_by(shift), 2**shift - 1) for shift in (8, 4, 2, 1)]

    @cached_property
    def varint_masks(self) -> tuple[int, int]:
        return self.ones * _SEVEN_BITS, self.ones * _EIGHTH_BIT


_lanes = lru_cache(maxsize=32)(Lanes)


@lru_cache(maxsize=32)
def _pieces(count: int, size: int) -> Struct:
    return Struct(f"{size}s" * count)


def in_lanes(rows: range, width_bytes: int) -> Iterator[tuple[slice, Lanes]]:
    """Runs of these rows, each with lanes for it."""
    for first in rows[::_MAX_LANES]:
        end = min(first + _MAX_LANES, rows.stop)
        yield slice(first, end), _lanes(end - first, width_bytes)


def varints(numbers: Sequence[int]) -> list[bytes]:
    """Of numbers from 0 to 2**63 - 1. That of zero is left empty."""
    found: list[bytes] = []
    for rows, lanes in in_lanes(range(len(numbers)), 16):
        groups = lanes.spread(lanes.pack(numbers[rows]))
        seven_bits, eighth_bit = lanes.varint_masks
        # The eighth bit is set in a byte below any that is not zero.
        continued = (groups + seven_bits & eighth_bit) >> 8 & eighth_bit
        for shift in (8, 16, 32):
            continued |= continued >> shift & eighth_bit
        found += map(bytes.rstrip, lanes.split(lanes.to_bytes(groups | continued)), repeat(b"\0"))
    return found
