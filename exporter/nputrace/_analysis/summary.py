"""What is slow, and why. These classes are the public shape of `summary --json`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import median

from nputrace._analysis.anomalies import run_findings
from nputrace._analysis.breakdown import NODE_COUNTERS
from nputrace._analysis.findings import Finding
from nputrace._analysis.gates import GateResult, budget_results, with_failures
from nputrace._analysis.latency import Latency, PrintedStats
from nputrace._analysis.modules import module_tree
from nputrace._analysis.notes import notes
from nputrace._analysis.shape import Path
from nputrace._analysis.stats import Kind, RunStats
from nputrace._analysis.sums import Figure, Operator
from nputrace._analysis.traits import Traits, elements
from nputrace._model.hints import matches
from nputrace._model.records import Timing


@dataclass(frozen=True, slots=True)
class LevelTime:
    path: Path
    time_ns: int
    share: float
    own_ns: int
    timing: Timing


@dataclass(frozen=True, slots=True)
class CoreTime:
    name: str
    time_ns: int
    share: float
    timing: Timing


@dataclass(frozen=True, slots=True)
class TypeTime:
    name: str
    calls: float
    own_ns: int
    share: float
    timing: Timing


@dataclass(frozen=True, slots=True)
class OpTime:
    name: str
    type: str
    place: str | None
    fallback: bool | None
    calls: float
    own_ns: int
    share: float
    timing: Timing
    device: str | None
    kernel: str | None
    data_type: str | None
    shape: str | None


@dataclass(frozen=True, slots=True)
class ModuleTime:
    path: Path
    blocks: int
    calls: float
    own_ns: int
    share: float


@dataclass(frozen=True, slots=True)
class InputTime:
    shape: str
    inferences: int
    median_ns: int


@dataclass(frozen=True, slots=True)
class NodeTime:
    name: str
    time_ns: int
    share: float
    cycles: int
    dram_read_bytes: int | None
    dram_write_bytes: int | None
    sram_read_bytes: int | None
    sram_write_bytes: int | None


@dataclass(frozen=True, slots=True)
class Breakdown:
    """Means per inference."""

    inferences: int | None
    timing: Timing
    time_ns: int
    unexplained_ns: int
    levels: list[LevelTime]
    cores: list[CoreTime]
    op_types: list[TypeTime]
    ops: list[OpTime]
    nodes: list[NodeTime]
    modules: list[ModuleTime]


@dataclass(frozen=True)
class Description:
    """What a summary and each side of a diff both say of a run."""

    captures: list[str]
    format: str
    model: str | None
    board: str | None
    run: str | None
    rank: str | None
    kind: Kind
    is_total: bool
    timing: Timing
    inferences: int
    failed: int
    latency: Latency | None
    printed: PrintedStats | None
    notes: list[str]


@dataclass(frozen=True)
class Summary(Description):
    warm_up_ns: list[int]
    breakdown: Breakdown
    findings: list[Finding]
    attributes: dict[str, str]
    typical_ns: int | None
    setup_ns: int | None
    devices: list[str]
    inputs: list[InputTime]
    gates: list[GateResult]


def summarise(
    run: RunStats, budgets_ms: Mapping[str, float] | None = None, sum_repeated: bool = True
) -> Summary:
    """`budgets_ms` is by statistic, as in `Gates`. `sum_repeated` applies to the modules."""
    return Summary(
        **vars(describe(run)),
        warm_up_ns=[time_ns for warm_up_ns in run.warm_ups_ns for time_ns in warm_up_ns],
        breakdown=_breakdown(run, sum_repeated),
        findings=run_findings(run),
        attributes=run.attributes,
        typical_ns=run.typical_ns if run.has_latency else None,
        setup_ns=round(median(run.setups_ns)) if run.setups_ns else None,
        devices=sorted(run.totals.all_devices),
        inputs=_inputs(run),
        gates=with_failures(budget_results(run, budgets_ms or {}), run),
    )


def describe(run: RunStats) -> Description:
    return Description(
        run.captures,
        run.format,
        run.model,
        run.board,
        run.run,
        run.rank,
        run.kind,
        run.is_total,
        run.timing,
        run.inferences,
        run.inferences if run.kind is Kind.FAILED else run.failed,
        run.latency,
        run.printed_stats,
        list(notes(run)),
    )


def _inputs(run: RunStats) -> list[InputTime]:
    by_shape = run.latencies_by_input if run.has_latency else {}
    shapes = sorted(by_shape, key=elements)
    return [InputTime(s, len(by_shape[s]), round(median(by_shape[s]))) for s in shapes]


def traits_by_op(run: RunStats) -> dict[Operator, Traits]:
    """Where the input varies, so do the ops' shapes, and none is given."""
    ops, varies = run.totals.ops, len(run.inputs) > 1 or run.phase == "decode"
    listed = ops.traits or [Traits()] * len(ops)
    return {op: t._replace(shape=None) if varies else t for op, t in zip(ops, listed, strict=True)}


