"""Store the timed intervals of an Ethos-N profile, and group them into inferences.

The files do not say which inference an interval belongs to, so it is assigned by its start time.
"""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress, count
from typing import NamedTuple

from nputrace._model.records import Attributes, Pairs, typed_cache

LIFETIME, FIRMWARE_INFERENCE = "InferenceLifetime", "FirmwareInference"
_BOUNDS = LIFETIME, FIRMWARE_INFERENCE
BUFFER, COMMAND, LABEL = "BufferLifetime", "FirmwareCommand", "FirmwareLabel"
#: Our own category for the bar that the converter draws around all of one agent's stripes.
AGENT_BAR = "AgentBar"


#: The end that is stored for an interval that never ends.
NO_END = -(2**63)


@dataclass(slots=True, eq=False)
class IntervalKind:
    """An interval's category, name and attributes. Intervals that agree in these share one kind."""

    category: str
    #: The converter's name for it, which tells more than the category.
    name: str | None
    attributes: Attributes


def kind_of(category: str, name: str | None, pairs: Pairs) -> IntervalKind:
    attributes, kinds = _kinds_with(pairs)
    if (category, name) not in kinds:
        kinds[category, name] = IntervalKind(category, name, attributes)
    return kinds[category, name]


@typed_cache
def _kinds_with(pairs: Pairs) -> tuple[Attributes, dict[tuple[str, str | None], IntervalKind]]:
    """Return a cached dict of these attributes, and the cached interval kinds that use that dict.

    One piece of work has the same attributes on each hardware engine, so its kinds share the
    memory.
    """
    return dict(pairs), {}


class BusyInterval(NamedTuple):
    kind: IntervalKind
    start_ns: int
    end_ns: int | None
    line: int
    #: Its position among its inference's intervals, which becomes `RawSpan.event`.
    event: int | None = None

    @property
    def duration_ns(self) -> int | None:
        return None if self.end_ns is None else self.end_ns - self.start_ns


class CounterSample(NamedTuple):
    """A counter's value or a firmware label at one moment, with its attribute's name."""

    time_ns: int
    name: str
    value: int | str


class Activity:
    """All the timed intervals and counter samples of one file.

    There may be a million intervals, so they are stored as parallel arrays with a row for each.
    """

    def __init__(self) -> None:
        self.kinds: list[IntervalKind] = []
        self.starts_ns, self.ends_ns, self.lines = array("q"), array("q"), array("q")
        self.samples: list[CounterSample] = []
        self._single = 0  # how many were added one by one, and so may not share their kind

    @property
    def held_bytes(self) -> int:
        return 48 * len(self.kinds) + 220 * (self._single + len(self.samples))

    def begin(self, kind: IntervalKind, start_ns: int, line: int) -> int:
        """Add an interval without an end, and return its row."""
        self._single += 1
        self.kinds.append(kind)
        self.starts_ns.append(start_ns)
        self.ends_ns.append(NO_END)
        self.lines.append(line)
        return len(self.kinds) - 1

    def begin_all(
        self, kinds: Iterable[IntervalKind], starts_ns: Iterable[int], lines: Iterable[int]
    ) -> None:
        self.kinds += kinds
        self.starts_ns.fromlist(list(starts_ns))
        self.ends_ns += array("q", [NO_END]) * (len(self.kinds) - len(self.ends_ns))
        self.lines.fromlist(list(lines))

    def end(self, row: int, end_ns: int) -> None:
        self.ends_ns[row] = max(end_ns, NO_END + 1)

    def interval(self, row: int, event: int | None = None) -> BusyInterval:
        end_ns = None if self.ends_ns[row] == NO_END else self.ends_ns[row]
        return BusyInterval(self.kinds[row], self.starts_ns[row], end_ns, self.lines[row], event)


_NEVER_NS = 1 << 63


@dataclass(slots=True)
class InferenceActivity:
    """The intervals and counter samples of one inference.

    Its bounds are the lifetime of the host's request, the firmware's run of it, or both.
    """

    start_ns: int
    line: int
    lifetime: BusyInterval | None = None
    firmware: BusyInterval | None = None
    #: Its other intervals, as rows of the `Activity`.
    work: "array[int]" = field(default_factory=lambda: array("q"))
    samples: list[CounterSample] = field(default_factory=list)

    @property
    def busy_ns(self) -> tuple[int, int]:
        """The earliest and the latest time at which the NPU can have run this inference."""
        interval = self.firmware or self.lifetime
        return (interval.start_ns, _end_ns(interval)) if interval else (self.start_ns, _NEVER_NS)


def inferences(activity: Activity) -> tuple[list[InferenceActivity], "array[int]"]:
    """Group a file's intervals into inferences, and return those in order of their start.

    Also return the row numbers of the intervals that lie outside every inference.
    """

    def rows(is_wanted: Callable[[str], bool]) -> Iterator[int]:
        wanted = {kind for kind in set(activity.kinds) if is_wanted(kind.category)}
        return compress(count(), map(wanted.__contains__, activity.kinds))

    found = _paired(map(activity.interval, rows(_BOUNDS.__contains__)))
    by_work = sorted(found, key=lambda inference: inference.busy_ns)
    starts_ns = [inference.busy_ns[0] for inference in by_work]
    strays = array("q")
    # Work that starts between `from_ns` and `to_ns` belongs to the same inference as the last row.
    work, from_ns, to_ns = strays, 0, 0
    for row in rows(lambda category: category not in (*_BOUNDS, BUFFER)):
        start_ns = activity.starts_ns[row]
        if not from_ns <= start_ns < to_ns:
            after = bisect_right(starts_ns, start_ns)
            near = by_work[max(after - 1, 0) : after + 1]
            owners = [run for run in near if run.start_ns <= start_ns <= _last_ns(run)]
            work, from_ns, to_ns = owners[0].work if owners else strays, start_ns, 0
            if owners and after and owners[0] is near[0]:
                to_ns = min([_last_ns(near[0]), *starts_ns[after : after + 1]])
        work.append(row)
    if by_work:
        for sample in activity.samples:
            by_work[max(bisect_right(starts_ns, sample.time_ns) - 1, 0)].samples.append(sample)
    return sorted(found, key=lambda inference: inference.start_ns), strays


def _paired(bounds: Iterable[BusyInterval]) -> list[InferenceActivity]:
    """Build inferences by pairing the host's requests with the firmware's runs.

    The NPU serves requests in order, so each firmware run goes to the oldest request still waiting.
    A request or a run that has no partner is an inference by itself.
    """
    found: list[InferenceActivity] = []
    waiting: list[InferenceActivity] = []
    for interval in sorted(bounds, key=lambda b: (b.start_ns, b.kind.category != LIFETIME)):
        if interval.kind.category == LIFETIME:
            found.append(InferenceActivity(interval.start_ns, interval.line, lifetime=interval))
            waiting.append(found[-1])
            continue
        while waiting and waiting[0].busy_ns[1] < interval.start_ns:
            del waiting[0]
        if waiting:
            waiting.pop(0).firmware = interval
        else:
            found.append(InferenceActivity(interval.start_ns, interval.line, firmware=interval))
    return found


def _end_ns(interval: BusyInterval) -> int:
    return _NEVER_NS if interval.end_ns is None else interval.end_ns


def _last_ns(inference: InferenceActivity) -> int:
    return _end_ns(inference.lifetime) if inference.lifetime else inference.busy_ns[1]
