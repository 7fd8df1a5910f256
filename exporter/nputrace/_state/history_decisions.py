"""Which changes a user has accepted, and which boards and models are retired.

They are in a file of their own, since only the daemon writes the database.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

from nputrace._analysis.history.assessment import Change
from nputrace._analysis.history.decisions import AcceptedStep, Decisions
from nputrace._analysis.history.groups import Scope, change_id
from nputrace._config import ConfigError
from nputrace._export.files import replacing
from nputrace._model.serialization import dumps, loads
from nputrace._state.history import History

#: In a state directory, or at the top of a tree of captures.
DECISIONS = ".nputrace-decisions.json"


def read_decisions(directory: Path) -> Decisions:
    path = directory / DECISIONS
    try:
        return loads(path.read_bytes(), Decisions)
    except (FileNotFoundError, NotADirectoryError):
        return Decisions()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"{path} cannot be read: {cause}; repair or delete it") from None


def readable_decisions(directory: Path) -> Decisions:
    """No decisions if their file cannot be read. The page and `history` say why."""
    with suppress(ConfigError):
        return read_decisions(directory)
    return Decisions()


def write_decisions(directory: Path, decisions: Decisions) -> None:
    with replacing(directory / DECISIONS, durable=True) as file:
        file.write(dumps(decisions, indent=True) + b"\n")
    # Whoever accepts a change, the daemon's own user must be able to read it.
    (directory / DECISIONS).chmod(0o644)


def upgrade_decisions(
    decisions: Decisions, history: History, current: Sequence[Change] = ()
) -> bool:
    """Find the steps that the ids in a file of release 0.1 stand for. Return whether it had any.

    A daemon remembers its changes. Otherwise an id is a hash of its change's first run, so the run
    is found by trying each. The id may be that of only one series of a `current` change.
    """
    if not (old := decisions.accepted.keys() - decisions.steps.keys()):
        return False
    all_series = history.series()
    for change in history.assessment().changes:
        if change.id in old:
            decisions.accept(change, all_series, decisions.accepted[change.id])
            old.remove(change.id)
    decisions.steps |= {id: [] for id in old}
    for series in all_series if old else ():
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
