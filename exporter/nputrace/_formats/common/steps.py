"""Find the steps that an application marked in a timeline, and the step in which an event began."""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Protocol, TypeVar

from nputrace._model.diagnostics import Code, Diagnostics

#: A step only launches its work if that ends later than the step by this much of its duration.
_LATE = 0.25


class Interval(Protocol):
    start_ns: int
    end_ns: int

    @property
    def track(self) -> Hashable: ...


_Event = TypeVar("_Event", bound=Interval)
by_start = attrgetter("start_ns")


def outer_first(events: Iterable[_Event]) -> list[_Event]:
    """Sort events by their starts, with each before those that it contains."""
    return sorted(events, key=lambda event: (event.start_ns, -event.end_ns))


def find_steps(
    marked: Callable[[str | None], list[_Event]], split_on: str | None, diagnostics: Diagnostics
) -> list[_Event]:
    """Return the outermost events that --split-on names, or else that the profiler marks.

    `marked` returns the events with a given name, or for None the profiler's own steps.
    """
    events = marked(split_on)
    if split_on and not events:
        cause = f"no event has the name {split_on!r}, so the trace was not divided by it"
        diagnostics.warn(Code.MISSING_DETAIL, cause, "check --split-on")
        events = marked(None)
    steps, ends_ns = [], dict[Hashable, int]()
    for event in outer_first(events):
        if event.start_ns >= ends_ns.get(event.track, event.start_ns):
            steps.append(event)
            ends_ns[event.track] = event.end_ns
    return steps


def step_at(steps: Sequence[_Event], time_ns: int) -> _Event | None:
    """Return the step that began last before a time, unless it had ended by then."""
    after = bisect_right(steps, time_ns, key=by_start)
    return steps[after - 1] if after and time_ns < steps[after - 1].end_ns else None


def only_launches(step: Interval, work_end_ns: int) -> bool:
    """Decide whether a step ended long before its work did."""
    return work_end_ns - step.end_ns > _LATE * (step.end_ns - step.start_ns)
