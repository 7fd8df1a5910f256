"""Read a Chrome trace that nputrace wrote back into the traces that it was written from.

    {"otherData":{"producer":"nputrace"},"displayTimeUnit":"ns","traceEvents":[
    {"ph":"M","name":"process_name","pid":1001,"args":{"name":"kws: a.log","base_unix_ns":17, ...}},
    {"ph":"X","pid":1001,"tid":1,"ts":0,"dur":9,"name":"inference","args":{"trace_id":"ab", ...},
     "outline":[[1,-1,null,"SEQUENTIAL",null],[2,0,null,"SEQUENTIAL",null]]},
    {"ph":"X","pid":1001,"tid":1,"ts":0,"dur":4,"name":"Conv (~start)","args":{"npu.tier":"op"}},

The spans of a trace follow its root, depth first. The root's `outline` has what events lack: their
parents, lanes, schedules and long names. Without it, those are inferred from tracks and times.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from itertools import chain, repeat
from typing import Any

from nputrace._config import Settings
from nputrace._formats.registry import hints_for
from nputrace._input.json_stream import JsonText
from nputrace._input.source import Source
from nputrace._input.values import to_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.records import RANK, Op, Schedule, Tier, Timing, Value, shared_op
from nputrace._model.shapes import shared_shape
from nputrace._model.traces import PlacedTrace
from nputrace._model.trees import RowAttributes, Tree
from nputrace._timeline.nesting import find_overlaps_and_overruns

_Event = dict[str, Any]
_ns = partial(to_ns, unit="us")
#: A span's parent, lane and schedule, and its name if its event has only the start of that.
_Place = tuple[int, str | None, Schedule, str | None]

_START = re.compile(r'\s*\{\s*"otherData"\s*:\s*\{\s*"producer"\s*:\s*"nputrace"')
_EVENTS = re.compile(r'"traceEvents"\s*:\s*(?=\[)')
_NAME_MARK = re.compile(r" \((?:~start|averaged|estimated|derived)\)$")
_TRACK_MARKS = re.compile(
    r"^overlap \d+: | \((?:starts inferred|averaged|estimated|setup|summary)\)$"
)
_NOT_ATTRIBUTES = (attr.TIER, attr.TIMING, "trace_id", "error", "events", "replaces")
_AS_VALUE: dict[type, Callable[[Any], Any]] = {
    str: str,
    bool: bool,
    int: int,
    Decimal: float,
    list: tuple,
}
#: The numbers that say which op a span is. Other numbers are measurements.
_IDS = (attr.CORE_ID, attr.SUBGRAPH_ID, attr.DEVICE)


@dataclass(slots=True)
class _Process:
    title: str
    base_unix_ns: int
    resource: dict[str, Value]
    tracks: dict[int, str] = field(default_factory=dict)


def is_own_trace(source: Source) -> bool:
    return bool(_START.match(source.head()))


def own_traces(
    source: Source, settings: Settings, diagnostics: Diagnostics
) -> Iterator[tuple[str, PlacedTrace]]:
    """Yield each trace, with the title of its capture. Faults go to `diagnostics`."""
    try:
        for process, events in _by_trace(source, diagnostics):
            yield process.title, _trace(process, events, settings, diagnostics)
    except (OSError, CaptureError) as error:
        diagnostics.fail(error)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"this trace was changed after nputrace wrote it ({type(error).__name__}: {error})"
        diagnostics.fail(CaptureError(Code.DAMAGED, cause, "convert the capture again"))


def _by_trace(source: Source, diagnostics: Diagnostics) -> Iterator[tuple[_Process, list[_Event]]]:
    text, processes = JsonText(source), dict[int, _Process]()
    events: list[_Event] = []
    for event in text.objects(diagnostics) if text.seek(_EVENTS) else ():
        kind, args = event["name"] if event["ph"] == "M" else None, event.get("args", {})
        if events and (kind == "process_name" or "trace_id" in args):
            yield processes[events[0]["pid"]], events
            events = []
        if kind == "process_name":
            title = args["name"].removeprefix(f"{args['resource'][attr.SERVICE_NAME]}: ")
            processes[event["pid"]] = _Process(
                title, args["base_unix_ns"], _attributes(args["resource"])
            )
        elif kind == "thread_name":
            processes[event["pid"]].tracks[event["tid"]] = _TRACK_MARKS.sub("", args["name"])
        elif event["ph"] == "X":
            events.append(event)
    if events and not text.cut:  # the last trace of a cut file may lack spans
        yield processes[events[0]["pid"]], events


def _trace(
    process: _Process, events: list[_Event], settings: Settings, diagnostics: Diagnostics
) -> PlacedTrace:
    root, ops, parents, attributes = events[0], list[Op](), list[int](), RowAttributes()
    about, first_ns = root["args"], _ns(root["ts"])
    hints = hints_for(about[attr.FORMAT])
    ids = *_IDS, hints.node_attribute, hints.naming.position_attribute, attr.OP_MACS, attr.OP_BYTES
    if "outline" in root:
        runs = (
            repeat((parent, lane, Schedule[schedule], name), spans)
            for spans, parent, lane, schedule, name in root["outline"]
        )
        places: Iterator[_Place] = chain.from_iterable(runs)
    else:
        places = _inferred_places(events, process.tracks)
        if len({event["tid"] for event in events}) > 1:
            cause = (
                "this trace does not say how the spans of different tracks nest, so it is inferred"
            )
            diagnostics.warn(Code.MISSING_DETAIL, cause, "for exact figures, convert it again")
    for event, (parent, lane, schedule, long_name) in zip(events, places, strict=True):
        if not -1 <= parent < len(ops) or (parent < 0) != (not ops):
            raise ValueError("a span comes before its parent")
        args, constant, varying = event["args"], dict[str, Value](), dict[str, Value]()
        for key, value in _attributes(args).items():
            is_measurement = type(value) in (int, float) and key not in ids
            (varying if is_measurement or not ops else constant)[key] = value
        tier, timing = Tier(args[attr.TIER]), Timing(args[attr.TIMING])
        name = _NAME_MARK.sub("", event["name"]) if timing is not Timing.MEASURED else event["name"]
        op = shared_op(
            long_name or name, tier, timing, lane=lane, schedule=schedule, attributes=constant
        )
        if varying:
            attributes[len(ops)] = varying
        ops.append(op)
        parents.append(parent)
    starts_ns = [_ns(event["ts"]) - first_ns for event in events]
    durations_ns = [_ns(event["dur"]) for event in events]
    tree = Tree(shared_shape(ops, parents), starts_ns, durations_ns, attributes.pop(0), attributes)
    find_overlaps_and_overruns(tree)
    flags = {attr.MODEL: settings.model, attr.RUN: settings.run}
    tree.annotate({key: value for key, value in flags.items() if value})
    resource = process.resource | ({attr.HOST_NAME: settings.board} if settings.board else {})
    return PlacedTrace(
        tree,
        process.base_unix_ns + first_ns,
        bytes.fromhex(about["trace_id"]),
        first_span_id=1,
        resource=tuple(resource.items()),
        capture_id=about[attr.CAPTURE_ID],
        format=about[attr.FORMAT],
        key=about["trace_id"],
        error=about.get("error"),
        part=about.get(attr.PART, 0),
        hints=hints,
    )


def _attributes(members: dict[str, Any]) -> dict[str, Value]:
    return {
        key: _AS_VALUE[type(value)](value)
        for key, value in members.items()
        if key not in _NOT_ATTRIBUTES and value is not None
    }


def _inferred_places(events: list[_Event], tracks: dict[int, str]) -> Iterator[_Place]:
    """Work out how spans nest in a trace that has no `outline`.

    A span's parent is the nearest span before it that is still open, and can hold it.
    """
    extents_ns = [(_ns(event["ts"]), _ns(event["ts"]) + _ns(event["dur"])) for event in events]
    ranks = [RANK[Tier(event["args"][attr.TIER])] for event in events]

    def can_hold(outer: int, inner: int) -> bool:
        (first_ns, last_ns), (start_ns, end_ns) = extents_ns[outer], extents_ns[inner]
        is_inside = first_ns <= start_ns and end_ns <= last_ns
        if ranks[outer] == ranks[inner]:
            return is_inside and start_ns < last_ns and events[outer]["tid"] == events[inner]["tid"]
        outer_lane, lane = (tracks[events[row]["tid"]] for row in (outer, inner))
        if ranks[outer] == RANK[Tier.CORE] and not lane.startswith(outer_lane):
            return False
        overruns = attr.OVERRUNS_PARENT in events[inner]["args"] and first_ns <= start_ns
        return ranks[outer] < ranks[inner] and (is_inside or overruns)

    yield -1, None, Schedule.SEQUENTIAL, None
    open_rows = [0]
    for row, event in enumerate(events[1:], 1):
        while len(open_rows) > 1 and not can_hold(open_rows[-1], row):
            open_rows.pop()
        lane, outer_lane = tracks[event["tid"]], tracks[events[open_rows[-1]]["tid"]]
        is_numbered_core = ranks[row] == RANK[Tier.CORE] and attr.CORE_ID in event["args"]
        schedule = Schedule.PARALLEL if is_numbered_core else Schedule.SEQUENTIAL
        is_its_own = lane != outer_lane or (is_numbered_core and event["name"].split()[0] in lane)
        yield open_rows[-1], lane if is_its_own else None, schedule, None
        open_rows.append(row)
