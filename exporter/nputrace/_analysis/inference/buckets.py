"""Sort items into lists by a key."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


def grouped(pairs: Iterable[tuple[_Key, _Item]]) -> dict[_Key, list[_Item]]:
    """Return the items of each key, in their order. A key that no item has gives an empty list."""
    groups = defaultdict(list)
    for key, item in pairs:
        groups[key].append(item)
    return groups


def group_by(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Sort items into lists by the key that a function gives each."""
    return grouped((key(item), item) for item in items)
