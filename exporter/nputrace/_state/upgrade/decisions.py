"""Convert the decisions of release 0.1, which stored only the id of each accepted change."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from nputrace._analysis.history.assessment import LatencyChange
from nputrace._analysis.history.decisions import AcceptedStep, Decisions
from nputrace._analysis.history.groups import Scope, change_id
from nputrace._state.history import History


def upgrade_decisions(
    decisions: Decisions, history: History, current: Sequence[LatencyChange] = ()
) -> bool:
    """Work out which latency steps the old ids stand for. Return whether there were any such ids.

    The daemon's stored assessment has the steps of the changes that it knows. Any other id is a
    hash of its change's first run, so every run is tried. If the step found in that way is a part
    of a `current` change, all of that change is accepted.
    """
    if not (old := decisions.accepted.keys() - decisions.steps.keys()):
        return False
    all_series = history.series()
    for change in history.assessment().changes:
        if change.id in old:
            decisions.accept(change, all_series, decisions.accepted[change.id])
            old.remove(change.id)
    decisions.steps |= {id: [] for id in old}
    if not old:
        return True
    for series in all_series:
        for first, run in enumerate(series.runs):
            for scope, direction in product(Scope, ("slower", "faster")):
                if (id := change_id(scope, series.key, direction == "slower", run)) in old:
                    step = AcceptedStep.at(series, first, direction, None, decisions.accepted[id])
                    decisions.steps[id].append(step)
    for id, change in product(old, current):
        steps = decisions.steps[id]
        if any(step.covers(one, change.direction) for step in steps for one in change.series):
            decisions.accept(replace(change, id=id), all_series, decisions.accepted[id])
    return True
