"""Convert the dataclasses that the daemon stores to JSON and back.

A new field needs a default, so that older data still loads. A named tuple is stored as an array,
and a dictionary whose keys are not text as an array of pairs.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, get_args, get_origin

import orjson

if TYPE_CHECKING:
    from cattrs import Converter

_T = TypeVar("_T")
#: The metadata of a field whose many named tuples recur from one value to the next.
RECURRING = {"recurring": True}
_MAX_CACHED_ITEMS = 2000


def dumps(value: object, indent: bool = False) -> bytes:
    options = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_INDENT_2 * indent
    return orjson.dumps(value, _plain, options)


def loads(data: bytes, kind: type[_T]) -> _T:
    """Parse JSON into this type. Raise ValueError if it does not fit."""
    try:
        return _converter().structure(orjson.loads(data), kind)
    except (TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"it is not in the expected form ({error})") from None


def _plain(value: Any) -> object:
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, frozenset):
        return sorted(value)
    members = {}
    for name, is_recurring in _fields(value.__class__):
        member = getattr(value, name)
        if is_recurring and 0 < len(member) <= _MAX_CACHED_ITEMS:
            member = _encoded(tuple(member))
        elif isinstance(member, dict) and type(next(iter(member), "")) is not str:
            member = list(member.items())
        members[name] = member
    return members


@cache
def _fields(kind: Any) -> list[tuple[str, bool]]:
    return [(field.name, field.metadata == RECURRING) for field in fields(kind)]


@lru_cache(maxsize=64)
def _encoded(items: tuple[object, ...]) -> orjson.Fragment:
    return orjson.Fragment(dumps(items))


@cache
def _converter() -> "Converter":
    from cattrs import Converter
    from cattrs.cols import list_structure_factory

    def from_pairs(hint: Any) -> Any:
        key, value = map(converter.get_structure_hook, kinds := get_args(hint))
        return lambda pairs, _: {key(k, kinds[0]): value(v, kinds[1]) for k, v in pairs or ()}

    origin: Callable[[Any], object] = get_origin
    converter = Converter(detailed_validation=False)
    converter.register_structure_hook_factory(
        lambda hint: origin(hint) is dict and get_args(hint)[0] is not str, from_pairs
    )
    as_list: Any = list_structure_factory
    converter.register_structure_hook_factory(lambda hint: origin(hint) is Sequence, as_list)
    return converter
