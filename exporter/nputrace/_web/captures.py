"""Look up where a capture's spans were delivered, for the badges and links on the pages."""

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
    """Looks up a stored capture's trace file, and its traces in each OTLP backend."""

    def __init__(self, db: sqlite3.Connection, destinations: Sequence[Destination]) -> None:
        self._db, self._names = db, [destination.name for destination in destinations]
        self.directory = trace_directory(destinations)
        self.backends = [d.name for d in destinations if d is not self.directory]

    def conditions(self, captures: list[StoredCapture]) -> dict[int, Condition]:
        """Return each capture's trace file, and whether it was refused or is growing, by number."""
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
        """Return the title and the capture id that the capture's trace file is named after.

        If the state no longer records the delivery, the file may still exist, so the capture's own
        are used.
        """
        copy = self.directory and deliveries.copy_at(self._db, self.directory.name, capture.stream)
        return (copy or capture).title, (copy or capture).capture_id

    def opening(
        self, capture: StoredCapture, run: RunStats | None, names: Sequence[str]
    ) -> tuple[Link | None, int | None]:
        """Choose the inference that a capture's links to Perfetto or a backend should open.

        It is the typical inference that the page's chart shows, or else the nearest one whose ops
        were exported. Return its root span in the first of the destinations `names` that has it,
        and its duration if it is such a substitute.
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
    """Return the one of a capture's runs whose latency the lists of captures show."""
    timed = (run for run in runs if run.has_latency or run.kind is Kind.SYNTHETIC)
    return min(timed, key=lambda r: abs(r.typical_ns - (capture.typical_ns or 0)), default=None)
