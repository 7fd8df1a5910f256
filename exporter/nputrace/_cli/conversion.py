"""Read a command's inputs, write them to its outputs, and print a line about each capture."""

import os
import signal
import sys
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from nputrace._cli.options import say
from nputrace._cli.outputs import Output, TraceFile
from nputrace._cli.progress import ProgressBar
from nputrace._config import Settings
from nputrace._model.diagnostics import Diagnostic, Severity
from nputrace._pipeline.runs import COLLECT_RUNS, add_runs
from nputrace._pipeline.steps import Encoded, Finished, Opened, ReadStep, Take, Work, read_steps

if TYPE_CHECKING:
    from nputrace._analysis.runs.grouping import RunPool

#: With more workers than this, the parent cannot keep up, so they would only use memory.
_MOST_DEFAULT_JOBS = 8


def read_inputs(
    paths: tuple[str, ...], settings: Settings, work: Work, take: Take, jobs: int | None
) -> None:
    """Read a command's inputs with a progress bar, and call `take` with each result or diagnostic.

    Meanwhile SIGTERM raises `SystemExit`, so that unfinished files are removed.
    """

    def show_and_take(step: ReadStep) -> None:
        progress.take(step)
        take(step)

    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with closing(ProgressBar()) as progress, ExitStack() as stack:
        if "PYTHONSAFEPATH" not in os.environ:
            # A spawned worker would import from the current directory, which may be anyone's.
            os.environ["PYTHONSAFEPATH"] = "1"
            stack.callback(os.environ.pop, "PYTHONSAFEPATH")
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        read_steps(paths, settings, work, show_and_take, jobs or min(cores, _MOST_DEFAULT_JOBS))


class Conversion:
    def __init__(
        self, settings: Settings, outputs: list[Output], pool: "RunPool | None" = None
    ) -> None:
        """Convert to these outputs. If a `pool` is given, it gets the runs of each input."""
        #: The warnings and errors that it has printed.
        self.problems: list[tuple[Severity, str]] = []
        self._settings, self._outputs, self._pool = settings, outputs, pool
        self._files, self._title, self._has_spans = ExitStack(), "", False

    def run(self, paths: tuple[str, ...], jobs: int | None = None, strict: bool = False) -> bool:
        """Convert the inputs, and return whether that gave spans and no error.

        With `strict`, a warning counts as an error.
        """
        work = COLLECT_RUNS if self._pool else Work([output.encoding for output in self._outputs])
        try:
            with self._files:
                read_inputs(paths, self._settings, work, self._take, jobs)
        except BrokenPipeError:
            # The reader has had enough. Keep Python's last flush from complaining too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return False
        except OSError as error:
            name = next((o for o in self._outputs if isinstance(o, TraceFile)), "a temporary file")
            cause = f"cannot be written: {error.strerror or error}"
            remedy = "check its directory and the free space"
            self._report(Severity.ERROR, f"{name}: error: {cause}; {remedy}")
            return False
        is_clean = all(severity is Severity.WARNING for severity, _ in self.problems)
        if is_clean and not self._has_spans:
            cause = "no capture found; `nputrace formats` lists what can be read"
            self._report(Severity.ERROR, f"{', '.join(paths)}: error: {cause}")
        for output in self._outputs:
            message, complete = output.after_all()
            is_clean &= complete
            if message:
                say(message)
        return is_clean and self._has_spans and not (strict and self.problems)

    def _take(self, step: ReadStep) -> None:
        if isinstance(step, Opened):
            self._title = step.title
            for output in self._outputs:
                output.before_capture()
        elif isinstance(step, Encoded):
            self._write(step)
        elif isinstance(step, Diagnostic):
            self._report(step.severity, str(step))
        elif isinstance(step, Finished):
            self._finish(step)

    def _write(self, step: Encoded) -> None:
        try:
            self._outputs[step.number].write(step.batch, self._files)
        except OSError:
            raise
        except Exception as error:
            self._take(Diagnostic.of(self._title, error))

    def _finish(self, capture: Finished) -> None:
        stats = capture.stats
        self._has_spans |= bool(stats.spans)
        if self._pool:
            add_runs(self._pool, capture)
        # A line for each capture of a tree would bury the summary.
        if stats.spans and not (self._pool and capture.input.tree):
            notes = filter(None, (output.after_capture(stats) for output in self._outputs))
            say("; ".join([f"{capture.input}: {stats}", *notes]))

    def _report(self, severity: Severity, message: str) -> None:
        if severity in (Severity.ERROR, Severity.WARNING):
            self.problems.append((severity, message))
        say(message)
