"""A model's inferences differ only in their numbers. A `Template` is all that they share.

Readers make one in `_formats/common/replay.py`. Each later stage keeps what it works out from a
template in its `memo`, and then handles only columns of numbers.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from operator import itemgetter
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from nputrace._model.records import Attributes, Column, Leaves, Op, Span

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Owner = TypeVar("_Owner")

Picker = Callable[[Sequence[Any]], Sequence[Any]]


def picker(positions: Iterable[int]) -> Picker:
    """A function that gives the items of a column at these positions, without a Python loop."""
    wanted = list(positions)
    first = wanted[0] if wanted else 0
    if wanted == list(range(first, end := first + len(wanted))) and (first >= 0 or not end):
        return itemgetter(slice(first, end or None) if wanted else slice(0))
    return itemgetter(*wanted)


@dataclass(slots=True, eq=False)
class Template:
    """Spans as columns, depth first. The parent of the outermost is -1."""

    ops: list[Op]
    parents: list[int]
    #: Those that are the same in every inference.
    attributes: list[Attributes | None]
    #: Whether the file gives each span's start, and its length.
    has_start: list[bool]
    has_duration: list[bool]
    #: The parents whose children the reader gave as `Leaves`.
    leaf_parents: frozenset[int] = frozenset()
    #: Once it is placed: the parents whose children may overlap, and `Tree.in_order`.
    overlapping: set[int] = field(default_factory=set)
    in_order: dict[int, int] = field(default_factory=dict)
    memo: dict[object, object] = field(default_factory=dict)

    def children(self) -> dict[int, list[int]]:
        """The rows of each parent's children."""
        children: dict[int, list[int]] = {}
        for row, parent in enumerate(self.parents):
            children.setdefault(parent, []).append(row)
        return children


def once_per_template(
    function: Callable[Concatenate[_Owner, _P], _T],
) -> Callable[Concatenate[_Owner, _P], _T]:
    """Cache a result in its first argument's `memo`. Arguments must be positional."""

    @wraps(function)
    def cached(owner: Any, /, *arguments: _P.args, **_: _P.kwargs) -> _T:
        if (key := (function, *arguments)) not in owner.memo:
            owner.memo[key] = function(owner, *arguments, **_)
        return cast("_T", owner.memo[key])

    return cached


@dataclass(slots=True)
class TemplateSpans:
    """All spans below a root: a template, and one inference's numbers for its rows.

    Iterating gives the outermost as `Span`s, for code that need not be fast.
    """

    template: Template
    #: Zero where the template says that there is none.
    starts_ns: Sequence[int]
    durations_ns: Sequence[int]
    #: Attributes that change. They follow the template's own.
    counters: Mapping[str, Column]

    def __iter__(self) -> Iterator[Span]:
        template = self.template
        children = template.children()

        def span(row: int) -> Span:
            attributes = dict(template.attributes[row] or {})
            attributes |= {k: v for k, c in self.counters.items() if (v := c[row]) is not None}
            duration_ns = self.durations_ns[row] if template.has_duration[row] else None
            start_ns = self.starts_ns[row] if template.has_start[row] else None
            return Span(template.ops[row], duration_ns, start_ns, below(row), attributes or None)

        def below(parent: int) -> Sequence[Span] | Leaves:
            if parent not in template.leaf_parents:
                return list(map(span, children.get(parent, ())))
            rows = slice(parent + 1, parent + 1 + len(children[parent]))
            starts_ns = self.starts_ns[rows] if template.has_start[rows.start] else None
            counters = {name: column[rows] for name, column in self.counters.items()}
            return Leaves(template.ops[rows], self.durations_ns[rows], starts_ns, counters)

        return iter(below(-1))


Children = Sequence[Span] | Leaves | TemplateSpans
