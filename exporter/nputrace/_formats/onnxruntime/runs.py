"""Give each event to its run, and nest it there.

Times are cut to whole microseconds, so a child may seem to end after its parent. The order in
which events were recorded, which is the order of their ends, says more than containment does.
"""

from bisect import bisect_right
from collections import defaultdict
from itertools import pairwise
from operator import attrgetter

from nputrace._formats.onnxruntime.events import PREFIX, EventKind, ProfileEvent
from nputrace._input.limits import MAX_SPAN_DEPTH

#: By how much cutting a start and a length can misplace an end.
_SLACK_NS = 1000
#: How many runs may be under way at once, for the search for an event's run.
_CONCURRENT = 256
#: What each kind of event may hold. A node that holds an executor is a Loop, an If or a Scan.
_HOLDS = {EventKind.EXECUTOR: EventKind.NODE, EventKind.NODE: EventKind.EXECUTOR}

_start = attrgetter("start_ns")


class ModelRuns:
    """Assigns a profile's events to its `model_run` events, each of which is one inference."""

    def __init__(self, events: list[ProfileEvent], callers: set[str]) -> None:
        """Assign each event to a run.

        `callers` are the threads that have called `Run`, and other threads may work for any of
        them.
        """
        self.runs = sorted((event for event in events if event.kind is EventKind.RUN), key=_start)
        self.members: dict[ProfileEvent, list[ProfileEvent]] = {run: [] for run in self.runs}
        #: Events that are in no run.
        self.strays: list[ProfileEvent] = []
        #: Whether a worker's node lies in several runs at once.
        self.ambiguous = False
        by_thread: dict[str, list[ProfileEvent]] = defaultdict(list)
        for run in self.runs:
            by_thread[run.thread].append(run)
        for event in events:
            if event.kind is EventKind.RUN:
                continue
            if event.kind is EventKind.KERNEL:
                owners = self._launching(event)
            elif event.thread in callers:
                owners = _enclosing_runs(event, by_thread[event.thread], 1)
            else:
                owners = _enclosing_runs(event, self.runs, _CONCURRENT if len(by_thread) > 1 else 1)
                self.ambiguous |= len(owners) > 1
            (self.members[owners[0]] if owners else self.strays).append(event)

    def _launching(self, kernel: ProfileEvent) -> list[ProfileEvent]:
        """Return the last run that began before a kernel. The kernel may outlast it."""
        after = bisect_right(self.runs, kernel.start_ns, key=_start)
        return self.runs[max(after - 1, 0) : after]

    def has_workers_beside_a_caller(self) -> bool:
        """Whether a run has nodes both on its caller's thread and on another.

        The other may then be a second caller, whose own run has yet to be read.
        """
        threads = (
            (run.thread, {event.thread for event in members if event.kind is EventKind.NODE})
            for run, members in self.members.items()
        )
        return any(caller in all_of and len(all_of) > 1 for caller, all_of in threads)


def _enclosing_runs(event: ProfileEvent, runs: list[ProfileEvent], most: int) -> list[ProfileEvent]:
    """Return the runs that contain an event, latest first.

    Only the last `most` to start are tried.
    """
    after = bisect_right(runs, event.start_ns, key=_start)
    near = reversed(runs[max(after - most, 0) : after])
    return [run for run in near if event.end_ns <= run.end_ns + _SLACK_NS]


def nest(events: list[ProfileEvent], caller: str) -> list[ProfileEvent]:
    """Fill in the children of one run's events, and return the outermost."""
    threads: dict[str, list[ProfileEvent]] = defaultdict(list)
    for event in events:
        if event.kind is not EventKind.KERNEL:
            threads[event.thread].append(event)
    outermost = _nest_thread(threads.pop(caller, []))
    # In parallel mode the caller's executor only waits, and workers run the nodes.
    executor = next((event for event in outermost if event.kind is EventKind.EXECUTOR), None)
    inside = executor.children if executor else outermost
    for thread in threads.values():
        inside += _nest_thread(thread)
    inside += _under_their_nodes(
        [event for event in events if event.kind is EventKind.KERNEL], events
    )
    inside.sort(key=_start)
    return outermost


def _nest_thread(events: list[ProfileEvent]) -> list[ProfileEvent]:
    if any(later.end_ns + _SLACK_NS < earlier.end_ns for earlier, later in pairwise(events)):
        # One revision sorts by start, and so do some tools. Then a parent precedes its equal.
        events.reverse()
        events.sort(
            key=lambda event: (event.end_ns, event.start_ns == event.end_ns, -event.start_ns)
        )
    done: list[tuple[ProfileEvent, int]] = []  # with the depth of each
    for event in events:
        first, held = len(done), _HOLDS.get(event.kind)
        while first and done[first - 1][0].start_ns >= event.start_ns:
            if done[first - 1][0].kind not in (held, EventKind.CALL):
                break
            first -= 1
        depth = max((inner + 1 for _, inner in done[first:]), default=0)
        if 0 < depth < MAX_SPAN_DEPTH:
            event.children = [child for child, _ in done[first:]]
            del done[first:]
        done.append((event, depth))
    return [event for event, _ in done]


def _under_their_nodes(
    kernels: list[ProfileEvent], events: list[ProfileEvent]
) -> list[ProfileEvent]:
    """Give each kernel to the latest run of the node that it names. Return those without one."""
    nodes: dict[object, list[ProfileEvent]] = defaultdict(list)
    for event in sorted(events, key=_start) if kernels else ():
        if event.kind is EventKind.NODE:
            nodes[event.name].append(event)
    orphans: list[ProfileEvent] = []
    for kernel in kernels:
        named = nodes.get(kernel.changing.get(f"{PREFIX}.parent_name"), [])
        after = bisect_right(named, kernel.start_ns, key=_start)
        (named[max(after - 1, 0)].children if named else orphans).append(kernel)
    return orphans
