"""Read the trees of captures that `nputrace history PATH` names."""

import sqlite3
import time
from contextlib import suppress
from dataclasses import replace
from itertools import count

from nputrace._analysis.history.figures import Figures
from nputrace._analysis.runs.stats import RunStats
from nputrace._cli.conversion import read_inputs
from nputrace._cli.options import say
from nputrace._config import Settings
from nputrace._config.precedence import boards_of
from nputrace._model.diagnostics import Diagnostic, Severity
from nputrace._model.units import counted
from nputrace._pipeline.steps import Finished, Opened, ReadStep, Work
from nputrace._state.history import History
from nputrace._state.history_updates import Update
from nputrace._state.schema import SCHEMA


def read_trees(
    paths: tuple[str, ...], settings: Settings, jobs: int | None
) -> tuple[sqlite3.Connection, dict[str, int], bool]:
    """Read directories of captures into a temporary history database, as the daemon would.

    Return the database, the date of each board's newest file that gave no run, and whether any
    input had an error.
    """
    warnings: list[Diagnostic] = []
    # Every night's capture tends to have the same fault, so each warning is printed once.
    by_kind: dict[object, dict[str, Diagnostic]] = {}
    unreadable: dict[str, int] = {}

    def take(step: ReadStep) -> None:
        if isinstance(step, Opened):
            warnings.clear()
        elif isinstance(step, Diagnostic):
            warnings.append(step)
            kind = str(step) if step.severity is Severity.ERROR else (step.code, step.remedy)
            by_kind.setdefault(kind, {}).setdefault(step.file, step)
        elif isinstance(step, Finished) and step.result:
            update = Update(str(next(numbers)), "", step.title, step.result)
            store.store("", update, warnings, time.time())
        elif isinstance(step, Finished) and step.input.path:
            with suppress(OSError):
                unreadable[step.input.relative] = step.input.path.stat().st_mtime_ns

    db = sqlite3.connect("")
    db.executescript(SCHEMA)
    store, numbers = History(db), count()
    read_inputs(paths, replace(settings, events=False), Work(conclude=_figures), take, jobs)
    has_failed = False
    for first, *others in map(dict.values, by_kind.values()):
        more = f" (and {counted(len(others), 'more file')})" if others else ""
        say(f"{first}{more}")
        has_failed |= first.severity is Severity.ERROR
    return db, boards_of(unreadable, settings), has_failed


def _figures(runs: list[RunStats], title: str) -> Figures | None:
    return Figures(runs, title, is_final=True) if runs else None
