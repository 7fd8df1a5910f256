"""Hold placed records until the end of a read, in bounded memory."""

import pickle
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from nputrace._model.records import Link, Op
from nputrace._model.traces import Tree

_MAX_SPANS_IN_MEMORY = 20_000


@dataclass(slots=True)
class Placed:
    """A record whose spans have their places, though not yet in wall-clock time."""

    tree: Tree
    format: str
    key: str
    error: str | None
    link: Link | None
    model: str | None
    part: int
    clock: str | None
    #: The root's start on that clock.
    start_ns: int
    #: The first start and the last end of any span, counted from the root's start.
    first_ns: int
    last_ns: int

    @property
    def length_ns(self) -> int:
        return self.last_ns - self.first_ns


class Spool:
    def __init__(self) -> None:
        self._held: list[Placed] = []
        self._spans = 0
        self._file: IO[bytes] | None = None
        self._spilled = 0
        self._op_numbers: dict[Op, int] = {}  # ops stay in memory, and so stay shared
        self._last: tuple[list[Op], list[int]] = ([], [])

    def add(self, item: Placed) -> None:
        self._spans += len(item.tree)
        if self._spans <= _MAX_SPANS_IN_MEMORY:
            self._held.append(item)
            return
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 (see close)
        known = self._op_numbers
        if item.tree.ops != self._last[0]:  # most inferences have the ops of the one before
            self._last = item.tree.ops, [known.setdefault(op, len(known)) for op in item.tree.ops]
        item.tree.ops, numbers = [], self._last[1]
        pickle.dump((item, numbers), self._file, pickle.HIGHEST_PROTOCOL)
        self._spilled += 1

    def __iter__(self) -> Iterator[Placed]:
        yield from self._held
        if self._file:
            self._file.seek(0)
            ops = list(self._op_numbers)
            for _ in range(self._spilled):
                item, numbers = pickle.load(self._file)
                item.tree.ops = list(map(ops.__getitem__, numbers))
                yield item

    def close(self) -> None:
        if self._file:
            self._file.close()
