"""Collect the profiling events of one QNN API call, such as an execute, and build its record.

Several layers time the same call: QNN, the RPC to the DSP, and the accelerator. Their spans are
nested in that order, whatever their order in the file.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from math import inf
from operator import itemgetter
from typing import NamedTuple

from nputrace._formats.common.console_log import ReportParser
from nputrace._formats.common.names import short_name
from nputrace._formats.common.repeated_rows import RepeatedTable
from nputrace._input.limits import check_spans
from nputrace._input.values import shares_ns, snake_case, typed
from nputrace._model import attributes as attr
from nputrace._model.columns import Column
from nputrace._model.diagnostics import Code
from nputrace._model.identity import digest, digest_of_times
from nputrace._model.records import (
    Op,
    RawSpan,
    Record,
    RunStart,
    Tier,
    Timing,
    Value,
    shared_op,
    typed_cache,
)
from nputrace._model.trees import flatten, leaves

PREFIX = "npu.qnn"
EXECUTE, NETRUN = "execute", "NetRun"
#: The frequency of the DSP's timer.
TICK_MHZ = 19.2

_LEVEL = re.compile(r"(QNN|RPC|QNN accelerator|Accelerator) \(([\w -]+)\) time", re.IGNORECASE)
_OUTERMOST_FIRST = ("qnn", "rpc", "qnn accelerator", "accelerator")
_LOADING = ("init", "finalize")
_STEPS_OF_INIT = ("compose graphs", "finalize")
_UNLOADING = re.compile("de-?init")
_WAITS = ("Time for initial VTCM acquire", "Time for HVX + HMX power on and acquire")
_OP = re.compile(r"(.*?)(?:(?:[: ]|^)OpId_(\d{1,18}))?(?: \((?:cycles|us)\))?", re.DOTALL)
#: ONNX Runtime numbers the nodes that its optimisers make, and the converter turns `/` into `_`.
_GENERATED = re.compile(r"_token_\d+|^_+(?=[A-Za-z])")
_GRAPH = re.compile(r"Graph (\d{1,9}): ?(.+)")


class TimeLevel(NamedTuple):
    """The layer that timed a call: QNN, the RPC or the accelerator. Outer layers sort first."""

    depth: int
    excludes_waiting: bool
    phase: str


class CallEvent(NamedTuple):
    label: str
    value: int
    unit: str  # in lower case
    is_sub_event: bool
    extra_cells: tuple[tuple[str, Value], ...] = ()

    @property
    def level(self) -> TimeLevel | None:
        return _level(self.label) if self.unit == "us" and not self.is_sub_event else None


class RepeatedOps(NamedTuple):
    """A call's op rows that match an earlier call's except in cycles, and so were read in bulk."""

    #: How many of the call's other ops come before them.
    position: int
    events: RepeatedTable[CallEvent]
    cycles: list[int]


@dataclass(slots=True)
class Call:
    line: int
    #: Such as `execute` or `finalize`. None until a row says.
    phase: str | None = None
    #: The label and the duration of the application's own call, which holds all the rest.
    caller: tuple[str, int] | None = None
    events: list[CallEvent] = field(default_factory=list)
    #: The labels of the events that are not sub-events.
    labels: set[str] = field(default_factory=set)
    attributes: dict[str, Value] = field(default_factory=dict)
    #: What the linting level adds to the ops, by attribute and by the op's position.
    details: dict[str, dict[int, Value]] = field(default_factory=dict)
    ops: int = 0
    is_average: bool = False
    repeated: RepeatedOps | None = None
    looked_ahead: bool = False

    @property
    def by_viewer(self) -> bool:
        return self.caller is not None and self.caller[0] == NETRUN

    def name_graph(self, text: str) -> None:
        if graph := _GRAPH.fullmatch(text):
            self.attributes |= {f"{PREFIX}.graph": graph[2], f"{PREFIX}.graph_index": int(graph[1])}

    def add_detail(self, label: str, cell: str) -> None:
        """Attach a row from QNN's `linting` profiling level to the latest op, as an attribute.

        Such a row gives the op's waiting time, the hardware units that it used, or an op that it
        overlapped.
        """
        if not self.ops or not (label or cell):
            return
        name, value = f"{PREFIX}.{snake_case(label)}", typed(cell)
        if isinstance(value, int):
            self.details.setdefault(f"{name}_cycles", {})[self.ops - 1] = value
        elif cell:
            self.details.setdefault(name, {})[self.ops - 1] = cell
        elif "OpId_" in label:
            column = self.details.setdefault(f"{PREFIX}.overlapped_ops", {})
            column[self.ops - 1] = f"{column.get(self.ops - 1, '')} {label}".lstrip()

    def lacks_its_outermost_level(self) -> bool:
        """Return whether the call has inner times, such as the RPC's, but no overall QNN time.

        QNN's time is printed last, so its absence means that the output was cut.
        """
        depths = [level.depth for event in self.events if (level := event.level)]
        return bool(depths) and min(depths) > 0


class CallParser(ReportParser):
    """The base of the CSV and text parsers. It gathers a call's events, and yields its record."""

    call: Call | None = None

    def begin(self, line: int) -> Call:
        self.began, self.call = line, Call(line)
        return self.call

    def add(self, event: CallEvent, line: int) -> None:
        call = self.call or self.begin(line)
        call.events.append(event)
        if not event.is_sub_event:
            call.labels.add(event.label)
        call.ops += event.is_sub_event and event.unit == "cycles"
        check_spans(len(call.events), "profile a smaller model", line)

    def finish(self) -> Iterator[Record]:
        call = self.call
        return self.end(cut=bool(call and (not call.phase or call.lacks_its_outermost_level())))

    def end(self, cut: bool) -> Iterator[Record]:
        call, self.call, self.began = self.call, None, None
        if not call:
            return
        cause = "a group of rows stops before its last"
        self._mark_step_of_init(call)
        if record := _build_record(call):
            yield self.cut_short(record, cause) if cut else self._check_cycles(record, call)
        elif cut:
            self.warn_of_cut(cause, call.line)

    def _mark_step_of_init(self, call: Call) -> None:
        """Mark a compose or finalize call as part of `init`, so that its time is not counted twice.

        qnn-net-run composes and finalizes the graphs during `init`, and then reports both
        separately too.
        """
        if call.caller and call.by_viewer:
            if call.phase == "init":
                self.memory["init_ns"] = call.caller[1]
            elif call.phase in _STEPS_OF_INIT and call.caller[1] <= self.memory.get("init_ns", -1):
                call.attributes[attr.WITHIN_SETUP] = True

    def _check_cycles(self, record: Record, call: Call) -> Record:
        ops = [event.value for event in call.events if event.is_sub_event]
        ops += call.repeated.cycles if call.repeated else ()
        total = _total_cycles(call)
        # Each of a report's averages is rounded on its own.
        rounding = len(ops) if call.is_average else 0
        if ops and total is not None and abs(sum(ops) - total) > rounding:
            cause = f"the ops have {sum(ops):,} cycles, but the accelerator's total is {total:,}"
            remedy = "what is missing is a gap; if the file was edited, use the original"
            self.diagnostics.warn(Code.INCONSISTENT, cause, remedy, call.line)
        return record


