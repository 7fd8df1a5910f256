"""Tell the ops of a model apart, so that each can be followed from one inference to the next."""

from collections import Counter
from functools import lru_cache

from nputrace._analysis.shape import Shape, facts, once_per_shape, type_of, unmangled
from nputrace._analysis.totals import Operator
from nputrace._model import attributes as attr
from nputrace._model.records import OP_CACHE_SIZE, Op, Tier, Timing


@once_per_shape
def operators(shape: Shape, by_position: bool) -> dict[int, Operator]:
    """By row. Ops of one name count as one inside another op, and if not `by_position`."""
    found = {}
    seen: Counter[tuple[str, str | None]] = Counter()
    for row in dict.fromkeys(shape.operator_of.values()):
        found[row] = one = _operator(shape.ops[row], shape.core_of.get(row))
        if by_position and shape.parents[row] not in shape.nested:
            seen[one.name, one.place] += 1
            found[row] = one._replace(occurrence=seen[one.name, one.place])
    return found


@once_per_shape
def signature(shape: Shape) -> frozenset[object]:
    """What tells one model from another in a capture that names neither."""
    subgraphs = (path[-1] for path, one in shape.levels.items() if one.op.tier is Tier.SUBGRAPH)
    outermost = (
        (one.name, one.place)
        for row, one in operators(shape, False).items()
        if shape.parents[row] not in shape.nested
    )
    return frozenset(outermost) or frozenset(subgraphs)


def is_total_of_type(op: Op) -> bool:
    known = facts(op)
    return op.timing is Timing.AVERAGED and attr.OP_TYPE in known and attr.OP_NAME not in known


@lru_cache(maxsize=OP_CACHE_SIZE)
def _operator(op: Op, core: str | None) -> Operator:
    known = facts(op)
    name, node = unmangled(op, attr.OP_NAME), known.get("npu.xcore.node")
    fallback = known.get(attr.OP_FALLBACK)
    # Neuron lists the types of what it fused, so only the locations tell which ops they were.
    fused = known.get("npu.neuron.locations") or known.get(attr.OP_FUSED)
    return Operator(
        name,
        type_of(op),
        core if node is None else f"node {node}",
        None,
        fallback if isinstance(fallback, bool) else None,
        frozenset(map(str, fused)) if isinstance(fused, tuple) and fused else frozenset([name]),
    )
