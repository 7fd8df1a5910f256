"""From the runs in a log to records, each run once however many dumps repeat it."""

from collections.abc import Container, Iterator

from nputrace._config import Settings
from nputrace._diagnostics import Code, Diagnostics
from nputrace._formats.armnn import measurements
from nputrace._formats.armnn.documents import DocumentParser
from nputrace._formats.armnn.eventlog import EventLogParser
from nputrace._formats.armnn.events import Run
from nputrace._formats.armnn.spans import is_gpu_kernel, root_span
from nputrace._formats.lines import Writer, lines
from nputrace._formats.source import Source
from nputrace._model import Record


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    seen: set[str] = set()
    boots, boot_start_ns = 0, None
    for run in _runs(source, seen, diagnostics):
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


def _runs(source: Source, seen: Container[str], diagnostics: Diagnostics) -> Iterator[Run]:
    parsers: dict[Writer | None, tuple[DocumentParser, EventLogParser]] = {}
    for line in lines(source):
        if line.writer not in parsers:
            parsers[line.writer] = DocumentParser(diagnostics), EventLogParser(diagnostics)
        documents, event_log = parsers[line.writer]
        for document in documents.feed(line):
            yield from measurements.runs(document, seen, diagnostics)
        yield from event_log.feed(line)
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
