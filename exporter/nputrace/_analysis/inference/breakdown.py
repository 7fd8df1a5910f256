"""Break one inference down into its `Totals`: its time by op, op type, level and core.

Inferences of one model share a tree shape, so `_OperatorRows` groups that shape's rows only once.
Each inference then costs a few passes over its columns of times.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import accumulate, chain, pairwise, repeat, starmap
from operator import add
from typing import Generic, NamedTuple, TypeVar
from zlib import crc32

from nputrace._analysis.inference.attribution import Times, known_calls
from nputrace._analysis.inference.buckets import grouped
from nputrace._analysis.inference.op_traits import Traits, devices_by_row, input_shape, traits_of
from nputrace._analysis.inference.op_work import model_work, work_by_op
from nputrace._analysis.inference.roles import (
    PART_SPANS,
    Path,
    Roles,
    Rows,
    facts,
    is_type_total,
    type_of,
    unmangled,
)
from nputrace._analysis.inference.symptoms import idle, symptoms
from nputrace._analysis.inference.totals import (
    LayeredOp,
    Operator,
    SumTable,
    Totals,
    is_worth_summing,
    least_certain,
    sum_tables,
    sum_totals,
)
from nputrace._model import attributes as attr
from nputrace._model.hints import FindingCode, FormatHints, SummaryRole
from nputrace._model.records import Tier, Timing
from nputrace._model.shapes import memoised
from nputrace._model.traces import PlacedTrace
from nputrace._timeline.intervals import Cover, union

NODE_COUNTERS = ("dram_read_bytes", "dram_write_bytes", "sram_read_bytes", "sram_write_bytes")
UNKNOWN = "unknown"
#: Ops that overlap by less than this much of their time do so only by a profiler's rounding.
_LEAST_OVERLAP = 0.01
#: Nor do ops really outlast an inference that holds this much of their time.
_FITS = 0.999

_Key = TypeVar("_Key", bound=Hashable)


class OpLabels(NamedTuple):
    """The labels under which the daemon's metrics count an op's time.

    A span that has no type, core or fallback flag of its own takes its parent's.
    """

    type: str = UNKNOWN
    core: str = UNKNOWN
    fallback: bool = False
    timing: str = ""


def timing_label(timing: Timing) -> str:
    """Return the value of a metric's `timing` label.

    `placed` becomes `measured`, since such a span's duration was measured and only its start was
    not.
    """
    return (Timing.MEASURED if timing is Timing.PLACED else timing).value


class Inference:
    """Adds up the time of one inference, which may be spread over several traces.

    It begins with the first trace. Later ones may be further parts, or the profiler's summary of
    it.
    """

    def __init__(self, trace: PlacedTrace) -> None:
        self._trace, self._times = trace, Times(trace.tree)
        # Without boundaries, a name that comes again is most likely the same op running again.
        by_position = len(trace.tree) < PART_SPANS and not trace.about.get(attr.INFERENCE_SYNTHETIC)
        layout = _layout(self._times.roles, trace.hints, by_position)
        traits, self.input = layout.traits_and_input(self._times)
        memory = trace.hints.peak_memory_attribute
        sizes = trace.tree.column(memory) if memory else []
        self.peak_memory_bytes = max((size for size in sizes if type(size) is int), default=0)
        self.signature = layout.signature
        has_graph = attr.GRAPH in trace.about
        self._model_work = model_work(trace.about, layout.work_by_op) if has_graph else None
        self.op_time_ns = layout.op_time_ns(self._times)
        self._work = [layout.work(self._times, traits)]
        #: For an inference in parts: when any of its ops ran, and the sum of that over the parts.
        self._busy: Cover | None = None
        self._parts_busy_ns = 0

    def add_part(self, trace: PlacedTrace) -> None:
        if self._busy is None:
            self._busy = Cover(*(array("q", edges) for edges in self._times.busy))
            self._parts_busy_ns = self._times.busy_ns
        times = Times(trace.tree)
        layout = _layout(times.roles, trace.hints, False)
        # Only the first part has the host's levels, and its streams lie inside those.
        paths = {path[-1:]: path for path in self._times.roles.levels}
        levels = _levels(times)
        columns = {name: column[1:] for name, column in levels.columns.items()}
        levels = SumTable([paths.get(p, p) for p in levels.keys[1:]], levels.timings[1:], columns)
        traits, _ = layout.traits_and_input(times)
        self._work.append(replace(layout.work(times, traits), levels=levels))
        if is_worth_summing(self._work):
            self._work = [sum_totals(self._work)]
        for labels, time_ns in layout.op_time_ns(times).items():
            self.op_time_ns[labels] = self.op_time_ns.get(labels, 0) + time_ns
        offset_ns = trace.start_unix_ns - self._trace.start_unix_ns
        self._busy.absorb(Cover(*(list(map(add, e, repeat(offset_ns))) for e in times.busy)))
        self._parts_busy_ns += times.busy_ns

    def add_summary(self, trace: PlacedTrace) -> None:
        """Add a summary of this inference: its time by graph node, or its totals by op type."""
        times = Times(trace.tree)
        summary, listed = _layout(times.roles, trace.hints, False).work(times, ()), self._work[0]
        if trace.hints.summary_role is SummaryRole.LAST_BY_NODE:
            listed.nodes = summary.nodes
        else:
            self._work, self._times = [replace(summary, ops=listed.ops)], times

    def totals(self) -> Totals:
        """Return the inference's totals. Call this once, when no more of it can follow."""
        totals = sum_totals(self._work)
        totals.timing, totals.inferences = self._trace.tree.ops[0].timing, 1
        totals.latency_ns, totals.work = self._times.latency_ns, self._model_work
        if self._busy:
            self._count_parts_once(totals, self._busy)
        levels = _levels(self._times, self._busy)
        totals.levels = sum_tables((levels, totals.levels)).as_sample()
        totals.types, totals.ops = totals.types.as_sample(), totals.ops.as_sample()
        return totals

    def _count_parts_once(self, totals: Totals, busy: Cover) -> None:
        """Scale down the ops' shares of the latency if the inference's parts overlap in time.

        Each part was measured alone, so the time in which two of them ran would count twice.
        """
        if busy.length_ns < self._parts_busy_ns:
            totals.overlap, scale = True, busy.length_ns / self._parts_busy_ns
            totals.ops = totals.ops.scaled(scale, "effect_ns")
            totals.types = totals.types.scaled(scale, "effect_ns")
            totals.symptoms = [replace(s, cost_ns=s.cost_ns * scale) for s in totals.symptoms]
        whole = FindingCode.IDLE, ""
        totals.symptoms = [
            idle(busy) if (s.code, s.subject) == whole else s for s in totals.symptoms
        ]


