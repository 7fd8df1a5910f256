"""Parse the profile CSV, in its two dialects.

In qnn-profile-viewer's, a row from NETRUN opens each call:

    Msg Timestamp, Message, Time, Unit of Measurement, Timing Source, Event Level, Event Identifier
    6001,EXECUTE,2100,US,NETRUN,ROOT,Graph 0: birdsong
    6001,EXECUTE,6000,CYCLES,BACKEND,SUB-EVENT,stem:OpId_17 (cycles)
    6001,EXECUTE,2000,US,BACKEND,ROOT,QNN (execute) time

In ONNX Runtime's, the row with the call's own message comes after the backend's rows, and only
that row's sub-events can follow it:

    0,NODE,6000,CYCLES,BACKEND,SUB-EVENT,stem:OpId_17 (cycles)
    0,EXECUTE,2000,US,BACKEND,ROOT,QNN (execute) time

The linting level adds `SUB-SUB-EVENT` rows after each op, which become its attributes.
The viewer's preamble, rates, and rows without a figure are ignored. The timestamp is no start time.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from nputrace._formats.common.console_log import reader_of
from nputrace._formats.common.repeated_rows import RepeatedRows
from nputrace._formats.qnn.calls import (
    EXECUTE,
    NETRUN,
    PREFIX,
    CallEvent,
    CallParser,
    RepeatedOps,
)
from nputrace._input.lines import Line
from nputrace._input.spreadsheets import plain_number
from nputrace._input.tables import find_header, fold_heading, split_row
from nputrace._input.values import cell_attributes, typed, whole_numbers
from nputrace._model.records import Record, Value

_COLUMNS = (
    *("msgtimestamp", "message", "time", "unitofmeasurement"),
    *("timingsource", "eventlevel", "eventidentifier"),
)
_CALLS = ("init", "finalize", EXECUTE, "de-init")
_ROW = re.compile(r'([;\t,|]) *"?(?:ROOT|SUB-EVENT)"? *\1')
_DETAIL_ROW = re.compile(r'([;\t,|]) *"?(?:SUB-){2,}EVENT"? *\1')
_DAMAGED_ROW = re.compile(r"OpId_|[;\t,|] *(?:BACKEND|NETRUN) *[;\t,|]")
_WHOLE_NUMBER = re.compile(r"\d{1,15}", re.ASCII)
_CUT = "the file ends in the middle of a row"
_OP_ROWS: RepeatedRows[CallEvent] = RepeatedRows("ROOT", (r"\d{1,15}", r"\d+"), ",")


class _EventRow(NamedTuple):
    timestamp: str
    message: str
    from_netrun: bool
    #: None if it has no figure that a span could use.
    event: CallEvent | None


class _CsvParser(CallParser):
    def feed(self, line: Line) -> Iterator[Record]:
        if found := _ROW.search(line.text):
            yield from self._on_row(line, found[1])
        elif self.call and line.whole and (found := _DETAIL_ROW.search(line.text)):
            (_, _, time, *_, label), _ = self._cells(line.text, found[1])
            self.call.add_detail(label, time)
        elif header := find_header(line, _COLUMNS):
            self.memory["headings"] = header.headings
        elif self.call and line.whole and _DAMAGED_ROW.search(line.text):
            self.warn_of_damage(line)
        elif self.call and not line.whole and line.text[0].isdigit():
            self.warn_of_cut(_CUT, line.number)

    def _on_row(self, line: Line, delimiter: str) -> Iterator[Record]:
        try:
            row = self._row(line.text, delimiter)
        except ValueError:
            return self.warn_of_damage(line)
        # The last cell of a last line may have been cut, unless it is plainly whole.
        if row.event and not (line.whole or line.text.rstrip('";,').endswith(") time")):
            return self.warn_of_cut(_CUT, line.number)
        yield from self._take(row, line.number)
        if row.event and row.event.is_sub_event and (call := self.call) and not call.looked_ahead:
            call.looked_ahead = True
            if found := _OP_ROWS.after(line, line.text, self._op_row, self._headings()):
                ops, (cycles, _) = found
                call.repeated = RepeatedOps(call.ops, ops, whole_numbers(",".join(cycles)))

    def _headings(self) -> tuple[str, ...]:
        """Return the file's column headings, or the standard ones if it has no header line."""
        return tuple(self.memory.get("headings", _COLUMNS))

    def _cells(self, text: str, delimiter: str) -> tuple[list[str], dict[str, Value]]:
        """Return a row's cells in the order of `_COLUMNS`, and its other cells as attributes."""
        columns, extra = _positions(headings := self._headings())
        row = split_row(text, delimiter, len(headings))
        others = cell_attributes(PREFIX, ((headings[n], row[n]) for n in extra)) if extra else {}
        return [row[n] for n in columns], others

    def _op_row(self, text: str) -> tuple[CallEvent, tuple[str, ...]]:
        row = self._row(text.strip(), ",")
        if not (row.event and row.event.is_sub_event and row.event.unit == "cycles"):
            raise ValueError(text)
        return row.event, (str(row.event.value), row.timestamp)

    def _row(self, text: str, delimiter: str) -> _EventRow:
        (timestamp, message, time, unit, origin, level, label), extra = self._cells(text, delimiter)
        event = None
        if number := _WHOLE_NUMBER.fullmatch(plain_number(time, delimiter)):
            inner = level == "SUB-EVENT"
            label = message if label == "NULL" else label
            event = CallEvent(label, int(number[0]), unit.lower(), inner, tuple(extra.items()))
        timed = unit.upper() in ("US", "CYCLES")
        if level not in ("ROOT", "SUB-EVENT") or not message or (timed and not event):
            raise ValueError(text)
        usable = unit.upper() != "INF/SEC"
        return _EventRow(timestamp, message.lower(), origin == "NETRUN", event if usable else None)

    def _take(self, row: _EventRow, line: int) -> Iterator[Record]:
        event, call = row.event, self.call
        if row.from_netrun and not (event and (event.is_sub_event or event.unit != "us")):
            yield from self.end(cut=bool(call and not call.phase))
            if event:
                call = self.begin(line)
                call.phase, call.caller = row.message, (NETRUN, event.value * 1000)
                call.name_graph(event.label)
                if isinstance(timestamp := typed(row.timestamp), int) and timestamp:
                    call.attributes[f"{PREFIX}.timestamp"] = timestamp
        elif event:
            # A row that repeats shows that a call has lost its end, as when a session is killed.
            repeats = bool(call and event.label in call.labels)
            if event.is_sub_event or (call and call.by_viewer and not (repeats and event.level)):
                self.add(event, line)
                return
            if call and (call.phase or repeats):
                yield from self.end(cut=not call.phase)
            yield from self._take_from_runtime(row.message, event, line)

    def _take_from_runtime(self, message: str, event: CallEvent, line: int) -> Iterator[Record]:
        call = self.call or self.begin(line)
        if message not in _CALLS or event.unit != "us":
            self.add(event, line)
            return
        call.phase, backend_came_first = message, bool(call.events)
        if event.level:
            self.add(event, line)
        else:
            call.caller = event.label, event.value * 1000
        if message == EXECUTE and backend_came_first:
            yield from self.end(cut=False)


@lru_cache(maxsize=8)
def _positions(headings: tuple[str, ...]) -> tuple[list[int], list[int]]:
    """Return the positions of the known columns, and those of any others."""
    folded = list(map(fold_heading, headings))
    extra_cells = [n for n, heading in enumerate(folded) if heading not in _COLUMNS and headings[n]]
    return list(map(folded.index, _COLUMNS)), extra_cells


read = reader_of(_CsvParser)
