"""Build a capture's records: its inferences, the other host calls, and its totals."""

from collections.abc import Iterator
from itertools import filterfalse
from math import inf

from nputrace._config import Settings
from nputrace._formats.ascend import host
from nputrace._formats.ascend.capture import PREFIX, AscendCapture, HostCall
from nputrace._formats.ascend.inferences import InferenceTasks, divide
from nputrace._formats.ascend.runs import RunStore, TaskRuns, joined
from nputrace._formats.ascend.spans import RunSpans, call_totals
from nputrace._input.limits import check_spans
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import digest_of_numbers
from nputrace._model.records import (
    UNIX_CLOCK,
    Basis,
    RawSpan,
    Record,
    Schedule,
    Tier,
    Timing,
    Value,
    shared_op,
)

#: A call that began before profiling did has a start from boot time, and an absurd duration.
_EARLIEST_CALL_NS = -60 * 10**9
#: An inference of more than twice as many ops is given in parts of about this many.
_PART_OPS = 10_000


def records(
    capture: AscendCapture, settings: Settings, diagnostics: Diagnostics
) -> Iterator[Record]:
    if not capture.found:
        return
    inferences = _inferences(capture, settings, diagnostics)
    calls = _plausible_calls(capture, settings, diagnostics)
    models = {task.model for task in (*capture.ops.tasks, *capture.op_totals.tasks)}
    for record in _CaptureRecords(capture, settings).records(inferences, calls):
        record.root.annotate(capture.attributes)
        record.resolution_ns = capture.resolution_ns
        record.model = record.model or (next(iter(models)) if len(models) == 1 else None)
        yield record
    if not (capture.ops or capture.op_totals):
        cause = f"the capture has no ops{'' if inferences else ' and no inference'}"
        remedy = "was the run aborted? If this is one table of several, convert their directory"
        diagnostics.warn(Code.MISSING_DETAIL if inferences else Code.NO_INFERENCE, cause, remedy)


def _inferences(
    capture: AscendCapture, settings: Settings, diagnostics: Diagnostics
) -> list[InferenceTasks]:
    inferences, executions = divide(capture, settings, diagnostics), host.executions(capture)
    if inferences:
        host.pair(inferences, executions, diagnostics)
        return inferences
    if executions:
        return [InferenceTasks(run.infer_id, execution=run) for run in executions]
    steps = dict.fromkeys([*capture.steps, *capture.step_figures])
    return [
        InferenceTasks(step, step=capture.steps.get(step), synthetic=not step) for step in steps
    ]


def _plausible_calls(
    capture: AscendCapture, settings: Settings, diagnostics: Diagnostics
) -> list[HostCall]:
    earliest_ns = capture.began_ns + _EARLIEST_CALL_NS if capture.began_ns else 0
    for call in capture.calls:
        if settings.host_calls and call.start_ns < earliest_ns:
            cause = f"{call.name!r} starts long before the profiler did, and was left out"
            diagnostics.warn(Code.DAMAGED, cause, "the profiler missed its start")
    return [call for call in capture.calls if call.start_ns >= earliest_ns]


