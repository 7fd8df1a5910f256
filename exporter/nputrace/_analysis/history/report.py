"""Turn a stored assessment into what the user sees now.

That depends on the current time, on what the user has accepted or retired, and on the filters.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from nputrace._analysis.history.assessment import Affected, Assessment, LatencyChange, Rhythm
from nputrace._analysis.history.decisions import Decisions
from nputrace._analysis.history.series import Series, natural_order, rfc3339
from nputrace._analysis.history.silence import UNREADABLE


class Presence(NamedTuple):
    """When a board, a model or a series last ran, and whether it is overdue (silent) or retired."""

    name: str
    last_run_at_ns: int
    overdue_at_ns: int | None
    silent: bool
    retired: bool
    problem: str | None = None

    @property
    def is_unreadable(self) -> bool:
        return self.problem == UNREADABLE


class Report:
    """What an assessment means at `now_ns`: which changes raise alerts, and what is silent.

    It covers only the boards and models that match the patterns, if any are given.
    """

    def __init__(
        self,
        assessment: Assessment,
        decisions: Decisions,
        now_ns: int,
        boards: Sequence[str] = (),
        models: Sequence[str] = (),
    ) -> None:
        def presence(name: str, rhythm: Rhythm) -> Presence:
            last_ns, overdue_ns = rhythm.last_run_at_ns, rhythm.overdue_at_ns
            retired = decisions.retired.get(name, -1) >= last_ns  # until it runs again
            is_silent = overdue_ns is not None and now_ns > overdue_ns and not retired
            return Presence(name, last_ns, overdue_ns, is_silent, retired, rhythm.problem)

        self.now_ns, self.catching_up = now_ns, assessment.catching_up
        all_boards = {name: presence(name, rhythm) for name, rhythm in assessment.boards.items()}
        all_models = {name: presence(name, rhythm) for name, rhythm in assessment.models.items()}
        self.trends = [
            trend
            for trend in assessment.trends
            if _matches(trend.key.board, boards) and _matches(trend.key.model, models)
        ]
        self.series, in_service, runnable = {}, set(), set()
        for trend in self.trends:
            board, model = all_boards[trend.key.board], all_models[trend.key.model]
            own = presence(trend.key.name, Rhythm(trend.last_run_at_ns, trend.overdue_at_ns))
            if not (board.retired or model.retired or own.retired):
                in_service.add(trend.key)
            # Each silence is told once: of the board, or else of the model, or else of the series.
            can_run = trend.key in in_service and not board.silent
            if can_run:
                runnable.add(model.name)
            is_silent = own.silent and can_run and not model.silent
            self.series[trend.key] = own._replace(silent=is_silent)
        shown = {key.board for key in self.series} if models else all_boards
        names = sorted(shown, key=natural_order)
        self.boards = [all_boards[name] for name in names if _matches(name, boards)]
        self.models = [
            all_models[name]._replace(silent=all_models[name].silent and name in runnable)
            for name in sorted({key.model for key in self.series}, key=natural_order)
        ]
        self.changes: list[LatencyChange] = []
        #: The confirmed, unaccepted slowdowns of the series that are shown and not retired.
        self.slowed: list[Affected] = []
        for change in assessment.changes:
            if part := [one for one in change.series if one.key in in_service]:
                self.changes.append(replace(change, accepted=decisions.accepts(change)))
                if change.is_alarming and not decisions.accepts(replace(change, series=part)):
                    self.slowed += part

    @property
    def alarming(self) -> list[LatencyChange]:
        return [change for change in self.changes if change.is_alarming]

    @property
    def presences(self) -> list[tuple[str, Presence]]:
        kinds = ("board", self.boards), ("model", self.models), ("series", self.series.values())
        return [(kind, one) for kind, all_of_kind in kinds for one in all_of_kind]

    @property
    def silent(self) -> list[tuple[str, Presence]]:
        return [(kind, one) for kind, one in self.presences if one.silent]

    @property
    def troubled(self) -> list[Presence]:
        """The boards that still report, but whose last capture has a fault such as a wrong date."""
        return [one for one in self.boards if one.problem and not (one.silent or one.retired)]

    def as_json(self, all_series: Iterable[Series]) -> dict[str, Any]:
        return {
            "catching_up": self.catching_up,
            "boards": [_presence_as_json(one) | {"problem": one.problem} for one in self.boards],
            "models": list(map(_presence_as_json, self.models)),
            "series": [
                _series_as_json(series, self.series[series.key])
                for series in all_series
                if series.key in self.series
            ],
            "changes": [asdict(change) | {"worst": change.worst} for change in self.changes],
        }


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(name == one or fnmatchcase(name, one) for one in patterns)


def _presence_as_json(presence: Presence) -> dict[str, Any]:
    return {
        "name": presence.name,
        "last_run_at": rfc3339(presence.last_run_at_ns),
        "overdue_at": presence.overdue_at_ns and rfc3339(presence.overdue_at_ns),
        "silent": presence.silent,
        "retired": presence.retired,
    }


def _series_as_json(series: Series, presence: Presence) -> dict[str, Any]:
    runs = [
        {
            "run": run.name,
            "at": rfc3339(run.at_ns),
            "inferences": run.inferences,
            "typical_ns": run.typical_ns,
            "p10_ns": run.low_ns or None,
            "p90_ns": run.high_ns or None,
            "basis": run.basis,
            "timing": run.timing,
        }
        for run in series.runs
    ]
    return series.key._asdict() | {"silent": presence.silent, "runs": runs}
