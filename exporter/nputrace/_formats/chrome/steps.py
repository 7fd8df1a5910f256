"""Divide a trace's slices among its inferences."""

import re
from collections import defaultdict

from nputrace._formats.chrome.events import Slice
from nputrace._formats.common.steps import only_launches, step_at

PROFILER_STEP = re.compile(r"ProfilerStep#(\d{1,18})")


def marked_steps(slices: list[Slice], name: str | None) -> list[Slice]:
    """Return the slices of this name, or else the steps that PyTorch or JAX marks."""
    if name:
        return [event for event in slices if event.name == name]
    marked = [event for event in slices if PROFILER_STEP.fullmatch(event.name)]
    return marked or [event for event in slices if event.get("step_num") is not None]


def find_launchers(slices: list[Slice]) -> dict[Slice, Slice]:
    """Map each slice on a device to the host's call that launched it."""
    calls = {event.get("correlation"): event for event in slices if not event.is_on_a_device}
    calls.pop(None, None)
    on_devices = (event for event in slices if event.is_on_a_device)
    return {event: call for event in on_devices if (call := calls.get(event.get("correlation")))}


def launched_before_recording(slices: list[Slice], launched_by: dict[Slice, Slice]) -> set[Slice]:
    """Return the device's backlog from earlier steps. Launches are numbered in rising order."""
    numbers = (call.get("correlation") for call in launched_by.values())
    first = min((number for number in numbers if isinstance(number, int)), default=0)
    on_devices = (event for event in slices if event.is_on_a_device)
    return {e for e in on_devices if isinstance(n := e.get("correlation"), int) and 0 < n < first}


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
            candidates = near.get(origin.track) or near.get(origin.track[0]) or steps
            home = step_at(candidates, origin.start_ns)
            (members[home] if home and not _holds(origin, home) else outside).append(event)
    return members, outside


def only_launch(members: dict[Slice, list[Slice]]) -> bool:
    """Whether most of the steps that give a device work end long before that work does."""
    verdicts = []
    for step, slices in members.items():
        if ends_ns := [event.end_ns for event in slices if event.is_on_a_device]:
            verdicts.append(only_launches(step, max(ends_ns)))
    return 2 * sum(verdicts) > len(verdicts)


def _holds(event: Slice, step: Slice) -> bool:
    begins_with_it = event.track == step.track and event.start_ns == step.start_ns
    return begins_with_it and event.end_ns > step.end_ns
