"""From tables to reports. A report has no end marker: it ends where the next one begins."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from nputrace._formats.neuron.steps import Role, role_of
from nputrace._formats.neuron.tables import Row, Table, TableParser
from nputrace._input.lines import Line, Writer
from nputrace._model.diagnostics import Code, Diagnostics

# A report is printed in one go. Closing those of silent writers bounds the memory of a long log.
_SILENT_LINES = 50_000

CAPTURE_AGAIN = "was the log cut off? Capture it again, on Android after `logcat -G 16M`"


@dataclass(slots=True)
class Report:
    pid: int | None
    tables: list[Table] = field(default_factory=list)
    closed: bool = False

    @property
    def first_line(self) -> int:
        return self.tables[0].first_line

    @property
    def last_line(self) -> int:
        return self.tables[-1].last_line

    def summaries(self) -> Iterator[tuple[Table, Row]]:
        return ((table, row) for table in self.tables if table.is_summary for row in table.rows)

    def histories(self) -> Iterator[tuple[Table, Row]]:
        return ((table, row) for table in self.tables if not table.is_summary for row in table.rows)

    def inference_count(self) -> int | None:
        """How many inferences ran, listed or not."""
        for table, row in self.summaries():
            if role_of(table, row) is Role.INFERENCE:
                return row.calls
        return next((t.inferences for t in self.tables if t.inferences is not None), None)

    def continues_with(self, table: Table) -> bool:
        if table.opens_report:
            return False
        if table.is_setup:  # "Preprocess DLA" comes twice
            return all(earlier.is_setup for earlier in self.tables)
        name = (table.title.lower(), table.is_summary)
        if any(name == (earlier.title.lower(), earlier.is_summary) for earlier in self.tables):
            return False
        count = self.inference_count()
        if table.is_summary and None not in (count, table.inferences) and count != table.inferences:
            return False
        # The two per-op layouts belong to different hardware, and so to different runs.
        return len({t.op_core is None for t in (*self.tables, table) if _lists_ops(t)}) < 2


def _lists_ops(table: Table) -> bool:
    return table.is_summary and any("location#" in row.description.lower() for row in table.rows)


class _Stream:
    """The report that one writer is printing."""

    def __init__(self, writer: Writer | None) -> None:
        self.parser = TableParser()
        self.last_seen = 0
        self._report = Report(writer.pid if writer else None)

    @property
    def open_line(self) -> int | None:
        """Where what it has not finished begins."""
        return self._report.first_line if self._report.tables else self.parser.open_line

    def add(self, table: Table | None, last: bool = False) -> Iterator[Report]:
        # Other programs print titles like these. A lone one counts only as a report's cut end.
        if table is None or not (table.blocks or (last and self._report.tables)):
            return
        if table.blocks and self._report.tables and not self._report.continues_with(table):
            finished, self._report = self._report, Report(self._report.pid)
            finished.closed = True
            yield finished
        self._report.tables.append(table)

    def finish(self, diagnostics: Diagnostics, closed: bool) -> Iterator[Report]:
        table = self.parser.finish()
        yield from self.add(table, last=table is not None and _has_known_title(table))
        if self._report.tables:
            self._report.closed = closed
            yield self._report
        elif table and _has_known_title(table) and table.first_line >= self.last_seen - 2:
            cause = "the report ends before its first table"
            diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, table.last_line)
        if line := self.parser.untitled_line:
            cause = "this table has lost its title, so its rows were left out"
            diagnostics.warn(Code.DAMAGED, cause, "capture the log from the report's start", line)


def _has_known_title(table: Table) -> bool:
    named_level = "(level " in table.title.lower()
    return named_level or table.is_setup or table.is_multicore or table.op_core is not None


def reports(
    lines: Iterable[Line], diagnostics: Diagnostics, mark: Callable[[int], None]
) -> Iterator[Report]:
    """`mark` is told of lines before which every report has been given, and after which none."""
    streams: dict[Writer | None, _Stream] = {}
    next_sweep, given_to = _SILENT_LINES, 0
    for line in lines:
        if (stream := streams.get(line.writer)) is None:
            stream = streams[line.writer] = _Stream(line.writer)
        stream.last_seen = line.number
        closed = list(stream.add(stream.parser.feed(line)))
        if line.number >= next_sweep:
            next_sweep = line.number + _SILENT_LINES
            horizon = line.number - _SILENT_LINES
            for writer in [w for w, s in streams.items() if s.last_seen < horizon]:
                closed += streams.pop(writer).finish(diagnostics, closed=True)
        if closed:
            yield from closed
            given_to = max(given_to, *(report.last_line for report in closed))
            first = min(one.open_line or line.number for one in streams.values())
            if first > given_to:
                mark(first)
    remaining = [r for stream in streams.values() for r in stream.finish(diagnostics, closed=False)]
    yield from sorted(remaining, key=lambda report: report.first_line)
