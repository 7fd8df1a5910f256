"""Turn the rows of a profiler's table into a span's children, without a `Span` for each row."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, groupby, repeat
from typing import TypeVar

from nputrace._model import attributes as attr
from nputrace._model.columns import Picker, picker
from nputrace._model.records import Op, Tier, Value, shared_op
from nputrace._model.shapes import Shape, memoised, shared_shape
from nputrace._model.trees import ANY_PARENT, Tree, leaves

#: The op of a span that covers some consecutive rows, and their number. None gives no such span.
Group = tuple[Op | None, int]
#: With more names than this, few rows can have each, and columns would be mostly empty.
_MAX_COLUMNS = 64
_Key = TypeVar("_Key")


def op_table(
    ops: Sequence[Op],
    durations_ns: Sequence[int],
    attributes: Sequence[dict[str, Value]],
    starts_ns: Sequence[int] | None = None,
    groups: Sequence[Group] = (),
) -> Tree:
    """Return a span for each op. If there are groups, they must cover all the rows."""
    tree = leaves(ops, durations_ns, starts_ns)
    rows: Sequence[dict[str, Value]] = [{}, *attributes]
    if any(op for op, _ in groups):
        shape, pick = _grouped(tree.shape, tuple(groups))
        tree, rows = Tree(shape, pick(tree.starts_ns), pick(tree.durations_ns)), pick(rows)
    layouts = sorted(dict.fromkeys(map(tuple, attributes)), key=len, reverse=True)
    names = list(dict.fromkeys(chain(*layouts)))
    # Columns give every row's attributes one order, so that must be the order that each has.
    if len(names) <= _MAX_COLUMNS and all(sorted(x, key=names.index) == [*x] for x in layouts):
        tree.counters = {name: list(map(dict.get, rows, repeat(name))) for name in names}
    else:
        tree.attributes.update((row, own) for row, own in enumerate(rows) if own)
    return tree


@memoised
def _grouped(flat: Shape, groups: tuple[Group, ...]) -> tuple[Shape, Picker]:
    """Insert a row for each group. The picker rearranges a column, and gives those rows row 0."""
    ops, parents, sources, first = [ANY_PARENT], [-1], [0], 1
    for op, size in groups:
        parent = len(ops) if op else 0
        if op:
            ops.append(op)
            parents.append(0)
            sources.append(0)
        ops += flat.ops[first : first + size]
        parents += repeat(parent, size)
        sources += range(first, first + size)
        first += size
    has_duration = list(map(bool, sources))
    has_start = [is_op and flat.has_start[1] for is_op in has_duration]
    return shared_shape(ops, parents, has_start, has_duration), picker(sources)


def stretches(keys: Iterable[_Key]) -> list[tuple[_Key, int]]:
    """Return the key and the length of each stretch of equal keys."""
    return [(key, len(list(equal))) for key, equal in groupby(keys)]


def by_device(on_cpu: Iterable[bool], pieces: Iterable[Hashable] = repeat(None)) -> list[Group]:
    """Make a subgraph of each stretch of rows on the CPU or the NPU, unless there is only one.

    A stretch also ends where the rows' values in `pieces` change.
    """
    found = stretches(zip(on_cpu, pieces, strict=False))
    npu, cpu = (shared_op(d, Tier.SUBGRAPH, attributes={attr.DEVICE: d}) for d in ("NPU", "CPU"))
    return [(cpu if is_cpu else npu, size) for (is_cpu, _), size in found] if found[1:] else []
