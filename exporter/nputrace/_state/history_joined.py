"""Several daemons' histories as one, for a lab that is divided among them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from nputrace._analysis.history.assessment import Assessment, assess
from nputrace._analysis.history.series import Run, Series, SeriesKey
from nputrace._analysis.stats import RunStats
from nputrace._state.history import History


class JoinedHistory:
    """A run that several histories have counts once."""

    def __init__(self, histories: Sequence[History]) -> None:
        self._histories = histories
        self._owners: dict[tuple[SeriesKey, int, int], History] = {}

    def series(self, key: SeriesKey | None = None) -> list[Series]:
        return self._join([history.series(key) for history in self._histories])

    def run_stats(self, key: SeriesKey, run: Run) -> RunStats | None:
        return self._owners[key, run.at_ns, run.typical_ns].run_stats(key, run)

    def assessment(self, is_live: bool) -> Assessment:
        """Return a daemon's own if it is current, or else assess the runs now.

        Unless `is_live`, the histories are of trees that were just read, and are searched whole.
        """
        histories = self._histories
        stored = [history.assessment() for history in histories]
        if len(stored) == 1 and stored[0].trends and histories[0].is_assessed():
            return stored[0]
        series = self._join([h.searched_series() if is_live else h.series() for h in histories])
        known = [change for assessment in stored for change in assessment.changes]
        arrivals = [item for history in histories for item in history.arrivals(is_live).items()]
        arrivals.sort(key=lambda item: item[1].read_at_ns)
        assessment = assess(series, self.run_stats, known, dict(arrivals))
        return replace(assessment, catching_up=any(history.has_unread() for history in histories))

    def _join(self, of_each: list[list[Series]]) -> list[Series]:
        runs = defaultdict(list)
        for history, all_series in zip(self._histories, of_each, strict=True):
            for series in all_series:
                for run in series.runs:
                    which = series.key, run.at_ns, run.typical_ns
                    if self._owners.setdefault(which, history) is history:
                        runs[series.key].append(run)
        return [Series.of(key, runs[key]) for key in sorted(runs)]
