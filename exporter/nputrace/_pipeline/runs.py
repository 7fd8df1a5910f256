"""Read captures into the runs that `summary` and `diff` work on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from nputrace._config import Settings
from nputrace._formats.registry import hints_for
from nputrace._model.diagnostics import Diagnostic
from nputrace._model.hints import DEFAULT_HINTS
from nputrace._pipeline.steps import Finished, ReadStep, Work, read_steps

if TYPE_CHECKING:  # `convert` imports this module, and starts faster without these
    from nputrace._analysis.runs.grouping import RunPool
    from nputrace._analysis.runs.stats import RunStats


def pool_for(settings: Settings, is_diff: bool) -> RunPool:
    """Return a pool that combines captures into runs, as `summary` or `diff` needs them.

    Each side of a diff has one run of each model. A summary keeps named runs apart.
    """
    from nputrace._analysis.runs.grouping import RunPool

    if is_diff or settings.model:
        return RunPool(by_model=True)
    return RunPool(by_model=bool(settings.path_templates), by_run=True)


def _without_hints(runs: list[RunStats], title: str) -> list[RunStats]:
    """Leave the hints to `add_runs`, since caches know them by identity and not by value."""
    for run in runs:
        run.hints = DEFAULT_HINTS
    return runs


#: The work whose results `add_runs` takes.
COLLECT_RUNS = Work(conclude=_without_hints, own_traces=True)


def add_runs(pool: RunPool, capture: Finished) -> None:
    """Add a capture's runs to the pool, under a title that no earlier capture has."""
    title = pool.unique(capture.title)
    runs: list[RunStats] = capture.result
    for run in runs:
        run.hints, run.source = hints_for(run.format), title
        if run.recorded:
            run.recorded = {title: run.recorded[capture.title]}
        for session in run.sessions:
            session.capture = title
    pool.add(runs)


def read_runs(
    path: str, settings: Settings, report: Callable[[Diagnostic], None], is_diff: bool, jobs: int
) -> list[RunStats]:
    if not isinstance(jobs, int) or jobs < 1:
        raise ValueError(f"jobs must be a whole number from 1, not {jobs!r}")
    pool = pool_for(settings, is_diff)

    def take(step: ReadStep) -> None:
        if isinstance(step, Diagnostic):
            report(step)
        elif isinstance(step, Finished):
            add_runs(pool, step)

    read_steps((path,), replace(settings, events=False), COLLECT_RUNS, take, jobs)
    return pool.runs()
