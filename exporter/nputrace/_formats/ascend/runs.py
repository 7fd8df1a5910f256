"""Store every run of every op, as blocks of columns.

All but the first few blocks wait in a temporary file, so a capture of any size takes little memory.
"""

from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial, reduce
from itertools import islice
from operator import add, iadd
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from nputrace._formats.common.names import short_name
from nputrace._input.spill import SpillList
from nputrace._input.values import doubles
from nputrace._model.columns import Column, picker
from nputrace._model.records import Attributes, Value

_ROWS_IN_MEMORY = 10_000
BLOCK_ROWS = 2000
_CACHED_BLOCKS = 4

K = TypeVar("K", bound=Hashable)


@dataclass(slots=True, eq=False)
class Task:
    """An op's constant properties, such as its name, type, core and stream.

    A task that was read from a table of totals or of counters also holds that row's figures.
    """

    name: str
    kind: str | None = None
    core: str | None = None
    device: str | None = None
    model_id: str | None = None
    model: str | None = None
    stream: str | None = None
    details: dict[str, Value] = field(default_factory=dict)
    #: Whether its row lacks a start. It borrows the start of the previous row on its stream, but
    #: only to be sorted: its span gets no start, and the timeline places it.
    placed: bool = False
    task_id: str | None = None
    duration_ns: int = 0
    counters: dict[str, Value] = field(default_factory=dict)

    @property
    def span_name(self) -> str:
        return short_name(self.kind or self.name) or "unnamed kernel"


class TaskRun(NamedTuple):
    """One run of one op, which is one row of `TaskRuns`."""

    task: Task
    start_ns: int | None
    duration_ns: int
    counters: Attributes = MappingProxyType({})
    mark: str | None = None


@dataclass(slots=True)
class TaskRuns:
    """Many executions of ops, which Ascend calls tasks, as columns with a row for each."""

    #: Positions in the store's `tasks`.
    tasks: list[int]
    starts_ns: list[int] | None
    durations_ns: list[int]
    counters: dict[str, Column]
    #: Each row's `Infer ID`, or with `by_step` its step.
    marks: list[str | None] | None = None
    by_step: bool = False

    def __len__(self) -> int:
        return len(self.tasks)

    def extent_ns(self) -> tuple[int, int] | None:
        if not self.starts_ns:
            return None
        return min(self.starts_ns), max(map(add, self.starts_ns, self.durations_ns))

    def without_counters(self) -> "TaskRuns":
        return TaskRuns(self.tasks, self.starts_ns, self.durations_ns, {})

    def take(self, rows: Sequence[int]) -> "TaskRuns":
        if rows == range(len(self)):
            return self
        pick = picker(rows)

        def of(column: Any) -> Any:
            if isinstance(column, array):
                return doubles(pick(column))
            return column and list(pick(column))

        counters = {name: of(column) for name, column in self.counters.items()}
        columns = of(self.tasks), of(self.starts_ns), of(self.durations_ns)
        return TaskRuns(*columns, counters, of(self.marks), self.by_step)


def joined(pieces: list[TaskRuns]) -> TaskRuns:
    """Concatenate blocks of runs. The result has starts only if every block has them."""
    if len(pieces) == 1:
        return pieces[0]
    starts_ns: list[int] = []
    whole = TaskRuns([], starts_ns, [], {})
    for piece in pieces:
        whole.tasks += piece.tasks
        whole.durations_ns += piece.durations_ns
        starts_ns += piece.starts_ns or ()
    if len(starts_ns) < len(whole):
        whole.starts_ns = None
    for name in dict.fromkeys(name for piece in pieces for name in piece.counters):
        columns = [piece.counters.get(name) or [None] * len(piece) for piece in pieces]
        empty: Any = array("d") if all(isinstance(column, array) for column in columns) else []
        whole.counters[name] = reduce(iadd, columns, empty)
    return whole


