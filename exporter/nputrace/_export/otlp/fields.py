"""Protobuf fields for OTLP attributes: one at a time, or one attribute of many spans at once."""

import struct
from array import array
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, repeat
from operator import add
from typing import Any

from nputrace._model.records import OP_CACHE_SIZE, Column, Value

FIELD_1, FIELD_2, SPAN_ATTRIBUTE = b"\x0a", b"\x12", b"\x4a"
# The tags of `AnyValue`'s members.
_STRING, _BOOL, _INT, _DOUBLE, _ARRAY = b"\x0a", b"\x10", b"\x18", b"\x21", b"\x2a"
_TWO_GROUPS = 1 << 14


@lru_cache(maxsize=_TWO_GROUPS)
def varint(number: int) -> bytes:
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


def framed(tag: bytes, body: bytes) -> bytes:
    return tag + varint(len(body)) + body


def attributes(pairs: Iterable[tuple[str, Value]], tag: bytes = SPAN_ATTRIBUTE) -> bytes:
    return b"".join([attribute(key, value, tag) for key, value in pairs])


@lru_cache(maxsize=OP_CACHE_SIZE, typed=True)
def attribute(key: str, value: Value | None, tag: bytes = SPAN_ATTRIBUTE) -> bytes:
    if value is None:
        return b""
    body = _any_value(value)
    return _head(key, len(body), tag) + body


def attribute_columns(columns: Mapping[str, Column]) -> list[Sequence[bytes]]:
    """Columns of bytes which, joined row by row, are the rows' attributes."""
    doubles = {key: column for key, column in columns.items() if isinstance(column, array)}
    others = (_column(key, column) for key, column in columns.items() if key not in doubles)
    return [*([_doubles(doubles)] if doubles else []), *others]


def _any_value(value: Value) -> bytes:
    match value:
        case bool():
            return _BOOL + varint(value)
        case int():
            return _INT + varint(value % 2**64)
        case float():
            return _DOUBLE + struct.pack("<d", value + 0.0)  # the cache cannot tell -0.0 from 0.0
        case str():
            return framed(_STRING, value.encode())
    return framed(_ARRAY, b"".join([framed(FIELD_1, _any_value(item)) for item in value]))


@lru_cache(maxsize=4096)
def _head(key: str, value_bytes: int, tag: bytes = SPAN_ATTRIBUTE) -> bytes:
    """An attribute's field up to the contents of its `AnyValue`."""
    head = framed(FIELD_1, key.encode()) + FIELD_2 + varint(value_bytes)
    return tag + varint(len(head) + value_bytes) + head


def _column(key: str, column: Column) -> Sequence[bytes]:
    kinds = set(map(type, column)) - {type(None)}
    values: list[Any] = list(dict.fromkeys(column).keys() - {None})
    if kinds == {int} and min(values) >= 0:
        bodies = varints(values)
        heads = {size: _head(key, size + 1) + _INT for size in set(map(len, bodies))}
    elif kinds == {str}:
        bodies = list(map(str.encode, values))
        starts = {size: _STRING + varint(size) for size in set(map(len, bodies))}
        heads = {size: _head(key, len(start) + size) + start for size, start in starts.items()}
    else:
        return list(map(attribute, repeat(key), column))
    fields = dict(
        zip(values, map(add, map(heads.__getitem__, map(len, bodies)), bodies), strict=True)
    )
    return list(map(fields.get, column, repeat(b"")))


def varints(numbers: Sequence[int]) -> list[bytes]:
    """Counts seldom repeat, but their upper bits do, so only the lowest 14 are encoded for each."""
    if max(numbers) < _TWO_GROUPS:
        return list(map(varint, numbers))
    upper = list({number >> 14 for number in numbers})
    above, two_bytes = dict(zip(upper, varints(upper), strict=True)), _TWO_BYTES
    return [
        two_bytes(n & 0x7F | n << 1 & 0x7F00 | 0x8080) + above[n >> 14] if n >> 14 else varint(n)
        for n in numbers
    ]


_TWO_BYTES = struct.Struct("<H").pack


def _doubles(columns: Mapping[str, Column]) -> list[bytes]:
    heads, layout = _doubles_layout(tuple(columns))
    arguments = zip(map(repeat, heads), columns.values(), strict=True)
    return list(map(layout.pack, *chain.from_iterable(arguments)))


@lru_cache(maxsize=256)
def _doubles_layout(keys: tuple[str, ...]) -> tuple[list[bytes], struct.Struct]:
    heads = [_head(key, 9) + _DOUBLE for key in keys]
    return heads, struct.Struct("<" + "".join(f"{len(head)}sd" for head in heads))
