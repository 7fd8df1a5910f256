"""Operations on whole columns of numbers, which run in C and not in a Python loop."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, Union

from nputrace._model.records import Value

#: One attribute of many spans. An absent value is None in a list, and NaN in an array of doubles.
Column = Union["array[float]", list[Value | None]]
Picker = Callable[[Sequence[Any]], Sequence[Any]]


def picker(positions: Iterable[int]) -> Picker:
    """Return a function that takes the items at these positions from a column."""
    wanted = list(positions)
    first = wanted[0] if wanted else 0
    end = first + len(wanted)
    if first >= 0 and wanted == list(range(first, end)):
        return itemgetter(slice(first, end))
    return itemgetter(*wanted) if len(wanted) > 1 else lambda column: [column[first]]


def cells(column: Column) -> list[Value | None]:
    """Return a column as a list, with None for each absent value."""
    if isinstance(column, array):
        return [value if value == value else None for value in column]
    return column
