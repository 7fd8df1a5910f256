"""Read an Arm NN log, and yield a record for each inference and each stage of set-up.

A program may print its profile several times, and a run that was printed before is skipped.
"""

from collections.abc import Container, Iterable, Iterator
from functools import partial

from nputrace._config import Settings
from nputrace._formats.armnn import measurements
from nputrace._formats.armnn.eventlog import EventLogParser
from nputrace._formats.armnn.events import TopEvent
from nputrace._formats.armnn.json_parser import DocumentParser
from nputrace._formats.armnn.spans import is_gpu_kernel, root_span
from nputrace._formats.common.console_log import LogParser, read_log
from nputrace._formats.interface import Resumable, ResumePoint
from nputrace._input.lines import Line, lines
from nputrace._input.source import Source
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import Record

_REMEMBERED_RUNS = 1000


class _ArmnnParser(LogParser[Iterable[TopEvent]]):
    """Feeds each line to both the JSON parser and the event log parser, as a log may have both."""

    def __init__(
        self, seen: Container[str], lacks_headings: bool, diagnostics: Diagnostics
    ) -> None:
        self._seen, self._diagnostics = seen, diagnostics
        self._documents = DocumentParser(diagnostics)
        self._event_log = EventLogParser(diagnostics, lacks_headings)

    def feed(self, line: Line) -> Iterator[Iterable[TopEvent]]:
        for document in self._documents.feed(line):
            yield measurements.runs(document, self._seen, self._diagnostics)
        yield from zip(self._event_log.feed(line))
        idle = self._documents.is_idle and self._event_log.is_idle
        self.began = None if idle else self.began or line.number

    def finish(self) -> Iterator[Iterable[TopEvent]]:
        for document in self._documents.finish():
            yield measurements.runs(document, self._seen, self._diagnostics)
        yield from zip(self._event_log.finish())


class _SeenRuns(dict[str, None]):
    """The keys of the runs already yielded. `repeats` becomes true once an `in` test succeeds."""

    repeats = False

    def __contains__(self, key: object) -> bool:
        self.repeats |= (found := super().__contains__(key))
        return found


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Resumable:
    boots, boot_start_ns, keys = source.start.state or (0, None, ())
    seen = _SeenRuns(dict.fromkeys(keys))

    def to_records(runs: Iterable[TopEvent], is_open: bool) -> Iterator[Record]:
        nonlocal boots, boot_start_ns
        for run in runs:
            if run.key in seen:
                continue
            seen[run.key] = None
            _check(run, diagnostics)
            start_ns = next((e.start_ns for e in run.event.walk() if e.start_ns is not None), None)
            # The clock counts from boot: a start before the first means that the board restarted.
            if start_ns is not None and (boot_start_ns is None or start_ns < boot_start_ns):
                boots, boot_start_ns = boots + 1, start_ns
            clock = None if start_ns is None or run.wrapped else f"boot {boots}"
            record = Record(root_span(run), run.key, clock, run.line)
            if run.unfinished:
                record.error = "the log ends here, so later events may be missing"
                record.pending = f"{run.key}.{sum(1 for _ in run.event.walk())}"
            yield record

    # Someone may have pasted the event log's rows alone.
    lacks_headings = not (source.start.offset or source.mentions(["duration (ms)"]))
    parser = partial(_ArmnnParser, seen, lacks_headings, diagnostics)
    point = yield from read_log(
        lines(source), parser, to_records, lambda: (boots, boot_start_ns, len(seen))
    )
    if seen.repeats:
        return ResumePoint()  # a dump may repeat any earlier run, so all must be read again
    if not point:
        return None
    *clock_state, count = point.state
    return point._replace(state=(*clock_state, list(seen)[:count][-_REMEMBERED_RUNS:]))


def _check(run: TopEvent, diagnostics: Diagnostics) -> None:
    if run.wrapped:
        cause = "the board's 32-bit clock wraps every 4.3 s"
        remedy = "times within each run were corrected; the gaps between runs are unknown"
        diagnostics.warn(Code.REPAIRED, cause, remedy, run.line)
    kernels = [k for event in run.event.walk() for k in event.kernels if is_gpu_kernel(k.name)]
    if kernels and not any(kernel.duration_ns for kernel in kernels):
        cause = "every GPU kernel has a time of 0, so the workloads show only their submission"
        remedy = "set m_EnableGpuProfiling in the runtime's creation options"
        diagnostics.warn(Code.MISSING_DETAIL, cause, remedy, run.line)
