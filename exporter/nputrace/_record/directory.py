"""Create the directories in which `nputrace record` keeps captures, and write their sidecars.

Each recording has a new directory, so it replaces nothing. The directory has a hidden name until it
is complete, so that a watching daemon never reads a capture without its sidecar.
"""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import orjson

from nputrace._config import as_text
from nputrace._model import attributes as attr
from nputrace._model.records import SIDECAR_SUFFIX, SIDECAR_VERSION
from nputrace._record.hook import new_name

SIDES = ("base", "new")

_Subject = TypeVar("_Subject")


class RecordError(Exception):
    """A recording cannot go on. The message gives the cause and the way out."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class RunDirectory:
    """The directory for one profiled process's captures, and the content of their sidecars."""

    path: Path
    members: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)

    def describe(self, members: Mapping[str, Any]) -> None:
        self.members |= members
        self.attributes |= members.get("attributes", {})


def in_rounds(
    subjects: Sequence[_Subject], rounds: int
) -> Iterator[tuple[int, dict[str, _Subject]]]:
    """Yield each round's number, and the models or commands to run in it, keyed "base" and "new".

    The two swap their order from one round to the next. A single subject gets one round, numbered
    0, under the key "".
    """
    if len(subjects) == 1:
        yield 0, {"": subjects[0]}
        return
    sides = list(zip(SIDES, subjects, strict=True))
    for number in range(1, rounds + 1):
        yield number, dict(sides)
        sides.reverse()


class Recording:
    def __init__(self, directory: Path, names: Mapping[str, str | None]) -> None:
        """Begin a recording. `names` has the model, board and run, where the user gave them."""
        self._id = new_name()
        self._directory = directory
        self.names = {key: as_text(name) for key, name in names.items() if name}

    def path(self, side: str = "") -> Path:
        return self._directory / side / self._id

    @contextmanager
    def run(self, side: str = "", round_number: int = 0) -> Iterator[RunDirectory]:
        """Yield a hidden directory for one process's captures.

        When the block ends, the sidecars are written and the directory gets its visible name. After
        an exception it is deleted instead.
        """
        final = self.path(side) / f"round-{round_number:02}" if side else self.path()
        run = RunDirectory(final.absolute().with_name(f".{final.name}"))
        if side:
            run.attributes = {attr.COMPARISON_ID: self._id, attr.COMPARISON_ROUND: round_number}
        run.path.mkdir(parents=True)
        try:
            yield run
        except BaseException:
            shutil.rmtree(run.path)
            if side:
                with suppress(OSError):  # unless it has earlier rounds
                    final.parent.rmdir()
            raise
        self._write_sidecars(run, final)
        run.path.rename(final)

    def _write_sidecars(self, run: RunDirectory, final: Path) -> None:
        """Write a sidecar for each capture, keeping the members of any that the program wrote."""
        from nputrace._formats.discovery import find_captures
        from nputrace._pipeline import sidecar

        for found in list(find_captures(str(run.path), lambda path, error: None)):
            capture = final if found.path == str(run.path) else Path(found.path)
            path = sidecar.find([capture]) or Path(f"{capture}{SIDECAR_SUFFIX}")
            with suppress(ValueError, TypeError):  # reading the capture warns of a damaged one
                own = orjson.loads(path.read_bytes()) if path.exists() else {}
                members = {"version": SIDECAR_VERSION, **run.members, **own, **self.names}
                members["attributes"] = run.attributes | own.get("attributes", {})
                path.write_bytes(orjson.dumps(members, option=orjson.OPT_APPEND_NEWLINE))
