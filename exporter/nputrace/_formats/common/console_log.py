"""What readers of logs share: several writers, keys that survive growth, and places to resume."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from nputrace._input.lines import Line, Writer, lines
from nputrace._input.source import Source
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import digest_of_times
from nputrace._model.records import Record

CAPTURE_AGAIN = "was the output cut off? Let the program finish, and capture it again"


class ReportParser(ABC):
    """Takes the lines of one writer, and gives each report's records when it has ended."""

    def __init__(self, memory: dict[str, Any], diagnostics: Diagnostics) -> None:
        #: What must be known to read on from the middle of the log, as JSON can hold it.
        self.memory, self.diagnostics = memory, diagnostics
        #: The first line of the report that has not ended yet.
        self.began: int | None = None

    @abstractmethod
    def feed(self, line: Line) -> Iterator[Record]: ...

    @abstractmethod
    def finish(self) -> Iterator[Record]:
        """End the report that has begun, whether or not it is whole."""

    def cut_short(self, record: Record, cause: str) -> Record:
        self.diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, record.line)
        record.error = cause
        return record


def warn_of_damaged_row(diagnostics: Diagnostics, line: int) -> None:
    cause = "this row is damaged, and was left out"
    diagnostics.warn(Code.DAMAGED, cause, "capture the output again", line)


def read_reports(
    source: Source,
    diagnostics: Diagnostics,
    new_parser: Callable[[dict[str, Any], Diagnostics], ReportParser],
) -> Iterator[Record]:
    position, remembered = source.start.state or (0, {})
    memory = dict(remembered)
    parsers: dict[Writer | None, ReportParser] = {}  # of the writers that are inside a report
    idle = None
    for line in lines(source):
        parser = parsers.pop(line.writer, None) or idle or new_parser(memory, diagnostics)
        for record in parser.feed(line):
            yield assign_key(record, position)
            position += 1
        if not parsers and line.whole and parser.began in (None, line.number):
            source.mark(parser.began or line.number + 1, (position, dict(memory)))
        idle = None if parser.began else parser
        if parser.began:
            parsers[line.writer] = parser
    for parser in parsers.values():
        for record in parser.finish():
            yield assign_key(record, position, may_grow=True)
            position += 1


def assign_key(record: Record, position: int, may_grow: bool = False) -> Record:
    """Give a record without a Unix time its identity: its position or start, and its figures.

    A reader that has set `key` has named the figures that further input cannot change. With an
    error, a record that may grow waits for its end; without, only until its file has rested.
    """
    record.key = f"{position}.{record.key or digest_of_times(record.root)}"
    record.draft_key = f"{position}.open"
    if may_grow:
        record.pending = f"{position}.{digest_of_times(record.root)}"
        if record.error:
            record.key = record.draft_key
    return record
