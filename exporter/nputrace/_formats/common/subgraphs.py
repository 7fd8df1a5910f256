"""Build subgraph spans for a profiler that names each op's device, but lists no subgraphs."""

from collections.abc import Iterable
from itertools import groupby

from nputrace._model import attributes as attr
from nputrace._model.records import RawSpan, Tier, shared_op


def by_device(*pieces: Iterable[RawSpan]) -> list[RawSpan]:
    """Group consecutive ops that ran on the same device into subgraph spans.

    No subgraph spans two of the `pieces`. If there would be only one subgraph, its ops are returned
    without it.
    """
    subgraphs = []
    for piece in pieces:
        for device, ops in groupby(piece, lambda span: dict(span.op.attributes)[attr.DEVICE]):
            op = shared_op(str(device), Tier.SUBGRAPH, attributes={attr.DEVICE: device})
            subgraphs.append(RawSpan(op, None, children=list(ops)))
    return list(subgraphs[0].children) if len(subgraphs) == 1 else subgraphs