class _Groups(Generic[_Key]):
    """Groups the rows of a tree by a key, so that any column can be summed by group quickly."""

    def __init__(self, keyed_rows: Iterable[tuple[_Key, int]]) -> None:
        groups = grouped(keyed_rows)
        self.keys, self.members = list(groups), list(groups.values())
        self.firsts = Rows(rows[0] for rows in self.members)
        self._rows = Rows(chain.from_iterable(self.members))
        edges = accumulate(map(len, self.members), initial=0)
        is_single = len(self._rows.numbers) == len(groups)
        self._slices = [] if is_single else list(starmap(slice, pairwise(edges)))

    def sums(self, column: Sequence[float]) -> Sequence[float]:
        values = self._rows.of(column)
        return list(map(sum, map(values.__getitem__, self._slices))) if self._slices else values

    def timings(self, column: Sequence[Timing]) -> list[Timing]:
        if not self._slices:
            return list(self._rows.of(column))
        return [least_certain(dict.fromkeys(column[row] for row in rows)) for rows in self.members]


class _OperatorRows:
    """Records which spans of a tree shape add up to each op and op type in the report's tables."""

    def __init__(self, roles: Roles, hints: FormatHints, by_position: bool) -> None:
        self._hints = hints
        #: The values that the latest traits and input were worked out from, and those two.
        self._latest: tuple[object, list[Traits], str] = None, [], ""
        self._spans = _Groups((operator, row) for row, operator in roles.operator_of.items())
        rows, ops = self._spans.keys, self._spans.firsts.of(roles.ops)
        self.rows = rows
        operators = list(_operators(roles, rows, hints, by_position))
        timings, self._operator_ops = [op.timing for op in ops], ops
        self._ops = _Groups(
            (key, n) for n, key in enumerate(operators) if not is_type_total(ops[n])
        )
        self._types = _Groups((key.type, n) for n, key in enumerate(operators))
        self._op_timings = self._ops.timings(timings)
        self._type_timings = self._types.timings(timings)
        self._by_type = any(map(is_type_total, ops))
        self._has_calls = not {Timing.AVERAGED, Timing.ESTIMATED}.isdisjoint(timings)
        self._calls = self._ops.sums([1] * len(rows)), self._types.sums([1] * len(rows))
        self._core_timings = [
            least_certain(roles.ops[row].timing for row in rows) for rows in roles.cores.values()
        ]
        self._labels = _Groups(_labelled_rows(roles))
        devices = zip(roles.ops, devices_by_row(roles, hints.traits.device), strict=True)
        self._devices = frozenset(
            d
            for op, d in devices
            if d and hints.traits.device in facts(op) and op.tier is not Tier.CORE
        )
        fixed_shape = (hints.traits.output_shape or "") if hints.fixed_shapes else ""
        names = [
            f"{key.name}\n{key.place}\n{facts(op).get(fixed_shape, '')}"
            for row, op, key in zip(rows, ops, operators, strict=True)
            if roles.parents[row] not in roles.nested
        ] or [path[-1] for path, level in roles.levels.items() if level.op.tier is Tier.SUBGRAPH]
        #: What tells one model from another: checksums of its outermost ops, or of its subgraphs.
        self.signature = frozenset(crc32(name.encode(errors="replace")) for name in names)

    @cached_property
    def work_by_op(self) -> SumTable[LayeredOp]:
        spans = [[self._operator_ops[n] for n in members] for members in self._ops.members]
        return work_by_op(self._ops.keys, spans)

    def op_time_ns(self, times: Times) -> dict[OpLabels, float]:
        return dict(zip(self._labels.keys, self._labels.sums(times.own_ns), strict=True))

    def traits_and_input(self, times: Times) -> tuple[list[Traits], str]:
        """Return each op's device, kernel, data type and shape, and the shape of the model's input.

        The previous inference's result is reused if the attributes behind it are the same.
        """
        tree, hints = times.tree, self._hints
        names = [name for name in hints.traits if name and name != hints.traits.device]
        stated = [(tree.attributes.by_name.get(name), tree.counters.get(name)) for name in names]
        if (latest := self._latest)[0] != stated:
            each = list(traits_of(times, hints.traits, self.rows))
            calls = (map(each.__getitem__, members) for members in self._ops.members)
            traits = [reduce(Traits.shared_with, set(of_op)) for of_op in calls]
            latest = self._latest = stated, traits, input_shape(times, hints, self.rows)
        return latest[1:]

    def _stated_calls(self, times: Times) -> tuple[list[float], list[float]]:
        """Return the calls of each op and op type, where one span may sum several calls."""
        each = self._spans.firsts.of(times.calls)
        ops, types = (list(map(known_calls, g.sums(each))) for g in (self._ops, self._types))
        if times.tree.has(attr.TYPE_CALLS):
            totals = self._spans.firsts.of(times.numbers(attr.TYPE_CALLS))
            stated = (max(map(totals.__getitem__, members)) for members in self._types.members)
            types = [float(total) or calls for total, calls in zip(stated, types, strict=True)]
        return ops, types

    def work(self, times: Times, traits: Sequence[Traits]) -> Totals:
        """Return one trace's time by op, by op type and by core.

        A large inference comes in several traces. Spans of tier `level`, such as a runtime's or a
        driver's, are left out here, since their self time is known only after the last of those
        traces.
        """
        spans, roles = self._spans, times.roles
        calls = self._stated_calls(times) if self._has_calls else self._calls
        own_ns, shares_ns = spans.sums(times.own_ns), times.shares_ns()
        effect_ns = own_ns if shares_ns is times.own_ns else spans.sums(shares_ns)

        def columns(groups: _Groups[_Key], calls: Sequence[float]) -> dict[str, Sequence[float]]:
            own = groups.sums(own_ns)
            effect = own if effect_ns is own_ns else groups.sums(effect_ns)
            return {"own_ns": own, "effect_ns": effect, "calls": calls}

        ops = columns(self._ops, calls[0])
        ops["start_ns"] = self._ops.firsts.of(spans.firsts.of(times.tree.starts_ns))
        busy_ns = [_core_busy_ns(times, rows) for rows in roles.cores.values()]
        prefix = self._hints.node_counter_prefix
        return Totals(
            cores=SumTable(list(roles.cores), self._core_timings, {"own_ns": busy_ns}),
            types=SumTable(self._types.keys, self._type_timings, columns(self._types, calls[1])),
            ops=SumTable(self._ops.keys, self._op_timings, ops, traits),
            nodes=_nodes(times, prefix) if prefix else {},
            symptoms=symptoms(times, self._hints),
            by_type=self._by_type,
            overlap=times.ops_overlap and times.busy_ns < (1 - _LEAST_OVERLAP) * sum(own_ns),
            overrun=times.fit < _FITS,
            devices=self._devices,
        )


