"""Build the subgraph, core and op spans from the rows about work on the device.

The profiler times the same work at three levels: the runtime's call (2), the driver (3) and the
hardware (4). So those spans are nested, and never added up. The spans of cores are parallel.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

from nputrace._formats.neuron.steps import StepTime
from nputrace._model import attributes as attr
from nputrace._model.records import Attributes, RawSpan, Schedule, Tier, Value, shared_op

_MEASURES = {2: "call", 3: "driver", 4: "IP"}


def subgraph_spans(figures: Sequence[StepTime]) -> list[RawSpan]:
    in_running_order = sorted(figures, key=lambda figure: figure.row.timestamp_ns or 0)
    runs = _by_run(in_running_order, lambda f: f.step.subgraph or f.step.name, ops_repeat=True)
    if all(figure.row.timestamp_ns is None for figure in figures):
        # MultiCore tables may come first, and they name only some of the subgraphs.
        runs.sort(key=lambda run: min((f.table.is_multicore, f.row.line) for f in run))
    return [_subgraph(run) for run in runs]


def _by_run(
    figures: Sequence[StepTime], name: Callable[[StepTime], Hashable], ops_repeat: bool = False
) -> list[list[StepTime]]:
    """Group timed rows into a list for each execution of the subgraph or op that `name` gives.

    Each table has one row for an execution, so a second row with the same name in one table belongs
    to the second execution. With `ops_repeat`, the rows of ops all join the first execution.
    """
    seen: Counter[Hashable] = Counter()
    runs: dict[Hashable, list[StepTime]] = defaultdict(list)
    for figure in figures:
        row = (name(figure), figure.table.title, figure.step.core)
        if ops_repeat and figure.step.locations:
            runs[name(figure), 0].append(figure)
        else:
            runs[name(figure), seen[row]].append(figure)
            seen[row] += 1
    return list(runs.values())


def _subgraph(figures: list[StepTime]) -> RawSpan:
    named = [f.step.device for f in figures if f.step.device]
    # Per-op tables say MDLA where the others say MDLA_3_0.
    device = max(named, key=len, default=figures[0].step.name)
    identity: dict[str, Value] = {attr.DEVICE: device} if named else {}
    if subgraph := figures[0].step.subgraph:
        identity[attr.SUBGRAPH_ID] = subgraph

    own: list[StepTime] = []
    by_core: dict[int, list[StepTime]] = defaultdict(list)
    for figure in figures:
        core = figure.table.op_core if figure.step.core is None else figure.step.core
        (own if core is None else by_core[core]).append(figure)
    inner = _op_spans([f for f in own if f.step.locations], device)
    inner += [_core(core, by_core[core], device, identity) for core in sorted(by_core)]

    levels = _by_level([f for f in own if not f.step.locations])
    hardware = None
    # With core tables, the subgraph's IP time only repeats its slowest core's.
    if any(f.table.is_multicore for f in figures) and levels and levels[-1].table.level == 4:
        hardware = levels.pop()
    spans = [
        figure.span(f"{device} {_MEASURES[figure.table.level]}", Tier.SUBGRAPH, identity, device)
        for figure in levels
    ]
    if not spans:
        spans = [RawSpan(shared_op(device, Tier.SUBGRAPH, lane=device, attributes=identity), None)]
    if hardware:
        spans[0].annotate({"npu.neuron.ip_time_ns": hardware.duration_ns})
    return _nest_in_turn(spans, inner)


def _core(core: int, figures: list[StepTime], device: str, subgraph: Attributes) -> RawSpan:
    name, lane = f"core{core}", f"{device} core{core}"
    identity = {**subgraph, attr.CORE_ID: core}
    ops = [f for f in figures if f.step.locations]
    levels = _by_level([f for f in figures if not f.step.locations])
    spans = [
        f.span(f"{name} {_MEASURES[f.table.level]}", Tier.CORE, identity, lane) for f in levels
    ]
    total = _op_total(ops)
    if total and spans:
        spans[-1].annotate({"npu.neuron.op_total_ns": total.duration_ns})
    elif total:
        spans = [total.span(name, Tier.CORE, identity, lane)]
    elif not spans:
        op = shared_op(name, Tier.CORE, lane=lane, schedule=Schedule.PARALLEL, attributes=identity)
        spans = [RawSpan(op, None)]
    return _nest_in_turn(spans, _op_spans(ops, device))


def _op_total(ops: list[StepTime]) -> StepTime | None:
    """Return the time in the `Total` row of the table that these ops came from.

    Return None if the table has no total, or if the total covers other ops too.
    """
    if not ops or not (total := ops[0].table.total) or len(ops[0].table.rows) != len(ops):
        return None
    duration_ns = total.time_ns if total.mean_ns is None else total.mean_ns
    return StepTime(ops[0].table, total, duration_ns, averaged=duration_ns != total.time_ns)


def _op_spans(figures: list[StepTime], device: str) -> list[RawSpan]:
    spans = []
    for run in _by_run(_by_level(figures), lambda figure: figure.step.locations):
        step = run[0].step
        op_type = "+".join(step.op_types)
        location: dict[str, Value] = {"npu.neuron.locations": step.locations}
        identity = {attr.OP_NAME: "location#" + "#".join(map(str, step.locations)), **location}
        if op_type:
            identity[attr.OP_TYPE] = op_type
        if len(step.op_types) > 1:
            identity[attr.OP_FUSED] = step.op_types
        if device.upper().startswith("MDLA"):
            identity[attr.OP_FALLBACK] = False
        outer = run[0].span(op_type or "op", Tier.OP, identity)
        inner = [f.span(_MEASURES[f.table.level], Tier.OP, location) for f in run[1:]]
        spans.append(_nest_in_turn([outer, *inner], []))
    return spans


def _by_level(figures: list[StepTime]) -> list[StepTime]:
    return sorted(figures, key=lambda figure: figure.table.level)


def _nest_in_turn(spans: list[RawSpan], innermost: list[RawSpan]) -> RawSpan:
    """Put each span inside the one before it, and `innermost` inside the last."""
    for span in reversed(spans):
        span.children, innermost = innermost, [span]
    return spans[0]
