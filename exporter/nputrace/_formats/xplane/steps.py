"""Find a profile's steps, and divide its events among them."""

from collections import defaultdict
from collections.abc import Collection

from nputrace._formats.common.steps import by_start, only_launches, outer_first, step_at
from nputrace._formats.xplane.events import PREFIX, TrackEvent, XplaneTrack
from nputrace._model.records import Tier, Value

STEP_NUMBER = f"{PREFIX}.step_num"
_CORRELATION, _RUN = f"{PREFIX}.correlation_id", f"{PREFIX}.run_id"
_CPU_LAUNCHES = ("Executable::ExecuteHelper", "Executable::ExecuteHelperOnSingleDevice")


def marked_steps(events: list[TrackEvent], name: str | None) -> list[TrackEvent]:
    """Return the host's events with this name. Without a name, return those with a step number."""
    on_host = (event for event in events if not event.track.device)
    if name:
        return [event for event in on_host if name in (event.name, event.span.op.name)]
    return [event for event in on_host if event.get(STEP_NUMBER) is not None]


def find_launches(events: list[TrackEvent]) -> dict[TrackEvent, TrackEvent]:
    """Map a device's work to the host's call that launched it.

    A GPU's kernel shares a correlation id with its call, and a TPU's module a run id.
    """
    on_devices = [event for event in events if event.track.device]
    if not on_devices:
        return _launches_on_a_cpu(events)
    calls: dict[tuple[str, Value | None], TrackEvent] = {}
    for event in sorted(events, key=by_start):
        for link in (_CORRELATION, _RUN):
            if not event.track.device and (value := event.get(link)) is not None:
                calls.setdefault((link, value), event)
    launches = {}
    for event in on_devices:
        link = _RUN if event.span.op.tier is Tier.SUBGRAPH else _CORRELATION
        if call := calls.get((link, event.get(link))):
            launches[event] = call
    return launches


def _launches_on_a_cpu(events: list[TrackEvent]) -> dict[TrackEvent, TrackEvent]:
    """Map the events of each program run on the CPU to the call that launched it.

    Runs are numbered in the order of their calls. If the two do not pair up, nothing is mapped.
    """
    calls = sorted((event for event in events if event.name.endswith(_CPU_LAUNCHES)), key=by_start)
    numbered = [(run, event) for event in events if isinstance(run := event.get(_RUN), int)]
    runs = sorted({run for run, _ in numbered})
    if len(calls) != len(runs):
        return {}
    call_of = dict(zip(runs, calls, strict=True))
    launches = {event: call_of[run] for run, event in numbered if event is not call_of[run]}
    is_causal = all(call.start_ns <= event.start_ns for event, call in launches.items())
    return launches if is_causal else {}


def divide(
    events: list[TrackEvent], steps: list[TrackEvent], launched_by: dict[TrackEvent, TrackEvent]
) -> tuple[dict[TrackEvent, list[TrackEvent]], list[TrackEvent]]:
    """Return each step's events, and those outside every step.

    An event goes with the step in which it was launched, or in which its program began to run.
    """
    members: dict[TrackEvent, list[TrackEvent]] = {step: [] for step in steps}
    by_thread: dict[XplaneTrack, list[TrackEvent]] = defaultdict(list)
    for step in steps:
        by_thread[step.track].append(step)
    outside: list[TrackEvent] = []
    first_of_run: dict[Value | None, TrackEvent] = {}
    modules: dict[str | None, TrackEvent] = {}
    for event in outer_first(events):
        if event in members:
            continue
        origin, device = event, event.track.device
        if event.span.op.tier is Tier.SUBGRAPH:
            modules[device] = event
        elif device in modules and event.start_ns < modules[device].end_ns:
            origin = modules[device]
        elif not device and (run := event.get(_RUN)) is not None:
            origin = first_of_run.setdefault(run, event)
        origin = launched_by.get(origin, origin)
        home = step_at(by_thread.get(origin.track, steps), origin.start_ns)
        (members[home] if home else outside).append(event)
    return members, outside


def steps_that_only_launch(
    members: dict[TrackEvent, list[TrackEvent]], outside: list[TrackEvent]
) -> Collection[TrackEvent]:
    """Return the steps that end long before their ops do, or all steps if most are like that."""
    first_ns = min(map(by_start, members))
    has_stray_ops = any(is_op(event) and event.start_ns > first_ns for event in outside)
    late = set()
    for step, events in members.items():
        if ends_ns := [event.end_ns for event in events if is_op(event)]:
            if only_launches(step, max(ends_ns)):
                late.add(step)
        elif has_stray_ops:
            late.add(step)
    return members if 2 * len(late) > len(members) else late


def is_op(event: TrackEvent) -> bool:
    return event.span.op.tier is Tier.OP