@lru_cache(maxsize=256)
def _level(label: str) -> TimeLevel | None:
    if not (match := _LEVEL.fullmatch(label)):
        return None
    phase, excluding, _ = match[2].lower().partition(" excluding")
    return TimeLevel(_OUTERMOST_FIRST.index(match[1].lower()), bool(excluding), phase)


def _build_record(call: Call) -> Record | None:
    """Return a call's record, or None if the call has no duration at all."""
    nested = sorted(((level, e) for e in call.events if (level := e.level)), key=itemgetter(0))
    levels = [(event.label, event.value * 1000) for _, event in nested]
    # Without its outermost level, a call that was cut has no duration of its own.
    unknown = not call.caller and call.lacks_its_outermost_level()
    if call.caller:
        levels.insert(0, call.caller)
    if not levels:
        return None
    root_attributes = call.attributes | {
        f"{PREFIX}.{_with_unit(event)}": event.value
        for event in call.events
        if not (event.is_sub_event or event.level)
    }
    root_attributes |= _corrected_waits(call)
    phase = call.phase or (nested[0][0].phase if nested else EXECUTE)
    timing = Timing.AVERAGED if call.is_average and phase == EXECUTE else Timing.PLACED
    spans = [RawSpan(shared_op(label, Tier.LEVEL, timing), time_ns) for label, time_ns in levels]
    for outer, inner in pairwise(spans):
        outer.children = [inner]
    if phase == EXECUTE:
        name, tier = "inference", Tier.INFERENCE
        spans[-1].children = _graph(call, levels[-1][1], timing)
    else:
        name, tier = phase, Tier.SETUP
        backend = spans[1] if call.by_viewer and nested else spans[0]
        backend.children = [*_steps(call, timing), *backend.children]
    if _UNLOADING.search(phase):
        root_attributes[attr.BETWEEN_INFERENCES] = True
    elif phase in _LOADING or timing is Timing.AVERAGED:
        root_attributes[attr.RUN_START] = RunStart.FIRST.value
    if unknown:
        root = RawSpan(shared_op(name, tier), None, None, spans[:1], root_attributes)
    else:
        root = replace(spans[0], op=shared_op(name, tier, timing), attributes=root_attributes)
        root_attributes[f"{PREFIX}.measured_by"] = levels[0][0]
    root.children = flatten(root)  # once, for both the digest and the later stages
    graph = root_attributes.get(f"{PREFIX}.graph")
    timestamp = root_attributes.get(f"{PREFIX}.timestamp")
    key = digest(call.caller, timestamp) if call.caller else digest_of_times(root, Tier)
    model = str(graph) if graph else None
    return Record(root, key, line=call.line, model=model, resolution_ns=1000)