class _CaptureRecords:
    def __init__(self, capture: AscendCapture, settings: Settings) -> None:
        self._capture, self._settings = capture, settings
        self._spans = RunSpans(capture.ops.tasks)

    def records(self, inferences: list[InferenceTasks], calls: list[HostCall]) -> Iterator[Record]:
        other_calls = host.assign_calls(inferences, calls, self._settings.host_calls)
        # The earliest record goes first, since a Chrome trace counts its time from there.
        inferences.sort(key=host.earliest_ns)
        first_ns = min(map(host.earliest_ns, filterfalse(self._is_setup, inferences)), default=inf)
        if (
            inferences
            and other_calls
            and other_calls[0].start_ns <= host.earliest_ns(inferences[0])
        ):
            yield self._other_calls(other_calls, first_ns)
            other_calls = []
        for position, inference in enumerate(inferences):
            for record in self._parts(inference, position):
                if self._is_setup(inference) and max(inference.work_ns or [0]) > first_ns:
                    record.root.annotate({attr.BETWEEN_INFERENCES: True})
                yield record
        if other_calls:
            yield self._other_calls(other_calls, first_ns)
        yield from _averages(self._capture, listed=bool(inferences))

    def _is_setup(self, inference: InferenceTasks) -> bool:
        """Return whether this group of ops is set-up work, and not an inference.

        It is if its ops lie outside all steps, and the capture is known to list every step.
        """
        return inference.synthetic and self._capture.lists_every_iteration

    def _other_calls(self, calls: list[HostCall], first_inference_ns: float) -> Record:
        check_spans(len(calls), "leave out --host-calls")
        children = self._spans.host_calls(calls, Schedule.SEQUENTIAL)
        root = RawSpan(shared_op("other host calls", Tier.SETUP), None, children=children)
        if any(call.end_ns > first_inference_ns for call in calls):
            root.annotate({attr.BETWEEN_INFERENCES: True})
        return Record(root, f"host.{calls[0].start_ns}", UNIX_CLOCK)

    def _parts(self, inference: InferenceTasks, position: int) -> Iterator[Record]:
        """Yield the record of an inference. A very large one is split into several records."""
        capture, with_calls = self._capture, self._settings.host_calls
        count = sum(len(rows) for _, rows in inference.pieces)
        # A link to a launch cannot leave its record, and an op without a start is placed after
        # all earlier ops. So neither can be divided.
        may_divide = inference.work_ns and not (with_calls or self._is_setup(inference))
        divided = may_divide and count > 2 * _PART_OPS
        if not divided:
            check_spans(count + len(inference.calls), "divide it with --split-on")
        shares = _part_runs(inference, capture.ops, _PART_OPS if divided else count)
        first = next(shares, TaskRuns([], None, [], {}))
        self._spans.begin_record(capture.launches if with_calls else None)
        root = self._root(inference, first)
        if divided and inference.work_ns and root.duration_ns is None:
            extents = [inference.work_ns, *((c.start_ns, c.end_ns) for c in _levels(inference))]
            root.op = shared_op("inference", Tier.INFERENCE, Timing.DERIVED)
            root.start_ns = min(extents)[0]
            root.duration_ns = max(end_ns for _, end_ns in extents) - root.start_ns
        if self._is_setup(inference):
            root.op, root.attributes = shared_op("outside steps", Tier.SETUP), None
        models = {task.model for task in inference.places.values()}
        models = models or {inference.execution.model if inference.execution else None}
        key, model = _key(inference, position, first), models.pop() if len(models) == 1 else None
        yield Record(root, key, UNIX_CLOCK, model=model)
        for part, runs in enumerate(shares, 1):
            op = shared_op("inference", Tier.INFERENCE, lane="parts of a large inference")
            about = _attributes(inference, self._settings)
            root = RawSpan(op, None, None, self._spans.device_work(runs), about)
            yield Record(root, f"{key}.part{part}", UNIX_CLOCK, part=part, model=model)

    def _root(self, inference: InferenceTasks, runs: TaskRuns) -> RawSpan:
        execution, iteration, levels = inference.execution, inference.iteration, _levels(inference)
        timed = inference.work_ns is not None or not runs
        figures = {} if iteration else self._capture.step_figures.get(inference.id or "", {})
        about = {**figures, **_attributes(inference, self._settings)}
        stage_us = about.get(f"{PREFIX}.stage_us")
        root = RawSpan(shared_op("inference", Tier.INFERENCE), None, attributes=about)
        if execution and (call := execution.call) and _waits(call, inference):
            root.start_ns, root.duration_ns = call.start_ns, call.duration_ns
            about.update({f"{PREFIX}.call": call.name, **(call.attributes or {})})
            levels.remove(call)
            if iteration and iteration.start_ns is not None:
                levels.append(HostCall("Iteration", iteration.start_ns, iteration.duration_ns))
        elif iteration:
            root.start_ns, root.duration_ns = iteration.start_ns, iteration.duration_ns
        elif not (runs or levels) and isinstance(stage_us, float):
            root.duration_ns = round(stage_us * 1000)
        elif not timed:  # without starts, the gaps between its ops are unknown
            root.op = shared_op("inference", Tier.INFERENCE, Timing.ESTIMATED)
        elif inference.step:  # it lasts from the step's start until the host and the ops are done
            about[attr.BASIS] = Basis.END_TO_END.value
        aside = self._spans.host_calls(inference.calls, Schedule.ASIDE)
        root.children = [*self._spans.levels(levels if timed else [], runs), *aside]
        return root


