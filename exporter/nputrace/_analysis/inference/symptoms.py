"""Measure possible causes of slowness in one inference, such as time in copies or idle time.

`findings` then decides which are large enough to report. This runs on every inference that is
converted, so `_probes` works out only once per tree shape which symptoms can occur in which rows.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, compress, product, repeat
from operator import ge, gt
from typing import NamedTuple

from nputrace._analysis.inference.attribution import Times, known_calls
from nputrace._analysis.inference.buckets import group_by
from nputrace._analysis.inference.op_traits import is_cpu
from nputrace._analysis.inference.roles import Level, Roles, Rows, facts, type_of
from nputrace._model import attributes as attr
from nputrace._model.hints import FindingCode, FormatHints, matches
from nputrace._model.records import Op, Schedule, Tier, Timing
from nputrace._model.shapes import memoised
from nputrace._timeline.intervals import Cover

#: An op is bound by the scalar unit if that is its busiest, and is busy for this much of its time.
_LEAST_SCALAR_RATIO = 0.5
#: An op that loads for less of its time waits for something else, however little it computes.
_LEAST_LOAD_RATIO = 0.05
#: The subject of a symptom whose cost the capture leaves out.
UNTIMED = "untimed"

_RowsByType = dict[str, list[int]]


@dataclass(slots=True)
class Symptom:
    """The time that one possible problem, such as copies, costs in one or more inferences."""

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
    measure: Callable[[Times], list[Symptom]]
    #: Rows whose lengths add up to an upper bound on the cost. By default, the root.
    bound: Rows = Rows([0])


def symptoms(
    times: Times, hints: FormatHints, least_shares: Mapping[FindingCode, float] | None = None
) -> list[Symptom]:
    """Measure an inference's symptoms.

    With `least_shares`, skip those that cannot reach their share of its latency.
    """
    durations_ns = times.tree.durations_ns
    return [
        symptom
        for code, measure, bound in _probes(times.roles, hints)
        if not least_shares or sum(bound.of(durations_ns)) >= least_shares[code] * times.latency_ns
        for symptom in measure(times)
    ]


@memoised
def _probes(roles: Roles, hints: FormatHints) -> list[_Probe]:
    by_type = _rows_by_type(roles, roles.operator_of)
    communication = _matching(hints.communication_ops, by_type)
    computing = {op_type: rows for op_type, rows in by_type.items() if op_type not in communication}
    fallback = _rows_by_type(roles, _fallback_rows(roles))
    by_code = {
        FindingCode.FALLBACK: {t: rows for t, rows in fallback.items() if t in computing},
        FindingCode.COPIES: _matching(hints.copy_ops, by_type),
        FindingCode.MEMORY_TRAFFIC: _matching(hints.dma_ops, by_type),
        FindingCode.WEIGHT_LOADS: _matching(hints.weight_load_ops, by_type),
    }
    levels = {
        FindingCode.COPIES: _copy_levels(roles, hints),
        FindingCode.FALLBACK: _fallback_partitions(roles),
    }
    probes = [
        _op_probe(code, roles, chosen, levels.get(code, ()))
        for code, chosen in by_code.items()
        if chosen or levels.get(code)
    ]
    probes += [_Probe(FindingCode.UNBALANCED_CORES, partial(_cores, name)) for name in roles.teams]
    probes.append(_Probe(FindingCode.HOST_BOUND, _launching))
    probes.append(_Probe(FindingCode.FALLBACK, _untimed_fallbacks))
    probes.append(_Probe(FindingCode.PARTITIONS, partial(_partitions, _count_partitions(roles))))
    device_rows = _device_rows(roles, hints.device_tier) if hints.device_tier else []
    if hints.nested_levels:
        steps = _level_steps(roles, hints)
        probes.append(_Probe(FindingCode.LEVEL_OVERHEAD, partial(_overhead, steps)))
    for level in roles.levels.values() if hints.executor_level else ():
        if matches(hints.executor_level, level.op.name):
            outside = partial(_outside, level.rows, device_rows)
            probes.append(_Probe(FindingCode.OUTSIDE_EXECUTOR, outside))
    if any(hints.units):
        types = {op_type: Rows(rows) for op_type, rows in computing.items()}
        waiting = communication | _matching(hints.fused_communication_ops, by_type)
        measure = partial(_limiting_units, types, list(chain(*waiting.values())), hints)
        probes.append(_Probe(FindingCode.MEMORY_BOUND, measure))
    return [*probes, *_device_probes(roles, hints, device_rows, communication)]


def _device_probes(
    roles: Roles, hints: FormatHints, device_rows: list[int], communication: _RowsByType
) -> Iterator[_Probe]:
    """Yield the probes that measure a device's idle time, and its time in communication.

    Only ops on the device count. One that runs on the host at the same time changes neither figure.
    """
    rows = device_rows if hints.device_tier else roles.op_rows.numbers
    if hints.device_starts and {roles.ops[row].timing for row in rows} == {Timing.MEASURED}:
        yield _Probe(FindingCode.IDLE, partial(_idle, device_rows))
    if device_rows:
        communication = _matching(hints.communication_ops, _rows_by_type(roles, device_rows))
    if communication:
        yield _op_probe(FindingCode.COMMUNICATION, roles, communication, among=device_rows)


def _device_rows(roles: Roles, tier: str) -> list[int]:
    """Return the rows of the innermost ops on the device.

    An annotation around kernels is left out, since it also covers the gaps between them.
    """
    is_on_device = [False] * len(roles.ops)
    for row, (op, parent) in enumerate(zip(roles.ops, roles.parents, strict=True)):
        is_queued = op.tier == tier and op.schedule is Schedule.QUEUED
        is_on_device[row] = row > 0 and (is_on_device[parent] or is_queued)
    return [row for row in roles.operator_of if is_on_device[row] and row not in roles.nested]


def _rows_by_type(roles: Roles, op_rows: Iterable[int]) -> _RowsByType:
    """Group op rows by type. A kernel counts under the type of its operator."""
    return group_by(op_rows, lambda row: type_of(roles.ops[roles.operator_of[row]]))


def _matching(pattern: str, by_type: _RowsByType) -> _RowsByType:
    return {op_type: rows for op_type, rows in by_type.items() if matches(pattern, op_type)}


def _op_probe(
    code: FindingCode,
    roles: Roles,
    by_type: _RowsByType,
    levels: Sequence[Level] = (),
    among: Sequence[int] = (),
) -> _Probe:
    """Return a probe that measures how much of the latency is spent only in the ops of `by_type`.

    Time in which another op also runs is free. If `among` is given, only the ops in those rows
    count as other ops. Time in `levels` is added, as long as no op runs in it.
    """
    is_chosen = [False] * len(roles.ops)
    for row in chain(*by_type.values()):
        is_chosen[row] = True
    spans = {op_type: Rows(rows) for op_type, rows in by_type.items()}
    operators = {
        op_type: Rows(row for row in rows if roles.operator_of[row] == row)
        for op_type, rows in by_type.items()
    }
    chosen = compress(roles.ops, is_chosen)
    has_totals = any(op.timing is Timing.AVERAGED or attr.TOTAL in facts(op) for op in chosen)
    others = [row for row in among if not is_chosen[row]]

    def measure(times: Times) -> list[Symptom]:
        parts_ns = {op_type: sum(rows.of(times.own_ns)) for op_type, rows in spans.items()}
        calls = {
            op_type: known_calls(sum(rows.of(times.calls))) if has_totals else len(rows.numbers)
            for op_type, rows in operators.items()
        }
        if among:
            cost_ns = times.cover(among).length_ns - times.cover(others).length_ns
        else:
            cost_ns = times.alone_ns(is_chosen, sum(parts_ns.values()))
        for level in levels:
            time_ns = times.cover(level.rows).length_without_ns(times.busy)
            cost_ns += time_ns
            parts_ns[level.op.name] = parts_ns.get(level.op.name, 0) + time_ns
        return [Symptom(code, cost_ns, dict(parts_ns), calls)]

    return _Probe(code, measure, Rows(chain(*by_type.values(), *(level.rows for level in levels))))


def _fallback_rows(roles: Roles) -> list[int]:
    """Return the rows of the ops that missed the accelerator.

    Return none if every op did and there is no partition, since the model then simply ran on the
    CPU.
    """
    operators = roles.operator_of.items()
    rows = [row for row, op in operators if facts(roles.ops[op]).get(attr.OP_FALLBACK) is True]
    has_partition = any(
        level.op.tier is Tier.SUBGRAPH and level.op.timing is not Timing.DERIVED
        for level in roles.levels.values()
    )
    return rows if has_partition or len(rows) < len(operators) else []


def _fallback_partitions(roles: Roles) -> list[Level]:
    """Return the partitions that missed the accelerator, and list no ops of their own."""
    return [
        level
        for level in roles.levels.values()
        if facts(level.op).get(attr.OP_FALLBACK) is True and not (level.inner or level.holds_ops)
    ]


def _count_partitions(roles: Roles) -> int:
    """Count the outermost subgraphs that ran on an accelerator."""
    ops = zip(roles.ops[1:], roles.parents[1:], strict=True)
    subgraphs = (op for op, parent in ops if op.tier is Tier.SUBGRAPH is not roles.ops[parent].tier)
    devices = (facts(op).get(attr.DEVICE) for op in subgraphs)
    return sum(isinstance(d, str) and not (d.isdigit() or is_cpu(d)) for d in devices)


def _partitions(listed: int, times: Times) -> list[Symptom]:
    """Return a symptom with the number of accelerator partitions, if there are several.

    Its cost is 0, since no profiler times the handovers between partitions.
    """
    count = max(listed, _of_root(times, attr.PARTITIONS))
    return [Symptom(FindingCode.PARTITIONS, 0, {}, {"": count})] if count > 1 else []


def _untimed_fallbacks(times: Times) -> list[Symptom]:
    """Count, by type, the ops that missed the accelerator and have no time in the capture."""
    types = times.tree.about.get(attr.UNTIMED_FALLBACKS)
    calls: dict[str, float] = dict(Counter(map(str, types))) if isinstance(types, tuple) else {}
    if times.tree.about.get(attr.FALLBACKS_OMITTED):
        calls.setdefault(attr.UNKNOWN_TYPE_AT_LEAST, 0)
    return [Symptom(FindingCode.FALLBACK, 0, {}, calls, UNTIMED)] if calls else []


def _launching(times: Times) -> list[Symptom]:
    if not (launch_ns := _of_root(times, attr.LAUNCH_NS)):
        return []
    parts_ns: dict[str, float] = {"the host's enqueue": launch_ns}
    return [Symptom(FindingCode.HOST_BOUND, min(launch_ns, times.latency_ns), parts_ns)]


def _of_root(times: Times, name: str) -> int:
    value = times.tree.about.get(name)
    return value if type(value) is int and 0 < value < 2**62 else 0


def _copy_levels(roles: Roles, hints: FormatHints) -> list[Level]:
    is_copy = partial(matches, hints.copy_levels)
    if hints.async_lane and any(op.lane == hints.async_lane for op in roles.ops):
        return []
    return [
        level
        for path, level in roles.levels.items()
        if level.op.tier is Tier.LEVEL
        and is_copy(level.op.name)
        and not (level.holds_ops or any(map(is_copy, path[:-1])))
    ]


def _cores(subgraph: str, times: Times) -> list[Symptom]:
    cores = times.roles.teams[subgraph].items()
    busy_ns: dict[str, float] = {core: times.covered_ns(rows) for core, rows in cores}
    return [Symptom(FindingCode.UNBALANCED_CORES, 0, busy_ns, subject=subgraph)]


def _level_steps(roles: Roles, hints: FormatHints) -> list[tuple[str, Level]]:
    """List the levels that wrap another level and no ops, as a runtime's call wraps its driver's.

    Each comes with a name for its overhead, such as "between runtime and driver".
    """

    def stage(op: Op) -> str:
        """Name a level without its device or core, so that all of a kind count together."""
        if op.tier is Tier.LEVEL:
            return re.sub(hints.level_suffix, "", op.name)
        return op.name.rpartition(" ")[2]

    return [
        (f"between {stage(level.op)} and {inner}", level)
        for path, level in roles.levels.items()
        if path and level.inner and not level.holds_ops
        if not matches(hints.copy_levels, inner := stage(roles.ops[level.inner[0]]))
    ]


def _overhead(steps: list[tuple[str, Level]], times: Times) -> list[Symptom]:
    parts_ns: dict[str, float] = {}
    for name, level in steps:
        parts_ns[name] = parts_ns.get(name, 0) + times.between_ns(level)
    return [Symptom(FindingCode.LEVEL_OVERHEAD, sum(parts_ns.values()), parts_ns)]


def _outside(executor_rows: list[int], device_rows: list[int], times: Times) -> list[Symptom]:
    """Measure the time before the runtime's executor starts and after it ends.

    Any of that time in which a kernel runs on the device is left out.
    """
    executing = times.cover(executor_rows)
    stretches = {
        "before the executor": (0, max(executing.starts_ns[0], 0)),
        "after the executor": (min(executing.ends_ns[-1], times.latency_ns), times.latency_ns),
    }
    parts_ns: dict[str, float] = {name: end - start for name, (start, end) in stretches.items()}
    if device_rows:
        busy = times.cover(device_rows)
        for name, (start_ns, end_ns) in stretches.items():
            parts_ns[name] = Cover([start_ns], [end_ns]).length_without_ns(busy)
    return [Symptom(FindingCode.OUTSIDE_EXECUTOR, sum(parts_ns.values()), parts_ns)]


def _idle(device_rows: list[int], times: Times) -> list[Symptom]:
    """Measure how long the device is idle during an inference.

    If the host timed the whole inference, all time without a device op counts. Otherwise only the
    gaps between ops do.
    """
    if not device_rows:
        return [idle(times.busy)]
    busy = times.cover(device_rows)
    if times.roles.ops[0].timing is Timing.DERIVED:
        return [replace(idle(busy), subject="device")]
    # Kernels that run on after the step count as busy, since the previous step's run on into it.
    idle_ns = max(times.latency_ns - busy.length_ns, 0)
    outermost = ((path[0], level) for path, level in times.roles.levels.items() if len(path) == 1)
    host = {name: level.rows for name, level in outermost if level.op.tier is Tier.LEVEL}

    def idle_during(rows: list[int]) -> int:
        if not rows:
            return 0
        within_step = times.cover(rows).without(Cover([times.latency_ns], [2**63]))
        return min(within_step.length_without_ns(busy), idle_ns)

    parts_ns: dict[str, float] = {f"idle during {name}": idle_during(host[name]) for name in host}
    parts_ns["other gaps" if host else "gaps"] = idle_ns - idle_during([*chain(*host.values())])
    parts_ns["ops running"] = times.latency_ns - idle_ns
    return [Symptom(FindingCode.IDLE, idle_ns, parts_ns, subject="device")]


def idle(busy: Cover) -> Symptom:
    idle_ns = busy.ends_ns[-1] - busy.starts_ns[0] - busy.length_ns
    parts_ns: dict[str, float] = {"gaps between ops": idle_ns, "ops running": busy.length_ns}
    return Symptom(FindingCode.IDLE, idle_ns, parts_ns)


def _limiting_units(
    by_type: Mapping[str, Rows], communication_rows: list[int], hints: FormatHints, times: Times
) -> list[Symptom]:
    """Measure the time in memory-bound and in scalar-bound ops, from their hardware counters.

    An op that is both counts only as scalar-bound.
    """

    def busy(names: Iterable[str]) -> list[float]:
        return _largest(times.numbers(name) for name in names if times.tree.has(name))

    units, verdicts = hints.units, {}
    load, computing = busy(units.load), busy(units.matrix + units.vector)
    if (name := hints.memory_bound_attribute) and times.tree.has(name):
        verdicts[FindingCode.MEMORY_BOUND] = list(map(ge, times.numbers(name), repeat(1)))
    elif load and computing:
        verdicts[FindingCode.MEMORY_BOUND] = [
            a >= b > 0 and a >= _LEAST_LOAD_RATIO for a, b in zip(load, computing, strict=True)
        ]
    if max(scalar := busy(units.scalar), default=0) >= _LEAST_SCALAR_RATIO:
        others = _largest((load, computing, busy(units.store))) or repeat(0.0)
        is_scalar = [_LEAST_SCALAR_RATIO <= a > b for a, b in zip(scalar, others, strict=False)]
        verdicts = {code: list(map(gt, is_bound, is_scalar)) for code, is_bound in verdicts.items()}
        verdicts[FindingCode.SCALAR_BOUND] = is_scalar
    for is_bound, row in product(verdicts.values(), communication_rows):
        is_bound[row] = False  # its counters show it waiting for other devices
    found = []
    for code, is_bound in verdicts.items():
        if any(is_bound):
            parts_ns = {
                op_type: sum(compress(rows.of(times.own_ns), rows.of(is_bound)))
                for op_type, rows in by_type.items()
            }
            cost_ns = times.alone_ns(is_bound, sum(parts_ns.values()))
            found.append(Symptom(code, cost_ns, dict(parts_ns)))
    return found


def _largest(columns: Iterable[list[float]]) -> list[float]:
    """Return the largest value of each row across these columns. Empty columns are ignored."""
    first, *more = list(filter(None, columns)) or [[]]
    for column in more:
        first = [a if a > b else b for a, b in zip(first, column, strict=True)]
    return first
