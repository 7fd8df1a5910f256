"""Read and write the users' decisions: accepted changes, and retired boards and models.

Commands write them, and only the daemon may write the database, so they have a file of their own.
"""

from contextlib import suppress
from pathlib import Path

from nputrace._analysis.history.decisions import Decisions
from nputrace._config import ConfigError
from nputrace._export.files import replacing
from nputrace._model.serialization import dumps, loads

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
    """Return the decisions, or none if their file cannot be read. The page then says why."""
    with suppress(ConfigError):
        return read_decisions(directory)
    return Decisions()


def write_decisions(directory: Path, decisions: Decisions) -> None:
    with replacing(directory / DECISIONS, durable=True) as file:
        file.write(dumps(decisions, indent=True) + b"\n")
    # Whoever accepts a change, the daemon's own user must be able to read it.
    (directory / DECISIONS).chmod(0o644)