def grouped(keys: Iterable[K]) -> dict[K, Sequence[int]]:
    """Map each distinct key to the rows that have it. Consecutive rows are given as a range."""
    groups: dict[K, array[int]] = defaultdict(partial(array, "i"))
    for row, key in enumerate(keys):
        groups[key].append(row)
    return {
        key: range(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
        for key, rows in groups.items()
    }


class RunStore:
    def __init__(self) -> None:
        self.tasks: list[Task] = []
        self.counter_names: set[str] = set()
        self._positions: dict[Hashable, int] = {}
        self._blocks: SpillList[TaskRuns] = SpillList(_ROWS_IN_MEMORY)
        self._extents_ns: list[tuple[int, int] | None] = []
        self._rows = 0
        #: Each step's first start and last end. It is None once a block lacks steps or starts.
        self._steps_ns: dict[str | None, tuple[int, int]] | None = {}
        self.block = lru_cache(_CACHED_BLOCKS)(self._blocks.__getitem__)

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[TaskRuns]:
        return map(self.block, range(len(self._extents_ns)))

    def position_of(self, task: Task) -> int:
        """Return a task's index in `tasks`, after appending it if no equal task is there yet."""
        place = task.device, task.model_id, task.model, task.stream
        key = task.name, task.kind, task.core, *place, task.placed, *task.details.items()
        if (position := self._positions.setdefault(key, len(self.tasks))) == len(self.tasks):
            self.tasks.append(task)
        return position

    def emptied(self) -> "RunStore":
        """Return an empty store that shares this one's tasks."""
        store = RunStore()
        store.tasks, store._positions = self.tasks, self._positions
        return store

    def add(self, runs: TaskRuns) -> None:
        self._blocks.append(runs, len(runs))
        self._extents_ns.append(runs.extent_ns())
        self._rows += len(runs)
        self.counter_names.update(runs.counters)
        if self._steps_ns is None or not (runs.by_step and runs.marks and runs.starts_ns):
            self._steps_ns = None
            return
        for mark, rows in grouped(runs.marks).items():
            start_ns, end_ns = runs.without_counters().take(rows).extent_ns() or (0, 0)
            earlier = self._steps_ns.get(mark, (start_ns, end_ns))
            self._steps_ns[mark] = min(start_ns, earlier[0]), max(end_ns, earlier[1])

    def add_each(self, runs: Iterable[TaskRun], by_step: bool = False) -> None:
        """Gather single runs into blocks, and store those. All must have a start time, or none."""
        rows = ((self.position_of(run.task), *run[1:]) for run in runs)
        while block := list(islice(rows, BLOCK_ROWS)):
            tasks, starts_ns, durations_ns, counters, marks = map(list, zip(*block, strict=True))
            times = None if None in starts_ns else starts_ns, durations_ns
            known_marks = marks if any(marks) else None
            self.add(TaskRuns(tasks, *times, columns_of(counters), known_marks, by_step))

    def shortest_step_ns(self) -> int:
        """Return the least time that any profiler step's ops took, from first start to last end.

        Return 0 if the ops have no start times or no step ids.
        """
        return min((end - start for start, end in (self._steps_ns or {}).values()), default=0)

    def extent_ns(self) -> tuple[int, int] | None:
        extents = list(filter(None, self._extents_ns))
        return (min(extents)[0], max(end for _, end in extents)) if extents else None

    def around(self, extent_ns: tuple[int, int] | None) -> Iterator[TaskRuns]:
        """Yield the blocks whose ops overlap this interval."""
        numbers = (n for n, own in enumerate(self._extents_ns) if overlap(own, extent_ns))
        return map(self.block, numbers)


def overlap(one: tuple[int, int] | None, other: tuple[int, int] | None, slack_ns: int = 0) -> bool:
    return bool(one and other and max(one[0], other[0]) <= min(one[1], other[1]) + slack_ns)


def columns_of(rows: Sequence[Attributes]) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values: list[Any] = [row.get(name) for row in rows]
        columns[name] = array("d", values) if set(map(type, values)) == {float} else values
    return columns
