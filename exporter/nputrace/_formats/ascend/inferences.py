"""Divide a capture's ops into inferences.

An op is assigned by the first of these that applies: its `Infer ID`, the iteration in which it ran,
its profiler step, or `--split-on`. All remaining ops form one synthetic inference.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from operator import itemgetter

from nputrace._config import Settings
from nputrace._formats.ascend.capture import (
    ROUNDING_NS,
    AscendCapture,
    Execution,
    HostCall,
    Iteration,
    compatible,
)
from nputrace._formats.ascend.runs import RunStore, Task, TaskRuns, grouped
from nputrace._model.diagnostics import Code, Diagnostics

#: What an op belongs to: an `Infer ID` of a model, an iteration, a step, a split, or nothing.
_Key = tuple[Hashable, str] | Iteration | str | int | None


@dataclass(slots=True, eq=False)
class InferenceTasks:
    """The ops and the host calls of one inference."""

    id: str | None = None
    iteration: Iteration | None = None
    execution: Execution | None = None
    step: HostCall | None = None
    #: Whether the capture marks this inference. If not, `--split-on` made it, or it is synthetic.
    marked: bool = True
    synthetic: bool = False
    #: Its ops, as rows of the store's blocks.
    pieces: list[tuple[int, Sequence[int]]] = field(default_factory=list)
    #: The start of its first op and the end of its last, if every op has a start.
    work_ns: tuple[int, int] | None = None
    #: One of its tasks for each device and model.
    places: dict[Hashable, Task] = field(default_factory=dict)
    #: Host calls: those that launched its ops, those that enclose them, and its others.
    launchers: dict[HostCall, None] = field(default_factory=dict)
    levels: list[HostCall] = field(default_factory=list)
    calls: list[HostCall] = field(default_factory=list)

    @property
    def own_calls(self) -> list[HostCall]:
        """The host calls that define this inference: its step, and the calls of its execution."""
        steps = [self.step] if self.step else []
        return steps + (self.execution.calls if self.execution else [])

    def add(self, block: int, rows: Sequence[int], extent_ns: tuple[int, int] | None) -> None:
        earlier = self.work_ns if self.pieces else extent_ns
        if extent_ns and earlier:
            self.work_ns = min(earlier[0], extent_ns[0]), max(earlier[1], extent_ns[1])
        else:
            self.work_ns = None
        self.pieces.append((block, rows))

    def start_ns(self) -> int:
        """Return the start of this inference's ops, or else of its iteration or execution.

        It is used for sorting. An inference with no known start returns 0.
        """
        if self.work_ns:
            return self.work_ns[0]
        if self.iteration:
            return self.iteration.start_ns or 0
        return self.execution.extent_ns[0] if self.execution else 0


def divide(
    capture: AscendCapture, settings: Settings, diagnostics: Diagnostics
) -> list[InferenceTasks]:
    keys, tasks = _Keys(capture, settings.split_on), capture.ops.tasks
    found: dict[_Key, InferenceTasks] = {}
    for block, runs in enumerate(capture.ops):
        for key, rows in grouped(keys.of(runs)).items():
            piece = runs.without_counters().take(rows)
            if not (inference := found.get(key)):
                inference = found[key] = keys.inference(key, piece)
            inference.add(block, rows, piece.extent_ns())
            places = dict(zip(map(keys.places.__getitem__, piece.tasks), piece.tasks, strict=True))
            inference.places.update((place, tasks[task]) for place, task in places.items())
            if settings.host_calls and piece.starts_ns:
                calls = map(capture.launches.find, piece.starts_ns, piece.durations_ns)
                inference.launchers.update(dict.fromkeys(filter(None, calls)))
    inferences = list(found.values())
    unmarked = [inference for inference in inferences if not inference.marked]
    # An export may hold the ops of only some iterations. Ops without starts may be of any.
    if all(inference.work_ns for inference in unmarked):
        used = {inference.iteration for inference in inferences}
        placeable = [run for run in keys.windows.all if run.start_ns is not None or not unmarked]
        inferences += (InferenceTasks(run.id, run) for run in placeable if run not in used)
    if settings.split_on and inferences and not unmarked:
        cause = "the capture marks its own inferences, so --split-on was not used"
        diagnostics.warn(Code.INCONSISTENT, cause, "leave the option out")
    elif settings.split_on and unmarked and all(inference.synthetic for inference in unmarked):
        cause = f"no op has the name or type {settings.split_on!r}, so the capture was not divided"
        remedy = f"give --split-on the model's first op; the capture's is {tasks[0].name!r}"
        diagnostics.warn(Code.INCONSISTENT, cause, remedy)
    return sorted(inferences, key=InferenceTasks.start_ns)


class _Keys:
    """Computes a key for each op, such that the ops of one inference have equal keys."""

    def __init__(self, capture: AscendCapture, split_on: str | None) -> None:
        self.windows = _Windows(capture.iterations)
        self._capture, self._tasks = capture, capture.ops.tasks
        numbers: dict[Hashable, int] = {}
        #: For each task, a number for its device and model.
        self.places = [
            numbers.setdefault((task.device, task.model_id or task.model), len(numbers))
            for task in self._tasks
        ]
        self._splits = _Splits(capture.ops, split_on) if split_on else None
        self._steps = sorted((step.start_ns, name) for name, step in capture.steps.items())
        # With a step column, an empty cell means no step.
        if self._steps and any(runs.by_step and runs.marks for runs in capture.ops):
            self._steps = []

    def of(self, runs: TaskRuns) -> Iterable[_Key]:
        marks = runs.marks or [None] * len(runs)
        if None not in marks and not runs.by_step:
            return zip(map(self.places.__getitem__, runs.tasks), map(str, marks), strict=True)
        only_marks = not (self.windows.all or self._steps or self._splits)
        if only_marks and (runs.by_step or not runs.marks):
            return marks
        starts_ns = runs.starts_ns or repeat(None)
        return map(
            self._of_one, runs.tasks, starts_ns, runs.durations_ns, marks, repeat(runs.by_step)
        )

    def _of_one(
        self, position: int, start_ns: int | None, duration_ns: int, mark: str | None, by_step: bool
    ) -> _Key:
        if mark and not by_step:
            return self.places[position], mark
        key = self.windows.of(self._tasks[position], start_ns) or mark
        if not key and self._steps and start_ns is not None:
            key = self._step(start_ns, duration_ns)
        return key or (self._splits.of(position, start_ns) if self._splits else None)

    def _step(self, start_ns: int, duration_ns: int) -> str | None:
        """Return the id of the profiler step that launched the op with these times, or None.

        The device can lag far behind the host, so the start of the launching call is used if it is
        known, and the op's own start otherwise.
        """
        launcher = self._capture.launches.find(start_ns, duration_ns)
        time_ns = launcher.start_ns if launcher else start_ns
        if not (after := bisect_right(self._steps, time_ns, key=itemgetter(0))):
            return None
        name = self._steps[after - 1][1]
        late = launcher and after == len(self._steps) and time_ns > self._capture.steps[name].end_ns
        return None if late else name

    def inference(self, key: _Key, first: TaskRuns) -> InferenceTasks:
        match key:
            case tuple((_, infer_id)):
                start_ns = first.starts_ns[0] if first.starts_ns else None
                task = self._tasks[first.tasks[0]]
                return InferenceTasks(infer_id, self.windows.of(task, start_ns, infer_id))
            case Iteration():
                return InferenceTasks(key.id, key)
            case str():
                return InferenceTasks(key, step=self._capture.steps.get(key))
        return InferenceTasks(marked=False, synthetic=key is None)


class _Splits:
    """Numbers the inferences for `--split-on`, which names the first op of the model.

    Each run of that op begins a new inference on its device. Ops that precede the first such run
    get no number.
    """

    def __init__(self, ops: RunStore, name: str) -> None:
        self._tasks = ops.tasks
        # A name singles out one op of the model, so it wins over a type that is spelt the same.
        self._first = {n for n, task in enumerate(ops.tasks) if task.name == name} or {
            n for n, task in enumerate(ops.tasks) if name in (task.kind, task.span_name)
        }
        self._starts: dict[str | None, list[tuple[int, int]]] = defaultdict(list)
        timed = chain.from_iterable(zip(r.starts_ns or (), r.tasks, strict=False) for r in ops)
        firsts = sorted(pair for pair in timed if pair[1] in self._first)
        for number, (start_ns, position) in enumerate(firsts, 1):
            self._starts[ops.tasks[position].device].append((start_ns, number))
        self._count = len(firsts)
        self._current: dict[str | None, int] = {}

    def of(self, position: int, start_ns: int | None) -> int | None:
        """Return the number of the inference that an op belongs to, or None if it precedes all.

        `position` is the op's index in the store's tasks. Ops without a start time must be passed
        in file order.
        """
        device = self._tasks[position].device
        if start_ns is not None:
            starts = self._starts[device]
            after = bisect_right(starts, start_ns, key=itemgetter(0))
            return starts[after - 1][1] if after else None
        if position in self._first:
            self._current[device] = self._count = self._count + 1
        return self._current.get(device)


class _Windows:
    """Finds the iteration that an op ran in, by the op's start or by its `Infer ID`."""

    def __init__(self, iterations: list[Iteration]) -> None:
        # A table and a timeline list the same ones, and the timeline may not know the device.
        with_device = {(run.model_id, run.id) for run in iterations if run.device}
        self._by_id: dict[Hashable, Iteration] = {}
        for run in iterations:
            if run.device or (run.model_id, run.id) not in with_device:
                self._by_id.setdefault((run.device, run.model_id, run.id or run.start_ns), run)
        self.all = sorted(self._by_id.values(), key=lambda run: run.start_ns or 0)
        self._timed: dict[tuple[str | None, str | None], list[Iteration]] = defaultdict(list)
        for run in self.all:
            if run.start_ns is not None:
                self._timed[run.device, run.model_id].append(run)

    def of(self, task: Task, start_ns: int | None, infer_id: str | None = None) -> Iteration | None:
        if start_ns is not None:
            for (device, model_id), windows in self._timed.items():
                fits = compatible((device, task.device), (model_id, task.model_id))
                if fits and (found := _containing(windows, start_ns)):
                    return found
        return self._by_id.get((task.device, task.model_id, infer_id)) if infer_id else None


def _containing(windows: list[Iteration], time_ns: int) -> Iteration | None:
    after = bisect_right(windows, time_ns, key=lambda iteration: iteration.start_ns or 0)
    for slack_ns in (0, ROUNDING_NS):
        for iteration in windows[max(after - 1, 0) : after + 1]:
            start_ns = iteration.start_ns or 0
            if start_ns - slack_ns <= time_ns < start_ns + iteration.duration_ns + slack_ns:
                return iteration
    return None
