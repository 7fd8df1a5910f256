"""Hold placed records until the end of a read, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

from nputrace._input.limits import memory_of
from nputrace._input.spill import SpillList
from nputrace._model.records import Link
from nputrace._model.trees import Tree

_MAX_ITEM_BYTES, _MAX_SHARED_BYTES = 16 << 20, 12 << 20
#: About how much memory a distinct op takes, or the attributes of one row.
_OBJECT_BYTES = 1000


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


_TREE_FIELDS = attrgetter(*(field.name for field in fields(Tree)))
_OTHER_FIELDS = attrgetter(*(field.name for field in fields(Placed)[1:]))


class Spool:
    """A list of records that spills to disk.

    Shapes and row attributes stay in memory while there is room, so that the records that shared
    them still do. An item then refers to them by id.
    """

    def __init__(self) -> None:
        #: Plain tuples, which pickle several times as fast as objects do.
        self._items: SpillList[tuple[Any, ...]] = SpillList(_MAX_ITEM_BYTES)
        self._shared: dict[object, Any] = {}
        self._shared_room = _MAX_SHARED_BYTES

    def add(self, item: Placed) -> None:
        """Take an item over. Its tree is unusable until it comes back."""
        tree: Any = item.tree
        rows, attributes = len(tree.durations_ns), tree.attributes
        size = 2000 + 100 * rows
        for column in tree.counters.values():  # every cell is taken to be like the middle one
            size += memory_of(column[rows // 2]) * rows
        tree.shape, shape_size = self._refer_to(tree.shape, rows)
        tree.attributes, attributes_size = self._refer_to(attributes, len(attributes))
        stored = _TREE_FIELDS(tree), _OTHER_FIELDS(item)
        self._items.append(stored, size + shape_size + attributes_size)

    def _refer_to(self, value: object, rows: int) -> tuple[object, int]:
        """Return what stands for a value in an item, and how much memory that takes."""
        size = rows * _OBJECT_BYTES
        if id(value) not in self._shared:
            if not 0 < size <= self._shared_room:
                return value, size
            self._shared[id(value)] = value
            self._shared_room -= size
        return id(value), 0

    def _referred(self, reference: Any) -> Any:
        return self._shared[reference] if type(reference) is int else reference

    def __iter__(self) -> Iterator[Placed]:
        for tree_fields, other_fields in self._items:
            tree = Tree(*tree_fields)
            tree.shape = self._referred(tree.shape)
            tree.attributes = self._referred(tree.attributes)
            yield Placed(tree, *other_fields)

    def close(self) -> None:
        self._items, self._shared = SpillList(0), {}