def _part_runs(inference: InferenceTasks, store: RunStore, size: int) -> Iterator[TaskRuns]:
    pieces: list[TaskRuns] = []
    held = 0
    for number, (block, rows) in enumerate(inference.pieces, 1):
        pieces.append(store.block(block).take(rows))
        held += len(rows)
        if held >= size or number == len(inference.pieces):
            yield joined(pieces)
            pieces, held = [], 0


def _levels(inference: InferenceTasks) -> list[HostCall]:
    return inference.own_calls + inference.levels


def _waits(call: HostCall, inference: InferenceTasks) -> bool:
    """Return whether a call waited for the inference's ops, so that its duration is the latency.

    An asynchronous call returns long before the ops are done.
    """
    work = inference.work_ns
    return not work or (call.end_ns >= sum(work) // 2 and call.duration_ns >= work[1] - work[0])


def _attributes(inference: InferenceTasks, settings: Settings) -> dict[str, Value]:
    about: dict[str, Value] = {}
    for source in (inference.execution, inference.iteration):
        about |= source.attributes if source else {}
    if inference.id:
        about[attr.INFERENCE_ID] = inference.id
    if inference.synthetic:
        about[attr.INFERENCE_SYNTHETIC] = True
    elif not inference.marked and settings.split_on:
        about[f"{PREFIX}.split_on"] = settings.split_on
    devices = {part.device for part in (*inference.places.values(), inference.iteration) if part}
    devices.discard(None)
    if len(devices) == 1:
        about[attr.DEVICE] = str(devices.pop())
    return about


def _key(inference: InferenceTasks, position: int, runs: TaskRuns) -> str:
    """Return the key that identifies an inference's record: the time at which its ops start.

    That time does not change when more of the capture arrives. An inference without start times is
    identified by its position and a digest of its durations.
    """
    if start_ns := inference.start_ns():
        return str(start_ns)
    return f"{position}.{digest_of_numbers(runs.durations_ns)}"


def _averages(capture: AscendCapture, listed: bool) -> Iterator[Record]:
    """Yield records of averaged spans from the tables of total times, for ops and for host calls.

    The ops' totals are used only if they count more runs than the capture lists one by one. The
    calls' totals are used only if the capture lists none of those calls.
    """
    totals = joined(list(capture.op_totals))
    calls = totals.counters.get(attr.CALLS) or [1] * len(totals)
    if sum(count if isinstance(count, int) else 1 for count in calls) > len(capture.ops):
        name, tier = ("ops", Tier.SUMMARY) if listed else ("inference", Tier.INFERENCE)
        children = RunSpans(capture.op_totals.tasks, Timing.AVERAGED).device_work(totals)
        root = RawSpan(shared_op(name, tier, Timing.AVERAGED), None, children=children)
        root.attributes = None if capture.totals_are_means else {attr.TOTAL: True}
        yield Record(root, f"ops.{digest_of_numbers(totals.durations_ns)}")
    listed_calls = {name.rpartition("@")[2] for name in {call.name for call in capture.calls}}
    if (rows := capture.call_totals) and listed_calls.isdisjoint(row.name for row in rows):
        op = shared_op("host calls", Tier.SUMMARY, Timing.AVERAGED)
        root = RawSpan(op, None, children=call_totals(rows), attributes={attr.TOTAL: True})
        yield Record(root, f"calls.{digest_of_numbers(row.duration_ns for row in rows)}")
