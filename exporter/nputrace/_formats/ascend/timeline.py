"""Parse msprof's and torch_npu's timeline JSON.

    [{"ph": "X", "name": "Conv2D", "pid": 800, "tid": 2, "ts": "1790000000000000.250", "dur": 300.1,
      "args": {"Task Type": "AI_CORE", "Physic Stream Id": 2, "connection_id": 5}},
     {"ph": "M", "name": "process_name", "pid": 800, "args": {"name": "Ascend Hardware"}}]

Process names come late, and not at all in a file that is cut, so an event is known by its own
members wherever that is possible. Control tasks, counters and `Overlap Analysis` are ignored.
"""

import re
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import chain
from operator import attrgetter
from sys import intern
from typing import Any, NamedTuple

from nputrace._formats.ascend.capture import (
    NO_ID,
    PREFIX,
    AscendCapture,
    HostCall,
    Iteration,
    is_op,
    sort_outermost_first,
)
from nputrace._formats.ascend.clocks import Clocks
from nputrace._formats.ascend.markers import is_timeline
from nputrace._formats.ascend.runs import BLOCK_ROWS, Task, TaskRun
from nputrace._input.json_stream import COPY_AGAIN, JsonText
from nputrace._input.limits import check_held
from nputrace._input.source import Source
from nputrace._input.values import flattened, length_ns, to_ns
from nputrace._model.diagnostics import Code, Diagnostics

_HOST_PROCESSES = frozenset({"CANN", "Python", "AscendCL", "GE", "Runtime", "msprof_tx"})
_HOST_CATEGORIES = frozenset({"cpu_op", "python_function", "enqueue", "dequeue"})
_COMMUNICATION = frozenset({"HCCL", "Communication"})
#: Flows to an op from CANN's launch and from the framework's op. The second is preferred.
_LAUNCH_FLOWS = ("HostToDevice", "async_npu")
_SKIM_FROM_BYTES = 1 << 20
_ITERATION = re.compile(r"Iteration (\d+)")
_TASK_ARGUMENTS = ("Model Id", "Task Type", "Physic Stream Id", "Stream Id")
_NO_IDS = frozenset({"None", "", "N/A", NO_ID, "-1"})

#: The mean memory of an event. Ops and finished flows are packed, and host calls are objects.
_EVENT_BYTES = 140

_Thread = tuple[str, str]


class _Slice(NamedTuple):
    start_ns: int
    duration_ns: int
    name: str
    thread: _Thread
    args: dict[str, Any] | None


class _Packed:
    """Holds rows of two times and a few objects, in a quarter of the memory that tuples take."""

    def __init__(self, objects: int) -> None:
        self._width, self._times, self._objects = objects, array("q"), list[object]()

    def add(self, time_ns: int, other_ns: int, *objects: object) -> None:
        self._times += array("q", (time_ns, other_ns))
        self._objects += objects

    def drain(self) -> Iterator[tuple[Any, ...]]:
        columns = [iter(self._times)] * 2 + [iter(self._objects)] * self._width
        self._times, self._objects = array("q"), []
        return zip(*columns, strict=True)


