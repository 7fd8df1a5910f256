"""Find the ops that compute far fewer multiply-accumulates a second than others of their kind."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest
from math import gcd, prod
from statistics import median_low

from nputrace._analysis.inference.findings import MOST_EVIDENCE, Evidence, Finding, finding
from nputrace._analysis.inference.totals import Totals
from nputrace._analysis.runs.roofline import CountedOp, counted_ops
from nputrace._model.hints import FindingCode, FormatHints
from nputrace._model.records import Timing
from nputrace._model.units import Unit, counted, rate

#: An op is slow at this share of its kind's median rate. A kind needs this many ops for a median.
_FAR_LESS, _FEWEST_ALIKE = 0.5, 4
#: The least shares of the latency that one op must lose, and that all must lose together.
_LEAST_EACH, _LEAST_TOGETHER = 0.01, 0.05
_FEWEST_FOR_BEST = 3
_BLOCKS = (64, 32, 16, 8, 4)


@dataclass(frozen=True, slots=True)
class SlowOp(Evidence):
    #: Its rate, and what sets it apart. This holds no text from a user's file.
    note: str = ""

    def amount(self, unit: Unit) -> str:
        return f"{unit(self.time_ns or 0)} ({self.note})"


def inefficient_ops(totals: Totals, hints: FormatHints, has_one_input: bool) -> Iterator[Finding]:
    """Yield a finding if some ops compute at a far lower rate than others of their kind.

    With several inferences, each op's shortest time is used, since a stall can inflate any op's
    mean.
    """
    has_best = has_one_input and totals.inferences >= _FEWEST_FOR_BEST
    kinds: dict[object, list[tuple[CountedOp, float]]] = defaultdict(list)
    for op in counted_ops(totals):
        is_single = has_best and op.figure.timing is not Timing.AVERAGED and op.figure.best_ns
        total_ns = (op.figure.best_ns or 0) * op.figure.seen if is_single else op.figure.own_ns
        if op.macs and op.layered.kind and total_ns:
            kinds[op.peers].append((op, total_ns))
    lost_ns = {
        slow: time_ns
        for timed in kinds.values()
        if len(timed) >= _FEWEST_ALIKE
        for slow, time_ns in _slow_ops(timed, has_best)
        if time_ns >= _LEAST_EACH * totals.latency_ns
    }
    total_ns, count = sum(lost_ns.values()), totals.inferences
    if 0 < _LEAST_TOGETHER * totals.latency_ns <= total_ns <= totals.latency_ns:
        worst = nlargest(MOST_EVIDENCE, lost_ns, lost_ns.__getitem__)
        evidence: list[Evidence] = [
            SlowOp(name, round(lost_ns[name, why] / count), note=why) for name, why in worst
        ]
        time_ns, share = round(total_ns / count), total_ns / totals.latency_ns
        yield finding(FindingCode.INEFFICIENT_OPS, hints, time_ns, share, evidence)


def _slow_ops(
    timed: Sequence[tuple[CountedOp, float]], has_best: bool
) -> Iterator[tuple[tuple[str, str], float]]:
    """Yield the ops that reach at most half the median rate of these ops, which are of one kind.

    Each comes as `((name, note), lost_ns)`. The note gives its rate and how it differs from the
    rest.
    """
    rates = [(op.macs or 0) / time_ns for op, time_ns in timed]
    usual = median_low(rates)
    usual_gbps = median_low((op.bytes or 0) / time_ns for op, time_ns in timed)
    others = [op for (op, _), own in zip(timed, rates, strict=True) if own > _FAR_LESS * usual]
    efficient_layers = set(map(_geometry, others))
    for (op, time_ns), own in zip(timed, rates, strict=True):
        # Moving its data explains the time of an op with little work for its size. And if an equal
        # layer is quick, the cause is not in the model.
        moves_data = op.bytes and op.bytes / time_ns > usual_gbps
        if own > _FAR_LESS * usual or moves_data or _geometry(op) in efficient_layers:
            continue
        apart = list(_differences(op, others))
        is_repeatable = op.figure.timing is Timing.ESTIMATED or (
            has_best and op.figure.timing is not Timing.AVERAGED
        )
        if apart or is_repeatable:
            facts = "; ".join([f"{rate(own)} GMAC/s against {rate(usual)}", *apart])
            yield (op.layered.main_layer, facts), time_ns * (1 - own / usual)


def _geometry(op: CountedOp) -> tuple[object, ...]:
    return op.macs, op.layered.channels, op.layered.window, op.traits.data_type, op.traits.kernel


def _differences(op: CountedOp, others: Sequence[CountedOp]) -> Iterator[str]:
    """Yield phrases for how a slow op differs from the efficient `others`, as in its channels."""
    for side, name in enumerate(("input", "output")):
        counts = [other.layered.channels[side] for other in others if other.layered.channels]
        # A first layer's three colours do not keep the rest from being aligned.
        common = gcd(*(count for count in counts if count >= min(_BLOCKS)))
        block = next((block for block in _BLOCKS if common and common % block == 0), 1)
        for ours in op.layered.channels[side : side + 1]:
            if ours % block and ours not in counts:
                yield f"{ours} {name} channels, where the others have multiples of {block}"
    uses, theirs = _uses_of_a_weight(op), list(filter(None, map(_uses_of_a_weight, others)))
    if uses and theirs and 2 * uses <= min(theirs):
        yield f"each weight is used {counted(uses, 'time')}, against {min(theirs):,} or more"
    window = op.layered.window.split(", ")
    seen = {part for other in others for part in other.layered.window.split(", ")}
    yield from (part for part in window if re.fullmatch(r"[a-z\d ]+", part) and part not in seen)
    for trait in ("data_type", "kernel"):
        own = getattr(op.traits, trait)
        if own and own not in (getattr(other.traits, trait) for other in others):
            yield f"another {trait.replace('_', ' ')}"


def _uses_of_a_weight(op: CountedOp) -> int:
    """Return how often a convolution or a matrix product uses each weight, or 0 if unknown."""
    layered = op.layered
    if layered.kind not in ("convolution", "matrix product") or "groups" in layered.window:
        return 0
    taps = map(int, re.findall(r"\d{1,9}", layered.window.partition(",")[0]))
    weights = prod((*layered.channels, *taps))
    return round((op.macs or 0) / op.figure.seen / weights) if weights and layered.channels else 0
