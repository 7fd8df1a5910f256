"""Compute each op's rate of work, and how near it came to the best possible rate.

If the chip's peak rates are known, the best possible rate is the roofline. Otherwise it is that of
the fastest op of the same kind. Rates are multiply-accumulates or bytes per nanosecond of self
time, which equals GMAC/s or GB/s. The dataclasses' fields are public, in the JSON.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from nputrace._analysis.inference.buckets import grouped
from nputrace._analysis.inference.op_traits import Traits
from nputrace._analysis.inference.totals import Figure, LayeredOp, ModelWork, Operator, Totals

#: An op with less of the ops' time sets no standard, since its time may be mostly rounding.
_LEAST_SHARE = 0.002


class Bound(StrEnum):
    COMPUTE = "compute"
    MEMORY = "memory"


@dataclass(frozen=True, slots=True)
class WorkSummary:
    """A run's overall rate of work, and how much op time was matched to the model file's layers."""

    graph: str
    #: The whole model's rate, over the breakdown's time.
    gmacs: float | None
    peak_gmacs: float | None
    peak_gbps: float | None
    #: The self time of ops that have layers, of those that the runtime inserted, and of the rest.
    matched_ns: int
    inserted_ns: int
    unmatched_ns: int
    #: The part of `matched_ns` whose multiply-accumulates are unknown.
    uncounted_ns: int

    @property
    def has_peaks(self) -> bool:
        return bool(self.peak_gmacs or self.peak_gbps)


@dataclass(frozen=True)
class OpRates:
    """An op's layers, work and efficiency in a summary. They are known only with a model file."""

    layers: list[str] | None = None
    part_of: list[str] | None = None
    main_layer: str | None = None
    kind: str | None = None
    macs: int | None = None
    bytes: int | None = None
    gmacs: float | None = None
    gbps: float | None = None
    #: The time at the limit as a share of the op's, what sets that limit, and their difference.
    efficiency: float | None = None
    bound: Bound | None = None
    saving_ns: int | None = None


class CountedOp(NamedTuple):
    """An op that was matched to the model's layers, with its time and work over all inferences."""

    layered: LayeredOp
    figure: Figure
    traits: Traits
    macs: float | None
    bytes: float | None

    @property
    def peers(self) -> tuple[str, str | None]:
        """The kind and the device, by which ops are grouped to compare their rates."""
        return self.layered.kind, self.traits.device


def counted_ops(totals: Totals) -> Iterator[CountedOp]:
    """Yield each op that had the same layers in every inference that ran it."""
    if not (totals.work and (table := totals.work.ops)):
        return
    figures, traits = totals.ops.figures(), totals.traits_by_op
    columns = (table.columns[name] for name in ("macs", "bytes", "seen"))
    for layered, macs, size, seen in zip(table, *columns, strict=True):
        figure = figures.get(layered.op)
        if figure and round(seen) == round(figure.seen):
            work = macs if layered.has_macs else None, size if layered.has_bytes else None
            yield CountedOp(layered, figure, traits[layered.op], *work)


def rates_by_op(totals: Totals, has_rates: bool) -> dict[Operator, OpRates]:
    """Return each op's layers and its work in one inference, and if `has_rates` its speed too."""
    ops, count, found = list(counted_ops(totals)), totals.inferences, {}
    best = _best_rates(ops)
    for op in ops:
        layered, time_ns = op.layered, op.figure.own_ns if has_rates else 0
        rates = OpRates(
            layers=None if layered.is_partial else [*layered.layers],
            part_of=[*layered.layers] if layered.is_partial else None,
            main_layer=layered.main_layer or None,
            kind=layered.kind or None,
            macs=None if op.macs is None else round(op.macs / count),
            bytes=None if op.bytes is None else round(op.bytes / count),
            gmacs=op.macs / time_ns if op.macs and time_ns else None,
            gbps=op.bytes / time_ns if op.bytes and time_ns else None,
        )
        if time_ns and totals.work and (limit := _limit(op, totals.work, best)):
            limit_ns, bound = limit
            saving_ns = round(max(time_ns - limit_ns, 0) / count)
            rates = replace(rates, efficiency=limit_ns / time_ns, bound=bound, saving_ns=saving_ns)
        found[layered.op] = rates
    return found


def _best_rates(ops: list[CountedOp]) -> dict[object, float]:
    """Return the highest GMAC/s of each kind of op on each device, where there are several ops."""
    least_ns = _LEAST_SHARE * sum(op.figure.own_ns for op in ops)
    timed = (op for op in ops if op.layered.kind and op.figure.own_ns > least_ns)
    rates = grouped((op.peers, op.macs / op.figure.own_ns) for op in timed if op.macs)
    return {peers: max(each) for peers, each in rates.items() if len(each) > 1}


def _limit(
    op: CountedOp, work: ModelWork, best: Mapping[object, float]
) -> tuple[float, Bound | None] | None:
    """Return the shortest time that an op's work could take, and whether compute or memory sets it.

    The second is None unless both limits are known. The whole is None if neither is.
    """
    if not (work.peak_gmacs or work.peak_gbps):
        return (op.macs / best[op.peers], None) if op.macs and op.peers in best else None
    compute_ns = op.macs / work.peak_gmacs if op.macs is not None and work.peak_gmacs else None
    memory_ns = op.bytes / work.peak_gbps if op.bytes and work.peak_gbps else None
    if op.macs == 0 and memory_ns:
        return memory_ns, Bound.MEMORY
    if compute_ns and memory_ns:
        return max((compute_ns, Bound.COMPUTE), (memory_ns, Bound.MEMORY))
    return (limit_ns, None) if (limit_ns := compute_ns or memory_ns) else None


def work_summary(
    totals: Totals, rates: Mapping[Operator, OpRates], has_rate: bool
) -> WorkSummary | None:
    if not (work := totals.work):
        return None
    matched_ns = inserted_ns = unmatched_ns = uncounted_ns = 0.0
    for op, figure in totals.ops.figures().items():
        if op not in rates:
            unmatched_ns += figure.own_ns
        elif rates[op].layers == []:
            inserted_ns += figure.own_ns
        else:
            matched_ns += figure.own_ns
            uncounted_ns += figure.own_ns if rates[op].macs is None else 0
    times_ns = matched_ns, inserted_ns, unmatched_ns, uncounted_ns
    return WorkSummary(
        work.graph,
        work.macs / totals.latency_ns if work.macs and totals.latency_ns and has_rate else None,
        work.peak_gmacs,
        work.peak_gbps,
        *(round(time_ns / totals.inferences) for time_ns in times_ns),
    )
