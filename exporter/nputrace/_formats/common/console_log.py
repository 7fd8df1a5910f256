"""The one driver for console logs: interleaved writers, record keys, and resume points.

A format supplies a `LogParser`, which sees the lines of one writer (a process, a thread or a
device) and yields each report when it has ended. The driver keeps a parser for every writer that
is inside a report, and works out the last line from which a grown log can be read on: no report
that was yielded reaches past it, and none that is still open begins before it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, Generic, TypeVar, cast

from nputrace._config import Settings
from nputrace._formats.interface import Reader, Resumable, ResumePoint
from nputrace._input.lines import Line, Writer, lines
from nputrace._input.source import Source
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import digest_of_times
from nputrace._model.records import Record, Tier

CAPTURE_AGAIN = "was the output cut off? Let the program finish, and capture it again"


Report = TypeVar("Report")


class LogParser(ABC, Generic[Report]):
    #: The first line of the report that has not ended yet. None while a new parser would do.
    began: int | None = None
    #: `read_log` sets these: the number of the latest line that it was fed, and the name in that
    #: line's learnt prefix, such as a container's.
    last_line = 0
    logger = ""

    @abstractmethod
    def feed(self, line: Line) -> Iterator[Report]: ...

    @abstractmethod
    def finish(self) -> Iterator[Report]:
        """End the report that has begun, whether or not it is whole."""

    def check_first_line(self, line: Line) -> None:
        """Warn of anything wrong with the line that begins a report. `read_log` calls this."""


def read_log(
    log: Iterable[Line],
    new_parser: Callable[[], LogParser[Report]],
    to_records: Callable[[Report, bool], Iterable[Record]],
    state: Callable[[], object],
    *,
    silent_lines: int | None = None,
    order: str = "began",
) -> Resumable:
    """Yield the records of every report, and return the resume point.

    `to_records` is also told whether the log ends in the report, so that more of it may follow.
    `state` is what a reader must remember of the reports so far. A report without an end marker
    is closed after `silent_lines` of other writers. Those open at the end go by `order`.
    """
    parsers: dict[Writer | None, LogParser[Report]] = {}
    idle, point, inferences, yielded_to, next_sweep = None, None, 0, 0, 0
    logger = ""
    for line in log:
        if parsers and line.writer not in parsers and line.writer_before_tag() in parsers:
            line = line._replace(writer=line.writer_before_tag())
        if line.writer and line.writer.logger:
            if not logger:
                parsers = {_under(line.writer.logger, w): other for w, other in parsers.items()}
            logger = line.writer.logger
        elif logger:  # a logger labels only the first line of a message
            line = line._replace(writer=_under(logger, line.writer))
        parser = parsers.pop(line.writer, None) or idle or new_parser()
        began, parser.last_line = parser.began, line.number
        parser.logger = logger
        reports = list(parser.feed(line))
        if began and parser.began not in (None, began):  # one report gave way to the next
            yielded_to = max(yielded_to, (parser.began or 0) - 1)
        elif reports:
            yielded_to = line.number
        if parser.began == line.number:
            parser.check_first_line(line)
        idle = None if parser.began else parser
        if parser.began:
            parsers[line.writer] = parser
        if silent_lines and line.number >= next_sweep:
            next_sweep, horizon = line.number + silent_lines, line.number - silent_lines
            for writer in [w for w, other in parsers.items() if other.last_line < horizon]:
                yielded_to = max(yielded_to, parsers[writer].last_line)
                reports += parsers.pop(writer).finish()
        for report in reports:
            for record in to_records(report, False):
                inferences += record.root.op.tier is Tier.INFERENCE and not record.part
                yield record
        if line.whole and (reports or not parsers or parser.began != began):
            first = min((other.began or 0 for other in parsers.values()), default=line.number + 1)
            if first > yielded_to and (reports or first >= line.number):
                point = first, state(), inferences
    for parser in sorted(parsers.values(), key=attrgetter(order)):
        for report in parser.finish():
            yield from to_records(report, True)
    return ResumePoint(*point) if point else None


def _under(logger: str, writer: Writer | None) -> Writer:
    return (writer or Writer(None, None))._replace(logger=logger)


class ReportParser(LogParser[Record]):
    """A parser that yields finished records. `reader_of` gives each a key from its position."""

    #: The driver sets it.
    settings: Settings

    def __init__(self, memories: dict[str, Any], diagnostics: Diagnostics) -> None:
        self._memories, self.diagnostics = memories, diagnostics
        self.reset()

    def reset(self) -> None:
        """Set up the state that the parser has before a report begins."""

    @property
    def memory(self) -> dict[str, Any]:
        """What the parser remembers between reports, such as a model's name. It must suit JSON.

        It is stored, so that a grown log can be read on from the middle. Each container in a log
        has its own, so that one's model is not taken for another's. Lines without a prefix share
        the first container's, since they may be the rest of its messages.
        """
        memory = self._memories.setdefault(self.logger, {})
        is_first = self.logger == next(filter(None, self._memories), "")
        return cast(dict[str, Any], self._memories[""] if is_first else memory)

    def check_first_line(self, line: Line) -> None:
        if line.text.startswith('{"') and line.text.endswith("}"):
            cause = (
                "a logger has stored this report in JSON strings, so rows may be misread or lost"
            )
            remedy = "extract the text, as with `jq -r .message`"
            self.diagnostics.warn(Code.DAMAGED, cause, remedy, line.number)

    def cut_short(self, record: Record, cause: str) -> Record:
        self.warn_of_cut(cause, record.line)
        record.error = cause
        return record

    def warn_of_cut(self, cause: str, line: int | None) -> None:
        self.diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, line)

    def warn_of_damage(self, line: Line) -> None:
        warn_of_damaged_row(self.diagnostics, line.number)


def warn_of_damaged_row(diagnostics: Diagnostics, line: int) -> None:
    cause = "this row is damaged, and was left out"
    diagnostics.warn(Code.DAMAGED, cause, "capture the output again", line)


def reader_of(parser: type[ReportParser]) -> Reader:
    def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Resumable:
        position, unlabelled, *labelled = source.start.state or (0, {})
        memories = {logger: {**memory} for logger, memory in [("", unlabelled), *labelled]}

        def state() -> tuple[object, ...]:
            labelled = [(logger, {**memory}) for logger, memory in memories.items() if logger]
            return position, {**memories[""]}, *labelled

        def keyed(record: Record, is_open: bool) -> Iterator[Record]:
            nonlocal position
            position += not _is_separate_pass(record)
            yield assign_key(record, position - 1, may_grow=is_open)

        def new() -> ReportParser:
            made = parser(memories, diagnostics)
            made.settings = settings
            return made

        return read_log(lines(source), new, keyed, state, order="last_line")

    return read


def _is_separate_pass(record: Record) -> bool:
    """Return whether a record has ops that were timed apart from their inference's latency.

    It shares that inference's position in the file, so that later keys do not depend on it.
    """
    return attr.SEPARATE_PASS in (record.root.attributes or ())


def assign_key(record: Record, position: int, may_grow: bool = False) -> Record:
    """Give a record a key that is made of its position in the file and a digest of its times.

    A reader may set `key` beforehand, to a digest of only what further input cannot change.
    `may_grow` says that the file ends inside the record. The daemon then holds it back: until its
    end is written if it has an error, and otherwise only until the file stops changing.
    """
    place = f"{position}.ops" if _is_separate_pass(record) else position
    record.key = f"{place}.{record.key or digest_of_times(record.root)}"
    record.draft_key = f"{place}.open"
    if may_grow:
        record.pending = f"{position}.{digest_of_times(record.root)}"
        if record.error:
            record.key = record.draft_key
    return record
