"""Sample the attributes that a format's hints name as counters.

Only ops are sampled: where other tiers have such an attribute, it is a sum over their ops.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, compress, filterfalse, repeat, zip_longest
from operator import is_not
from typing import Any

from nputrace._export.perfetto import packets
from nputrace._export.perfetto.layout import TrackLayout
from nputrace._model import attributes as attr
from nputrace._model.columns import picker
from nputrace._model.hints import Counter, FormatHints
from nputrace._model.records import Tier, Timing
from nputrace._model.shapes import Shape, memoised
from nputrace._model.traces import PlacedTrace
from nputrace._model.trees import Tree

_ZERO = bytes(8)


def latency(trace: PlacedTrace, layout: TrackLayout, track: int, start: bytes) -> bytes:
    """Encode an inference's latency as a counter sample.

    A mean, a whole capture, a part and a failed inference have no latency, and give nothing.
    """
    is_mean = trace.tree.ops[0].timing is Timing.AVERAGED
    if (
        not trace.is_inference
        or is_mean
        or trace.error
        or trace.about.get(attr.INFERENCE_SYNTHETIC)
    ):
        return b""
    return _samples(layout.latency(track), trace.tree.durations_ns[:1], [start])


def op_counters(
    trace: PlacedTrace,
    layout: TrackLayout,
    tracks: list[int],
    starts: list[bytes],
    ends: list[bytes],
) -> Iterator[bytes]:
    """Yield the samples of the ops' counters, given each row's track and timestamps."""
    tree, hints, rises = trace.tree, trace.hints, []
    if not hints.counters:
        return
    names = {*_counters_of_ops(tree.shape, hints), *tree.attributes.by_name, *tree.counters}
    if not (columns := _counter_columns(tree, hints, sorted(names))):
        return
    rows_by_track = defaultdict[int, list[int]](list)
    for row, (op, duration_ns) in enumerate(zip(tree.ops, tree.durations_ns, strict=True)):
        if duration_ns and op.tier is Tier.OP:  # an instant has no time in which to show a value
            rows_by_track[tracks[row]].append(row)
    for track, rows in rows_by_track.items():
        pick = picker(rows)
        own_starts, own_ends = pick(starts), pick(ends)
        for attribute, (counter, column) in columns.items():
            if not any(values := pick(column)):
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


def _counter_columns(
    tree: Tree, hints: FormatHints, names: Iterable[str]
) -> dict[str, tuple[Counter, list[Any]]]:
    """Return those of these attributes that are counters, with a number or None for every row."""
    of_ops, columns = _counters_of_ops(tree.shape, hints), {}
    for name in names:
        if counter := _counter_for(hints, name):
            values = of_ops.get(name, [])
            if tree.has(name):
                pairs = zip_longest(tree.column(name), values)
                values = [op if own is None else own for own, op in pairs]
            if not set(map(type, values)) <= {int, float, type(None)}:
                values = [value if isinstance(value, int | float) else None for value in values]
            columns[name] = counter, values
    return columns


@memoised
def _counters_of_ops(shape: Shape, hints: FormatHints) -> dict[str, list[Any]]:
    each = [dict(op.attributes) for op in shape.ops]
    names = [name for name in dict.fromkeys(chain(*each)) if _counter_for(hints, name)]
    return {name: [attributes.get(name) for attributes in each] for name in names}


@lru_cache(maxsize=4096)
def _counter_for(hints: FormatHints, attribute: str) -> Counter | None:
    return next((c for c in hints.counters if re.fullmatch(c.attributes, attribute)), None)


def _samples(track_uuid: int, values: Iterable[float], stamps: Iterable[bytes]) -> bytes:
    head = packets.sample_head(track_uuid)
    layout = f"<{len(head)}sd{packets.STAMP_BYTES}s"
    return b"".join(map(struct.Struct(layout).pack, repeat(head), values, stamps))