def _breakdown(run: RunStats, sum_repeated: bool) -> Breakdown:
    totals = run.totals
    count, places, levels = totals.inferences, places_of(totals.ops.keys), totals.levels.figures()

    def mean(total: float) -> int:
        return round(total / count)

    def share(total_ns: float) -> float:
        return total_ns / totals.latency_ns if totals.latency_ns else 0.0

    def figures(figure: Figure) -> tuple[float, int, float, Timing]:
        return figure.calls / count, mean(figure.own_ns), share(figure.effect_ns), figure.timing

    def node(name: str, sums: dict[str, float]) -> NodeTime:
        counters = (mean(sums[key]) if key in sums else None for key in NODE_COUNTERS)
        time_ns = sums["time_ns"]
        return NodeTime(name, mean(time_ns), share(time_ns), mean(sums.get("cycles", 0)), *counters)

    by_type, traits = totals.types.figures(), traits_by_op(run)
    waits = {name: f for name, f in by_type.items() if matches(run.hints.wait_ops, name)}
    levels |= {(f"waiting: {name}",): f._replace(whole_ns=f.own_ns) for name, f in waits.items()}
    types = (TypeTime(name, *figures(f)) for name, f in by_type.items() if name not in waits)
    op_figures = {op: f for op, f in totals.ops.figures().items() if op.type not in waits}
    sums = ((op.name, (f.own_ns, f.effect_ns, f.calls)) for op, f in op_figures.items())
    modules = [] if totals.by_type else module_tree(sums, sum_repeated)
    ops = (
        OpTime(key.name, key.type, places[key], key.fallback, *figures(figure), *traits[key])
        for key, figure in op_figures.items()
    )
    nodes = (node(name, sums) for name, sums in totals.nodes.items())
    is_counted = run.kind not in (Kind.AVERAGED, Kind.TOTALS) or run.uses_average
    return Breakdown(
        count if is_counted else None,
        totals.timing,
        mean(totals.latency_ns),
        mean(levels[()].own_ns),
        [
            LevelTime(
                path,
                mean(figure.whole_ns),
                share(figure.whole_ns),
                mean(figure.own_ns),
                figure.timing,
            )
            for path, figure in _as_tree(levels)
        ],
        [
            CoreTime(name, mean(figure.own_ns), share(figure.own_ns), figure.timing)
            for name, figure in totals.cores.figures().items()
        ],
        sorted(types, key=attrgetter("own_ns"), reverse=True),
        sorted(ops, key=attrgetter("own_ns"), reverse=True),
        sorted(nodes, key=attrgetter("time_ns"), reverse=True),
        [
            ModuleTime(path, blocks, calls / count, mean(own_ns), share(effect_ns))
            for path, blocks, (own_ns, effect_ns, calls) in modules
        ],
    )


def places_of(ops: Sequence[Operator]) -> dict[Operator, str | None]:
    """What tells each op from the others of its name."""
    repeated = {(key.name, key.place) for key in ops if key.occurrence == 2}
    return {
        key: f"{key.place or ''} #{key.occurrence}".strip()
        if key.occurrence and (key.name, key.place) in repeated
        else key.place
        for key in ops
    }


def _as_tree(levels: Mapping[Path, Figure]) -> list[tuple[Path, Figure]]:
    """A level that only later inferences have still comes under its parent."""
    rank = {path: number for number, path in enumerate(levels)}
    paths = sorted(filter(None, levels), key=lambda p: [rank[p[: n + 1]] for n in range(len(p))])
    return [(path, levels[path]) for path in paths]
