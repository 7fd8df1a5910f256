"""Measure what may be wrong with one inference. `findings` decides whether it matters.

This runs on every inference that is converted. `_probes` works out once per shape which symptoms
can occur and which rows they involve, so that an inference costs only a few column operations.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, compress
from typing import NamedTuple

from nputrace._analysis.intervals import Cover
from nputrace._analysis.shape import Level, Rows, Shape, facts, once_per_shape, type_of
from nputrace._analysis.times import Times
from nputrace._model import attributes as attr
from nputrace._model.hints import FindingCode, Hints, matches
from nputrace._model.records import Op, Tier, Timing


@dataclass(slots=True)
class Symptom:
    """All its figures can be summed over inferences."""

    code: FindingCode
    #: What it adds to the latency.
    cost_ns: float
    #: The time of each contributor, and its calls where they are known.
    parts_ns: dict[str, float]
    calls: dict[str, float] = field(default_factory=dict)
    #: Tells apart the symptoms that have one code.
    subject: str = ""


class _Probe(NamedTuple):
    code: FindingCode
    measure: Callable[[Times], Symptom | None]
    #: Rows whose lengths add up to an upper bound on the cost. By default, the root.
    bound: Rows = Rows([0])


def symptoms(
    times: Times, hints: Hints, least_shares: Mapping[FindingCode, float] | None = None
) -> list[Symptom]:
    """With `least_shares`, skip those that cannot reach their share of this one inference."""
    durations_ns = times.tree.durations_ns
    return [
        symptom
        for code, measure, bound in _probes(times.shape, hints)
        if not least_shares or sum(bound.of(durations_ns)) >= least_shares[code] * times.latency_ns
        if (symptom := measure(times))
    ]


@once_per_shape
def _probes(shape: Shape, hints: Hints) -> list[_Probe]:
    by_type = _rows_by_type(shape, shape.operator_of)

    def of_types(pattern: str) -> dict[str, list[int]]:
        return {op_type: rows for op_type, rows in by_type.items() if matches(pattern, op_type)}

    probes = [
        *_op_probe(FindingCode.FALLBACK, shape, _rows_by_type(shape, _fallback_rows(shape))),
        *_op_probe(FindingCode.COPIES, shape, of_types(hints.copy_ops), _copy_levels(shape, hints)),
        *(_Probe(FindingCode.UNBALANCED_CORES, partial(_core_times, name)) for name in shape.teams),
    ]
    if hints.nested_levels:
        probes.append(
            _Probe(FindingCode.LEVEL_OVERHEAD, partial(_overhead, _level_steps(shape, hints)))
        )
    if hints.device_starts and {op.timing for op in shape.op_rows.of(shape.ops)} == {
        Timing.MEASURED
    }:
        probes.append(_Probe(FindingCode.IDLE, lambda times: idle(times.busy)))
    if hints.pipes:
        computing = {op_type: Rows(rows) for op_type, rows in by_type.items()}
        probes.append(_Probe(FindingCode.MEMORY_BOUND, partial(_memory_bound, computing, hints)))
    return [*probes, *_op_probe(FindingCode.MEMORY_TRAFFIC, shape, of_types(hints.dma_ops))]


def _rows_by_type(shape: Shape, op_rows: Iterable[int]) -> dict[str, list[int]]:
    """A kernel counts under the type of its operator."""
    by_type = defaultdict(list)
    for row in op_rows:
        by_type[type_of(shape.ops[shape.operator_of[row]])].append(row)
    return by_type


def _op_probe(
    code: FindingCode, shape: Shape, by_type: Mapping[str, list[int]], levels: Sequence[Level] = ()
) -> Iterator[_Probe]:
    """Measure the time in which only these ops ran, or these levels and no op."""
    if not (by_type or levels):
        return
    is_chosen = [False] * len(shape.ops)
    for row in chain(*by_type.values()):
        is_chosen[row] = True
    spans = {op_type: Rows(rows) for op_type, rows in by_type.items()}
    operators = {
        op_type: Rows(row for row in rows if shape.operator_of[row] == row)
        for op_type, rows in by_type.items()
    }
    has_totals = any(op.timing is Timing.AVERAGED for op in compress(shape.ops, is_chosen))

    def measure(times: Times) -> Symptom:
        parts_ns = {op_type: sum(rows.of(times.own_ns)) for op_type, rows in spans.items()}
        calls = {
            op_type: sum(rows.of(times.calls)) if has_totals else len(rows.numbers)
            for op_type, rows in operators.items()
        }
        cost_ns = times.alone_ns(is_chosen, sum(parts_ns.values()))
        for level in levels:
            time_ns = times.cover(level.rows).length_without_ns(times.busy)
            cost_ns += time_ns
            parts_ns[level.op.name] = parts_ns.get(level.op.name, 0) + time_ns
        return Symptom(code, cost_ns, dict(parts_ns), calls)

    yield _Probe(code, measure, Rows(chain(*by_type.values(), *(level.rows for level in levels))))


def _fallback_rows(shape: Shape) -> list[int]:
    """Work that is all on the CPU has fallen back from nothing. A bare subgraph is a partition."""
    operators = shape.operator_of.items()
    rows = [row for row, op in operators if facts(shape.ops[op]).get(attr.OP_FALLBACK) is True]
    has_partition = any(
        level.op.tier is Tier.SUBGRAPH and level.op.timing is not Timing.DERIVED
        for level in shape.levels.values()
    )
    return rows if has_partition or len(rows) < len(operators) else []


def _copy_levels(shape: Shape, hints: Hints) -> list[Level]:
    is_copy = partial(matches, hints.copy_levels)
    if hints.async_lane and any(op.lane == hints.async_lane for op in shape.ops):
        return []
    return [
        level
        for path, level in shape.levels.items()
        if level.op.tier is Tier.LEVEL
        and is_copy(level.op.name)
        and not (level.holds_ops or any(map(is_copy, path[:-1])))
    ]


def _core_times(subgraph: str, times: Times) -> Symptom:
    cores = times.shape.teams[subgraph].items()
    busy_ns: dict[str, float] = {core: times.cover(rows).length_ns for core, rows in cores}
    return Symptom(FindingCode.UNBALANCED_CORES, 0, busy_ns, subject=subgraph)


def _level_steps(shape: Shape, hints: Hints) -> list[tuple[str, Level]]:
    """Each level that only calls the next one in, with a name for the time between the two."""

    def stage(op: Op) -> str:
        """Every device's `driver` is one stage, and so is every core's `IP`."""
        if op.tier is Tier.LEVEL:
            return re.sub(hints.level_suffix, "", op.name)
        return op.name.rpartition(" ")[2]

    return [
        (f"between {stage(level.op)} and {inner}", level)
        for path, level in shape.levels.items()
        if path and level.inner and not level.holds_ops
        if not matches(hints.copy_levels, inner := stage(shape.ops[level.inner[0]]))
    ]


def _overhead(steps: list[tuple[str, Level]], times: Times) -> Symptom:
    parts_ns: dict[str, float] = {}
    for name, level in steps:
        parts_ns[name] = parts_ns.get(name, 0) + times.between(level).length_ns
    return Symptom(FindingCode.LEVEL_OVERHEAD, sum(parts_ns.values()), parts_ns)


def idle(busy: Cover) -> Symptom:
    busy_ns = busy.length_ns
    idle_ns = busy.ends_ns[-1] - busy.starts_ns[0] - busy_ns
    return Symptom(FindingCode.IDLE, idle_ns, {"gaps between ops": idle_ns, "ops running": busy_ns})


def _memory_bound(by_type: Mapping[str, Rows], hints: Hints, times: Times) -> Symptom | None:
    """Loading takes at least as long as the matrix unit does, and as the vector unit."""
    if (name := hints.memory_bound_attribute) and times.has(name):
        verdicts = [[quotient >= 1 for quotient in times.numbers(name)]]
    else:
        columns = (map(times.numbers, pipes) for pipes in hints.pipes if times.has(pipes.load))
        verdicts = [
            [mat <= load >= vec and mat + vec > 0.0 for load, mat, vec in zip(*ratios, strict=True)]
            for ratios in columns
        ]
    if not verdicts:
        return None
    is_bound = verdicts[0] if len(verdicts) == 1 else list(map(any, zip(*verdicts, strict=True)))
    parts_ns = {
        op_type: sum(compress(rows.of(times.own_ns), rows.of(is_bound)))
        for op_type, rows in by_type.items()
    }
    cost_ns = times.alone_ns(is_bound, sum(parts_ns.values()))
    return Symptom(FindingCode.MEMORY_BOUND, cost_ns, dict(parts_ns))
