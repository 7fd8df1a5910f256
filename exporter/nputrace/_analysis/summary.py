"""What is slow, and why. These classes are the public shape of `summary --json`."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from heapq import nlargest
from operator import attrgetter

from nputrace._analysis.findings import MOST_EVIDENCE, Evidence, Finding, finding, judge
from nputrace._analysis.latency import Latency, cold_above_ns, slow_above_ns
from nputrace._analysis.measuring import NODE_COUNTERS
from nputrace._analysis.notes import notes
from nputrace._analysis.profiles import Kind, Profile
from nputrace._analysis.shape import Path
from nputrace._analysis.totals import Figure, Operator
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


def summarise(profile: Profile) -> Summary:
    is_listed = profile.kind is Kind.LISTED
    return Summary(
        profile.captures,
        profile.format,
        profile.model,
        profile.kind,
        profile.timing,
        profile.inferences,
        profile.inferences if profile.kind is Kind.FAILED else profile.failed,
        [one_ns for warm_up_ns in profile.warm_ups_ns for one_ns in warm_up_ns],
        Latency.of(profile.latencies_ns) if is_listed else None,
        _breakdown(profile),
        findings(profile),
        list(notes(profile)),
    )


def _breakdown(profile: Profile) -> Breakdown:
    totals = profile.totals
    count, places = totals.inferences, places_of(totals.ops)

    def mean(total: float) -> int:
        return round(total / count)

    def share(total_ns: float) -> float:
        return total_ns / totals.latency_ns if totals.latency_ns else 0.0

    def figures(one: Figure) -> tuple[float, int, float, Timing]:
        return one.calls / count, mean(one.own_ns), share(one.effect_ns), one.timing

    def node(name: str, sums: Counter[str]) -> NodeTime:
        counters = (mean(sums[key]) if key in sums else None for key in NODE_COUNTERS)
        time_ns = sums["time_ns"]
        return NodeTime(name, mean(time_ns), share(time_ns), mean(sums["cycles"]), *counters)

    types = (TypeTime(name, *figures(one)) for name, one in totals.types.items())
    ops = (
        OpTime(key.name, key.type, places[key], key.fallback, *figures(one))
        for key, one in totals.ops.items()
    )
    nodes = (node(name, sums) for name, sums in totals.nodes.items())
    is_counted = profile.kind not in (Kind.AVERAGED, Kind.TOTALS) or totals is profile.average
    return Breakdown(
        count if is_counted else None,
        totals.timing,
        mean(totals.latency_ns),
        mean(totals.levels[()].own_ns),
        [
            LevelTime(path, mean(one.whole_ns), share(one.whole_ns), mean(one.own_ns), one.timing)
            for path, one in _as_tree(totals.levels)
        ],
        [
            CoreTime(name, mean(one.own_ns), share(one.own_ns), one.timing)
            for name, one in totals.cores.items()
        ],
        sorted(types, key=attrgetter("own_ns"), reverse=True),
        sorted(ops, key=attrgetter("own_ns"), reverse=True),
        sorted(nodes, key=attrgetter("time_ns"), reverse=True),
    )


def places_of(ops: Mapping[Operator, Figure]) -> dict[Operator, str | None]:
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


def findings(profile: Profile) -> list[Finding]:
    totals = profile.totals
    found = judge(totals.symptoms.values(), totals.latency_ns, profile.hints, totals.inferences)
    if profile.kind is Kind.LISTED:
        median_ns = round(statistics.median(profile.latencies_ns))
        found += [*_slow_first(profile, median_ns), *_outliers(profile, median_ns)]
    return found


def _slow_first(profile: Profile, median_ns: int) -> Iterator[Finding]:
    first_ns = statistics.median_low([run_ns[0] for run_ns in profile.warm_ups_ns] or [0])
    if first_ns > cold_above_ns(profile.latencies_ns):
        evidence = [Evidence("the first", first_ns), Evidence("the median of the rest", median_ns)]
        excess_ns = first_ns - median_ns
        yield finding(
            FindingCode.SLOW_FIRST, profile.hints, excess_ns, excess_ns / first_ns, evidence
        )


def _outliers(profile: Profile, median_ns: int) -> Iterator[Finding]:
    latencies_ns, limit_ns = profile.latencies_ns, slow_above_ns(profile.latencies_ns)
    slow = [number for number, one_ns in enumerate(latencies_ns) if one_ns > limit_ns]
    excess_ns = sum(latencies_ns[number] - median_ns for number in slow)
    if len(latencies_ns) < _FEWEST_FOR_OUTLIERS or excess_ns <= (
        _LEAST_OUTLIER_SHARE * sum(latencies_ns)
    ):
        return

    def name(number: int) -> str:
        capture = profile.captures[profile.capture_numbers[number]]
        return f"inference {profile.indexes[number]}" + f" of {capture}" * (
            len(profile.captures) > 1
        )

    slowest = nlargest(MOST_EVIDENCE - 1, slow, key=latencies_ns.__getitem__)
    evidence = [Evidence(name(number), latencies_ns[number]) for number in slowest]
    if others := [latencies_ns[number] for number in slow if number not in slowest]:
        evidence.append(Evidence(f"the quickest of {len(others):,} more", min(others)))
    evidence.append(Evidence("the median", median_ns))
    time_ns, share = round(excess_ns / len(latencies_ns)), excess_ns / sum(latencies_ns)
    yield finding(FindingCode.OUTLIERS, profile.hints, time_ns, share, evidence)
