"""What happened on the NPU, as both the driver's dump and the converter's trace give it.

Nothing in either says which inference an interval belongs to, so that is decided by time.
"""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

from nputrace._model.records import Attributes, Pairs, typed_cache

LIFETIME, FIRMWARE_INFERENCE = "InferenceLifetime", "FirmwareInference"
BUFFER, COMMAND, LABEL = "BufferLifetime", "FirmwareCommand", "FirmwareLabel"
#: Not the driver's: the converter's bar around all of one agent's stripes.
AGENT_BAR = "AgentBar"


@typed_cache
def shared_attributes(pairs: Pairs) -> Attributes:
    """Every inference repeats them, and a large file has a million intervals."""
    return dict(pairs)


@dataclass(slots=True, eq=False)
class Interval:
    category: str
    start_ns: int
    line: int
    end_ns: int | None = None
    #: The converter's name for it, which tells more than the category.
    name: str | None = None
    attributes: Attributes = field(default_factory=lambda: shared_attributes(()))
    #: The same object for intervals that are known to differ only in their times.
    kind: object = None
    #: For `Span.event`.
    event: int | None = None


class Sample(NamedTuple):
    """A counter's value or a label, under its attribute's name."""

    time_ns: int
    name: str
    value: int | str


@dataclass(slots=True)
class Activity:
    #: In the order of the file.
    intervals: list[Interval] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)

    @property
    def held_bytes(self) -> int:
        return 220 * (len(self.intervals) + len(self.samples))


_NEVER_NS = 1 << 63


@dataclass(slots=True)
class Inference:
    """It has a lifetime, the firmware's part, or both."""

    start_ns: int
    line: int
    lifetime: Interval | None = None
    firmware: Interval | None = None
    work: list[Interval] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)

    @property
    def busy_ns(self) -> tuple[int, int]:
        """The stretch in which the NPU can have worked for it."""
        interval = self.firmware or self.lifetime
        return (interval.start_ns, _end_ns(interval)) if interval else (self.start_ns, _NEVER_NS)


def inferences(activity: Activity) -> tuple[list[Inference], list[Interval]]:
    """The inferences in the order of their starts, and the work that is outside them all."""
    found = _paired(activity.intervals)
    by_work = sorted(found, key=lambda inference: inference.busy_ns)
    starts_ns = [inference.busy_ns[0] for inference in by_work]
    strays: list[Interval] = []
    # The stretch of time in which work is sure to belong to the same inference as the last did.
    work, from_ns, to_ns = strays, 0, 0
    for interval in activity.intervals:
        if interval.category in (LIFETIME, FIRMWARE_INFERENCE, BUFFER):
            continue
        if not from_ns <= interval.start_ns < to_ns:
            after = bisect_right(starts_ns, interval.start_ns)
            near = by_work[max(after - 1, 0) : after + 1]
            owners = [run for run in near if run.start_ns <= interval.start_ns <= _last_ns(run)]
            work, from_ns, to_ns = owners[0].work if owners else strays, interval.start_ns, 0
            if owners and after and owners[0] is near[0]:
                to_ns = min([_last_ns(near[0]), *starts_ns[after : after + 1]])
        work.append(interval)
    for sample in activity.samples if by_work else ():
        by_work[max(bisect_right(starts_ns, sample.time_ns) - 1, 0)].samples.append(sample)
    return sorted(found, key=lambda inference: inference.start_ns), strays


def _paired(intervals: list[Interval]) -> list[Inference]:
    """The NPU takes requests in order, so a run belongs to the oldest lifetime that is waiting."""
    found: list[Inference] = []
    waiting: list[Inference] = []
    bounds = [bound for bound in intervals if bound.category in (LIFETIME, FIRMWARE_INFERENCE)]
    for interval in sorted(bounds, key=lambda bound: (bound.start_ns, bound.category != LIFETIME)):
        if interval.category == LIFETIME:
            found.append(Inference(interval.start_ns, interval.line, lifetime=interval))
            waiting.append(found[-1])
            continue
        while waiting and waiting[0].busy_ns[1] < interval.start_ns:
            del waiting[0]
        if not waiting:
            found.append(Inference(interval.start_ns, interval.line))
        (waiting.pop(0) if waiting else found[-1]).firmware = interval
    return found


def _end_ns(interval: Interval) -> int:
    return _NEVER_NS if interval.end_ns is None else interval.end_ns


def _last_ns(inference: Inference) -> int:
    return _end_ns(inference.lifetime) if inference.lifetime else inference.busy_ns[1]
