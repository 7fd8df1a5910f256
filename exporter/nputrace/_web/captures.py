"""Find out what became of a capture, for its marks in the lists and for its links."""

import sqlite3
import time
from collections.abc import Sequence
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

    def __init__(self, destinations: Sequence[Destination]) -> None:
        self.directory = next((d for d in destinations if isinstance(d, TraceDirectory)), None)
        self.backends = [d.name for d in destinations if d is not self.directory]
        self._names = [destination.name for destination in destinations]

    def conditions(
        self, db: sqlite3.Connection, captures: list[StoredCapture]
    ) -> dict[int, Condition]:
        """Return the condition of each capture, by its number."""
        refused, found = deliveries.refused_captures(db), {}
        for capture in captures:
            copies = filter(None, (deliveries.copy_at(db, n, capture.stream) for n in self._names))
            trace = None
            if self.directory and self.directory.has(*self.file_key(db, capture)):
                trace = capture.capture_id + self.directory.format.suffix
            has_just_grown = abs(time.time() - capture.about.grew_at) < _GROWING_S
            found[capture.number] = Condition(
                trace,
                any(c.rejection or (c.destination, c.capture_id) in refused for c in copies),
                has_just_grown or deliveries.is_waiting_for_more(db, capture.stream),
            )
        return found

    def file_key(self, db: sqlite3.Connection, capture: StoredCapture) -> tuple[str, str]:
        """Return the title and the id by which the trace directory knows a capture.

        A trace file outlasts the state's record of where the capture was sent.
        """
        copy = self.directory and deliveries.copy_at(db, self.directory.name, capture.stream)
        return (copy or capture).title, (copy or capture).capture_id


def main_run(capture: StoredCapture, runs: Sequence[RunStats]) -> RunStats | None:
    """Return the run whose latency the lists give. Its page shows it first, and links to it."""
    timed = (run for run in runs if run.has_latency or run.kind is Kind.SYNTHETIC)
    return min(timed, key=lambda r: abs(r.typical_ns - (capture.typical_ns or 0)), default=None)


class Opening(NamedTuple):
    """Identifies the inference that a capture's links open."""

    key: str | None
    #: Its duration, if it stands in for a typical inference whose ops were not exported.
    stand_in_ns: int | None

    @classmethod
    def of(cls, db: sqlite3.Connection, capture: StoredCapture, run: RunStats | None) -> "Opening":
        """Choose the inference that the icicle chart shows, or else the nearest that has ops."""
        drawn = run.typical_inference if run else None
        wanted_ns = drawn.latency_ns if drawn else capture.typical_ns
        steady_ns = run.latencies_ns if run else ()
        key, duration_ns = deliveries.typical_record(db, capture.stream, wanted_ns, steady_ns)
        return cls(key, duration_ns if drawn and duration_ns != wanted_ns else None)

    def root(
        self, db: sqlite3.Connection, capture: StoredCapture, names: Sequence[str]
    ) -> Link | None:
        """Return its root span in the first of these destinations that has it."""
        for name in names:
            copy = deliveries.copy_at(db, name, capture.stream)
            if copy and (root := deliveries.delivered_root(db, copy, self.key)):
                return root
        return None