_layout = memoised(_OperatorRows)


def _operators(
    roles: Roles, rows: list[int], hints: FormatHints, by_position: bool
) -> Iterable[Operator]:
    """Yield the `Operator` that identifies the op in each of these rows.

    With `by_position`, outermost ops of one name are numbered, and so listed separately. Otherwise
    they count as calls of one op.
    """
    seen: dict[tuple[str, str | None], int] = {}
    for row in rows:
        attributes = facts(op := roles.ops[row])
        name, node = unmangled(op, attr.OP_NAME), attributes.get(hints.node_attribute or "")
        place = roles.core_of.get(row) if node is None else f"node {node}"
        occurrence = None
        if by_position and roles.parents[row] not in roles.nested:
            occurrence = seen[name, place] = seen.get((name, place), 0) + 1
        fallback = attributes.get(attr.OP_FALLBACK)
        fused = attributes.get(hints.fused_attribute or "") or attributes.get(attr.OP_FUSED)
        yield Operator(
            name,
            type_of(op),
            place,
            occurrence,
            fallback if isinstance(fallback, bool) else None,
            frozenset(map(str, fused) if isinstance(fused, tuple) and fused else [name]),
        )


def _labelled_rows(roles: Roles) -> Iterable[tuple[OpLabels, int]]:
    labels: list[OpLabels] = []
    for row, (op, parent) in enumerate(zip(roles.ops, roles.parents, strict=True)):
        attributes, above = facts(op), labels[parent] if row else OpLabels()
        core = above.core
        if op.tier is Tier.CORE and op.name != op.tier:  # `--full-hierarchy` names its own so
            core = op.name
        elif op.lane and core == UNKNOWN and op.tier is not Tier.INFERENCE:
            core = str(attributes.get(attr.DEVICE, op.lane))
        op_type = str(attributes.get(attr.OP_TYPE, above.type))
        fallback = bool(attributes.get(attr.OP_FALLBACK, above.fallback))
        labels.append(OpLabels(op_type, core, fallback, timing_label(op.timing)))
        if row in roles.operator_of and op.timing is not Timing.DERIVED:  # that has only gaps
            yield labels[row], row


