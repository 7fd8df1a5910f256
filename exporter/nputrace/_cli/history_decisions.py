"""Carry out `--accept`, `--retire` and `--undo` of `nputrace history`."""

import time
from collections.abc import Sequence
from pathlib import Path

import click

from nputrace._analysis.history.assessment import Assessment
from nputrace._analysis.history.decisions import Decisions
from nputrace._state.history import History
from nputrace._state.history_decisions import read_decisions, write_decisions
from nputrace._state.history_joined import JoinedHistory
from nputrace._state.upgrade.decisions import upgrade_decisions


def decide(
    histories: dict[Path, History],
    store: JoinedHistory,
    assessment: Assessment,
    accept: Sequence[str],
    retire: Sequence[str],
    undo: Sequence[str],
) -> Decisions:
    """Apply `--accept`, `--retire` and `--undo`, and return all decisions, old and new.

    They are saved in each daemon's state directory. Joining several histories may rename a series,
    so each directory's decisions are translated back to its own daemon's names.
    """
    changes = {change.id: change for change in assessment.changes}
    decided, undoable = {}, list[str]()
    for home, history in histories.items():
        upgrade_decisions(stored := read_decisions(home), history, assessment.changes)
        own = decided[home] = stored.renamed(store.renamed[history])
        undoable += [*own.accepted, *own.retired]
        undoable += [id for id in undo if id in changes and own.accepts(changes[id])]
    names = [*assessment.boards, *assessment.models, *(one.key.name for one in assessment.trends)]
    for flag, given, choices, cause in (
        ("--accept", accept, changes, "no change that holds has the id"),
        ("--retire", retire, names, "no board or model is called"),
        ("--undo", undo, undoable, "nothing was decided about"),
    ):
        if unknown := [name for name in given if name not in choices]:
            raise click.BadParameter(f"{cause} {unknown[0]!r}.", param_hint=f"'{flag}'")
    all_series = store.series() if accept else []
    for home, own in decided.items():
        for id in accept:
            own.accept(changes[id], all_series, time.time_ns(), assessment.changes)
        own.retired |= dict.fromkeys(retire, time.time_ns())
        for name in undo:
            own.undo(name, assessment.changes)
        if accept or retire or undo:
            own_keys = {joined: key for key, joined in store.renamed[histories[home]].items()}
            write_decisions(home, own.renamed(own_keys))
    return Decisions.joined(decided.values())
