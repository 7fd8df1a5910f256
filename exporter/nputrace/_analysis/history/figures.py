"""Prepare what the history keeps of a capture. A worker does this, to spare the main process."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from nputrace._analysis.history.series import Identity, Run, SeriesKey, by_series, pool_capture
from nputrace._analysis.runs.grouping import count_inferences, merge_runs
from nputrace._analysis.runs.stats import Kind, RunStats
from nputrace._model.compression import deflated
from nputrace._model.hints import FormatHints

#: After so many inferences, more hardly change how many of the first were warming up.
_WARM_UP_IS_CLEAR = 20


@dataclass(frozen=True, slots=True)
class Figures:
    #: Its `RunStats`, which `unpack` gives back.
    body: bytes
    samples: dict[SeriesKey, list[Run]]
    #: What is known of each series that has no model's name.
    unnamed: dict[SeriesKey, Identity]
    board: str
    at_ns: int
    inferences: int
    failed: int
    #: Of its longest run.
    typical_ns: int | None
    kind: str | None
    #: Whether later inferences can be added, and give what a read of the whole would.
    can_grow: bool

    @classmethod
    def of(
        cls, runs: list[RunStats], title: str, is_final: bool, not_after_ns: int | None = None
    ) -> "Figures":
        """Pack a capture's runs for storing.

        If `is_final`, their warm-up is decided now, so the first inferences need not be kept apart.
        """
        for run in runs if is_final else ():
            run.settle()
        body = deflated(b"\n".join([run.to_bytes() for run in runs]))
        latest_ns = not_after_ns or 2**63 - 1
        timed = by_series(pooled := pool_capture(runs), title)
        unbounded = [stats for stats in pooled if stats.kind is Kind.SYNTHETIC]
        candidates = [stats for of_series in timed.values() for stats in of_series] or unbounded
        main = max(candidates, key=attrgetter("inferences"), default=None)
        kind = None
        if main:
            kind = main.timing.value if main.kind is Kind.LISTED else main.kind.value
        return cls(
            body,
            {key: list(map(Run.of, of_series)) for key, of_series in timed.items()},
            {key: Identity.of(first) for key, (first, *_) in timed.items() if not first.model},
            next((run.board for run in runs if run.board), ""),
            min(max((run.end_unix_ns for run in runs), default=not_after_ns or 0), latest_ns),
            count_inferences(runs),
            sum(run.inferences for run in runs if run.kind is Kind.FAILED),
            main.typical_ns if main else None,
            kind,
            not is_final or all(map(_has_clear_warm_up, runs)),
        )


def _has_clear_warm_up(run: RunStats) -> bool:
    """Decide whether later inferences could no longer change which of a run's were its warm-up."""
    is_long = run.inferences >= _WARM_UP_IS_CLEAR and len(run.inputs) == 1
    return is_long or run.kind is Kind.AVERAGED


def unpack(bodies: bytes, hints_for: Callable[[str], FormatHints]) -> list[RunStats]:
    """Return a capture's runs from the concatenated bodies of its reads."""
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
