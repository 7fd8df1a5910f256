"""Hold placed records until the end of a read, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass

from nputrace._input.limits import memory_of
from nputrace._input.spill import SpillList
from nputrace._model.records import Link, Op
from nputrace._model.templates import Template
from nputrace._model.traces import Tree

_MAX_BYTES_IN_MEMORY = 16 << 20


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
    def __init__(self) -> None:
        self._items: SpillList[tuple[Placed, int | list[int]]] = SpillList(_MAX_BYTES_IN_MEMORY)
        # Ops and templates stay in memory, and so stay shared.
        self._op_numbers: dict[Op, int] = {}
        self._template_numbers: dict[Template, int] = {}
        self._last: tuple[list[Op], list[int]] = ([], [])

    def add(self, item: Placed) -> None:
        tree, size, numbers = item.tree, _held_bytes(item.tree), self._op_numbers
        if template := tree.template:
            number = self._template_numbers.setdefault(template, len(self._template_numbers))
            tree.ops, tree.parents, tree.template, tree.in_order = [], [], None, {}
            tree.attributes = tree.attributes[:1]
            self._items.append((item, number), size)
            return
        if tree.ops != self._last[0]:  # most inferences have the ops of the one before
            self._last = tree.ops, [numbers.setdefault(op, len(numbers)) for op in tree.ops]
        tree.ops = []
        self._items.append((item, self._last[1]), size)

    def __iter__(self) -> Iterator[Placed]:
        ops, templates = list(self._op_numbers), list(self._template_numbers)
        for item, shared in self._items:
            tree = item.tree
            if isinstance(shared, int):
                tree.template = template = templates[shared]
                tree.ops, tree.parents = template.ops, template.parents
                tree.attributes, tree.in_order = (
                    tree.attributes + template.attributes[1:],
                    template.in_order,
                )
            else:
                tree.ops = list(map(ops.__getitem__, shared))
            yield item

    def close(self) -> None:
        self._items = SpillList(0)
