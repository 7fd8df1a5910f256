"""Split the entries of the next run into a key and columns of numbers, for `replay`.

Recent releases print an event's arguments in another order each time, so its text cannot be
matched. msgspec puts them in order, without decoding them. It has no wheels for 32-bit Arm.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import chain, repeat
from operator import add
from typing import Any, NamedTuple

import msgspec
import orjson

from nputrace._formats.common.replay import Events
from nputrace._formats.onnxruntime.events import (
    argument_order,
    attribute_for,
    changing_attributes,
    is_counter,
)
from nputrace._input.json_stream import JsonText, decode_plain
from nputrace._model.columns import Column
from nputrace._model.records import OP_CACHE_SIZE, Value

_MAX_US, _MAX_ARGUMENTS = 2**61 // 1000, 64
_COUNTS = re.compile(rb'(?:(?:"(?:0|-?[1-9][0-9]{0,17}+)"|null),)*+')
_OBJECTS = {dict, type(None)}
_ABSENT, _NULL = msgspec.Raw(), msgspec.Raw(b"null")


class NextRun(NamedTuple):
    key: tuple[object, ...]
    events: Events
    #: Its `model_run` entry, whole.
    last: dict[str, Any]


class _Decoder:
    """Parses JSON entries whose `args` use only the given names, and fails on any other name."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.constants = tuple(name for name in names if not is_counter(name))
        self.counters = tuple(filter(is_counter, names))
        fields = {f"argument{n}": name for n, name in enumerate(self.constants + self.counters)}
        options: dict[str, Any] = {"gc": False, "forbid_unknown_fields": True}
        members = [
            (f, msgspec.Raw, _NULL if is_counter(name) else _ABSENT) for f, name in fields.items()
        ]
        arguments = msgspec.defstruct(
            "Arguments", members, rename=fields, omit_defaults=True, **options
        )
        entry: list[tuple[str, type]] = [(name, int) for name in ("pid", "tid", "ts", "dur")]
        entry += ("cat", msgspec.Raw), ("name", msgspec.Raw), ("ph", str), ("args", arguments)
        kind: Any = msgspec.defstruct("Entry", entry, **options)
        self.decode: Callable[[str], list[Any]] = msgspec.json.Decoder(list[kind]).decode


_decoder = lru_cache(maxsize=8)(_Decoder)
#: Most runs have the arguments of the one before, even in another file.
_latest: deque[_Decoder] = deque(maxlen=1)


def peek_run(text: JsonText) -> NextRun | None:
    """Split the next run without consuming it.

    Return None unless its entries are plain and lie inside the last.
    """
    try:
        decoder, entries = _decode(text.peek('"model_run"') or "")
        last = decode_plain(msgspec.json.encode(entries[-1]).decode())
        pids, tids, starts, durations, categories, names, _, args = _transposed(entries)
        arguments, split = _transposed(args), len(decoder.constants)
        constant, changing = arguments[:split], arguments[split:]
        columns = list(map(_column, decoder.counters, map(b",".join, changing)))
    except (msgspec.DecodeError, ValueError, LookupError, TypeError, RecursionError):
        return None
    # These are not in the key, since another process runs the same model.
    if len(set(pids)) > 1 or len(set(tids)) > 1:
        return None
    ends = list(map(add, starts, durations))
    if min(durations) < 0 or not 0 <= starts[-1] == min(starts) <= max(ends) == ends[-1] < _MAX_US:
        return None
    starts_ns, durations_ns = ([us * 1000 for us in times] for times in (starts, durations))
    named = zip(decoder.counters, columns, strict=True)
    counters = {attribute_for(name): column for name, column in named if column}
    key = decoder.constants, msgspec.json.encode((categories, names, constant))
    return NextRun(key, Events(durations_ns, starts_ns, counters), last)


def _transposed(structs: Iterable[Any]) -> list[tuple[Any, ...]]:
    return list(zip(*map(msgspec.structs.astuple, structs), strict=True))


def _decode(block: str) -> tuple[_Decoder, list[Any]]:
    for decoder in tuple(_latest):
        with suppress(msgspec.ValidationError):
            return decoder, decoder.decode(block)
    names = set(chain.from_iterable(entry["args"] for entry in orjson.loads(block)))
    decoder = _decoder(tuple(sorted(names, key=argument_order)[:_MAX_ARGUMENTS]))
    entries = decoder.decode(block)
    _latest.append(decoder)
    return decoder, entries


@lru_cache(maxsize=32)  # most columns are the same in every run
def _column(name: str, listed: bytes) -> Column | None:
    """Convert one argument of every entry, as `changing_attributes` does.

    `listed` has the values' JSON, with commas between. Return None if no entry has the argument.
    """
    if b'"' in listed and _COUNTS.fullmatch(listed + b","):  # sizes are printed as strings
        return list(orjson.loads(b"[%b]" % listed.translate(None, b'"')))
    if (
        listed.startswith(b"{")
        and set(map(type, values := orjson.loads(b"[%b]" % listed))) <= _OBJECTS
    ):
        return [None if value is None else orjson.dumps(value).decode() for value in values]
    texts = msgspec.json.decode(b"[%b]" % listed, type=list[msgspec.Raw])
    column = list(map(_cell, repeat(name), map(bytes, texts)))
    return column if column.count(None) < len(column) else None


@lru_cache(maxsize=OP_CACHE_SIZE)
def _cell(name: str, text: bytes) -> Value | None:
    value = decode_plain(f'{{"value":{text.decode()}}}')["value"]  # orjson rounds huge integers
    return changing_attributes({name: value}).get(attribute_for(name))
