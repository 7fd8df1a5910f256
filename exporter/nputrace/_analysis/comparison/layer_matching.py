"""Pair the ops of two runs of one model file by their layers, however each runtime fused them."""

from collections.abc import Sequence

from nputrace._analysis.comparison.op_matching import OpMatch, matches
from nputrace._analysis.inference.buckets import grouped
from nputrace._analysis.inference.totals import Operator, Totals
from nputrace._analysis.runs.roofline import CountedOp, counted_ops


def share_a_graph(base: Totals, new: Totals) -> bool:
    """Decide whether two runs are of the same model file, so that ops can be paired by layer."""
    return bool(base.work and new.work and base.work.graph_id == new.work.graph_id)


def layer_matches(
    base: Totals, new: Totals, base_ops: Sequence[Operator], new_ops: Sequence[Operator]
) -> list[OpMatch]:
    """Match ops that ran the same layers, and then match the other ops by their names.

    If the two sides fused the layers differently, one match has several ops on each side.
    """
    sides = [{op.layered.op: op for op in counted_ops(side)} for side in (base, new)]
    layered: list[tuple[int, CountedOp]] = []
    rest: tuple[list[Operator], list[Operator]] = [], []
    for side, ops in enumerate((base_ops, new_ops)):
        for op in ops:
            if op in sides[side] and sides[side][op].layered.layers:
                layered.append((side, sides[side][op]))
            else:
                rest[side].append(op)
    runners = grouped((name, n) for n, (_, op) in enumerate(layered) for name in op.layered.layers)
    found, taken = [], set()
    for first in range(len(layered)):
        if first not in taken:
            taken.add(first)
            group = [first]
            for number in group:  # it grows until no op outside it shares one of its layers
                for layer in layered[number][1].layered.layers:
                    linked = [other for other in runners.pop(layer, ()) if other not in taken]
                    taken.update(linked)
                    group += linked
            found.append(_match([layered[number] for number in sorted(group)]))
    return found + matches(*rest)


def _match(group: list[tuple[int, CountedOp]]) -> OpMatch:
    base, new = ([one.layered.op for side, one in group if side == wanted] for wanted in (0, 1))
    layers = dict.fromkeys(layer for _, one in group for layer in one.layered.layers)
    main = max((one for _, one in group), key=lambda one: (one.macs or 0) / one.figure.seen)
    return OpMatch(base, new, layers=[*layers], name=main.layered.main_layer)
