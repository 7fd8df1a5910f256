"""Define the events that both Arm NN parsers produce, and correct for a 32-bit clock's overflow."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from nputrace._formats.common.replay import Events
from nputrace._model.records import Attributes
from nputrace._model.trees import Tree

#: On 32-bit systems the clock is a signed 32-bit count of nanoseconds.
WRAP_NS = 1 << 32
_ROUNDING_NS = 1_000


@dataclass(slots=True)
class TimedEvent:
    name: str
    duration_ns: int | None
    start_ns: int | None = None
    #: The duration in the file, if that was wrong and has been corrected.
    printed_ns: int | None = None
    backend: str | None = None
    details: Attributes | None = None
    #: Their names are like `NeonKernelTimer/0: NEIm2ColKernel`.
    kernels: list["TimedEvent"] = field(default_factory=list)
    children: list["TimedEvent"] = field(default_factory=list)

    def walk(self) -> Iterator["TimedEvent"]:
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(slots=True)
class TopEvent:
    """A top-level event: an inference, or a stage of setting one up."""

    event: TimedEvent
    is_inference: bool
    #: It identifies the run, and is the same in every dump that repeats the run.
    key: str
    line: int
    wrapped: bool = False
    synthetic: bool = False
    unfinished: bool = False
    #: The spans of the event's children, if they were replayed and so never built as events.
    replayed: Tree | None = None
    #: Its key and numbers for `replay.learn`, if later runs could be replayed from it.
    lesson: tuple[str, Events] | None = None


def wraps(earlier_ns: int | None, later_ns: int) -> bool:
    """Return whether a 32-bit clock wrapped around between two consecutive readings.

    A step back is not proof enough, so the later reading must also be negative.
    """
    if earlier_ns is None or max(abs(earlier_ns), abs(later_ns)) > WRAP_NS // 2:
        return False
    return later_ns < min(earlier_ns - _ROUNDING_NS, 0)


def unwrap(root: TimedEvent) -> bool:
    """Correct the times in an event's tree for overflows of a 32-bit clock, in place.

    Starts and stops are visited in the order in which they happened, so a jump backwards shows an
    overflow. Return whether there was one.
    """
    turns, previous_ns = 0, None

    def advance(printed_ns: int) -> int:
        nonlocal turns, previous_ns
        turns += wraps(previous_ns, printed_ns)
        previous_ns = printed_ns
        return printed_ns + turns * WRAP_NS

    def visit(event: TimedEvent) -> None:
        nonlocal turns
        printed_start_ns = event.start_ns
        if printed_start_ns is not None:
            event.start_ns = advance(printed_start_ns)
        for child in event.children:
            visit(child)
        if (duration_ns := event.duration_ns) is None:
            return
        if printed_start_ns is not None and event.start_ns is not None:
            duration_ns = advance(printed_start_ns + duration_ns) - event.start_ns
        if -WRAP_NS < duration_ns < 0:
            turns, duration_ns = turns + 1, duration_ns + WRAP_NS
        correct(event, duration_ns)

    visit(root)
    return turns > 0


def correct(event: TimedEvent, duration_ns: int) -> None:
    """Set an event's duration to a corrected value, and save the original in `printed_ns`."""
    if duration_ns != event.duration_ns:
        if event.printed_ns is None:
            event.printed_ns = event.duration_ns
        event.duration_ns = duration_ns
