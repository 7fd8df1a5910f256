"""Summarise a run. The dataclasses are the public shape of `summary --json`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from operator import attrgetter
from statistics import median, median_low

from nputrace._analysis.inference.breakdown import NODE_COUNTERS
from nputrace._analysis.inference.findings import Finding
from nputrace._analysis.inference.llm_phases import Phase, tokens_in
from nputrace._analysis.inference.op_traits import elements, is_cpu
from nputrace._analysis.inference.roles import Path
from nputrace._analysis.inference.totals import Figure, Operator, Totals
from nputrace._analysis.runs.anomalies import run_findings
from nputrace._analysis.runs.caveats import notes
from nputrace._analysis.runs.gates import GateResult, run_gates
from nputrace._analysis.runs.latency import Latency, PrintedStats
from nputrace._analysis.runs.modules import NO_MODULE, module_tree
from nputrace._analysis.runs.roofline import OpRates, WorkSummary, rates_by_op, work_summary
from nputrace._analysis.runs.significance import trimmed_mean
from nputrace._analysis.runs.stats import Kind, RunStats
from nputrace._model import attributes as attr
from nputrace._model.hints import matches
from nputrace._model.records import Basis, Timing


@dataclass(frozen=True, slots=True)
class LevelTime:
    path: Path
    time_ns: int
    share: float | None
    own_ns: int
    timing: Timing


@dataclass(frozen=True, slots=True)
class CoreTime:
    name: str
    time_ns: int
    share: float | None
    timing: Timing


@dataclass(frozen=True, slots=True)
class TypeTime:
    name: str
    calls: float | None
    own_ns: int
    share: float | None
    timing: Timing


@dataclass(frozen=True)
class _OpProfile:
    name: str
    type: str
    place: str | None
    fallback: bool | None
    calls: float | None
    own_ns: int
    share: float | None
    timing: Timing
    device: str | None
    kernel: str | None
    data_type: str | None
    shape: str | None


@dataclass(frozen=True)
class OpTime(OpRates, _OpProfile):
    """What the capture says of an op, followed by what the model file adds."""

    def named_by(self, work: WorkSummary | None) -> tuple[str | None, str | None]:
        """Return the name and type from which this op's module is worked out.

        If ops were matched to a model file, the name is that of the op's main layer, with no type.
        """
        return (self.main_layer, None) if work and work.matched_ns else (self.name, self.type)


@dataclass(frozen=True, slots=True)
class ModuleTime:
    path: Path
    blocks: int
    calls: float
    own_ns: int
    share: float | None
    macs: int | None
    gmacs: float | None


@dataclass(frozen=True, slots=True)
class InputTime:
    shape: str
    inferences: int
    median_ns: int


@dataclass(frozen=True, slots=True)
class NodeTime:
    name: str
    time_ns: int
    share: float | None
    cycles: int
    dram_read_bytes: int | None
    dram_write_bytes: int | None
    sram_read_bytes: int | None
    sram_write_bytes: int | None


@dataclass(frozen=True, slots=True)
class Breakdown:
    """Where the time of the mean inference goes: by level, core, op type, op and module.

    The rows' shares are None if `time_ns` is not a whole inference, as when the capture has only a
    fragment of one.
    """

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
    #: Whether its times are sums over an unknown number of inferences, and no means.
    is_total: bool = False
    #: The multiply-accumulates of one inference of the whole model.
    macs: int | None = None
    work: WorkSummary | None = None

    @property
    def has_shares(self) -> bool:
        return all(row.share is not None for row in self.levels or self.op_types)

    @property
    def has_modules(self) -> bool:
        """Whether it has at least two modules, and so a tree that is worth showing."""
        return sum(module.path != (NO_MODULE,) for module in self.modules) > 1


@dataclass(frozen=True, slots=True)
class PhaseTime:
    """The latency and breakdown of one phase of a language model: its prefill or its decode."""

    name: Phase
    typical_ns: int
    latency: Latency
    breakdown: Breakdown


@dataclass(frozen=True, slots=True)
class Generation:
    #: The median length of the prompts, and the shortest and longest.
    prompt_tokens: int
    min_prompt_tokens: int
    max_prompt_tokens: int
    #: The typical prefill. None if a prompt may have been read in several pieces.
    first_token_ns: int | None
    #: Decode steps over the time that they took.
    tokens_per_second: float | None
    phases: list[PhaseTime]


@dataclass(frozen=True, slots=True)
class Unprofiled:
    """The latency that `record` measured with the profiler off."""

    typical_ns: int
    latency: Latency
    #: The typical latency without the time for which other processes kept it from a core.
    unhindered_ns: int


@dataclass(frozen=True)
class Description:
    """The facts about a run that both `summary` and `diff` report, such as its latency."""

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
    unprofiled: Unprofiled | None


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
    runs: int
    basis: Basis | None
    peak_memory_bytes: int | None
    #: Where `breakdown` is of a separate pass: that of the inferences themselves.
    end_to_end: Breakdown | None
    generation: Generation | None
    #: As the tool measured it, apart from the latency.
    inferences_per_second: float | None = None


def summarise(
    run: RunStats, budgets_ms: Mapping[str, float] | None = None, sum_repeated: bool = True
) -> Summary:
    """Summarise a run. `budgets_ms` is by statistic, and `sum_repeated` sums repeated modules."""
    own, separate = _breakdown(run.inference_totals, run, sum_repeated), None
    if run.separate_pass.inferences:
        separate = _breakdown(run.separate_pass, run, sum_repeated)
    return Summary(
        **vars(describe(run)),
        warm_up_ns=[time_ns for warm_up_ns in run.warm_ups_ns for time_ns in warm_up_ns],
        breakdown=separate or own,
        findings=run_findings(run),
        attributes=run.attributes,
        typical_ns=run.typical_ns if run.has_latency else None,
        setup_ns=round(median(run.setups_ns)) if run.setups_ns else None,
        devices=_devices(run),
        inputs=_inputs(run),
        gates=run_gates(run, budgets_ms or {}),
        runs=run.run_count,
        basis=run.basis,
        peak_memory_bytes=run.peak_memory_bytes or None,
        end_to_end=own if separate else None,
        generation=_generation(run, sum_repeated),
        inferences_per_second=median(run.throughputs) if run.throughputs else None,
    )


def _generation(run: RunStats, sum_repeated: bool) -> Generation | None:
    if not (phases := run.phases):
        return None
    prefill, decode = phases
    prompts = [tokens_in(sample.input) for sample in prefill.samples()]
    decoding_ns = sum(decode.latencies_ns)
    return Generation(
        median_low(prompts),
        min(prompts),
        max(prompts),
        None if prefill.is_in_pieces else prefill.typical_ns,
        decode.inferences * 1e9 / decoding_ns if decoding_ns else None,
        [_phase_time(name, part, sum_repeated) for name, part in zip(Phase, phases, strict=True)],
    )


def _phase_time(name: Phase, part: RunStats, sum_repeated: bool) -> PhaseTime:
    breakdown = _breakdown(part.inference_totals, part, sum_repeated)
    return PhaseTime(name, part.typical_ns, Latency.of(part.latencies_ns), breakdown)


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
        run.failures,
        run.latency,
        run.printed_stats,
        list(notes(run)),
        _unprofiled(run),
    )


def _unprofiled(run: RunStats) -> Unprofiled | None:
    if not (latencies_ns := run.unprofiled_ns):
        return None
    unhindered_ns = [time_ns for one in run.recorded.values() for time_ns in one.unhindered_ns]
    typicals_ns = [round(trimmed_mean(times).value) for times in (latencies_ns, unhindered_ns)]
    return Unprofiled(typicals_ns[0], Latency.of(latencies_ns), typicals_ns[1])


def _inputs(run: RunStats) -> list[InputTime]:
    by_shape = run.latencies_by_input if run.has_latency else {}
    shapes = sorted(by_shape, key=elements)
    return [InputTime(s, len(by_shape[s]), round(median(by_shape[s]))) for s in shapes]


def typical_breakdown(run: RunStats, sum_repeated: bool) -> Breakdown | None:
    """Return the breakdown of one real inference near the typical latency, if one was kept."""
    totals = run.typical_inference
    return _breakdown(totals, run, sum_repeated) if totals else None


def _breakdown(totals: Totals, run: RunStats, sum_repeated: bool) -> Breakdown:
    """Turn the sums of a run's inferences, or of its separate pass, into means and shares."""
    if totals is run.separate_pass:
        is_counted, has_shares, is_total = False, run.kind is not Kind.FAILED, run.is_pass_total
    else:
        is_mean = totals.timing is Timing.AVERAGED or run.kind in (Kind.AVERAGED, Kind.TOTALS)
        is_counted = run.has_fuller_average or run.kind is Kind.LISTED or not is_mean
        has_shares, is_total = run.is_whole, run.is_total
    count, places, levels = totals.inferences, places_of(totals.ops.keys), totals.levels.figures()

    def mean(total: float) -> int:
        return round(total / count)

    def share(total_ns: float) -> float | None:
        if not has_shares:
            return None
        return total_ns / totals.latency_ns if totals.latency_ns else 0.0

    def figures(figure: Figure) -> tuple[float | None, int, float | None, Timing]:
        calls = figure.calls / count or None
        return calls, mean(figure.own_ns), share(figure.effect_ns), figure.timing

    def node(name: str, sums: dict[str, float]) -> NodeTime:
        counters = (mean(sums[key]) if key in sums else None for key in NODE_COUNTERS)
        time_ns = sums["time_ns"]
        return NodeTime(name, mean(time_ns), share(time_ns), mean(sums.get("cycles", 0)), *counters)

    by_type, traits = totals.types.figures(), totals.traits_by_op
    waits = {name: f for name, f in by_type.items() if matches(run.hints.wait_ops, name)}
    levels |= {(f"waiting: {name}",): f._replace(whole_ns=f.own_ns) for name, f in waits.items()}
    types = (TypeTime(name, *figures(f)) for name, f in by_type.items() if name not in waits)
    op_figures = {op: f for op, f in totals.ops.figures().items() if op.type not in waits}
    # Where the host waits for a device, the time of that device's work is in the wait.
    has_rates = not (is_total or waits)
    known = rates_by_op(totals, has_rates)
    is_one_inference = has_shares and not is_total and run.kind is not Kind.SYNTHETIC
    work = work_summary(totals, known, is_one_inference)

    def op_time(op: Operator, figure: Figure) -> OpTime:
        identity = op.name, op.type, places[op], op.fallback
        return OpTime(*identity, *figures(figure), *traits[op], **vars(known.get(op, OpRates())))

    def level(path: Path, figure: Figure) -> LevelTime:
        whole_ns = figure.whole_ns
        return LevelTime(path, mean(whole_ns), share(whole_ns), mean(figure.own_ns), figure.timing)

    def module(path: Path, blocks: int, sums: Sequence[float]) -> ModuleTime:
        own_ns, effect_ns, calls, macs, uncounted = sums
        gmacs = macs * count / own_ns if macs and own_ns and has_rates and not uncounted else None
        figures = calls / count, mean(own_ns), share(effect_ns)
        return ModuleTime(path, blocks, *figures, None if uncounted else round(macs), gmacs)

    ops = list(starmap(op_time, op_figures.items()))
    sums = (
        (*op.named_by(work), (f.own_ns, f.effect_ns, f.calls, op.macs or 0, op.macs is None))
        for op, f in zip(ops, op_figures.values(), strict=True)
    )
    modules = [] if totals.by_type else module_tree(sums, sum_repeated)
    # Where only some ops are listed one by one, the cores of the others are unknown.
    cores = {} if totals.by_type and totals.ops else totals.cores.figures()
    nodes = (node(name, sums) for name, sums in totals.nodes.items())
    return Breakdown(
        count if is_counted else None,
        totals.timing,
        mean(totals.latency_ns),
        mean(levels[()].own_ns),
        list(starmap(level, _as_tree(levels))),
        [
            CoreTime(name, mean(figure.own_ns), share(figure.own_ns), figure.timing)
            for name, figure in cores.items()
        ],
        sorted(types, key=attrgetter("own_ns"), reverse=True),
        sorted(ops, key=attrgetter("own_ns"), reverse=True),
        sorted(nodes, key=attrgetter("time_ns"), reverse=True),
        list(starmap(module, modules)),
        is_total,
        None if not totals.work or totals.work.macs is None else mean(totals.work.macs),
        work,
    )


