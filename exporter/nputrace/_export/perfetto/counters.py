"""Sample the attributes that a format's hints name as counters.

Only ops are sampled: where other tiers have such an attribute, it is a sum over their ops.
"""

import re
import struct
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, compress, count, filterfalse, repeat
from operator import is_not
from typing import Any

from nputrace._export.perfetto import packets
from nputrace._export.perfetto.layout import TrackLayout
from nputrace._model import attributes as attr
from nputrace._model.hints import Counter, Hints
from nputrace._model.records import OP_CACHE_SIZE, Op, Tier, Timing
from nputrace._model.templates import Template, once_per_template
from nputrace._model.traces import Trace, Tree

#: Rows, and their counters as columns. A column holds numbers, and None for no value.
_Table = tuple[Sequence[int], Mapping[str, Sequence[Any]]]

_ZERO = bytes(8)


def latency(trace: Trace, layout: TrackLayout, track: int, start: bytes) -> bytes:
    """One sample for each single inference. A mean, a whole capture or a part is no latency."""
    root = trace.tree.ops[0]
    if root.tier is not Tier.INFERENCE or root.timing is Timing.AVERAGED or trace.part:
        return b""
    if trace.error or trace.about.get(attr.INFERENCE_SYNTHETIC):
        return b""
    return _samples(layout.latency(track), trace.tree.durations_ns[:1], [start])


def op_counters(
    trace: Trace, layout: TrackLayout, tracks: list[int], starts: list[bytes], ends: list[bytes]
) -> Iterator[bytes]:
    """Each row has a track's number, and the stamps of its start and its end."""
    rises, tree = [], trace.tree
    for rows, columns in _tables(trace) if trace.hints.counters else ():
        # 0 stands for no track. An op without length has no time in which to show a value.
        on_track = [
            tracks[row] if tree.durations_ns[row] and tree.ops[row].tier is Tier.OP else 0
            for row in rows
        ]
        for track in filter(None, dict.fromkeys(on_track)):
            chosen = list(map(track.__eq__, on_track))
            own_starts = list(map(starts.__getitem__, compress(rows, chosen)))
            own_ends = list(map(ends.__getitem__, compress(rows, chosen)))
            for attribute, column in columns.items():
                values = list(compress(column, chosen))
                if not (counter := _counter_for(trace.hints, attribute)) or not any(values):
                    continue
                name = attribute.removeprefix(f"npu.{trace.format}.")
                uuid = layout.counter(track, name, counter.unit)
                if counter.is_level:
                    known = list(map(is_not, values, repeat(None)))
                    yield _samples(uuid, compress(values, known), compress(own_ends, known))
                    continue
                busy_from = list(compress(own_starts, values))
                idle_from = filterfalse(set(busy_from).__contains__, compress(own_ends, values))
                yield (packets.sample_head(uuid) + _ZERO).join([b"", *idle_from])
                rises.append(_samples(uuid, filter(None, values), busy_from))
    yield from rises  # of two samples at one instant, the later in the file holds


def _tables(trace: Trace) -> Iterator[_Table]:
    tree, hints = trace.tree, trace.hints
    for first, columns in tree.counters.items():
        wanted = {k: _numbers(column) for k, column in columns.items() if _counter_for(hints, k)}
        if wanted:
            yield range(first, first + len(next(iter(wanted.values())))), wanted
    yield _template_table(tree.template, hints) if tree.template else _attribute_table(tree, hints)


def _attribute_table(tree: Tree | Template, hints: Hints) -> _Table:
    """The counters that are held row by row, or by the ops."""
    constant, own = list(map(_constant_counters, tree.ops, repeat(hints))), tree.attributes
    rows = sorted({*compress(count(), constant), *compress(count(), own)})
    values = [{**constant[row], **(own[row] or {})} for row in rows]
    names = [name for name in dict.fromkeys(chain(*values)) if _counter_for(hints, name)]
    return rows if names else (), {k: _numbers([row.get(k) for row in values]) for k in names}


_template_table = once_per_template(_attribute_table)


def _numbers(column: Sequence[Any]) -> Sequence[Any]:
    if isinstance(column, array) or set(map(type, column)) <= {int, float, type(None)}:
        return column
    return [value if isinstance(value, int | float) else None for value in column]


@lru_cache(maxsize=4096)
def _counter_for(hints: Hints, attribute: str) -> Counter | None:
    return next((c for c in hints.counters if re.fullmatch(c.attributes, attribute)), None)


@lru_cache(maxsize=OP_CACHE_SIZE)
def _constant_counters(op: Op, hints: Hints) -> dict[str, Any]:
    return {name: value for name, value in op.attributes if _counter_for(hints, name)}


def _samples(track_uuid: int, values: Iterable[float], stamps: Iterable[bytes]) -> bytes:
    head = packets.sample_head(track_uuid)
    layout = f"<{len(head)}sd{packets.STAMP_BYTES}s"
    return b"".join(map(struct.Struct(layout).pack, repeat(head), values, stamps))
