"""From the runs in a log to records, each run once however many dumps repeat it."""

from collections.abc import Callable, Container, Iterable, Iterator
from itertools import islice

from nputrace._config import Settings
from nputrace._formats.armnn import measurements
from nputrace._formats.armnn.documents import DocumentParser
from nputrace._formats.armnn.eventlog import EventLogParser
from nputrace._formats.armnn.events import Run
from nputrace._formats.armnn.spans import is_gpu_kernel, root_span
from nputrace._input.lines import Writer, lines
from nputrace._input.source import Source
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import Record

_REMEMBERED_RUNS = 1000


class _Seen:
    """The keys of the runs that have been given."""

    def __init__(self, keys: Iterable[str]) -> None:
        self.repeats = False
        self._keys = dict.fromkeys(keys)
        self._latest: tuple[str, ...] | None = None

    def __contains__(self, key: object) -> bool:
        self.repeats |= key in self._keys
        return key in self._keys

    def add(self, key: str) -> None:
        self._keys[key], self._latest = None, None

    def latest(self) -> tuple[str, ...]:
        if self._latest is None:
            self._latest = tuple(islice(reversed(self._keys), _REMEMBERED_RUNS))[::-1]
        return self._latest


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    boots, boot_start_ns, keys = source.start.state or (0, None, ())
    seen = _Seen(keys)

    def mark(line: int) -> None:
        if seen.repeats:  # a dump may repeat any earlier run, so all must be read again
            source.mark(1, None)
        else:
            source.mark(line, (boots, boot_start_ns, seen.latest()))

    for run in _runs(source, seen, mark, diagnostics):
        if run.key in seen:
            continue
        seen.add(run.key)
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


def _runs(
    source: Source, seen: Container[str], mark: Callable[[int], None], diagnostics: Diagnostics
) -> Iterator[Run]:
    parsers: dict[Writer | None, tuple[DocumentParser, EventLogParser]] = {}
    for line in lines(source):
        if line.writer not in parsers:
            parsers[line.writer] = DocumentParser(diagnostics), EventLogParser(diagnostics)
        documents, event_log = parsers[line.writer]
        idle = documents.is_idle and event_log.is_idle
        if idle and len(parsers) == 1:
            mark(line.number)
        for document in documents.feed(line):
            yield from measurements.runs(document, seen, diagnostics)
        yield from event_log.feed(line)
        if idle and line.writer and documents.is_idle and event_log.is_idle:
            del parsers[line.writer]  # most of a logcat's writers print no profile
    for documents, event_log in parsers.values():
        documents.finish()
        yield from event_log.finish()


def _check(run: Run, diagnostics: Diagnostics) -> None:
    if run.wrapped:
        diagnostics.warn(
            Code.REPAIRED,
            "the board's 32-bit clock wraps every 4.3 s",
            "times within each run were corrected; the gaps between runs are unknown",
            run.line,
        )
    kernels = [k for event in run.event.walk() for k in event.kernels if is_gpu_kernel(k.key)]
    if kernels and not any(kernel.duration_ns for kernel in kernels):
        diagnostics.warn(
            Code.MISSING_DETAIL,
            "every GPU kernel has a time of 0, so the workloads show only their submission",
            "set m_EnableGpuProfiling in the runtime's creation options",
            run.line,
        )