def places_of(ops: Sequence[Operator]) -> dict[Operator, str | None]:
    """Return each op's label, such as "core2" or "#2", that tells it from ops of its name."""
    repeated = {(key.name, key.place) for key in ops if key.occurrence == 2}
    return {
        key: f"{key.place or ''} #{key.occurrence}".strip()
        if key.occurrence and (key.name, key.place) in repeated
        else key.place
        for key in ops
    }


def _as_tree(levels: Mapping[Path, Figure]) -> list[tuple[Path, Figure]]:
    """Return the levels in tree order, each after its parent, without the root."""
    rank = {path: number for number, path in enumerate(levels)}
    paths = sorted(filter(None, levels), key=lambda p: [rank[p[: n + 1]] for n in range(len(p))])
    return [(path, levels[path]) for path in paths]


def _devices(run: RunStats) -> list[str]:
    """List the names of the devices that a run used.

    If the capture names no device but the CPU, the names of its cores are added. Numbered devices
    are left out if their kind, such as `GPU`, is listed too.
    """
    totals = run.totals
    devices = totals.all_devices if all(map(is_cpu, totals.devices)) else set(totals.devices)
    devices = devices or set(filter(None, [run.device]))
    return sorted({attr.device_kind(d) if attr.device_kind(d) in devices else d for d in devices})
