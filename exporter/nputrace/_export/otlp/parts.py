"""Split a trace that is too large for a backend into linked traces, called parts.

The first part keeps the real root. In each later one, derived placeholder spans take the place of
the ancestors.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from nputrace._export.otlp import wire
from nputrace._export.otlp.wire import encode_spans, span_contents
from nputrace._model import attributes as attr
from nputrace._model.identity import trace_ids
from nputrace._model.records import Link, Tier, Timing, shared_op
from nputrace._model.shapes import shared_shape
from nputrace._model.traces import PlacedTrace, usable_bytes
from nputrace._model.trees import RowAttributes, Tree
from nputrace._timeline.placement import covering

_ROOT_ATTRIBUTES = (
    attr.FORMAT,
    attr.CAPTURE_ID,
    attr.MODEL,
    attr.RUN,
    attr.TIME_SOURCE,
    attr.INFERENCE_INDEX,
    attr.INFERENCE_ID,
    attr.FILE_NAME,
)


def size_of(trace: PlacedTrace, contents: list[bytes] | None = None) -> int:
    """Return an upper bound on the size of a trace's encoded spans, in bytes."""
    contents = contents or span_contents(trace)
    return sum(map(len, contents)) + _overhead(trace) * len(contents)


def _overhead(trace: PlacedTrace) -> int:
    links = wire.LINK_BYTES * bool(trace.tree.launchers)
    return wire.SPAN_OVERHEAD_BYTES + links + len(wire.state_field(trace))


def encode_in_parts(trace: PlacedTrace, first_number: int) -> Iterator[list[bytes]]:
    """Yield the encoded spans of each part. A trace that fits has only one part."""
    if first_number:  # a reader's continuation, whose number counts every part before it
        about = {**trace.tree.about, attr.PART: first_number}
        trace = replace(trace, tree=replace(trace.tree, about=about))
    contents, room = span_contents(trace), usable_bytes(trace.max_bytes)
    if size_of(trace, contents) <= room:
        yield encode_spans(trace, contents)
        return
    overhead = _overhead(trace)
    sizes = [len(content) + overhead for content in contents]
    cuts = [0, *_cuts(trace.tree, sizes, room), len(sizes)]
    parts = [_part(trace, rows, first_number + n) for n, rows in enumerate(pairwise(cuts))]

    def find(row: int) -> tuple[int, int]:
        number = bisect_right(cuts, row) - 1
        return number, len(parts[number].tree) - (cuts[number + 1] - row)

    links: list[dict[int, Link]] = [{} for _ in parts]
    for launched, launcher in trace.tree.launchers.items():
        (number, row), (launcher_number, launcher_row) = find(launched), find(launcher)
        links[number][row] = parts[launcher_number].link_to(launcher_row)
    for part, (first, end), own_links in zip(parts, pairwise(cuts), links, strict=True):
        placeholders = span_contents(part)[: len(part.tree) - (end - first)]
        yield encode_spans(part, placeholders + contents[first:end], own_links)


def _cuts(tree: Tree, sizes: list[int], room: int) -> Iterator[int]:
    """Yield the rows at which a new part begins."""
    # An op stays in one part with what is nested in it, if they fit in one at all.
    needed = list(sizes)
    in_ops = {row for row in set(tree.parents) if row >= 0 and tree.ops[row].tier is Tier.OP}
    for row in range(len(sizes) - 1, 0, -1) if in_ops else ():
        if tree.parents[row] in in_ops:
            needed[tree.parents[row]] += needed[row]
    used = 0
    for row, (size, whole) in enumerate(zip(sizes, needed, strict=True)):
        if used and used + (whole if whole <= room else size) > room:
            yield row
            used = 0
        used += size


def _part(trace: PlacedTrace, rows: tuple[int, int], number: int) -> PlacedTrace:
    """Build the trace of one part: these rows, below placeholders for their ancestors.

    The rows have no attributes here, since the caller has already encoded them.
    """
    whole, (first, end) = trace.tree, rows
    ancestors: list[int] = []
    row = first
    while (row := whole.parents[row]) >= 0:
        ancestors.insert(0, row)

    count, moved = len(ancestors), {row: n for n, row in enumerate(ancestors)}
    ops = [shared_op(whole.ops[row].name, whole.ops[row].tier, Timing.DERIVED) for row in ancestors]
    parents = [moved.get(parent, parent + count - first) for parent in whole.parents[first:end]]
    shape = shared_shape([*ops, *whole.ops[first:end]], [*range(-1, count - 1), *parents])
    starts_ns = [*[0] * count, *whole.starts_ns[first:end]]
    durations_ns = [*[0] * count, *whole.durations_ns[first:end]]
    if not first:
        return replace(trace, tree=Tree(shape, starts_ns, durations_ns))
    busy = RowAttributes()
    for row in reversed(range(count)):
        inner_starts_ns = [starts_ns[child] for child in shape.children[row]]
        inner_durations_ns = [durations_ns[child] for child in shape.children[row]]
        starts_ns[row] = min(inner_starts_ns)
        durations_ns[row], busy_ns = covering(starts_ns[row], inner_starts_ns, inner_durations_ns)
        if busy_ns < durations_ns[row]:
            busy[row] = {attr.BUSY_NS: busy_ns}
    about = {name: whole.about[name] for name in _ROOT_ATTRIBUTES if name in whole.about}
    about = {**busy.pop(0, {}), **about, attr.PART: number}
    tree = Tree(shape, starts_ns, durations_ns, about, busy)
    trace_id, first_span_id = trace_ids(trace.trace_id, number)
    link = trace.link if trace.part else trace.link_to(0)
    part = replace(trace, tree=tree, trace_id=trace_id, first_span_id=first_span_id)
    return replace(part, error=None, events=(), link=link, replaces=())
