"""Protobuf's wire format, for the OTLP and Perfetto encoders. A message is its fields, joined."""

import struct
from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, compress, count, repeat
from math import isnan, nan
from operator import add, contains
from typing import Any

from nputrace._export.bulk_integers import varints
from nputrace._model.columns import Column
from nputrace._model.records import Value

#: Gives the field for a key and its value, or nothing for None. The field ends with the value.
PairEncoder = Callable[[str, Value | None], bytes]

#: A shorter column is quicker cell by cell.
_FEW_CELLS = 16
_MAX_CACHED_CELLS = 2048
_ABSENT = struct.pack("<d", nan)


@lru_cache(maxsize=1 << 14)
def varint(number: int) -> bytes:
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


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


def with_sign(field: bytes, value: Value | None) -> bytes:
    """Give an encoded double the sign of its value. Caches take 0.0 and -0.0 for one key."""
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
    if kinds == {int} and _FEW_CELLS <= len(column) <= _MAX_CACHED_CELLS:
        return _recent_fields(encode, key, tuple(column), False)
    if kinds in ({int}, {str}) and len(column) >= _FEW_CELLS:
        return _fields(encode, key, column, kinds == {str})
    fields = map(encode, repeat(key), column)
    return list(map(with_sign, fields, column) if float in kinds and 0.0 in column else fields)


def _fields(encode: PairEncoder, key: str, column: Sequence[Any], is_text: bool) -> Sequence[bytes]:
    distinct = dict.fromkeys(column)
    distinct.pop(None, None)
    values = list(distinct)
    if not (is_text or 0 <= min(values) <= max(values) < 2**63):
        return list(map(encode, repeat(key), column))
    bodies = list(map(str.encode, values)) if is_text else varints(values)
    sizes = list(map(len, bodies))
    heads = {size: _head(encode, key, is_text, size) for size in set(sizes)}
    fields = list(map(add, map(heads.__getitem__, sizes), bodies))
    if len(fields) == len(column):
        return fields
    return list(map(dict(zip(values, fields, strict=True)).get, column, repeat(b"")))


#: Many counters, such as the bytes that each op allocates, are the same in every inference.
_recent_fields = lru_cache(maxsize=32)(_fields)


@lru_cache(maxsize=4096)
def _head(encode: PairEncoder, key: str, is_text: bool, size: int) -> bytes:
    """Encode what comes before any string or varint of this size.

    Size 0 of a varint is the number 0.
    """
    field = encode(key, "x" * size if is_text else 128**size // 128)
    return field[: len(field) - size]
