"""What is slow, and why. These classes are the public shape of `summary --json`."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import nlargest
from operator import attrgetter

from nputrace._analysis.breakdown import NODE_COUNTERS
from nputrace._analysis.findings import MOST_EVIDENCE, Evidence, Finding, finding, judge
from nputrace._analysis.latency import Latency, cold_above_ns, slow_above_ns
from nputrace._analysis.notes import notes
from nputrace._analysis.shape import Path
from nputrace._analysis.stats import Kind, RunStats
from nputrace._analysis.sums import Figure, Operator
from nputrace._model.hints import FindingCode
from nputrace._model.records import Timing

_FEWEST_FOR_OUTLIERS = 5
_LEAST_OUTLIER_SHARE = 0.001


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


@dataclass(frozen=True, slots=True)
class Summary:
    captures: list[str]
    format: str
    model: str | None
    kind: Kind
    timing: Timing
    inferences: int
    failed: int
    warm_up_ns: list[int]
    latency: Latency | None
    breakdown: Breakdown
    findings: list[Finding]
    notes: list[str]


def summarise(run: RunStats) -> Summary:
    return Summary(
        run.captures,
        run.format,
        run.model,
        run.kind,
        run.timing,
        run.inferences,
        run.inferences if run.kind is Kind.FAILED else run.failed,
        [one_ns for warm_up_ns in run.warm_ups_ns for one_ns in warm_up_ns],
        run.latency,
        _breakdown(run),
        findings(run),
        list(notes(run)),
    )


def _breakdown(run: RunStats) -> Breakdown:
    totals = run.totals
    count, places, levels = totals.inferences, places_of(totals.ops.keys), totals.levels.figures()

    def mean(total: float) -> int:
        return round(total / count)

    def share(total_ns: float) -> float:
        return total_ns / totals.latency_ns if totals.latency_ns else 0.0

    def figures(one: Figure) -> tuple[float, int, float, Timing]:
        return one.calls / count, mean(one.own_ns), share(one.effect_ns), one.timing

    def node(name: str, sums: dict[str, float]) -> NodeTime:
        counters = (mean(sums[key]) if key in sums else None for key in NODE_COUNTERS)
        time_ns = sums["time_ns"]
        return NodeTime(name, mean(time_ns), share(time_ns), mean(sums.get("cycles", 0)), *counters)

    types = (TypeTime(name, *figures(one)) for name, one in totals.types.figures().items())
    ops = (
        OpTime(key.name, key.type, places[key], key.fallback, *figures(one))
        for key, one in totals.ops.figures().items()
    )
    nodes = (node(name, sums) for name, sums in totals.nodes.items())
    is_counted = run.kind not in (Kind.AVERAGED, Kind.TOTALS) or run.uses_average
    return Breakdown(
        count if is_counted else None,
        totals.timing,
        mean(totals.latency_ns),
        mean(levels[()].own_ns),
        [
            LevelTime(path, mean(one.whole_ns), share(one.whole_ns), mean(one.own_ns), one.timing)
            for path, one in _as_tree(levels)
        ],
        [
            CoreTime(name, mean(one.own_ns), share(one.own_ns), one.timing)
            for name, one in totals.cores.figures().items()
        ],
        sorted(types, key=attrgetter("own_ns"), reverse=True),
        sorted(ops, key=attrgetter("own_ns"), reverse=True),
        sorted(nodes, key=attrgetter("time_ns"), reverse=True),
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


def findings(run: RunStats) -> list[Finding]:
    totals = run.totals
    found = judge(totals.symptoms, totals.latency_ns, run.hints, totals.inferences)
    if run.kind is Kind.LISTED:
        median_ns = round(statistics.median(run.latencies_ns))
        found += [*_slow_first(run, median_ns), *_outliers(run, median_ns)]
    return found


def _slow_first(run: RunStats, median_ns: int) -> Iterator[Finding]:
    first_ns = statistics.median_low([session_ns[0] for session_ns in run.warm_ups_ns] or [0])
    if first_ns > cold_above_ns(run.latencies_ns):
        evidence = [Evidence("the first", first_ns), Evidence("the median of the rest", median_ns)]
        excess_ns = first_ns - median_ns
        yield finding(FindingCode.SLOW_FIRST, run.hints, excess_ns, excess_ns / first_ns, evidence)


def _outliers(run: RunStats, median_ns: int) -> Iterator[Finding]:
    latencies_ns = run.latencies_ns
    limit_ns = slow_above_ns(latencies_ns)
    slow = [number for number, one_ns in enumerate(latencies_ns) if one_ns > limit_ns]
    excess_ns = sum(latencies_ns[number] - median_ns for number in slow)
    if len(latencies_ns) < _FEWEST_FOR_OUTLIERS or excess_ns <= (
        _LEAST_OUTLIER_SHARE * sum(latencies_ns)
    ):
        return

    origins, is_pooled = list(run.origins()), len(run.captures) > 1

    def name(number: int) -> str:
        capture, index = origins[number]
        return f"inference {index} of {capture}" if is_pooled else f"inference {index}"

    slowest = nlargest(MOST_EVIDENCE - 1, slow, key=latencies_ns.__getitem__)
    evidence = [Evidence(name(number), latencies_ns[number]) for number in slowest]
    if others := [latencies_ns[number] for number in slow if number not in slowest]:
        evidence.append(Evidence(f"the quickest of {len(others):,} more", min(others)))
    evidence.append(Evidence("the median", median_ns))
    time_ns, share = round(excess_ns / len(latencies_ns)), excess_ns / sum(latencies_ns)
    yield finding(FindingCode.OUTLIERS, run.hints, time_ns, share, evidence)
