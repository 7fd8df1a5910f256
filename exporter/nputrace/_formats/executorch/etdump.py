"""Decode the timed events of an ETDump, which is a FlatBuffer of four tables.

    ETDump        1 vector of RunData
    RunData       3 vector of Event
    Event         0 ProfileEvent
    ProfileEvent  0 name, 1 chain, 2 instruction, 3 delegate's id, 4 delegate's name, 5 metadata,
                  6 start, 7 end

Allocations and debug events are ignored, since they have no times.
"""

import re
import struct
from collections.abc import Callable, Iterator
from functools import cache
from operator import itemgetter
from typing import NamedTuple

from flatbuffers.table import Table

from nputrace._formats.executorch import ETDUMP
from nputrace._input.limits import check_held
from nputrace._model.diagnostics import CaptureError, Code

SHORTER_RUN = "profile fewer inferences"
COPY_AGAIN = "copy it again as binary, as with `adb pull`, once the program has ended"

_PADDING = re.compile(rb"[\0\r\n]*+")
_RUNS, _EVENTS = 1, 3
_NAME, _DELEGATE_NAME, _METADATA = 0, 4, 5
#: The slot, the type and the default of the chain, the instruction, the id, the start and the end.
_NUMBERS = ((1, "i", 0), (2, "i", -1), (3, "i", -1), (6, "Q", 0), (7, "Q", 0))
_OFFSET = struct.Struct("<I").unpack_from
_DISTANCE_TO_VTABLE = struct.Struct("<i").unpack_from
#: About the memory that an event takes, with its span.
_HELD_BYTES_PER_EVENT = 500
#: Offsets can lead to one table many times. This bounds the work by the size of the file.
_WORK_PER_BYTE, _WORK_PER_TABLE = 8, 64


class ProfileEvent(NamedTuple):
    name: str
    #: Whether a delegate logged it, and so chose its name and its clock.
    is_delegated: bool
    has_metadata: bool
    chain: int
    instruction: int
    #: In ticks, whose unit the file does not say.
    start: int
    end: int


class _EventLayout(NamedTuple):
    """Says where the fields lie in all the tables that share a vtable."""

    numbers: Callable[[int], tuple[int, ...]]
    name_offset: int
    is_delegated: bool
    metadata_offset: int


def split(data: bytes) -> Iterator[bytes]:
    """Yield each ETDump without its size. Files that were joined hold several."""
    position = 0
    while header := ETDUMP.match(data, position):
        if header["version"] != b"00":
            cause = f"this ETDump is of version {header['version'].decode()}, and only 00 is known"
            raise CaptureError(Code.UNSUPPORTED, cause, "look for a newer nputrace")
        if header["size"] is None:
            yield data[position:]
            return
        end = position + 4 + int.from_bytes(header["size"], "little")
        if end > len(data):
            cause = f"the ETDump ends after {len(data):,} of its {end:,} bytes"
            raise CaptureError(Code.CUT_SHORT, cause, COPY_AGAIN)
        # A copy that changed the line ends has moved every offset, and made the file longer.
        if not (ETDUMP.match(data, end) or _PADDING.fullmatch(data, end)):
            cause = f"the ETDump should end after {end:,} bytes, but the file has {len(data):,}"
            raise CaptureError(Code.DAMAGED, cause, COPY_AGAIN)
        yield data[position + 4 : end]
        position = end


def blocks(dump: bytes) -> Iterator[list[ProfileEvent]]:
    """Yield the events of each block, in the order in which they ended."""
    try:
        decoder = _Decoder(dump)
        for run in decoder.tables(_OFFSET(dump, 0)[0], _RUNS):
            yield decoder.events(run)
    # `flatbuffers` raises TypeError for an offset below zero.
    except (struct.error, TypeError, ValueError) as error:
        cause = "the ETDump is damaged: its tables do not fit in the file"
        raise CaptureError(Code.DAMAGED, cause, COPY_AGAIN) from error


class _Decoder:
    """Works out each vtable's layout once, since a library call for each field is slow."""

    def __init__(self, dump: bytes) -> None:
        self._dump = dump
        self._work_left = _WORK_PER_BYTE * len(dump)
        self._layouts: dict[int, _EventLayout] = {}
        self._profile_offsets: dict[int, int] = {}
        self._text = cache(lambda name: name.decode(errors="replace"))

    def tables(self, table: int, slot: int) -> list[int]:
        """Return the positions of the tables in a vector."""
        if not (offset := self._offset(table, slot)):
            return []
        start, count = self._vector(table + offset)
        self._spend(count * _WORK_PER_TABLE)
        check_held(2 * len(self._dump) + count * _HELD_BYTES_PER_EVENT, SHORTER_RUN)
        offsets = struct.unpack_from(f"<{count}I", self._dump, start)
        return [start + 4 * number + offset for number, offset in enumerate(offsets)]

    def events(self, run: int) -> list[ProfileEvent]:
        dump, events = self._dump, []
        for event in self.tables(run, _EVENTS):
            vtable = event - _DISTANCE_TO_VTABLE(dump, event)[0]
            if (offset := self._profile_offsets.get(vtable)) is None:
                offset = self._profile_offsets[vtable] = self._offset(event, 0)
            if not offset:
                continue
            table = event + offset + _OFFSET(dump, event + offset)[0]
            vtable = table - _DISTANCE_TO_VTABLE(dump, table)[0]
            if not (layout := self._layouts.get(vtable)):
                layout = self._layouts[vtable] = self._layout(table)
            numbers, name_offset, is_delegated, metadata_offset = layout
            chain, instruction, number, start, end = numbers(table)
            name = self._string(table + name_offset) if name_offset else str(number)
            has_metadata = bool(metadata_offset and self._vector(table + metadata_offset)[1])
            events.append(
                ProfileEvent(name, is_delegated, has_metadata, chain, instruction, start, end)
            )
        return events

    def _offset(self, table: int, slot: int) -> int:
        """Return where a field lies in its table, or 0 if it is absent."""
        return int(Table(self._dump, table).Offset(4 + 2 * slot))

    def _layout(self, table: int) -> _EventLayout:
        self._spend(_WORK_PER_TABLE)
        offsets = [self._offset(table, slot) for slot, _, _ in _NUMBERS]
        present = sorted((offset, number) for number, offset in enumerate(offsets) if offset)
        fields, places = "<", list(range(len(_NUMBERS)))
        for count, (offset, number) in enumerate(present):
            fields += f"{offset - struct.calcsize(fields)}x{_NUMBERS[number][1]}"
            places[number] = len(_NUMBERS) + count
        dump, unpack, pick = self._dump, struct.Struct(fields).unpack_from, itemgetter(*places)
        defaults = tuple(default for _, _, default in _NUMBERS)
        own_name = self._offset(table, _NAME)
        return _EventLayout(
            numbers=lambda position: pick(defaults + unpack(dump, position)),
            name_offset=own_name or self._offset(table, _DELEGATE_NAME),
            is_delegated=not own_name,
            metadata_offset=self._offset(table, _METADATA),
        )

    def _vector(self, field: int) -> tuple[int, int]:
        """Return the start and the length of the vector or the string that a field leads to."""
        position = field + _OFFSET(self._dump, field)[0]
        return position + 4, _OFFSET(self._dump, position)[0]

    def _string(self, field: int) -> str:
        start, length = self._vector(field)
        end = start + length
        if self._dump[end : end + 1] != b"\0":
            raise ValueError("a string has no end")
        self._spend(length)
        return str(self._text(self._dump[start:end]))

    def _spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise ValueError("tables overlap")
