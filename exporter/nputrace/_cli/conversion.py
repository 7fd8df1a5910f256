"""One run of a command: every input through to every output, with a line about each."""

import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing

import click

from nputrace._analysis.runs.grouping import CaptureStats, Collector, RunPool
from nputrace._cli.outputs import Output, TraceFile
from nputrace._cli.progress import ProgressBar
from nputrace._config import Settings
from nputrace._model.diagnostics import Diagnostic, Severity, printable
from nputrace._model.traces import Trace
from nputrace._pipeline.inputs import Input
from nputrace._pipeline.reading import Reading


class Conversion:
    def __init__(
        self, settings: Settings, outputs: list[Output], pool: RunPool | None = None
    ) -> None:
        """Convert to these outputs. If a `pool` is given, it gets the runs of each input."""
        self.failed = self.warned = False
        #: The warnings and errors that it has printed.
        self.problems: list[tuple[Severity, str]] = []
        self._settings, self._outputs, self._pool = settings, outputs, pool
        self._unsaid: list[Diagnostic] = []  # they wait until a progress bar has ended its line

    def run(self, paths: tuple[str, ...]) -> None:
        reading = Reading(paths, self._settings, self._unsaid.append, own_traces=bool(self._pool))
        try:
            with ExitStack() as stack:
                converted = [one for one in reading.inputs if self._convert(one, reading, stack)]
        except BrokenPipeError:
            # The reader has had enough. Keep Python's last flush from complaining too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            self.failed = True
            return
        except OSError as error:
            name = next((o for o in self._outputs if isinstance(o, TraceFile)), "a temporary file")
            cause = f"cannot be written: {error.strerror or error}"
            self._fail(f"{name}: error: {cause}; check its directory and the free space")
            return
        self._report()
        if not converted and not self.failed:
            names = ", ".join(paths)
            self._fail(
                f"{names}: error: no capture found; `nputrace formats` lists what can be read"
            )
        for output in self._outputs:
            message, complete = output.after_all()
            self.failed |= not complete
            if message:
                _say(message)

    def _convert(self, one: Input, reading: Reading, stack: ExitStack) -> bool:
        pool = self._pool
        stats = CaptureStats(Collector(pool.unique(one.title))) if pool else CaptureStats()
        with closing(ProgressBar(one, stats)) as progress:
            try:
                self._write(one, reading.traces(one, progress.advance), progress, stack)
            except OSError:
                raise
            except Exception as error:
                self._unsaid.append(Diagnostic.of(str(one), error))
        self._report()
        runs = stats.finish()
        if pool:
            pool.add(runs)
        # A line for each capture of a tree would bury the summary.
        if stats.spans and not (pool and one.tree):
            notes = filter(None, (output.after_capture(stats) for output in self._outputs))
            _say("; ".join([f"{one}: {stats}", *notes]))
        return bool(stats.spans)

    def _write(
        self, one: Input, traces: Iterable[Trace], progress: ProgressBar, stack: ExitStack
    ) -> None:
        encoders = [(output, output.encoder(one.title)) for output in self._outputs]
        for trace in traces:
            progress.add(trace)
            for output, encoder in encoders:
                for batch in encoder.add(trace):
                    output.write(batch, stack)
        for output, encoder in encoders:
            for batch in encoder.flush():
                output.write(batch, stack)

    def _report(self) -> None:
        for diagnostic in self._unsaid:
            self.failed |= diagnostic.severity is Severity.ERROR
            self.warned |= diagnostic.severity is Severity.WARNING
            if diagnostic.severity in (Severity.ERROR, Severity.WARNING):
                self.problems.append((diagnostic.severity, str(diagnostic)))
            _say(str(diagnostic))
        self._unsaid.clear()

    def _fail(self, message: str) -> None:
        self.failed = True
        self.problems.append((Severity.ERROR, message))
        _say(message)


def _say(message: str) -> None:
    click.echo(printable(message), err=True)
