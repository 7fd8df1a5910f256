"""A `Shape` is what a model's inferences have in common: their ops, and how those nest.

Equal shapes are one object. Each stage keeps what it works out from a shape in that shape's `memo`,
so a repeated inference costs only operations on its columns of numbers.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from threading import Lock
from typing import Any, TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from nputrace._model.records import Op

#: The latest shapes stay alive within these limits. A row takes about 1 KB with its encoded bytes.
_MAX_RECENT_SHAPES, _MAX_RECENT_ROWS = 64, 30_000

_Arguments = TypeVarTuple("_Arguments")
_T = TypeVar("_T")
_Owner = TypeVar("_Owner")


@dataclass(frozen=True, eq=False)
class Shape:
    """The spans of a tree, depth first. Row 0 is the root, whose parent is -1.

    Get one from `shared_shape`.
    """

    ops: tuple[Op, ...]
    parents: tuple[int, ...]
    #: For each row, whether its start is known, and whether its duration is.
    has_start: bytes
    has_duration: bytes
    memo: dict[object, object] = field(default_factory=dict, repr=False)

    @cached_property
    def children(self) -> dict[int, list[int]]:
        """The rows of the children of each row that has any."""
        children: dict[int, list[int]] = {}
        for row, parent in enumerate(self.parents[1:], 1):
            children.setdefault(parent, []).append(row)
        return children

    def __reduce__(self) -> tuple[object, ...]:
        return shared_shape, (self.ops, self.parents, self.has_start, self.has_duration)


_shapes = WeakValueDictionary[tuple[object, ...], Shape]()
#: The size of each recent shape. The oldest comes first.
_recent = OrderedDict[Shape, int]()
#: An application may read captures in several threads.
_lock = Lock()


def shared_shape(
    ops: Iterable[Op],
    parents: Iterable[int],
    has_start: Sequence[int] | None = None,
    has_duration: Sequence[int] | None = None,
) -> Shape:
    """Return the one shape with these rows. By default, all their times are known."""
    ops = tuple(ops)
    known = b"\1" * len(ops)
    key = ops, tuple(parents), bytes(has_start or known), bytes(has_duration or known)
    with _lock:
        if not (shape := _shapes.get(key)):
            shape = _shapes[key] = Shape(*key)
        if shape in _recent:
            _recent.move_to_end(shape)
        elif len(ops) <= _MAX_RECENT_ROWS // 2:  # it has one shape as read, and one as placed
            _recent[shape] = len(ops)
            while len(_recent) > _MAX_RECENT_SHAPES or sum(_recent.values()) > _MAX_RECENT_ROWS:
                _recent.popitem(last=False)
    return shape


def memoised(function: Callable[[_Owner, *_Arguments], _T]) -> Callable[[_Owner, *_Arguments], _T]:
    """Cache a function's results in the `memo` of its first argument, such as a `Shape`.

    A result must not refer to that first argument, since the cycle would keep a large shape in
    memory until the next full garbage collection.
    """

    @wraps(function)
    def cached(owner: Any, /, *arguments: *_Arguments) -> _T:
        memo: dict[object, _T] = owner.memo
        key = (function, arguments) if arguments else function
        if key not in memo:
            memo[key] = function(owner, *arguments)
        return memo[key]

    return cached
