"""Join the histories of several daemons, for a lab that is divided among them."""

import sqlite3
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from nputrace._analysis.history.assessment import Assessment, assess
from nputrace._analysis.history.series import Run, Series, SeriesKey
from nputrace._analysis.runs.stats import RunStats
from nputrace._state.history import History
from nputrace._state.history_series import series_for
from nputrace._state.schema import SCHEMA


class JoinedHistory:
    """Reads several histories as one. A run that more than one of them has counts once."""

    def __init__(self, histories: Sequence[History]) -> None:
        self._histories = histories
        #: For each history, its own keys that the join changed, and what they became.
        self.renamed = _renamed_series(histories)
        self._owners: dict[tuple[SeriesKey, int, int], tuple[History, SeriesKey]] = {}

    def series(self, key: SeriesKey | None = None) -> list[Series]:
        of_each = [
            history.series(None if self.renamed[history] else key) for history in self._histories
        ]
        return [series for series in self._join(of_each) if key in (None, series.key)]

    def run_stats(self, key: SeriesKey, run: Run) -> RunStats | None:
        history, own_key = self._owners[key, run.at_ns, run.typical_ns]
        return history.run_stats(own_key, run)

    def assessment(self, is_live: bool, unreadable: Mapping[str, int]) -> Assessment:
        """Find the latency changes and overdue boards of all the histories together.

        A single daemon's stored assessment is returned as it is, if it is up to date. `is_live`
        says that the histories are daemons', so only their latest runs are searched. `unreadable`
        has the boards none of whose files could be read.
        """
        histories = self._histories
        stored = [history.assessment() for history in histories]
        if len(stored) == 1 and stored[0].trends and histories[0].is_assessed():
            return stored[0]
        series = self._join([h.searched_series() if is_live else h.series() for h in histories])
        known = [
            change
            for history, assessment in zip(histories, stored, strict=True)
            for change in assessment.changes
            if not any(affected.key in self.renamed[history] for affected in change.series)
        ]
        arrivals = [item for history in histories for item in history.arrivals(is_live).items()]
        arrivals.sort(key=lambda item: item[1].at_ns)
        for one in stored:
            unreadable = {**unreadable, **one.unreadable}
        assessment = assess(series, self.run_stats, known, dict(arrivals), unreadable)
        return replace(assessment, catching_up=any(history.has_unread() for history in histories))

    def _join(self, of_each: list[list[Series]]) -> list[Series]:
        runs = defaultdict(list)
        for history, all_series in zip(self._histories, of_each, strict=True):
            for series in all_series:
                key = self.renamed[history].get(series.key, series.key)
                owner = history, series.key
                for run in series.runs:
                    if self._owners.setdefault((key, run.at_ns, run.typical_ns), owner) == owner:
                        runs[key].append(run)
        return [Series.of(key, runs[key]) for key in sorted(runs)]


def _renamed_series(histories: Sequence[History]) -> dict[History, dict[SeriesKey, SeriesKey]]:
    """Return, for each history, the new keys of the series that need another name in the join.

    Each daemon names an unnamed model after its file, so two daemons may give one name to different
    models. The names are therefore chosen again, as if one daemon had read everything.
    """
    renamed: dict[History, dict[SeriesKey, SeriesKey]] = {history: {} for history in histories}
    if len(histories) == 1:
        return renamed
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(SCHEMA)
        for history in histories:
            taken: set[SeriesKey] = set()
            for key, stem, title, identity in history.identities():
                first_choice = key._replace(model=stem) if identity else key
                _, name = series_for(db, first_choice, title, identity, apart_from=taken)
                taken.add(joined := key._replace(model=name))
                if joined != key:
                    renamed[history][key] = joined
    return renamed
