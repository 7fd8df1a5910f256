"""Assign the calls that ran on the host's CPU to inferences.

A call that encloses an inference's ops in time becomes a parent span of those ops, called a level.
Other calls far outnumber the ops, and are kept only with `--host-calls`.
"""

from bisect import bisect_left, bisect_right
from math import inf

from nputrace._formats.ascend.capture import (
    ROUNDING_NS,
    AscendCapture,
    Execution,
    HostCall,
    extent_of,
    sort_outermost_first,
)
from nputrace._formats.ascend.inferences import InferenceTasks
from nputrace._formats.common.names import call_name
from nputrace._model.diagnostics import Code, Diagnostics

#: The calls that return only when the model has run.
_EXECUTE = frozenset({"aclmdlExecute", "aclmdlExecuteV2"})


def executions(capture: AscendCapture) -> list[Execution]:
    """Return the host's executions of a model in time order, with duplicates merged.

    One execution may be listed in three places: the top-down table, the graph engine's table, and
    the calls to Huawei's ACL API.
    """
    calls = [Execution(call=c) for c in capture.calls if call_name(c.name) in _EXECUTE]
    merged: list[Execution] = []
    by_start: dict[int, Execution] = {}  # in microseconds, which absorbs the tables' rounding
    for execution in (*capture.executions, *calls):
        keys = [call.start_ns // ROUNDING_NS for call in execution.calls]
        same = next((by_start[k + n] for k in keys for n in (0, -1, 1) if k + n in by_start), None)
        if same and not (same.call and execution.call and _apart(same.call, execution.call)):
            same.model, same.call = same.model or execution.model, execution.call or same.call
            same.stages = same.stages or execution.stages
            same.attributes |= execution.attributes
        else:
            merged.append(execution)
            by_start.update(dict.fromkeys(keys, execution))
    return _with_enclosed_stages(sorted(merged, key=lambda execution: execution.extent_ns[0]))


def _apart(one: HostCall, other: HostCall) -> bool:
    """Return whether two calls that start in the same microsecond are different calls."""
    return bool(one.thread and other.thread) or abs(one.end_ns - other.end_ns) > ROUNDING_NS


def _with_enclosed_stages(ordered: list[Execution]) -> list[Execution]:
    """Merge an execution that has only stages into the previous one, if that call encloses it.

    The graph engine's table lists an execution's stages, and the ACL table lists its API call. No
    id links the two, so they are matched by time.
    """
    result: list[Execution] = []
    for run in ordered:
        last = result[-1] if result else None
        if last and not (last.stages or run.call) and run.extent_ns[1] <= last.extent_ns[1]:
            last.stages, last.model, last.attributes = (run.stages, run.model, run.attributes)
        else:
            result.append(run)
    return result


def pair(
    inferences: list[InferenceTasks], waiting: list[Execution], diagnostics: Diagnostics
) -> None:
    """Match each inference with the host's execution of the model, and set its `execution`.

    The match is the execution that encloses the inference's ops in time, or failing that the one
    with the same `Infer ID`. Only inferences that the profiler marked, other than steps, are
    matched. A warning counts the executions for which the capture has no ops.
    """
    starts_ns, free = [execution.extent_ns[0] for execution in waiting], set(waiting)
    first_free = 0
    for inference in inferences:
        if not (work := inference.work_ns) or inference.step or not inference.marked:
            continue
        middle_ns = sum(work) // 2
        while first_free < len(waiting) and waiting[first_free].extent_ns[1] < work[0]:
            first_free += 1
        around = [
            execution
            for execution in waiting[first_free : bisect_right(starts_ns, middle_ns)]
            if execution in free
            and execution.extent_ns[1] >= max(middle_ns, execution.extent_ns[0] + work[1] - work[0])
        ]
        inference.execution = min(around, key=lambda run: run.extent_ns[1], default=None)
        free.discard(inference.execution)
    by_id = {run.infer_id: run for run in waiting if run in free and run.infer_id}
    for inference in inferences:
        if not inference.execution and (execution := by_id.pop(inference.id or "", None)):
            inference.execution = execution
            free.remove(execution)
    left = [execution for execution in waiting if execution in free]
    if lost := _as_levels(inferences, left):
        cause = f"the host ran a model {lost:,} more times than this export has ops for"
        diagnostics.warn(Code.MISSING_DETAIL, cause, "export the other iterations to see them")


def _as_levels(inferences: list[InferenceTasks], left: list[Execution]) -> int:
    """Add each unmatched execution's calls to the levels of the one inference that it overlaps.

    This covers a profiler step that runs a model several times. Return the number of executions
    that overlap no inference.
    """
    hosts = [(work, inference) for inference in inferences if (work := inference.work_ns)]
    lost = 0
    for execution in left:
        start_ns, end_ns = execution.extent_ns
        after = bisect_right(hosts, end_ns, key=lambda host: host[0][0])
        overlapped = [run for work, run in hosts[max(after - 2, 0) : after] if work[1] >= start_ns]
        if len(overlapped) == 1 and not (overlapped[0].execution or overlapped[0].iteration):
            overlapped[0].levels += execution.calls
        lost += not overlapped and bool(hosts) and hosts[0][1].marked
    return lost


def assign_calls(
    inferences: list[InferenceTasks], calls: list[HostCall], everything: bool
) -> list[HostCall]:
    """Add to each inference's `levels` the host calls that enclose all of its ops in time.

    If `everything` is true, also add to its `calls` those that launched its ops or ran during it,
    and return the calls that belong to no inference. Otherwise return an empty list.
    """
    timed = [(work, inference) for inference in inferences if (work := inference.work_ns)]
    taken = {call for run in inferences for call in (*run.levels, *run.own_calls)}
    sort_outermost_first(calls)
    starts_ns = [call.start_ns for call in calls]
    for number, (work, inference) in enumerate(timed):
        after_ns = timed[number - 1][0][1] if number else -inf
        before_ns = timed[number + 1][0][0] if number + 1 < len(timed) else inf
        low_ns, high_ns = _window_ns(inference) or (after_ns, before_ns)
        for call in calls[bisect_left(starts_ns, low_ns) : bisect_right(starts_ns, work[0])]:
            # Each must lie in the one before, so that they form a chain.
            if work[1] <= call.end_ns <= high_ns and call not in taken:
                inference.levels.append(call)
                taken.add(call)
                high_ns = call.end_ns
    if not everything:
        return []
    for _, inference in timed:
        inference.calls = [call for call in inference.launchers if call not in taken]
        taken.update(inference.calls)
    for work, inference in timed:
        first_ns = min([work[0], *(call.start_ns for call in inference.calls)])
        own = inference.own_calls
        low_ns, high_ns = extent_of(own) if own else (first_ns, work[1])
        inside = calls[bisect_left(starts_ns, low_ns) : bisect_right(starts_ns, high_ns)]
        inside = [call for call in inside if call not in taken and call.end_ns <= high_ns]
        inference.calls += inside
        taken.update(inside)
    return [call for call in calls if call not in taken]


def earliest_ns(inference: InferenceTasks) -> int:
    calls = (*inference.own_calls, *inference.levels, *inference.calls)
    window = _window_ns(inference) or (inference.start_ns(), 0)
    return min(inference.start_ns(), window[0], *(call.start_ns for call in calls))


def _window_ns(inference: InferenceTasks) -> tuple[int, int] | None:
    """Return the start and end of an inference's step or execution on the host.

    Without those, use its iteration on the device. Return None if it has no timed iteration either.
    """
    if own := inference.own_calls:
        return extent_of(own)
    if (iteration := inference.iteration) and iteration.start_ns is not None:
        return iteration.start_ns, iteration.start_ns + iteration.duration_ns
    return None
