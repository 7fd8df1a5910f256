"""Split the entries of the next run into a key and columns of numbers, for `replay`."""

import re
from itertools import repeat
from operator import add, itemgetter, mul
from typing import Any, NamedTuple

import orjson

from nputrace._formats.common.replay import Events
from nputrace._formats.onnxruntime.events import attribute_for, changing_attributes, is_counter
from nputrace._input.json_stream import JsonText
from nputrace._model.records import Column

_MAX_US = 2**61 // 1000
_COUNTS = re.compile(r"(?:(?:0|-?[1-9]\d{0,17}+|null),)*+", re.ASCII)


class NextRun(NamedTuple):
    key: bytes
    events: Events
    #: Its `model_run` entry, whole.
    last: dict[str, Any]


def peek_run(text: JsonText) -> NextRun | None:
    """None unless its entries are plain, and all lie inside the last."""
    try:
        entries = orjson.loads(text.peek('"model_run"') or "")
        last = {**entries[-1], "args": dict(entries[-1]["args"])}
        starts, durations = (list(map(dict.pop, entries, repeat(key))) for key in ("ts", "dur"))
        # An entry without a name or a category is damaged, and raises KeyError here.
        *_, arguments = zip(*map(itemgetter("name", "cat", "args"), entries), strict=True)
        fullest = max(arguments, key=len)  # a node's, since fences and sessions have few
        counters = {
            attribute_for(key): _column(
                key, list(map(dict.pop, arguments, repeat(key), repeat(None)))
            )
            for key in sorted(filter(is_counter, fullest))
        }
        for key in ("pid", "tid"):  # another process runs the same model
            if len(set(map(dict.pop, entries, repeat(key)))) > 1:
                return None
        constant = orjson.dumps(entries, option=orjson.OPT_SORT_KEYS)
    except (ValueError, LookupError, TypeError):
        return None
    if {*map(type, starts), *map(type, durations)} != {int} or min(durations) < 0:
        return None
    ends = list(map(add, starts, durations))
    if not 0 <= starts[-1] == min(starts) <= max(ends) == ends[-1] < _MAX_US:
        return None
    starts_ns, durations_ns = (list(map(mul, times, repeat(1000))) for times in (starts, durations))
    return NextRun(constant, Events(durations_ns, starts_ns, counters), last)


def _column(key: str, values: list[Any]) -> Column:
    """`changing_attributes` of each."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {dict}:
        return [None if value is None else orjson.dumps(value).decode() for value in values]
    if kinds == {str} and "null" not in values:
        text = ",".join(["null" if value is None else value for value in values])
        if _COUNTS.fullmatch(f"{text},") and text.count(",") == len(values) - 1:
            return list(orjson.loads(f"[{text}]"))
    return [changing_attributes({key: value}).get(attribute_for(key)) for value in values]
