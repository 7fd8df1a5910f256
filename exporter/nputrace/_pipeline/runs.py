"""Read captures into the runs that `summary` and `diff` work on."""

from collections.abc import Callable
from dataclasses import replace

from nputrace._analysis.runs.grouping import Collector, RunPool
from nputrace._analysis.runs.stats import RunStats
from nputrace._config import Settings
from nputrace._model.diagnostics import Diagnostic
from nputrace._pipeline.reading import Reading


def pool_for(settings: Settings, is_diff: bool) -> RunPool:
    """Return a pool that combines captures into runs, as `summary` or `diff` needs them.

    Each side of a diff has one run of each model. A summary keeps named runs apart.
    """
    if is_diff or settings.model:
        return RunPool(by_model=True)
    return RunPool(by_model=bool(settings.path_templates), by_run=True)


def read_runs(
    paths: tuple[str, ...], settings: Settings, report: Callable[[Diagnostic], None], is_diff: bool
) -> list[RunStats]:
    reading = Reading(paths, replace(settings, events=False), report, own_traces=True)
    pool = pool_for(settings, is_diff)
    for capture in reading.inputs:
        collector = Collector(pool.unique(capture.title))
        for trace in reading.traces(capture):
            collector.add(trace)
        pool.add(collector.runs())
    return pool.runs()
