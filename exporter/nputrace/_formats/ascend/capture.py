"""Hold what the files of one Ascend capture say: ops, host calls, iterations and totals.

All times are in nanoseconds.
"""

import re
from array import array
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter

from nputrace._formats.ascend.runs import RunStore, Task
from nputrace._model.records import OP_CACHE_SIZE, Attributes, Value

PREFIX = "npu.ascend"
#: Stands for "none" among model, context and subtask ids.
NO_ID = str(2**32 - 1)
#: The tables and the timeline of one run round their times differently.
ROUNDING_NS = 1000

_STEP = re.compile(r"ProfilerStep#(\d+)")
# Tasks that the op table leaves out: control, copies, and the pieces of a communication op.
_NOT_AN_OP = re.compile(
    r"""(?:PROFILING|PROFILER_TRACE|EVENT|NOTIFY|PLACE_?HOLDER|MEMCPY|SDMA|RDMA|PCIE_DMA|LABEL
          |WRITE[ _]VALUE|WAIT[ _]VALUE|MODEL_(?:EXECUTE|MAINTAINCE|WAIT|END)|END_?GRAPH
          |STREAM_(?:ACTIVE|SWITCH)|DEVICE_RINGBUFFER|MAINTENANCE|REDUCE[ _](?:INLINE|ASYNC)
        )(?:[ _].*)?|.*[ _]WAIT(?:_SQE)?""",
    re.VERBOSE | re.IGNORECASE,
)


@lru_cache(maxsize=OP_CACHE_SIZE)
def is_op(name: str, task_type: str | None) -> bool:
    """Return whether a task is one of the model's ops, rather than a control task or a copy."""
    # Some releases type every task as Other, and a model's own op may be called `wait`.
    vague = not task_type or task_type == "Other"
    return not _NOT_AN_OP.fullmatch(name if vague and name.isupper() else task_type or "")


@lru_cache(maxsize=OP_CACHE_SIZE)
def type_in_name(name: str) -> str | None:
    """Return the type in a MindSpore op's name, such as `Conv2D` in `Default/net/Conv2D-op7`."""
    match = re.fullmatch(r"(?:.*/)?([A-Za-z]\w*)-op\d+", name)
    return match[1] if match else None


def compatible(*ids: tuple[str | None, str | None]) -> bool:
    """Return whether each pair of ids, such as two device ids, could name the same thing.

    The ids of a pair must be equal, unless one of them is None, which means unknown.
    """
    return all(ours is None or theirs is None or ours == theirs for ours, theirs in ids)


@dataclass(slots=True, eq=False)
class HostCall:
    """A timed call on the host's CPU, such as a framework's op or a kernel launch."""

    name: str
    start_ns: int
    duration_ns: int
    thread: str | None = None
    attributes: Attributes | None = None

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.duration_ns


def sort_outermost_first(calls: list[HostCall]) -> None:
    """Sort calls in place by start time. Of calls that start together, the longest comes first.

    Sorting twice avoids building a key tuple for each of a million calls.
    """
    calls.sort(key=attrgetter("duration_ns"), reverse=True)
    calls.sort(key=attrgetter("start_ns"))


def extent_of(calls: list[HostCall]) -> tuple[int, int]:
    """Return the first start and the last end of these calls."""
    return min(call.start_ns for call in calls), max(call.end_ns for call in calls)


class Launches:
    """An index from an op's start and duration to the host call that launched the op."""

    def __init__(self) -> None:
        self._starts_ns, self._durations_ns, self._calls = array("q"), array("q"), list[HostCall]()
        self._by_start = array("q")

    def __len__(self) -> int:
        return len(self._calls)

    def add(self, start_ns: int, duration_ns: int, call: HostCall) -> None:
        self._starts_ns.append(start_ns)
        self._durations_ns.append(duration_ns)
        self._calls.append(call)

    def find(self, start_ns: int, duration_ns: int) -> HostCall | None:
        start_of = self._starts_ns.__getitem__
        if len(self._by_start) != len(self):
            self._by_start = array("q", sorted(range(len(self)), key=start_of))
        first = bisect_left(self._by_start, start_ns - ROUNDING_NS, key=start_of)
        last = bisect_left(self._by_start, start_ns + ROUNDING_NS, first, key=start_of)
        misses = [
            (abs(start_of(n) - start_ns) + miss_ns, n)
            for n in self._by_start[first:last]
            if (miss_ns := abs(self._durations_ns[n] - duration_ns)) <= ROUNDING_NS
        ]
        return self._calls[min(misses)[1]] if misses else None


@dataclass(slots=True, eq=False)
class Iteration:
    """One execution of a whole model graph, as the device timed it."""

    id: str | None
    start_ns: int | None
    duration_ns: int
    device: str | None = None
    model_id: str | None = None
    attributes: dict[str, Value] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Execution:
    """One execution of a model, as the host timed it: the API call, and the stages inside it."""

    infer_id: str | None = None
    model: str | None = None
    #: The ACL call, and the stages inside it.
    call: HostCall | None = None
    stages: list[HostCall] = field(default_factory=list)
    attributes: dict[str, Value] = field(default_factory=dict)

    @property
    def calls(self) -> list[HostCall]:
        return [self.call, *self.stages] if self.call else self.stages

    @property
    def extent_ns(self) -> tuple[int, int]:
        return extent_of(self.calls)


@dataclass(slots=True)
class AscendCapture:
    #: Whether any file was recognised at all.
    found: bool = False
    ops: RunStore = field(default_factory=RunStore)
    launches: Launches = field(default_factory=Launches)
    iterations: list[Iteration] = field(default_factory=list)
    executions: list[Execution] = field(default_factory=list)
    #: The host's window for each step, and the figures that torch_npu gives for it.
    steps: dict[str, HostCall] = field(default_factory=dict)
    step_figures: dict[str, dict[str, Value]] = field(default_factory=dict)
    calls: list[HostCall] = field(default_factory=list)
    #: The total times of ops and of host calls over the whole run.
    op_totals: RunStore = field(default_factory=RunStore)
    call_totals: list[Task] = field(default_factory=list)
    #: Whether `op_totals` holds each op's mean duration, and not its total.
    totals_are_means: bool = False
    #: Whether every inference is an iteration, so that an op outside them all is set-up.
    lists_every_iteration: bool = False
    #: Whether the ops are on the clock of MindSpore's timeline, which no table shares.
    from_timeline: bool = False
    #: The step to which the ops' starts were rounded.
    resolution_ns: int = 0
    #: Attributes that go on the root of every record.
    attributes: dict[str, Value] = field(default_factory=dict)
    #: When collection began, if that is known.
    began_ns: int | None = None

    def add_call(self, call: HostCall) -> None:
        if step := _STEP.fullmatch(call.name):
            call.name, self.steps[step[1]] = "ProfilerStep", call
        else:
            self.calls.append(call)

    def merge(self, other: "AscendCapture") -> None:
        """Add the host calls, steps and iterations of a capture read from a timeline or database.

        The other capture's ops are taken only if this capture has none.
        """
        self.found |= other.found
        self.ops = self.ops or other.ops
        self.launches = other.launches or self.launches
        self.calls = other.calls or self.calls
        self.iterations += other.iterations
        self.steps |= other.steps
        self.attributes |= other.attributes
