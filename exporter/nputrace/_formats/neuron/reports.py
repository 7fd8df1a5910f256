"""Group tables into reports. A report has no end marker: it ends where the next one begins."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from nputrace._formats.common.console_log import LogParser
from nputrace._formats.neuron.steps import Role, role_of
from nputrace._formats.neuron.tables import RowGroup, StepRow, StepTable, TableParser
from nputrace._input.lines import Line
from nputrace._model.diagnostics import Code, Diagnostics

CAPTURE_AGAIN = "was the log cut off? Capture it again, on Android after `logcat -G 16M`"


@dataclass(slots=True)
class NeuronReport:
    pid: int | None = None
    tables: list[StepTable] = field(default_factory=list)
    #: Whether the next report has begun.
    followed: bool = False

    @property
    def first_line(self) -> int:
        return self.tables[0].first_line

    @property
    def last_line(self) -> int:
        return self.tables[-1].last_line

    def summaries(self) -> Iterator[tuple[StepTable, StepRow]]:
        return ((table, row) for table in self.tables if table.is_summary for row in table.rows)

    def histories(self) -> Iterator[tuple[StepTable, StepRow]]:
        return ((table, row) for table, group in self.history_groups() for row in group.rows)

    def history_groups(self) -> Iterator[tuple[StepTable, RowGroup]]:
        return ((t, group) for t in self.tables if not t.is_summary for group in t.groups)

    def inference_count(self) -> int | None:
        """Return how many inferences the report says were run, or None if it does not say.

        The history tables may list fewer.
        """
        for table, row in self.summaries():
            if role_of(table, row) is Role.INFERENCE:
                return row.calls
        return next((t.inferences for t in self.tables if t.inferences is not None), None)

    def continues_with(self, table: StepTable) -> bool:
        """Return whether a table belongs to this report, rather than beginning the next."""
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


def _lists_ops(table: StepTable) -> bool:
    return table.is_summary and any("location#" in row.description.lower() for row in table.rows)


class NeuronParser(LogParser[NeuronReport]):
    def __init__(self, diagnostics: Diagnostics) -> None:
        self._tables, self._diagnostics = TableParser(diagnostics), diagnostics
        self._report = NeuronReport()

    def feed(self, line: Line) -> Iterator[NeuronReport]:
        yield from self._add(self._tables.feed(line))
        self._report.pid = line.writer.pid if line.writer else None
        self.began = self._report.first_line if self._report.tables else self._tables.open_line

    def finish(self) -> Iterator[NeuronReport]:
        table = self._tables.finish()
        yield from self._add(table, last=table is not None and _has_known_title(table))
        if self._report.tables:
            yield self._report
        elif table and _has_known_title(table) and table.first_line >= self.last_line - 2:
            cause = "the report ends before its first table"
            self._diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, table.last_line)

    def _add(self, table: StepTable | None, last: bool = False) -> Iterator[NeuronReport]:
        # Other programs print titles like these. A lone one counts only as a report's cut end.
        if table is None or not (table.groups or (last and self._report.tables)):
            return
        if table.groups and self._report.tables and not self._report.continues_with(table):
            finished, self._report = self._report, NeuronReport(self._report.pid)
            finished.followed = True
            self._tables.begin_report()
            yield finished
        self._report.tables.append(table)


def _has_known_title(table: StepTable) -> bool:
    named_level = "(level " in table.title.lower()
    return named_level or table.is_setup or table.is_multicore or table.op_core is not None
