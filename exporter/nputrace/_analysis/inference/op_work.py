"""Read each op's layers, multiply-accumulates and bytes from the attributes that `--graph` adds."""

from collections.abc import Sequence

from nputrace._analysis.inference.roles import facts
from nputrace._analysis.inference.totals import LayeredOp, ModelWork, Operator, SumTable
from nputrace._model import attributes as attr
from nputrace._model.records import Attributes, Op, Timing, Value


def work_by_op(keys: Sequence[Operator], spans: Sequence[Sequence[Op]]) -> SumTable[LayeredOp]:
    """Return a table of each op's multiply-accumulates and bytes, given that op's spans.

    Ops that were not matched to the model's layers are left out.
    """
    layered, macs, sizes = [], [], []
    for key, ops in zip(keys, spans, strict=True):
        given = facts(ops[0])
        layers = given.get(attr.OP_LAYERS, given.get(attr.OP_PART_OF))
        if not isinstance(layers, tuple) or len(set(ops)) > 1:
            continue
        own_macs, own_bytes = _number(given.get(attr.OP_MACS)), _number(given.get(attr.OP_BYTES))
        channels = given.get(attr.OP_CHANNELS)
        counts = channels if isinstance(channels, tuple) else ()
        layered.append(
            LayeredOp(
                key,
                tuple(map(str, layers)),
                is_partial=attr.OP_PART_OF in given,
                main_layer=str(given.get(attr.OP_MAIN_LAYER, "")),
                kind=str(given.get(attr.OP_KIND, "")),
                window=str(given.get(attr.OP_WINDOW, "")),
                channels=tuple(count for count in counts if isinstance(count, int)),
                has_macs=own_macs is not None,
                has_bytes=own_bytes is not None,
            )
        )
        macs.append(len(ops) * (own_macs or 0))
        sizes.append(len(ops) * (own_bytes or 0))
    columns: dict[str, Sequence[float]] = {"macs": macs, "bytes": sizes, "seen": [1] * len(macs)}
    return SumTable(layered, [Timing.MEASURED] * len(layered), columns)


def model_work(about: Attributes, ops: SumTable[LayeredOp]) -> ModelWork:
    """Return an inference's total work and the chip's peak rates, from its root's attributes."""
    figures = (_number(about.get(name)) for name in (attr.MACS, attr.PEAK_GMACS, attr.PEAK_GBPS))
    macs, peak_gmacs, peak_gbps = figures
    name, graph_id = (str(about.get(name, "")) for name in (attr.GRAPH, attr.GRAPH_ID))
    return ModelWork(name, graph_id, macs, peak_gmacs or None, peak_gbps or None, ops)


def _number(value: Value | None) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < 2**63 else None