class Timeline:
    """Collects the events of one timeline, which may be split over several files."""

    def __init__(self, clocks: Clocks, with_arguments: bool) -> None:
        self._clocks, self._with_arguments = clocks, with_arguments
        self._capture, self._held_bytes = AscendCapture(), 0
        self._runs: list[TaskRun] = []  # they are stored a block at a time
        self._metadata: dict[tuple[str, str, str | None], str] = {}
        self._threads: dict[_Thread, _Thread] = {}  # one object for each
        #: Slices that only their process's name can explain.
        self._unknown = _Packed(3)
        self._calls: dict[_Thread, list[HostCall]] = defaultdict(list)
        # What ties ops to calls: each op's times, track and connection, and the ends of flows.
        self._ops = _Packed(2)
        self._connections: dict[object, HostCall] = {}
        self._half_flows: dict[tuple[object, str], tuple[_Thread, int]] = {}
        self._flows: dict[object, _Packed] = defaultdict(lambda: _Packed(2))

    def read(self, source: Source, diagnostics: Diagnostics, shortest_work_ns: int = 0) -> None:
        """Collect the events of one timeline file.

        If `shortest_work_ns` is not 0, host calls shorter than that may be skipped for speed, since
        they cannot enclose an inference's ops. So may the events that link ops to their launches.
        """
        if not is_timeline(source):
            return
        text = JsonText(source)
        events = next(text.arrays(lambda event: "ph" in event, diagnostics), iter(()))
        if shortest_work_ns and source.size > _SKIM_FROM_BYTES and find_spec("msgspec"):
            from nputrace._formats.ascend.skim import Skimmer

            skimmer = Skimmer(shortest_work_ns)
            events = (event for first in events for event in chain([first], skimmer.events(text)))
        for event in events:
            self._capture.found = True
            self._held_bytes += _EVENT_BYTES * (3 if self._with_arguments else 1)
            check_held(self._held_bytes, "convert the op table or the database alone", text.line)
            try:
                self._take(event)
            except (KeyError, ValueError, OverflowError):
                cause = f"the event {event.get('name')!r:.60} has no usable time, and was left out"
                diagnostics.warn(Code.DAMAGED, cause, COPY_AGAIN, text.line)

    def _take(self, event: dict[str, Any]) -> None:
        phase, name = event.get("ph"), str(event.get("name", ""))
        thread = str(event.get("pid")), str(event.get("tid"))
        thread = self._threads.setdefault(thread, thread)
        args = event["args"] if isinstance(event.get("args"), dict) else {}
        if phase == "M":
            key = name, thread[0], thread[1] if name.startswith("thread") else None
            self._metadata[key] = str(args.get("name", args.get("labels", "")))
        elif phase == "X":
            duration_ns = length_ns(event["dur"], "us")
            work = _Slice(self._time(event), duration_ns, intern(name), thread, args or None)
            if str(event.get("cat")) in _HOST_CATEGORIES or "level" in args:
                self._add_call(work)
            elif "Task Type" in args and not _ITERATION.fullmatch(name):
                self._add_op(work)
            else:
                self._unknown.add(*work)
        elif phase in ("s", "f") and event.get("cat") in _LAUNCH_FLOWS:
            flow, end = (intern(event["cat"]), str(event["id"])), (thread, self._time(event))
            if other := self._half_flows.pop(flow, None):
                first, last = (other, end) if phase == "f" else (end, other)
                self._flows[flow[0]].add(first[1], last[1], first[0], last[0])
            else:
                self._half_flows[flow] = end

    def _time(self, event: dict[str, Any]) -> int:
        return self._clocks.on_timeline(to_ns(str(event["ts"]).strip(), "us"))

    def _add_call(self, work: _Slice) -> None:
        args = work.args or {}
        attributes = dict(flattened(PREFIX, args)) if self._with_arguments else None
        call = HostCall(work.name, work.start_ns, work.duration_ns, work.thread[1], attributes)
        self._calls[work.thread].append(call)
        self._capture.add_call(call)
        # To place an op in its step, the launches are enough.
        if self._with_arguments or args.get("level") == "node":
            self._connections[_id(args.get("connection_id"))] = call

    def _add_op(self, work: _Slice, core: str | None = None) -> None:
        args = work.args or {}
        model, kind, physical, stream = (_id(args.pop(name, None)) for name in _TASK_ARGUMENTS)
        if core or is_op(work.name, kind):
            core = core or (None if kind == "Other" else kind)
            # The process id stands in for the device until the process labels have been read.
            task = Task(work.name, None, core, work.thread[0], model, stream=physical or stream)
            counters = dict(flattened(PREFIX, {key: v for key, v in args.items() if _id(v)}))
            self._runs.append(TaskRun(task, work.start_ns, work.duration_ns, counters))
            if len(self._runs) == BLOCK_ROWS:
                self._capture.ops.add_each(self._runs)
                self._runs.clear()
            self._ops.add(work.start_ns, work.duration_ns, work.thread, args.get("connection_id"))

    def capture(self) -> AscendCapture:
        capture = self._capture
        for work in map(_Slice._make, self._unknown.drain()):
            process = self._metadata.get(("process_name", work.thread[0], None), "")
            track = self._metadata.get(("thread_name", *work.thread), "")
            if iteration := _ITERATION.fullmatch(work.name):
                model = re.search(r"Model ID:\s*(\d+)", track)
                ids = self._device(work.thread[0]), _id(model and model[1])
                run = Iteration(iteration[1], work.start_ns, work.duration_ns, *ids)
                capture.iterations.append(run)
            elif process in _HOST_PROCESSES:
                self._add_call(work)
            elif process == "Ascend Hardware" and "Stream" in track:
                self._add_op(work)
            elif process in _COMMUNICATION and not track.startswith("Plane"):
                self._add_op(work, "COMMUNICATION")
        capture.ops.add_each(self._runs)
        for task in capture.ops.tasks:
            task.device = self._device(task.device or "")
        self._connections.pop(None, None)
        self._half_flows.clear()
        launchers = self._launchers()
        for start_ns, duration_ns, thread, connection in self._ops.drain():
            if call := launchers[thread].get(start_ns, self._connections.get(_id(connection))):
                capture.launches.add(start_ns, duration_ns, call)
        return capture

    def _device(self, pid: str) -> str | None:
        label = self._metadata.get(("process_labels", pid, None), "")
        return label.removeprefix("NPU ") if label.startswith("NPU ") else None

    def _launchers(self) -> dict[_Thread, dict[int, HostCall]]:
        """Return the host call that launched each op, indexed by the op's track and start time.

        The timeline draws a flow arrow from the host to each op. The launcher is the innermost call
        that was running where the arrow begins.
        """
        for calls in self._calls.values():
            sort_outermost_first(calls)
        launchers: dict[_Thread, dict[int, HostCall]] = defaultdict(dict)
        for category in _LAUNCH_FLOWS:
            for time_ns, start_ns, thread, track in self._flows[category].drain():
                calls = self._calls.get(thread, [])
                after = bisect_right(calls, time_ns, key=attrgetter("start_ns"))
                near = reversed(calls[max(after - 8, 0) : after])
                if call := next((call for call in near if call.end_ns >= time_ns), None):
                    launchers[track][start_ns] = call
        return launchers


def _id(value: object) -> str | None:
    return None if (text := str(value)) in _NO_IDS else text
