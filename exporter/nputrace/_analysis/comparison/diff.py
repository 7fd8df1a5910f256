"""Compare two runs. The dataclasses are the public shape of `diff --json`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from nputrace._analysis.comparison import context_changes
from nputrace._analysis.comparison.change_gates import (
    are_comparable,
    change_results,
    has_lost_most_ops,
)
from nputrace._analysis.comparison.changed_rows import ChangedRows, ModuleChange, RowChange, Status
from nputrace._analysis.comparison.context_changes import Difference, InputChange
from nputrace._analysis.comparison.input_shapes import ByShape, ShapeChange
from nputrace._analysis.comparison.paired_rounds import Pairing
from nputrace._analysis.comparison.run_matching import pairs
from nputrace._analysis.comparison.slowdown import Slowdown
from nputrace._analysis.inference.llm_phases import Phase
from nputrace._analysis.runs.anomalies import run_findings
from nputrace._analysis.runs.gates import (
    GateOutcome,
    GateResult,
    Gates,
    Reason,
    budget_results,
    passed_if,
    with_failures,
)
from nputrace._analysis.runs.stats import RunStats
from nputrace._analysis.runs.summary import Description, describe
from nputrace._model.hints import FindingCode
from nputrace._model.records import Basis

#: Without a limit on the typical latency, the verdict is judged against this one, in percent.
_DEFAULT_PERCENT = 10
#: With more than this share of inputs that the other side lacks, a side is not called faster.
_MOSTLY = 0.5


@dataclass(frozen=True)
class Side(Description):
    typical_ns: int
    findings: list[FindingCode]
    runs: int
    basis: Basis | None
    #: Whether its ops were timed apart from its latency, and so do not add up to it.
    separate_pass: bool
    #: The latency with every op at its shortest time, or else of the quickest inference.
    best_ns: int | None
    #: Whether it is a prefill whose inferences may each be only a piece of a prompt.
    is_in_pieces: bool
    #: Whether the capture has anything below the inference.
    has_detail: bool


@dataclass(frozen=True, slots=True)
class Comparison:
    base: Side
    new: Side
    status: Status
    #: None if the two sides' times do not measure the same thing.
    change: float | None
    interval: tuple[float, float] | None
    regression: bool
    levels: list[RowChange]
    op_types: list[RowChange]
    ops: list[RowChange] | None
    inconclusive: bool
    gates: list[GateResult]
    #: What the rows of each table and its remainder add up to.
    mean_change_ns: int
    remainders_ns: dict[str, int]
    modules: list[ModuleChange]
    lost_devices: list[str]
    new_fallbacks: list[str]
    input: InputChange | None
    attributes: list[Difference]
    best_change: float | None
    #: "base" or "new", if that side's latency is well above the other's but its best case is not.
    disturbed: str | None
    noisier: bool
    ops_changed_alike: bool
    shared_ops: int | None
    phase: Phase | None
    shapes: list[ShapeChange]
    #: Set if the sides took turns. Then `change`, `interval` and the limits rest on their pairs.
    pairing: Pairing | None


@dataclass(frozen=True, slots=True)
class Unmatched:
    #: "base" or "new".
    side: str
    captures: list[str]
    format: str
    model: str | None
    board: str | None


@dataclass(frozen=True, slots=True)
class Diff:
    comparisons: list[Comparison]
    unmatched: list[Unmatched]


def compare_all(
    base: Sequence[RunStats], new: Sequence[RunStats], gates: Gates, sum_repeated: bool
) -> Diff:
    """Pair each base run with the new run of the same model, and compare each pair.

    A language model's prefill and decode are compared separately. Runs without a partner are listed
    as unmatched.
    """
    found = Diff([], [])
    for ours, theirs in pairs(base, new):
        if ours and theirs:
            found.comparisons.extend(compare_phases(ours, theirs, gates, sum_repeated))
        elif run := ours or theirs:
            side = "base" if ours else "new"
            found.unmatched.append(Unmatched(side, run.captures, run.format, run.model, run.board))
    return found


def compare_phases(
    base: RunStats, new: RunStats, gates: Gates | None = None, sum_repeated: bool = True
) -> list[Comparison]:
    """Compare each phase of two language models, or else the two runs as wholes."""
    sides = list(zip(base.phases, new.phases, strict=False)) or [(base, new)]
    return [compare(*pair, gates, sum_repeated, (base, new)) for pair in sides]


def _is_slower(overall: Slowdown, each: Iterable[Slowdown], limit: float) -> bool:
    """Whether the new run is slower beyond noise, over all inputs or for any one input shape."""
    is_in_one = overall.change > limit and any(one.is_clearly_above(limit) for one in each)
    return is_in_one or overall.is_real(limit)


def _verdict(by_shape: ByShape, limit: float) -> tuple[Status, str | None]:
    """Return whether the new run is slower, faster or the same, and which run was disturbed.

    The second is "base" or "new" if that run only seems slower because of other load, or else None.
    """
    slowdown, each = by_shape.overall, by_shape.each.values()
    speedup = slowdown.reversed()
    if _is_slower(slowdown, each, limit):
        return Status.SLOWER, None
    if _is_slower(speedup, map(Slowdown.reversed, each), limit):
        return Status.FASTER, None
    for side, rise in (("new", slowdown), ("base", speedup)):
        if rise.change > limit and rise.is_disturbed(limit):
            return Status.SAME, side
    return Status.SAME, None


def compare(
    base: RunStats,
    new: RunStats,
    gates: Gates | None = None,
    sum_repeated: bool = True,
    wholes: tuple[RunStats, RunStats] | None = None,
) -> Comparison:
    """Compare two runs of one model: their latencies, their ops, and the gates.

    If `base` and `new` are phases of a language model, `wholes` are the whole runs, from which the
    counts of failed inferences are taken.
    """
    gates, by_shape, is_comparable = gates or Gates(), ByShape(base, new), are_comparable(base, new)
    percent = gates.percents.get("typical", _DEFAULT_PERCENT)
    status, disturbed = _verdict(by_shape, percent / 100) if is_comparable else (Status.SAME, None)
    is_other_work = by_shape.unshared > _MOSTLY or has_lost_most_ops(base, new)
    if status is Status.FASTER and is_other_work:
        status = Status.SAME
    rows = ChangedRows(base, new, by_shape.unpaired, is_comparable)
    is_whole = Basis.FRAGMENT not in (base.basis, new.basis)
    lost = context_changes.lost_devices(base.totals, new.totals) if is_whole else []
    known_fallbacks = rows.new_fallbacks()
    fallbacks = known_fallbacks or []

    results = [
        *change_results(base, new, by_shape, gates.percents),
        *budget_results(new, gates.budgets_ms),
    ]
    if gates.no_new_fallback:
        has_ops = new.totals.types or new.totals.devices
        is_known = is_whole and has_ops and (lost or known_fallbacks is not None)
        outcome = passed_if(not (lost or fallbacks)) if is_known else GateOutcome.UNAVAILABLE
        results.append(GateResult("fallback", None, outcome, 0, len(fallbacks), phase=new.phase))
    whole_base, whole_new = wholes or (base, new)
    results = with_failures(results, whole_new, whole_base)
    failed = [result.gate for result in results if result.outcome is GateOutcome.FAILED]
    is_open = any(result.outcome is GateOutcome.INCONCLUSIVE for result in results)
    if not gates.percents and status is Status.SAME:
        [implied] = change_results(base, new, by_shape, {"typical": percent})
        if implied.outcome is not GateOutcome.PASSED and implied.reason is not Reason.NO_LATENCY:
            is_open = True

    is_real = status is not Status.SAME or "change" in failed
    changes = rows.changes(is_real, bool(disturbed))
    best_ns = by_shape.unpaired.best_ns if is_comparable and not by_shape.rows else None
    pairing = by_shape.paired.pairing if by_shape.paired and is_comparable else None
    may_be_machine = status is not Status.SAME and not pairing and new.basis is not Basis.OFF_DEVICE
    overall = by_shape.overall
    return Comparison(
        base=_side(base, new, best_ns[0] if best_ns else None),
        new=_side(new, base, best_ns[1] if best_ns else None),
        status=status,
        change=overall.change if is_comparable else None,
        interval=overall.interval if is_comparable else None,
        best_change=overall.best_change if is_comparable else None,
        disturbed=disturbed,
        noisier=is_comparable and overall.is_noisier,
        regression=bool(failed),
        levels=changes["levels"],
        op_types=changes["op_types"],
        ops=changes.get("ops"),
        inconclusive=is_open or not is_comparable,
        gates=results,
        mean_change_ns=rows.change_ns,
        remainders_ns={
            name: rows.change_ns - sum(row.effect_ns for row in listed)
            for name, listed in changes.items()
        },
        modules=rows.modules(sum_repeated) if is_real else [],
        lost_devices=lost,
        new_fallbacks=fallbacks,
        input=context_changes.input_change(base, new),
        attributes=list(context_changes.attribute_differences(base, new)),
        ops_changed_alike=may_be_machine and rows.ops_changed_alike(),
        shared_ops=rows.shared_ops,
        phase=new.phase,
        shapes=by_shape.rows,
        pairing=pairing,
    )


def _side(side: RunStats, other: RunStats, best_ns: float | None) -> Side:
    description = describe(side)
    notes = [note for note in description.notes if note != side.hints.memory_note]
    notes += _notes_beside(side, other)
    return Side(
        **vars(replace(description, notes=notes)),
        typical_ns=side.typical_ns,
        findings=list(dict.fromkeys(finding.code for finding in run_findings(side))),
        runs=len(side.repeats) or 1,
        basis=side.basis,
        separate_pass=bool(side.separate_pass.inferences),
        best_ns=None if best_ns is None else round(best_ns),
        is_in_pieces=side.is_in_pieces,
        has_detail=side.has_detail,
    )


def _notes_beside(side: RunStats, other: RunStats) -> Iterator[str]:
    """Yield warnings about one run, such as missing ops, from comparing it with the other."""
    if has_lost_most_ops(other, side):
        counts = f"{len(side.signature):,} of the other side's {len(other.signature):,} ops"
        yield f"It runs only {counts}, and no others. Every inference may have failed."
    if side.phases and not other.phases:
        yield "Only this side decodes one token at a time. The other may lack a key-value cache."
    ours, theirs = (max(map(sum, run.warm_ups_ns), default=0) for run in (side, other))
    if theirs and ours > 2 * theirs and not any(side.inputs):
        yield (
            f"Its warm-up, which no gate covers, takes {ours / theirs:.1f} times as long. If that "
            "is a language model's prefill, record the inputs' shapes."
        )
