"""The API's `summary`, `diff` and `table`. They return what the commands print as JSON or CSV."""

import os
from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import Any, Unpack

from nputrace._analysis.comparison.diff import Comparison, Diff, compare_all
from nputrace._analysis.comparison.run_matching import comparable
from nputrace._analysis.runs.gates import STATISTICS, Gates
from nputrace._analysis.runs.stats import RunStats
from nputrace._analysis.runs.summary import Summary, summarise
from nputrace._api.options import Faults, Options, settings_for
from nputrace._export.tables import append_rows, empty_table
from nputrace._pipeline.reading import Reading
from nputrace._pipeline.runs import read_runs

__all__ = ["Comparison", "Diff", "Summary", "diff", "summary", "table"]

#: For the typical latency, or by statistic.
_Limit = float | Mapping[str, float] | None


def summary(
    path: str | os.PathLike[str],
    *,
    budget_ms: _Limit = None,
    each_block: bool = False,
    ignore_errors: bool = False,
    jobs: int = 1,
    **options: Unpack[Options],
) -> list[Summary]:
    """Summarise a capture or a tree of them, with one `Summary` for each run of a model.

    An input that cannot be read raises `ReadError`, or with `ignore_errors` is only logged. A large
    tree is read by up to `jobs` processes.
    """
    budgets_ms, settings = _by_statistic("budget_ms", budget_ms), settings_for(**options)
    faults, name = Faults(ignore_errors), os.fspath(path)
    runs = read_runs(name, settings, faults.report, is_diff=False, jobs=jobs)
    faults.check(name, runs, "there is no inference to summarise")
    return [summarise(run, budgets_ms, sum_repeated=not each_block) for run in runs]


def diff(
    base: str | os.PathLike[str],
    new: str | os.PathLike[str],
    *,
    fail_above: _Limit = None,
    fail_on_fallback: bool = False,
    budget_ms: _Limit = None,
    each_block: bool = False,
    ignore_errors: bool = False,
    jobs: int = 1,
    **options: Unpack[Options],
) -> Diff:
    """Compare two captures or directories, with a `Comparison` for each model that both have.

    `fail_above` is in percent. Exceeding a limit raises nothing, but sets `Comparison.regression`.
    Errors and `jobs` are as in `summary`.
    """
    percents, settings = _by_statistic("fail_above", fail_above), settings_for(**options)
    gates = Gates(percents, _by_statistic("budget_ms", budget_ms), fail_on_fallback)

    def side(name: str) -> list[RunStats]:
        faults = Faults(ignore_errors)
        runs = comparable(read_runs(name, settings, faults.report, is_diff=True, jobs=jobs))
        faults.check(name, runs, "no inference finished and took any time")
        return runs

    return compare_all(side(os.fspath(base)), side(os.fspath(new)), gates, not each_block)


def table(
    path: str | os.PathLike[str], *, ignore_errors: bool = False, **options: Unpack[Options]
) -> dict[str, list[Any]]:
    """Return the spans of a capture or a tree of them, as columns by name with a row for each span.

    `pandas.DataFrame` and `polars.DataFrame` take the result as it is. An input that cannot be read
    raises `ReadError`, or with `ignore_errors` is only logged.
    """
    settings, name = replace(settings_for(**options), events=False), os.fspath(path)
    faults, columns = Faults(ignore_errors), empty_table()
    reading = Reading((name,), settings, faults.report, own_traces=True)
    for capture in reading.inputs:
        for trace in reading.traces(capture):
            append_rows(columns, trace, capture.title)
    faults.check(name, columns["span"])
    return columns


def _by_statistic(argument: str, limit: _Limit) -> dict[str, float]:
    if limit is None:
        return {}
    limits = dict(limit) if isinstance(limit, Mapping) else {"typical": limit}
    for statistic, value in limits.items():
        if statistic not in STATISTICS:
            raise ValueError(f"{statistic!r} in {argument} is not one of {', '.join(STATISTICS)}")
        if not 0 <= value < inf:  # NaN would pass every run
            raise ValueError(f"{argument} must be a number from 0, not {value!r}")
    return {statistic: float(limits[statistic]) for statistic in STATISTICS if statistic in limits}
