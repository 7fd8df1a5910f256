"""Find out what became of a capture, for its marks in the lists and for its links."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nputrace._analysis.runs.stats import Kind, RunStats
from nputrace._export.delivery import Destination
from nputrace._export.directory import TraceDirectory
from nputrace._model.records import Link
from nputrace._state import deliveries
from nputrace._state.history import StoredCapture

#: A file that has grown counts as still growing for this long.
_GROWING_S = 120


class Condition(NamedTuple):
    #: The route of its trace file, if the trace directory has one.
    trace: str | None
    #: Whether a destination refused or rejected any of its spans.
    is_refused: bool
    #: Whether its file has just grown, or ends in the middle of an inference.
    is_growing: bool


class Whereabouts:
    """Finds captures in the daemon's destinations."""

    def __init__(self, db: sqlite3.Connection, destinations: Sequence[Destination]) -> None:
        self._db, self._names = db, [destination.name for destination in destinations]
        self.directory = trace_directory(destinations)
        self.backends = [d.name for d in destinations if d is not self.directory]

    def conditions(self, captures: list[StoredCapture]) -> dict[int, Condition]:
        """Return the condition of each capture, by its number."""
        refused, found = deliveries.refused_captures(self._db), {}
        for capture in captures:
            trace, copies = None, self._copies(capture, self._names)
            if self.directory and self.directory.has(*self.file_key(capture)):
                trace = capture.capture_id + self.directory.format.suffix
            has_just_grown = abs(time.time() - capture.about.grew_at) < _GROWING_S
            found[capture.number] = Condition(
                trace,
                any(c.rejection or (c.destination, c.capture_id) in refused for c in copies),
                has_just_grown or deliveries.is_waiting_for_more(self._db, capture.stream),
            )
        return found

    def file_key(self, capture: StoredCapture) -> tuple[str, str]:
        """Return the title and the id by which the trace directory knows a capture.

        A trace file outlasts the state's record of where the capture was sent.
        """
        copy = self.directory and deliveries.copy_at(self._db, self.directory.name, capture.stream)
        return (copy or capture).title, (copy or capture).capture_id

    def opening(
        self, capture: StoredCapture, run: RunStats | None, names: Sequence[str]
    ) -> tuple[Link | None, int | None]:
        """Choose the inference that a capture's links open, in the first destination that has it.

        It is the one that the icicle chart shows, or else the nearest whose ops were exported.
        Return its root span, and in the second case its duration.
        """
        drawn = run.typical_inference if run else None
        wanted_ns = drawn.latency_ns if drawn else capture.typical_ns
        steady_ns = run.latencies_ns if run else ()
        key, duration_ns = deliveries.typical_record(self._db, capture.stream, wanted_ns, steady_ns)
        roots = (deliveries.delivered_root(self._db, c, key) for c in self._copies(capture, names))
        stand_in_ns = duration_ns if drawn and duration_ns != wanted_ns else None
        return next(filter(None, roots), None), stand_in_ns

    def _copies(self, capture: StoredCapture, names: Sequence[str]) -> Iterator[deliveries.Copy]:
        return filter(None, (deliveries.copy_at(self._db, name, capture.stream) for name in names))


def trace_directory(destinations: Sequence[Destination]) -> TraceDirectory | None:
    return next((one for one in destinations if isinstance(one, TraceDirectory)), None)


def main_run(capture: StoredCapture, runs: Sequence[RunStats]) -> RunStats | None:
    """Return the run whose latency stands for the capture in lists. Its page shows it first."""
    timed = (run for run in runs if run.has_latency or run.kind is Kind.SYNTHETIC)
    return min(timed, key=lambda r: abs(r.typical_ns - (capture.typical_ns or 0)), default=None)
