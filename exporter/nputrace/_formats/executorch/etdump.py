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
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from flatbuffers.table import Table

from nputrace._formats.executorch import ETDUMP
from nputrace._input.limits import check_held
from nputrace._model.diagnostics import CaptureError, Code

SHORTER_RUN = "profile fewer inferences"
COPY_AGAIN = "copy it again as binary, as with `adb pull`, once the program has ended"

_PADDING = re.compile(rb"[\0\r\n]*+")
_RUNS, _EVENTS = 1, 3
_MOST_SLOTS = 8
_OFFSET, _INT, _TICKS = (struct.Struct(f"<{code}").unpack_from for code in "IiQ")
#: About the memory that an event takes, with its span.
_HELD_BYTES_PER_EVENT = 500
#: Offsets can lead to one table many times. This bounds the work by the size of the file.
_WORK_PER_BYTE, _WORK_PER_TABLE = 8, 64


class EtdumpEvent(NamedTuple):
    name: str
    #: Whether a delegate logged it, and so chose its name and its clock.
    is_delegated: bool
    has_metadata: bool
    chain: int
    instruction: int
    #: In ticks, whose unit the file does not say.
    start: int
    end: int


def split(data: bytes) -> Iterator[bytes]:
    """Yield each ETDump in a file, without its size prefix. Concatenated files hold several."""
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


def blocks(dump: bytes) -> Iterator[list[EtdumpEvent]]:
    """Yield the events of each block, in the order in which they ended."""
    try:
        decoder = _EtdumpDecoder(dump)
        for run in decoder.tables(_OFFSET(dump, 0)[0], _RUNS):
            yield list(decoder.events(run))
    # `flatbuffers` raises TypeError for an offset below zero.
    except (struct.error, TypeError, ValueError) as error:
        cause = "the ETDump is damaged: its tables do not fit in the file"
        raise CaptureError(Code.DAMAGED, cause, COPY_AGAIN) from error


class _EtdumpDecoder:
    def __init__(self, dump: bytes) -> None:
        self._dump = dump
        self._work_left = _WORK_PER_BYTE * len(dump)
        self._vtables: dict[int, list[int]] = {}
        self._text = cache(lambda name: name.decode(errors="replace"))

    def tables(self, table: int, slot: int) -> list[int]:
        """Return the positions of the tables in a vector."""
        if not (offset := self._offsets(table)[slot]):
            return []
        start, count = self._vector(table + offset)
        self._spend(count * _WORK_PER_TABLE)
        check_held(2 * len(self._dump) + count * _HELD_BYTES_PER_EVENT, SHORTER_RUN)
        offsets = struct.unpack_from(f"<{count}I", self._dump, start)
        return [start + 4 * number + offset for number, offset in enumerate(offsets)]

    def events(self, run: int) -> Iterator[EtdumpEvent]:
        dump = self._dump
        for event in self.tables(run, _EVENTS):
            if not (offset := self._offsets(event)[0]):
                continue
            at = event + offset + _OFFSET(dump, event + offset)[0]
            name, chain, instruction, number, delegated, metadata, start, end = self._offsets(at)
            if name or delegated:
                title = self._string(at + (name or delegated))
            else:
                title = str(_INT(dump, at + number)[0] if number else -1)
            yield EtdumpEvent(
                title,
                not name,
                bool(metadata and self._vector(at + metadata)[1]),
                _INT(dump, at + chain)[0] if chain else 0,
                _INT(dump, at + instruction)[0] if instruction else -1,
                _TICKS(dump, at + start)[0] if start else 0,
                _TICKS(dump, at + end)[0] if end else 0,
            )

    def _offsets(self, table: int) -> list[int]:
        """Return where each field lies in a table, or 0 if it is absent. Most share a vtable."""
        vtable = table - _INT(self._dump, table)[0]
        if vtable not in self._vtables:
            self._spend(_WORK_PER_TABLE)
            offset_of = Table(self._dump, table).Offset
            self._vtables[vtable] = [offset_of(4 + 2 * slot) for slot in range(_MOST_SLOTS)]
        return self._vtables[vtable]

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
