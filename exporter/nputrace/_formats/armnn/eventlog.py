"""Parse the text event log, which has a row for each event, in the order of their starts.

    Event Sequence - Name | Duration (ms) | Start (ms) | Stop (ms) | Device
                  EnqueueWorkload    500.000000   9000.000000   9500.000000   Unknown
    RefActivationWorkload_Execute    100.000000   9010.000000   9110.000000    CpuRef
    Event Stats - Name | Avg (ms) | Min (ms) | Max (ms) | Total (ms) | Count

`Event Stats` and the tables for each inference are ignored, since they repeat these rows.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from nputrace._formats.armnn.events import WRAP_NS, TimedEvent, TopEvent, correct, wraps
from nputrace._formats.common.console_log import CAPTURE_AGAIN
from nputrace._input.limits import MAX_SPAN_DEPTH, check_held
from nputrace._input.lines import Line
from nputrace._input.values import to_ns
from nputrace._model.diagnostics import Code, Diagnostics

# Columns are 20 wide with nothing between them, so they touch after 11 days of uptime.
_TIME = r"(-?\d{1,16}\.\d{6})"
_ROW = re.compile(rf"(?:^|\s){_TIME}\s*{_TIME}\s*{_TIME}\s*(\S+)$", re.ASCII)
_PART_OF_A_ROW = re.compile(r"\s\d+\.\d{6}\s+\d+\.\d{6}", re.ASCII)
_STAGES = {"EnqueueWorkload": "inference", "Optimizer": "optimize", "LoadedNetwork": "load"}
_ROUNDING_NS = 2


class _LogRow(NamedTuple):
    line: int
    name: str
    duration: str
    start: str
    backend: str


class EventLogParser:
    """Parses the event log of one process or thread, a line at a time.

    A top-level event, such as an inference, is yielded with its children when the next one begins.
    """

    def __init__(self, diagnostics: Diagnostics, may_be_pasted: bool) -> None:
        self._diagnostics = diagnostics
        self._may_be_pasted, self._is_pasted = may_be_pasted, False
        #: The first line of the table that is open, if one is.
        self._header: Line | None = None
        self._last_line = 0
        self._in_excerpt = False
        self._rows: list[_LogRow] = []
        self._inferences = 0
        self._seen: Counter[str] = Counter()
        self._unit = "us"
        self._previous_start_ns: int | None = None
        self._wrapped = False

    @property
    def is_idle(self) -> bool:
        """Whether the parser is outside any table and remembers nothing, so it can be discarded."""
        return not (self._header or self._in_excerpt or self._wrapped or self._unit != "us")

    def feed(self, line: Line) -> Iterator[TopEvent]:
        start = line.text[:20].lower()
        if start.startswith(("> begin inference", "> end inference")):
            self._in_excerpt = "begin" in start  # these tables repeat parts of the first
        elif start.startswith("event sequence - "):
            if not self._in_excerpt:
                yield from self.finish()
                self._header, self._last_line = line, line.number
                self._inferences, self._seen, self._previous_start_ns = 0, Counter(), None
            self._in_excerpt = False
        elif not self._header:
            begins_inference = line.text.startswith("EnqueueWorkload") and _ROW.search(line.text)
            if self._may_be_pasted and begins_inference:
                self._header, self._is_pasted = line, True
                yield from self.feed(line)
        elif start.startswith("event stats - "):
            yield from self._runs(unfinished=False)
            if not self._inferences:
                cause, remedy = "the log holds no inference", "print it after the network has run"
                self._diagnostics.warn(Code.NO_INFERENCE, cause, remedy, self._header.number)
            self._header = None
        elif not line.whole:
            self._last_line = line.number
        elif match := _ROW.search(line.under(self._header)):
            row = _LogRow(line.number, match.string[: match.start()].strip(), *match.group(1, 2, 4))
            if row.name in _STAGES:
                yield from self._runs(unfinished=False)
            self._rows.append(row)
            check_held(len(self._rows) * 400, "profile a smaller network", line.number)
            self._last_line = line.number
        elif _PART_OF_A_ROW.search(line.text):
            cause = "this row does not fit the table's columns, and was left out"
            self._diagnostics.warn(Code.DAMAGED, cause, "capture the log again", line.number)

    def finish(self) -> Iterator[TopEvent]:
        unfinished = bool(self._header) and not self._is_pasted
        if unfinished:
            cause = "the event table stops before its end"
            self._diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, self._last_line)
        yield from self._runs(unfinished)
        self._header, self._is_pasted = None, False

    def _runs(self, unfinished: bool) -> Iterator[TopEvent]:
        rows, self._rows = self._rows, []
        # The headings always say ms, but from 18.11 the values are microseconds. The clock
        # counts nanoseconds, so only milliseconds can fill all six decimals.
        if any(not row.duration.endswith("000") for row in rows):
            self._unit = "ms"
        runs: list[TopEvent] = []
        enclosing: list[tuple[int, TimedEvent]] = []
        turns = 0
        for row in rows:
            try:
                start_ns, duration_ns = (
                    to_ns(row.start, self._unit),
                    to_ns(row.duration, self._unit),
                )
            except ValueError as error:
                self._diagnostics.warn(Code.DAMAGED, str(error), "capture the log again", row.line)
                continue
            turns += wraps(self._previous_start_ns, start_ns)
            self._previous_start_ns = start_ns
            self._wrapped |= turns > 0 or start_ns < 0
            event = TimedEvent(row.name, duration_ns, start_ns + turns * WRAP_NS)
            event.backend = None if row.backend == "Unknown" else row.backend
            if -WRAP_NS < duration_ns < 0:
                duration_ns += WRAP_NS
                correct(event, duration_ns)
                self._wrapped = True
            end_ns = start_ns + turns * WRAP_NS + duration_ns
            while enclosing and not _within(end_ns - duration_ns, end_ns, enclosing[-1][0]):
                enclosing.pop()
            if enclosing:
                enclosing[-1][1].children.append(event)
            else:
                runs.append(self._run(event, row, start_ns))
            if len(enclosing) < MAX_SPAN_DEPTH:
                enclosing.append((end_ns, event))
        for run in runs:
            run.wrapped, run.unfinished = self._wrapped, unfinished and run is runs[-1]
            yield run

    def _run(self, event: TimedEvent, row: _LogRow, printed_start_ns: int) -> TopEvent:
        event.name = _STAGES.get(row.name, row.name)
        is_inference = row.name == "EnqueueWorkload"
        self._inferences += is_inference
        self._seen[row.start] += 1
        key = f"{printed_start_ns}.{self._seen[row.start]}"
        return TopEvent(event, is_inference, key, row.line)


def _within(start_ns: int, end_ns: int, outer_end_ns: int) -> bool:
    return start_ns < outer_end_ns and end_ns <= outer_end_ns + _ROUNDING_NS
