"""Prepare what the history keeps of a capture. A worker does this, to spare the main process."""

import zlib
from collections.abc import Callable
from operator import attrgetter

from nputrace._analysis.history.series import Identity, Run, by_series, pool_capture
from nputrace._analysis.runs.grouping import count_inferences, merge_runs
from nputrace._analysis.runs.stats import Kind, RunStats
from nputrace._model.compression import deflated
from nputrace._model.hints import FormatHints

#: After so many inferences, more hardly change how many of the first were warming up.
_WARM_UP_IS_CLEAR = 20


class Figures:
    """What the history stores of one capture: its packed runs, their latencies, and its counts."""

    def __init__(
        self, runs: list[RunStats], title: str, is_final: bool, not_after_ns: int | None = None
    ) -> None:
        """Pack a capture's runs for storing. `not_after_ns` is the latest date that they may get.

        `is_final` says that no more inferences are expected. The warm-up is then decided now, so
        the first inferences need not be stored separately.
        """
        for run in runs if is_final else ():
            run.settle()
        #: Its `RunStats`, which `unpack` gives back.
        self.body = deflated(b"\n".join([run.to_bytes() for run in runs]))
        timed = by_series(pooled := pool_capture(runs), title)
        self.samples = {key: list(map(Run.of, of_series)) for key, of_series in timed.items()}
        #: What is known of each series that has no model's name.
        self.unnamed = {key: Identity.of(one) for key, (one, *_) in timed.items() if not one.model}
        self.board = next((run.board for run in runs if run.board), "")
        end_ns = max((run.end_unix_ns for run in runs), default=not_after_ns or 0)
        self.at_ns = min(end_ns, not_after_ns or 2**63 - 1)
        self.inferences = count_inferences(runs)
        self.failed = sum(run.inferences for run in runs if run.kind is Kind.FAILED)
        unbounded = [stats for stats in pooled if stats.kind is Kind.SYNTHETIC]
        candidates = [stats for of_series in timed.values() for stats in of_series] or unbounded
        #: Of its longest run.
        self.typical_ns = self.kind = None
        if main := max(candidates, key=attrgetter("inferences"), default=None):
            self.typical_ns = main.typical_ns
            self.kind = main.timing.value if main.kind is Kind.LISTED else main.kind.value
        #: Whether later inferences can be added, and give what a read of the whole would.
        self.can_grow = not is_final or all(map(_has_clear_warm_up, runs))


def _has_clear_warm_up(run: RunStats) -> bool:
    """Decide whether a run's warm-up is settled, so that further inferences would not change it."""
    is_long = run.inferences >= _WARM_UP_IS_CLEAR and len(run.inputs) == 1
    return is_long or run.kind is Kind.AVERAGED


def unpack(bodies: bytes, hints_for: Callable[[str], FormatHints]) -> list[RunStats]:
    """Decode and merge a capture's stored runs. Each read stored one compressed body."""
    runs: list[RunStats] = []
    while bodies:
        inflater = zlib.decompressobj()
        stored = inflater.decompress(bodies).splitlines()
        later = [RunStats.from_bytes(run, hints_for) for run in stored]
        bodies = inflater.unused_data
        if runs:
            merge_runs(runs, later)
        else:
            runs = later
    return runs
