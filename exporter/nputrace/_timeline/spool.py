"""Hold placed records until the end of a read, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nputrace._input.limits import memory_of
from nputrace._input.spill import SpillList
from nputrace._model.records import OP_CACHE_SIZE, Link, Op
from nputrace._model.templates import Template
from nputrace._model.traces import Tree

_MAX_BYTES_IN_MEMORY = 16 << 20
#: The number of each op, or else its fields.
_Ops = list[int | tuple[Any, ...]]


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


def _held_bytes(tree: Tree) -> int:
    """An estimate, which takes every cell of a column to be like the one in its middle."""
    own = 0 if tree.template else len(tree) - tree.attributes.count(None)
    columns = (column for counters in tree.counters.values() for column in counters.values())
    cells = sum(len(column) * memory_of(column[len(column) // 2]) for column in columns)
    return 2000 + 100 * len(tree) + 1000 * own + cells


class Spool:
    """Ops and templates stay in memory, and so stay shared. An item refers to them by number."""

    def __init__(self) -> None:
        self._items: SpillList[tuple[Placed, int | _Ops]] = SpillList(_MAX_BYTES_IN_MEMORY)
        self._op_numbers: dict[Op, int] = {}
        self._template_numbers: dict[Template, int] = {}
        self._last: tuple[list[Op], _Ops] = ([], [])

    def add(self, item: Placed) -> None:
        tree, size = item.tree, _held_bytes(item.tree)
        if template := tree.template:
            number = self._template_numbers.setdefault(template, len(self._template_numbers))
            tree.ops, tree.parents, tree.template, tree.in_order = [], [], None, {}
            tree.attributes = tree.attributes[:1]
            self._items.append((item, number), size)
            return
        if tree.ops != self._last[0]:  # most inferences have the ops of the one before
            self._last = tree.ops, list(map(self._refer_to, tree.ops))
            size += 1500 * sum(type(op) is tuple for op in self._last[1])
        tree.ops = []
        self._items.append((item, self._last[1]), size)

    def _refer_to(self, op: Op) -> int | tuple[Any, ...]:
        """A capture whose ops never repeat would keep them all."""
        numbers = self._op_numbers
        if op in numbers or len(numbers) < OP_CACHE_SIZE:
            return numbers.setdefault(op, len(numbers))
        return op.name, op.tier, op.timing, op.lane, op.schedule, op.attributes

    def __iter__(self) -> Iterator[Placed]:
        ops, templates = list(self._op_numbers), list(self._template_numbers)
        for item, shared in self._items:
            tree = item.tree
            if isinstance(shared, int):
                tree.template = template = templates[shared]
                tree.ops, tree.parents = template.ops, template.parents
                tree.attributes += template.attributes[1:]
                tree.in_order = template.in_order
            else:
                tree.ops = [ops[op] if isinstance(op, int) else Op(*op) for op in shared]
            yield item

    def close(self) -> None:
        self._items = SpillList(0)