def _levels(times: Times, busy: Cover | None = None) -> SumTable[Path]:
    """Return the duration and self time of each level and subgraph of an inference.

    If the inference is split over several traces, `busy` has the intervals in which any of its ops
    ran.
    """
    levels = times.roles.levels
    whole_ns = [times.covered_ns(level.rows) for level in levels.values()]
    if not busy and (times.is_sequential or not (times.tree.overruns or times.roles.operator_of)):
        own_ns = _own_by_lengths(times, whole_ns)
    else:
        own_ns = _own_by_intervals(times, busy or times.busy)
    columns = {"own_ns": own_ns, "effect_ns": own_ns, "whole_ns": whole_ns}
    return SumTable(list(levels), [level.op.timing for level in levels.values()], {**columns})


def _own_by_intervals(times: Times, busy: Cover) -> list[int]:
    """Return each level's self time. Gaps between ops are unattributed, and go to the root."""
    own_ns = []
    unexplained: list[Cover] = []
    for path, level in times.roles.levels.items():
        is_derived = path and level.op.timing is Timing.DERIVED
        own = Cover([], []) if is_derived else times.between(level)
        if level.holds_ops or not path:
            unexplained.append(own)
        own_ns.append(0 if level.holds_ops or not path else own.length_without_ns(busy))
    gaps = union(*map(chain.from_iterable, zip(*unexplained, strict=True)))
    own_ns[0] = gaps.length_without_ns(busy)
    return own_ns


def _own_by_lengths(times: Times, whole_ns: list[int]) -> list[int]:
    """Return each level's self time, by subtracting its children's durations from its own.

    This is a faster form of `_own_by_intervals`, for spans that nest without overlapping.
    """
    own_ns = [0] * len(whole_ns)
    for row, (path, level) in enumerate(times.roles.levels.items()):
        if not path or level.op.timing is not Timing.DERIVED:
            own_ns[0 if level.holds_ops else row] += whole_ns[row] - times.covered_ns(level.inner)
    return own_ns


def _nodes(times: Times, prefix: str) -> dict[str, dict[str, float]]:
    """Sum the cycles, time and memory traffic of a chip's instructions by the graph node of each.

    An instruction that names no node is left out.
    """
    nodes: dict[str, Counter[str]] = defaultdict(Counter)
    for row in times.roles.op_rows.numbers:
        if name := facts(times.roles.ops[row]).get(attr.OP_NAME):
            given = times.tree.attributes_of(row)
            counters = {key: given.get(prefix + key) for key in NODE_COUNTERS}
            counters |= {"cycles": given.get(attr.CYCLES), "time_ns": times.own_ns[row]}
            nodes[str(name)].update({k: n for k, n in counters.items() if isinstance(n, int)})
    return {name: {k: float(n) for k, n in sums.items()} for name, sums in nodes.items()}


def _core_busy_ns(times: Times, rows: list[int]) -> int:
    """Return how long a core was busy: as the file states it, or else as its spans show."""
    stated_ns = times.value(rows[0], attr.BUSY_NS) if len(rows) == 1 else None
    return stated_ns if isinstance(stated_ns, int) else times.covered_ns(rows)
