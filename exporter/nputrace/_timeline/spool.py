"""Hold placed records until the end of a read, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass

from nputrace._input.spill import SpillList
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
        self._items: SpillList[tuple[Placed, list[int]]] = SpillList(_MAX_SPANS_IN_MEMORY)
        self._op_numbers: dict[Op, int] = {}  # ops stay in memory, and so stay shared
        self._last: tuple[list[Op], list[int]] = ([], [])

    def add(self, item: Placed) -> None:
        ops, numbers = item.tree.ops, self._op_numbers
        if ops != self._last[0]:  # most inferences have the ops of the one before
            self._last = ops, [numbers.setdefault(op, len(numbers)) for op in ops]
        item.tree.ops = []
        self._items.append((item, self._last[1]), len(ops))

    def __iter__(self) -> Iterator[Placed]:
        ops = list(self._op_numbers)
        for item, numbers in self._items:
            item.tree.ops = list(map(ops.__getitem__, numbers))
            yield item

    def close(self) -> None:
        self._items = SpillList(0)
