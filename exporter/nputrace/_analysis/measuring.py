"""From the traces of one inference to its totals."""

from array import array
from collections import Counter
from itertools import chain, repeat
from operator import add

from nputrace._analysis.intervals import Cover, union
from nputrace._analysis.operators import is_total_of_type, operators, signature
from nputrace._analysis.shape import PART_SPANS, Path, facts
from nputrace._analysis.symptoms import idle, symptoms
from nputrace._analysis.times import Times
from nputrace._analysis.totals import Figure, Totals, least_certain
from nputrace._model import attributes as attr
from nputrace._model.hints import FindingCode
from nputrace._model.records import Timing
from nputrace._model.traces import Trace

NODE_COUNTERS = ("dram_read_bytes", "dram_write_bytes", "sram_read_bytes", "sram_write_bytes")


class Measurement:
    """One inference. The traces that continue or restate it come after its first."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self._times = trace, Times(trace.tree)
        self.signature = signature(self._times.shape)
        # Without boundaries, a name that comes again is most likely the same op running again.
        is_marked = not trace.about.get(attr.INFERENCE_SYNTHETIC)
        self._totals = _work(self._times, trace, is_marked and len(trace.tree) < PART_SPANS)
        self._busy = self._times.busy
        self._parts_busy_ns = self._times.busy_ns
        self._has_parts = False

    def add_part(self, trace: Trace) -> None:
        if not self._has_parts:
            self._has_parts, self._busy = True, Cover(*(array("q", e) for e in self._busy))
        times = Times(trace.tree)
        part = _work(times, trace, False)
        offset_ns = trace.start_unix_ns - self.trace.start_unix_ns
        # Only the first part has the host's levels, and its streams lie inside those.
        paths = {path[-1:]: path for path in self._times.shape.levels}
        part.levels = {paths.get(p, p): one for p, one in _levels(times, times.busy).items() if p}
        self._totals.extend(part)
        self._busy.absorb(Cover(*(list(map(add, e, repeat(offset_ns))) for e in times.busy)))
        self._parts_busy_ns += times.busy_ns

    def add_summary(self, trace: Trace) -> None:
        """Trinity's time by node, or the totals by type of an xcore inference that lacks rows."""
        times = Times(trace.tree)
        summary = _work(times, trace, False)
        if trace.format == "trinity":
            self._totals.nodes = summary.nodes
        else:
            summary.ops = self._totals.ops
            self._totals, self._times, self._busy = summary, times, times.busy

    def totals(self) -> Totals:
        """Call this once, when no more of the inference can follow."""
        totals, root = self._totals, self.trace.tree.ops[0]
        totals.timing, totals.inferences = root.timing, 1
        totals.latency_ns = self._times.latency_ns
        later_parts, totals.levels = totals.levels, _levels(self._times, self._busy)
        totals.extend(Totals(levels=later_parts))
        if self._has_parts:
            self._count_parts_once(totals)
        return totals

    def _count_parts_once(self, totals: Totals) -> None:
        """Parts overlap in time when the table is not in the order of time."""
        if (busy_ns := self._busy.length_ns) < self._parts_busy_ns:
            totals.overlap, scale = True, busy_ns / self._parts_busy_ns
            for figure in chain(totals.ops.values(), totals.types.values()):
                figure.effect_ns *= scale
            for symptom in totals.symptoms.values():
                symptom.cost_ns *= scale
        if (FindingCode.IDLE, "") in totals.symptoms:
            totals.symptoms[FindingCode.IDLE, ""] = idle(self._busy)


def _work(times: Times, trace: Trace, by_position: bool) -> Totals:
    """All but the levels, whose own time depends on the ops of every part."""
    shape, totals = times.shape, Totals(overlap=times.ops_overlap, overrun=times.fit < 1)
    own_ns, shares_ns, starts_ns = times.own_ns, times.shares_ns(), times.tree.starts_ns
    figures = {
        row: Figure(shape.ops[row].timing, calls=times.calls[row], start_ns=starts_ns[row])
        for row in operators(shape, by_position)
    }
    for row, operator in shape.operator_of.items():
        figure = figures[operator]
        figure.own_ns += own_ns[row]
        figure.effect_ns += shares_ns[row]
    for row, key in operators(shape, by_position).items():
        figure = figures[row]
        if not (kind := totals.types.get(key.type)):
            kind = totals.types[key.type] = Figure(figure.timing)
        kind.add(figure)
        if is_total_of_type(shape.ops[row]):
            totals.by_type = True
        elif (earlier := totals.ops.setdefault(key, figure)) is not figure:
            earlier.add(figure)
    for name, rows in shape.cores.items():
        timing = least_certain(shape.ops[row].timing for row in rows)
        totals.cores[name] = Figure(timing, times.cover(rows).length_ns)
    if trace.format == "trinity":
        _add_nodes(times, totals.nodes)
    totals.symptoms = {(one.code, one.subject): one for one in symptoms(times, trace.hints)}
    return totals


def _levels(times: Times, busy: Cover) -> dict[Path, Figure]:
    """The gaps between the ops of a level are not its own: nothing explains them."""
    figures = {}
    unexplained: list[Cover] = []
    for path, level in times.shape.levels.items():
        is_derived = path and level.op.timing is Timing.DERIVED
        own = Cover([], []) if is_derived else times.between(level)
        if level.holds_ops or not path:
            unexplained.append(own)
        own_ns = 0 if level.holds_ops else own.length_without_ns(busy)
        whole_ns = times.cover(level.rows).length_ns
        figures[path] = Figure(level.op.timing, own_ns, own_ns, whole_ns=whole_ns)
    gaps = union(*map(chain.from_iterable, zip(*unexplained, strict=True)))
    figures[()].own_ns = figures[()].effect_ns = gaps.length_without_ns(busy)
    return figures


def _add_nodes(times: Times, nodes: dict[str, Counter[str]]) -> None:
    """Graph nodes have names, and instructions do not."""
    for row in times.shape.op_rows.numbers:
        if name := facts(times.shape.ops[row]).get(attr.OP_NAME):
            given = times.tree.attributes[row] or {}
            counters = {key: given.get(f"npu.trinity.{key}") for key in NODE_COUNTERS}
            counters |= {"cycles": given.get(attr.CYCLES), "time_ns": times.own_ns[row]}
            nodes[str(name)].update({k: n for k, n in counters.items() if isinstance(n, int)})