def _corrected_waits(call: Call) -> dict[str, Value]:
    """Return corrected attributes for the waits for on-chip memory (VTCM) and for powering on.

    The backend labels these waits as microseconds, but sometimes prints timer ticks. They are
    converted only if they exceed the accelerator's total waiting time. Otherwise the result is
    empty.
    """
    printed = {e.label: e.value for e in call.events if e.unit == "us" and not e.is_sub_event}
    waits = {label: printed[label] for label in _WAITS if label in printed}
    waited_us = printed.get("Accelerator (execute) time", inf)
    waited_us -= printed.get("Accelerator (execute excluding wait) time", 0)
    if sum(waits.values()) <= waited_us:
        return {}
    attributes: dict[str, Value] = {}
    for label, ticks in waits.items():
        name = f"{PREFIX}.{snake_case(label)}"
        attributes |= {f"{name}_us": round(ticks / TICK_MHZ), f"{name}_ticks": ticks}
    return attributes


def _with_unit(event: CallEvent) -> str:
    name = snake_case(event.label)
    return name if name.endswith(event.unit) or event.unit == "count" else f"{name}_{event.unit}"


def _steps(call: Call, timing: Timing) -> list[RawSpan]:
    steps = (event for event in call.events if event.is_sub_event and event.unit == "us")
    return [RawSpan(shared_op(step.label, Tier.LEVEL, timing), step.value * 1000) for step in steps]


def _graph(call: Call, innermost_ns: int, timing: Timing) -> Iterable[RawSpan]:
    """Return the spans of a call's ops, wrapped in a span for the graph if its name is known.

    An op's cycle count is summed over parallel hardware units, so it cannot be converted to time.
    Instead `innermost_ns`, the accelerator's time, is divided among the ops in proportion to their
    cycles.
    """
    inner = [event for event in call.events if event.is_sub_event]
    counted = [event for event in inner if event.unit == "cycles"]
    ops: Iterable[RawSpan]
    if counted or call.repeated:
        cycles, kinds = [event.value for event in counted], list(map(_counted_op, counted))
        if repeated := call.repeated:
            at = slice(repeated.position, repeated.position)
            cycles[at], kinds[at] = repeated.cycles, _counted_ops(repeated.events)
        totals = (_total_cycles(call, of) or 0 for of in ("", "critical path "))
        shares = shares_ns(innermost_ns, cycles, max(sum(cycles), *totals))
        counters: dict[str, Column] = {attr.CYCLES: list(cycles)}
        for name, column in call.details.items():
            counters[name] = list(map(column.get, range(len(cycles))))
        ops = leaves(kinds, shares, counters=counters)
    else:
        timed = (event for event in inner if event.unit == "us")
        ops = [RawSpan(_op(e.label, timing, e.extra_cells), e.value * 1000) for e in timed]
    if not (ops and (graph := call.attributes.get(f"{PREFIX}.graph"))):
        return ops
    identity = {attr.SUBGRAPH_ID: call.attributes[f"{PREFIX}.graph_index"]}
    return [RawSpan(shared_op(str(graph), Tier.SUBGRAPH, attributes=identity), None, children=ops)]


def _counted_op(event: CallEvent) -> Op:
    return _op(event.label, Timing.ESTIMATED, event.extra_cells)


@lru_cache(maxsize=32)
def _counted_ops(events: RepeatedTable[CallEvent]) -> list[Op]:
    return list(map(_counted_op, events.rows))


def _total_cycles(call: Call, of: str = "") -> int | None:
    """Return the total cycles that the accelerator reported for a call, or None if there are none.

    With `of="critical path "`, return the total that the `linting` profiling level prints, which
    includes the waits between ops.
    """
    label = f"accelerator ({of}execute) time (cycles)"
    totals = (e.value for e in call.events if not e.is_sub_event and e.label.lower() == label)
    return next(totals, None)


@typed_cache
def _op(label: str, timing: Timing, extra_cells: tuple[tuple[str, Value], ...]) -> Op:
    parts = _OP.fullmatch(label)
    assert parts
    name = parts[1] or f"OpId_{parts[2]}"
    attributes: dict[str, Value] = {attr.OP_NAME: name, **dict(extra_cells)}
    if parts[2]:
        attributes[f"{PREFIX}.op_id"] = int(parts[2])
    return shared_op(short_name(_GENERATED.sub("", name)), Tier.OP, timing, attributes=attributes)
