"""Parse the viewer's two traces. They look like Chrome's, but neither counts microseconds.

The run trace counts ticks of 19.2 MHz, and has each inference with its stages:

    {"header": {"artifact_type": "RUN_TRACE"}, "traceEvents": [
      {"name": "QNN DSP Execute", "ph": "X", "ts": 0, "dur": 9600, "args": {...}},
      {"name": "Graph Execute", "ph": "X", "ts": 7584, "dur": 1920, "args": {...}}]}

The op trace counts cycles, and has the ops of one inference, each under two processes:

    {"header": {"artifact_type": "OP_TRACE"}, "traceEvents": [
      {"name": "q::ConvLayer_s1.opt", "ph": "X", "pid": 0, "tid": 256, "ts": 3100, "dur": 90000,
       "args": {"QNN Op Type": "Conv2d", "QNN Op Name": "stem", "Start Cycle": 700003100}}]}

Counter and flow events are ignored, and so is each op's `Description`, which is its manual.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from nputrace._config import Settings
from nputrace._formats.common.console_log import assign_key
from nputrace._formats.common.nesting import nest_by_time
from nputrace._formats.qnn.calls import PREFIX, TICK_MHZ
from nputrace._input.json_stream import JsonText, member
from nputrace._input.limits import check_spans
from nputrace._input.source import Source, open_file
from nputrace._input.values import (
    clock_or_assumed,
    cycles_to_ns,
    flattened,
    integer,
    length_ns,
    typed,
)
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.identity import digest
from nputrace._model.records import RawSpan, Record, Tier, Timing, Value, shared_op

_ASSUMED_MHZ = 1000
_INFERENCE, _GRAPH = "QNN DSP Execute", "Graph Execute"
_RUN_TRACE_SUFFIX = "_runtrace.json"
_UNIT = re.compile(r"Type: (\w+)")
_CUT = "the trace stops early"


class _TraceEvent(NamedTuple):
    name: str
    track: tuple[str, str]
    start: int
    duration: int
    args: dict[str, Any]
    line: int


def read_run_trace(source: Source, _: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    if member(source, "artifact_type") != "RUN_TRACE":
        return
    if source.path and source.path.name.endswith(_RUN_TRACE_SUFFIX):
        op_trace = source.path.with_name(source.path.name.removesuffix(_RUN_TRACE_SUFFIX) + ".json")
        if op_trace.exists():
            source.affects.append(op_trace)
    text, calls = JsonText(source), dict[tuple[str, str], list[_TraceEvent]]()
    for event in _events(text, {}, diagnostics):
        call = calls.get(event.track)
        if (
            call
            and event.name != _INFERENCE
            and 0 <= event.start - call[0].start < call[0].duration
        ):
            call.append(event)
            check_spans(len(call), "record a shorter trace", event.line)
            continue
        if call:
            yield assign_key(_call_record(call), call[0].start)
        calls[event.track] = [event]
    for call in calls.values():
        record = _call_record(call)
        record.error = _CUT if text.cut else None
        yield assign_key(record, call[0].start, may_grow=text.cut)


def _call_record(events: list[_TraceEvent]) -> Record:
    first, *stages = events
    model = first.args.get("graph_name")
    if first.name == _INFERENCE:
        root = _timed_span(first, "inference", Tier.INFERENCE)
    else:
        root = _timed_span(first, first.name, Tier.SETUP)
    root.children = nest_by_time(_timed_span(stage, stage.name, Tier.LEVEL) for stage in stages)
    resolution_ns = (root.duration_ns or 0) // 100_000 + 1  # durations are printed to six digits
    model = str(model) if model else None
    return Record(root, "", "ticks", first.line, model=model, resolution_ns=resolution_ns)


def _timed_span(event: _TraceEvent, name: str, tier: Tier) -> RawSpan:
    duration_ns = cycles_to_ns(event.duration, TICK_MHZ)
    with suppress(KeyError, ValueError):
        duration_ns = length_ns(event.args.pop("summary_time_us"), "us")
    start_ns, attributes = cycles_to_ns(event.start, TICK_MHZ), dict(flattened(PREFIX, event.args))
    return RawSpan(shared_op(name, tier), duration_ns, start_ns, attributes=attributes)


def read_op_trace(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    if member(source, "artifact_type") != "OP_TRACE":
        return
    text, unit_types, unique = JsonText(source), dict[str, str](), dict[object, _TraceEvent]()
    for event in _events(text, unit_types, diagnostics):
        unique.setdefault((event.name, event.track[1], event.start, event.duration), event)
        check_spans(len(unique), "profile a smaller model", event.line)
    events = sorted(unique.values(), key=lambda event: event.start)
    events = [event for event in events if "HTP Op Type" in event.args] or events
    if not events:
        return
    given_mhz = settings.clock_mhz or _clock_beside(source, events[0].args.get("Start Cycle"))
    clock_mhz = clock_or_assumed(given_mhz, _ASSUMED_MHZ, diagnostics)
    by_thread = defaultdict[str, list[RawSpan]](list)
    for event in events:
        by_thread[event.track[1]].append(_op_span(event, clock_mhz))
    cores = [_core_span(unit_types.get(tid, "unit"), tid, ops) for tid, ops in by_thread.items()]
    op = shared_op("inference", Tier.INFERENCE, Timing.ESTIMATED)
    root = RawSpan(op, None, None, cores, {attr.CLOCK_MHZ: float(clock_mhz)})
    record = Record(root, digest(*events[0][:4]), line=1, error=_CUT if text.cut else None)
    yield assign_key(record, 0, may_grow=text.cut)


def _op_span(event: _TraceEvent, clock_mhz: float) -> RawSpan:
    args = event.args
    keys = {attr.OP_TYPE: "QNN Op Type", attr.OP_NAME: "QNN Op Name"}
    constant = {name: str(value) for name, key in keys.items() if (value := args.pop(key, ""))}
    name = event.name.rpartition("::")[2].lstrip("*")
    for repeated in ("Description", "Duration (cycles)"):
        args.pop(repeated, None)
    start_ns = cycles_to_ns(event.start, clock_mhz)
    end_ns = cycles_to_ns(event.start + event.duration, clock_mhz)
    attributes: dict[str, Value] = {attr.CYCLES: event.duration, **dict(flattened(PREFIX, args))}
    op = shared_op(name, Tier.OP, Timing.ESTIMATED, attributes=constant)
    return RawSpan(op, end_ns - start_ns, start_ns, attributes=attributes)


def _core_span(unit_type: str, thread: str, ops: list[RawSpan]) -> RawSpan:
    identity = {attr.DEVICE: unit_type, attr.CORE_ID: typed(thread)}
    op = shared_op(unit_type, Tier.CORE, lane=f"{unit_type} {thread}", attributes=identity)
    return RawSpan(op, None, children=nest_by_time(ops))


def _clock_beside(source: Source, start_cycle: object) -> float | None:
    """Return the accelerator's clock in MHz, from the run trace beside this op trace, or None.

    The run trace gives each graph execution in both cycles and time. The execution that includes
    `start_cycle` is used.
    """
    if not source.path:
        return None
    path = source.path.with_name(source.path.stem + _RUN_TRACE_SUFFIX)
    failures = OSError, CaptureError, KeyError, ValueError
    with suppress(*failures), open_file(path, source.others) as run:
        source.companions.append(path)
        for event in _events(JsonText(run), {}, Diagnostics("")):
            first, last = (integer(event.args[f"stat_{end}_cycles"]) for end in ("start", "end"))
            if event.name == _GRAPH and event.duration and first <= integer(start_cycle) < last:
                return round((last - first) * TICK_MHZ / event.duration, 2)
    return None


def _events(
    text: JsonText, unit_types: dict[str, str], diagnostics: Diagnostics
) -> Iterator[_TraceEvent]:
    """Yield the trace's events that have a start and a duration.

    Also fill `unit_types` with the kind of hardware unit that each thread id stands for.
    """
    found = False
    for entries in text.arrays(lambda entry: "ph" in entry, diagnostics):
        for entry in entries:
            args = entry["args"] if isinstance(entry.get("args"), dict) else {}
            track = str(entry.get("pid")), str(entry.get("tid"))
            if entry.get("ph") == "M" and (unit := _UNIT.search(str(args.get("name")))):
                unit_types[track[1]] = unit[1]
            elif entry.get("ph") == "X":
                try:
                    start, duration = (length_ns(entry[key], "ns") for key in ("ts", "dur"))
                    event = _TraceEvent(str(entry["name"]), track, start, duration, args, text.line)
                except (KeyError, ValueError):
                    text.warn_of_entry(diagnostics)
                    continue
                found = True
                yield event
    if not found:
        remedy = "run with --profiling_level detailed --profiling_option optrace, and let it finish"
        diagnostics.warn(Code.NO_INFERENCE, "this QNN trace has no event with a duration", remedy)
