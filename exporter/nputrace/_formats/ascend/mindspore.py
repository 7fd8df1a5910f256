"""Parse MindSpore's own step table and timeline. Its op tables are read like msprof's.

    step_num,start_point,end_point,total,stream_31_0_start_point,stream_31_0_end_point,stream_31_0
    1,5000000000,5000200000,200000,5000091000,5000191000,100000
    -,5000300000,5000500000,200000,5000391000,5000491000,100000

    [{"name": "ReLU-op8", "ph": "X", "pid": 0, "tid": 30, "ts": 405.0, "dur": 100.0,
      "args": {"type": "ReLU", "fullname": "Default/net/ReLU-op8"}}]

The table counts ticks of 10 ns on the clock of output_timeline_data. Its last row, the average,
is ignored. The timeline starts at 0, and ends early at 20 MB, so it supplies only what the tables
lack. Its tracks of scopes and of merged or free time restate the ops, and are ignored.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from nputrace._formats.ascend.capture import PREFIX, AscendCapture, Iteration, type_in_name
from nputrace._formats.ascend.markers import MINDSPORE_MARKER
from nputrace._formats.ascend.runs import RunStore, Task, TaskRun
from nputrace._formats.ascend.schemas import AscendTable, TableSchema
from nputrace._input.json_stream import JsonText
from nputrace._input.limits import check_held
from nputrace._input.source import Source
from nputrace._input.tables import Row
from nputrace._input.values import flattened, integer, length_ns, to_ns
from nputrace._model.diagnostics import Diagnostics

_TICK_NS = 10
_PHASES = ("iteration_interval", "fp_and_bp", "fp", "tail")
_COMMUNICATION = "COMMUNICATION"
# Any other process is a device's AI Core.
_CORES = {"9000": "AI_CPU", "10000": _COMMUNICATION, "11000": "HOST_CPU"}
_OVERLAP_PROCESS, _STEPS_THREAD, _SCOPES_THREAD = "12000", "100000", "100001"
_MERGED_THREADS = frozenset(map(str, range(7997, 8003)))

#: An op, its start and its duration.
_Run = tuple[Task, int, int]


def add_steps(capture: AscendCapture, table: AscendTable) -> None:
    """Add each row of MindSpore's step table to the capture, as an iteration.

    The communication ops that the row lists are added too. Call this after the capture's other ops
    have been read.
    """
    if capture.from_timeline:
        return  # nothing relates the timeline's clock to this table's
    schema, runs = table.schema, list[TaskRun]()
    starts_ns = sorted(start for runs in capture.ops for start in runs.starts_ns or ())
    listed = {task.name.rpartition("/")[2].lower() for task in capture.ops.tasks}
    for row in table.rows:
        if (step := schema.id(row, "step_num")) == "-":
            continue
        with table.skipping_damaged(row):
            start_ns, duration_ns = (_ticks_ns(schema, row, n) for n in ("start_point", "total"))
            iteration = Iteration(step, start_ns, duration_ns, table.device)
            for name in _PHASES:
                if schema.text(row, name):
                    time_us = _ticks_ns(schema, row, name) / 1000
                    iteration.attributes[f"{PREFIX}.{name}_us"] = time_us
            collectives = list(_collectives(schema, row, listed))
            if duration_ns:
                capture.iterations.append(iteration)
                capture.lists_every_iteration = True
            # MindSpore keeps the ops of the first steps only. Later steps get no collectives
            # either, or they would seem to do nothing but communicate.
            if bisect_left(starts_ns, start_ns) < bisect_left(starts_ns, start_ns + duration_ns):
                runs += collectives
    capture.ops.add_each(runs)


def _ticks_ns(schema: TableSchema, row: Row, name: str) -> int:
    return length_ns(integer(schema.text(row, name)) * _TICK_NS, "ns")


def _collectives(schema: TableSchema, row: Row, listed: set[str]) -> Iterator[TaskRun]:
    """Yield the communication ops in one row of the step table, except those named in `listed`.

    Each op has three columns: a duration such as `stream_36_0_AllReduce-op7`, a start and an end.
    """
    for name in schema.positions:
        if name.startswith("stream_") and f"{name}_start_point" in schema.positions:
            _, stream, _, op = [*name.split("_", 3), "", ""][:4]
            is_listed = "-op".join(op.rsplit("_op", 1)) in listed
            if not is_listed and schema.text(row, name) not in (None, "0"):
                heading = schema.headings[schema.positions[name]]
                kind = type_in_name(heading.split("_", 3)[-1]) or "Collective"
                task = Task(heading, kind, _COMMUNICATION, stream=stream)
                start_ns = _ticks_ns(schema, row, f"{name}_start_point")
                yield TaskRun(task, start_ns, _ticks_ns(schema, row, name))


def add_timeline(capture: AscendCapture, source: Source, diagnostics: Diagnostics) -> bool:
    """Add to the capture the ops in MindSpore's timeline JSON that its tables did not list.

    Return False, and add nothing, if the file is not such a timeline.
    """
    if not source.mentions([MINDSPORE_MARKER]):
        return False
    faults = Diagnostics("")
    runs, steps = _parse_timeline(source, faults)
    if not any("/" in task.name and task.kind and not task.core for task, _, _ in runs):
        return False
    diagnostics.adopt(faults)
    if not capture.ops:
        capture.from_timeline, capture.iterations = True, steps
        capture.lists_every_iteration, offset_ns = bool(steps), 0
    elif (shift_ns := _offset_ns(runs, capture.ops)) is None:
        return True
    else:
        in_table, offset_ns = {task.name for task in capture.ops.tasks}, shift_ns
        runs = [run for run in runs if run[0].core in ("AI_CPU", "HOST_CPU")]
        runs = [run for run in runs if run[0].name not in in_table]
    capture.found = True
    capture.ops.add_each(TaskRun(task, start + offset_ns, ns) for task, start, ns in runs)
    return True


def _parse_timeline(source: Source, diagnostics: Diagnostics) -> tuple[list[_Run], list[Iteration]]:
    text, runs, steps = JsonText(source), list[_Run](), list[Iteration]()
    tasks: dict[tuple[str, ...], Task] = {}
    for event in next(text.arrays(lambda event: "ph" in event, diagnostics), ()):
        process, thread = str(event.get("pid")), str(event.get("tid"))
        restated = process == _OVERLAP_PROCESS or thread in (_SCOPES_THREAD, *_MERGED_THREADS)
        if event.get("ph") != "X" or restated:
            continue
        try:
            start_ns, duration_ns = to_ns(event["ts"], "us"), length_ns(event["dur"], "us")
        except (KeyError, ValueError):
            text.warn_of_entry(diagnostics)
            continue
        args = event["args"] if isinstance(event.get("args"), dict) else {}
        name = str(args.pop("fullname", event.get("name", "")))
        if thread == _STEPS_THREAD:
            steps.append(Iteration(name, start_ns, duration_ns))
            continue
        if (key := (name, process, thread)) not in tasks:
            tasks[key] = _task(name, _CORES.get(process), thread, args)
        runs.append((tasks[key], start_ns, duration_ns))
        check_held(len(runs) * 200 + len(tasks) * 2000, "profile fewer steps", text.line)
    return runs, steps


def _task(name: str, core: str | None, stream: str, args: dict[str, Any]) -> Task:
    kind = str(args.pop("type", "")) or type_in_name(name.rpartition("_")[2])
    kind = kind or ("Collective" if core == _COMMUNICATION else name)
    return Task(name, kind, core, stream=stream, details=dict(flattened(PREFIX, args)))


def _offset_ns(runs: list[_Run], ops: RunStore) -> int | None:
    """Return the offset that converts the timeline's times to the op table's clock, or None.

    The offset is found by looking up the table's first op in the timeline, and comparing its
    starts.
    """
    first = ops.block(0)
    name = ops.tasks[first.tasks[0]].name
    ours = min((start_ns for task, start_ns, _ in runs if task.name == name), default=None)
    return None if ours is None or not first.starts_ns else first.starts_ns[0] - ours
