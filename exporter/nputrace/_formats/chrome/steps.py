"""Divide a trace's slices among its inferences."""

import re
from collections import defaultdict

from nputrace._formats.chrome.events import CORRELATION, STEP_NUMBER, Slice, kinds_of
from nputrace._formats.common.steps import only_launches, step_at

PROFILER_STEP = re.compile(r"ProfilerStep#(\d{1,18})")


def marked_steps(slices: list[Slice], name: str | None) -> list[Slice]:
    """Return the slices of this name, or else the steps that PyTorch or JAX marks."""
    kinds = kinds_of(slices)
    if name:
        marks = {kind for kind in kinds if kind.name == name}
    else:
        marks = {kind for kind in kinds if PROFILER_STEP.fullmatch(kind.name)}
        marks = marks or {kind for kind in kinds if STEP_NUMBER in kind.keys}
    return [event for event in slices if event.kind in marks]


def find_launchers(slices: list[Slice]) -> dict[Slice, Slice]:
    """Map each slice on a device to the host's call that launched it."""
    calls, work = {}, []
    for event in slices:
        if CORRELATION not in event.kind.keys:
            continue
        if event.kind.is_on_a_device:
            work.append(event)
        else:
            calls[event.get(CORRELATION)] = event
    return {event: call for event in work if (call := calls.get(event.get(CORRELATION)))}


def launched_before_recording(slices: list[Slice], launched_by: dict[Slice, Slice]) -> set[Slice]:
    """Return the device's slices that were launched before the profiler began to record.

    Correlation ids rise, so these have an id below that of the first recorded launch.
    """
    orphans = [e for e in slices if e.kind.is_on_a_device and e not in launched_by]
    numbers = (call.get(CORRELATION) for call in launched_by.values()) if orphans else ()
    first = min((number for number in numbers if isinstance(number, int)), default=0)
    return {e for e in orphans if isinstance(n := e.get(CORRELATION), int) and 0 < n < first}


def divide(
    slices: list[Slice], steps: list[Slice], launched_by: dict[Slice, Slice]
) -> tuple[dict[Slice, list[Slice]], list[Slice]]:
    """Return each step's slices, and those outside every step. A kernel goes with its launch."""
    members: dict[Slice, list[Slice]] = {step: [] for step in steps}
    near: dict[object, list[Slice]] = defaultdict(list)
    for step in steps:
        near[step.track].append(step)
        near[step.track[0]].append(step)
    outside: list[Slice] = []
    backlog = launched_before_recording(slices, launched_by)
    for event in slices:
        if event in backlog:
            outside.append(event)
        elif event not in members:
            origin = launched_by.get(event, event)
            candidates = near.get(origin.kind.track) or near.get(origin.kind.track[0]) or steps
            home = step_at(candidates, origin.start_ns)
            (members[home] if home and not _holds(origin, home) else outside).append(event)
    return members, outside


def only_launch(members: dict[Slice, list[Slice]]) -> bool:
    """Whether most of the steps that give a device work end long before that work does."""
    verdicts = []
    for step, slices in members.items():
        if ends_ns := [event.end_ns for event in slices if event.kind.is_on_a_device]:
            verdicts.append(only_launches(step, max(ends_ns)))
    return 2 * sum(verdicts) > len(verdicts)


def _holds(event: Slice, step: Slice) -> bool:
    begins_with_it = event.start_ns == step.start_ns and event.track == step.track
    return begins_with_it and event.end_ns > step.end_ns
