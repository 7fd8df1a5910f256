"""Protobuf's wire format, for the OTLP and Perfetto encoders. A message is its fields, joined."""

import struct
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain, compress, count, repeat
from math import isnan, nan
from operator import add, contains
from typing import Any

from nputrace._model.columns import Column
from nputrace._model.records import Attributes, Value

#: Gives the field for a key and its value, or nothing for None. The field ends with the value.
PairEncoder = Callable[[str, Value | None], bytes]

#: A shorter column is quicker cell by cell.
_FEW_CELLS = 16
_MAX_CACHED_CELLS = 2048
_ABSENT = struct.pack("<d", nan)


@lru_cache(maxsize=4096)
def varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    if number < 0x4000:
        return bytes([number & 0x7F | 0x80, number >> 7])
    return varint_pairs()[number & 0x3FFF] + varint(number >> 14)


@cache
def varint_pairs() -> list[bytes]:
    """List every pair of bytes that can begin a longer varint, by the 14 bits that it holds."""
    groups = [bytes([0x80 | bits]) for bits in range(128)]
    return [first + second for second in groups for first in groups]


def integer(field: int, value: int) -> bytes:
    return varint(field << 3) + varint(value % 2**64)


def fixed64(field: int, value: int) -> bytes:
    return varint(field << 3 | 1) + value.to_bytes(8, "little")


def double(field: int, value: float) -> bytes:
    return varint(field << 3 | 1) + struct.pack("<d", value)


@lru_cache(maxsize=8192)
def header(field: int, size: int) -> bytes:
    """Encode the tag and the size that come before a message or a string."""
    return varint(field << 3 | 2) + varint(size)


def message(field: int, content: bytes) -> bytes:
    return header(field, len(content)) + content


def text(field: int, value: str) -> bytes:
    return message(field, value.encode())


def pairs(encode: PairEncoder, attributes: Attributes) -> bytes:
    """Encode attributes one by one, and join their fields."""
    return b"".join(_one_by_one(encode, attributes, attributes.values()))


def _one_by_one(
    encode: PairEncoder, keys: Iterable[str], values: Collection[Any]
) -> Iterator[bytes]:
    fields = map(encode, keys, values)
    if 0.0 in values and float in map(type, values):  # caches take 0.0 and -0.0 for one key
        return map(_with_sign, fields, values)
    return fields


def _with_sign(field: bytes, value: Value | None) -> bytes:
    return field[:-8] + struct.pack("<d", value) if type(value) is float else field


def pair_columns(encode: PairEncoder, columns: Mapping[str, Column]) -> list[Sequence[bytes]]:
    """Encode every cell of these columns as `encode` would, but faster.

    Return columns of bytes to be joined row by row. All doubles share the first one.
    """
    doubles = {key: column for key, column in columns.items() if isinstance(column, array)}
    others = [_column(encode, key, column) for key, column in columns.items() if key not in doubles]
    if not doubles:
        return others
    heads, layout = _doubles_layout(encode, tuple(doubles))
    arguments = zip(map(repeat, heads), doubles.values(), strict=True)
    packed = list(map(layout.pack, *chain.from_iterable(arguments)))
    for row in compress(count(), map(contains, packed, repeat(_ABSENT))):
        values = zip(heads, (column[row] for column in doubles.values()), strict=True)
        packed[row] = b"".join(head + struct.pack("<d", v) for head, v in values if not isnan(v))
    return [packed, *others]


@lru_cache(maxsize=256)
def _doubles_layout(
    encode: PairEncoder, keys: tuple[str, ...]
) -> tuple[list[bytes], struct.Struct]:
    heads = [encode(key, 0.5)[:-8] for key in keys]
    return heads, struct.Struct("<" + "".join(f"{len(head)}sd" for head in heads))


def _column(encode: PairEncoder, key: str, column: Sequence[Any]) -> Sequence[bytes]:
    kinds = set(map(type, column)) - {type(None)}
    if kinds in ({int}, {str}) and len(column) >= _FEW_CELLS:
        may_recur = int in kinds and len(column) <= _MAX_CACHED_CELLS
        return (_recent_fields if may_recur else _fields)(encode, key, tuple(column), str in kinds)
    return list(_one_by_one(encode, repeat(key), column))


def _fields(encode: PairEncoder, key: str, column: Sequence[Any], is_text: bool) -> list[bytes]:
    """Encode a column that has only texts or only integers, and perhaps absent values."""
    distinct = set(column)
    if len(distinct) * _FEW_CELLS <= len(column) or "" in distinct:
        return list(map({value: encode(key, value) for value in distinct}.__getitem__, column))
    if is_text:
        bodies = [b"" if value is None else value.encode() for value in column]
        return _with_heads(bodies, lambda size: encode(key, "x" * size))
    return _with_heads(_varints(column), lambda size: encode(key, 128 ** (size - 1)))


#: Many counters, such as the bytes that each op allocates, are the same in every inference.
_recent_fields = lru_cache(maxsize=32)(_fields)


def _varints(column: Sequence[int | None]) -> list[bytes]:
    """Encode integers by looking up their lowest bytes. The higher ones recur, and are cached."""
    low, found = varint_pairs(), []
    for value in column:
        if value is None:
            found.append(b"")
        elif value < 2**14:
            found.append(varint(value if value >= 0 else value + 2**64))
        elif value < 2**28:
            found.append(low[value & 0x3FFF] + varint(value >> 14))
        else:
            found.append(low[value & 0x3FFF] + low[value >> 14 & 0x3FFF] + varint(value >> 28))
    return found


def _with_heads(bodies: list[bytes], sample: Callable[[int], bytes]) -> list[bytes]:
    """Turn encoded values into fields. `sample` gives the field for some value of a given size."""
    sizes = list(map(len, bodies))
    heads = {size: sample(size)[:-size] if size else b"" for size in set(sizes)}
    return list(map(add, map(heads.__getitem__, sizes), bodies))
