"""Parse the tables of ops: every run (op_summary, kernel_details), or totals (op_statistic).

    Stream ID,Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us),aic_mac_ratio
    2,stem,Conv2D,AI_CORE,1790000000000000.250,300.1,0.8

    OP Type,Core Type,Count,Total Time(us),Min Time(us),Avg Time(us),Max Time(us)
    Conv2D,AI_CORE,2,600.4,300.1,300.2,300.3

Any other column becomes an attribute. Empty and `N/A` cells are ignored, and so are control tasks.
"""

from collections.abc import Callable, Iterator
from functools import cache

from nputrace._formats.ascend.capture import PREFIX, is_op, type_in_name
from nputrace._formats.ascend.clocks import Clocks
from nputrace._formats.ascend.runs import RunStore, Task, TaskRun, TaskRuns
from nputrace._formats.ascend.schemas import (
    AscendTable,
    TableKind,
    TableSchema,
    attributes,
    column_values,
    id_of,
)
from nputrace._formats.common.printed_stats import printed_stats
from nputrace._input.limits import check_spans
from nputrace._input.tables import PADDING, ColumnBatch, Row
from nputrace._input.values import column_to_ns, to_ns, typed
from nputrace._model import attributes as attr

TASK_ID = f"{PREFIX}.task_id"
#: The columns that say which op a row is about, and those that say which run of it.
_CONSTANT = ("op_name", "op_type", "task_type", "model_name", "device_id", "model_id", "stream_id")
_MARKS = ("infer_id", "step_id")
IDENTITY = (*_CONSTANT, *_MARKS, "task_id")
_DETAILS = ("shapes", "types", "formats", "dim", "state", "eligible", "context_id")


class OpTable:
    """Reads a table that has a row for each run of an op, and adds the runs to a store.

    A batch of rows is converted a column at a time, for speed. If any of its rows is damaged or
    unusual, the batch is converted row by row.
    """

    def __init__(self, table: AscendTable, store: RunStore, clocks: Clocks) -> None:
        self._table, self._schema, self._store, self._clocks = table, table.schema, store, clocks
        self._start_unit, self._unit = clocks.op_units(table)
        positions = table.schema.positions
        others = table.schema.others(
            *_CONSTANT, *_MARKS, "task_start_time", "task_duration", "task_stop"
        )
        self._details = [column for column in others if column[1].endswith(_DETAILS)]
        self._counters = [column for column in others if column not in self._details]
        self._constant = [positions[name] for name in _CONSTANT if name in positions]
        self._constant += [position for position, _ in self._details]
        self._mark = next((name for name in _MARKS if name in positions), "")
        self._starts_ns: dict[tuple[str | None, ...], int] = {}

    def read(self) -> None:
        position_of = cache(self._position_of)
        for block in self._table.batches:
            try:
                self._store.add(self._columns(block, position_of))
            except ValueError:
                self._store.add_each(self._rows(block), self._mark == "step_id")

    def _columns(self, block: ColumnBatch, position_of: Callable[[str], int]) -> TaskRuns:
        columns, positions = block.columns, self._schema.positions
        if self._schema.kind is not TableKind.OPS:
            raise ValueError("some of its rows are not ops")
        if min(durations_ns := column_to_ns(columns[positions["task_duration"]], self._unit)) < 0:
            raise ValueError("a duration is negative")
        starts_ns = None
        if self._start_unit:
            starts_ns = column_to_ns(columns[positions["task_start_time"]], self._start_unit)
            starts_ns = self._clocks.all_on_timeline(starts_ns)
        constants = zip(*(columns[position] for position in self._constant), strict=True)
        keys = map("\n".join, constants)  # one string hashes faster than a tuple of them
        tasks = list(map(position_of, keys))
        counters = {name: column_values(name, columns[n]) for n, name in self._counters}
        counters = {name: c for name, c in counters.items() if any(v is not None for v in c)}
        runs = TaskRuns(tasks, starts_ns, durations_ns, counters, by_step=self._mark == "step_id")
        if self._mark:
            cells = columns[positions[self._mark]]
            ids = {cell: id_of(cell) for cell in set(cells)}
            runs.marks = list(map(ids.__getitem__, cells)) if any(ids.values()) else None
        if starts_ns:  # a later row without a start is ordered after this one
            last = self._store.tasks[tasks[-1]]
            self._starts_ns[last.device, last.stream] = starts_ns[-1]
        return runs

    def _position_of(self, key: str) -> int:
        cells = [""] * len(self._schema.columns)
        for position, cell in zip(self._constant, key.split("\n"), strict=True):
            cells[position] = cell.strip(PADDING)
        return self._store.position_of(self._task(Row(0, cells)))

    def _task(self, row: Row) -> Task:
        task = task_of(self._schema, row, self._table.device)
        if not (task.name or task.kind or task.core or task.task_id):
            raise ValueError("no op is named")
        if is_control_row(task):
            raise ValueError("it is no op")
        task.task_id, task.details = None, dict(attributes(row, self._details))
        return task

    def _rows(self, block: ColumnBatch) -> Iterator[TaskRun]:
        for row in block.rows():
            # A control row's times may be placeholders, such as a duration of -0.001.
            if not is_control_row(task_of(self._schema, row, None)):
                with self._table.skipping_damaged(row):
                    run = self._run(row)
                    if self._schema.kind is TableKind.OPS or is_op(run.task.name, run.task.core):
                        yield run

    def _run(self, row: Row) -> TaskRun:
        schema, start_ns = self._schema, None
        duration_ns, task = schema.length_ns(row, "task_duration", self._unit), self._task(row)
        if self._start_unit:
            start, stream = schema.text(row, "task_start_time"), (task.device, task.stream)
            task.placed = not start and stream in self._starts_ns
            if not task.placed:
                printed_ns = to_ns(start or "N/A", self._start_unit)
                self._starts_ns[stream] = self._clocks.on_timeline(printed_ns)
            start_ns = self._starts_ns[stream]
        counters = dict(attributes(row, self._counters))
        return TaskRun(task, start_ns, duration_ns, counters, schema.id(row, self._mark))


def is_control_row(task: Task) -> bool:
    """Return whether a row of the op table is a runtime task, such as a copy or wait, and no op.

    The table has such rows when a program launches kernels directly.
    """
    unknown = task.core == "UNKNOWN" and not task.name
    return not task.kind and bool(task.core) and (unknown or not is_op("", task.core))


def totals(table: AscendTable) -> Iterator[Task]:
    """Yield a task for each row of a statistics table. Its duration is the total or mean time."""
    schema = table.schema
    unit = "ms" if schema.kind is TableKind.OP_MEANS else table.duration_unit("time", "us")
    others = schema.others(*_CONSTANT, *_MARKS, "time", "count")
    for count, row in enumerate(table.rows):
        check_spans(count, "export a shorter run", row.line)
        task = task_of(schema, row, table.device)
        task.counters = dict(attributes(row, others))
        if isinstance(calls := typed(schema.id(row, "count") or ""), int):
            task.counters[attr.CALLS] = calls
        for name, figure in (("minimum", "min"), ("maximum", "max")):
            column = figure if figure in schema.positions else f"{figure}_time"
            text = schema.text(row, column)
            task.counters |= printed_stats(schema.unit(column) or unit, **{name: text})
        with table.skipping_damaged(row):
            task.duration_ns = schema.length_ns(row, "time", unit)
            if schema.kind is not TableKind.SCHEDULER or is_op(task.name, task.core):
                yield task


def task_of(schema: TableSchema, row: Row, device: str | None) -> Task:
    name = schema.text(row, "op_name") or ""
    return Task(
        name=name,
        kind=schema.text(row, "op_type") or type_in_name(name),
        core=schema.text(row, "task_type"),
        device=schema.id(row, "device_id") or device,
        model_id=schema.id(row, "model_id"),
        model=schema.text(row, "model_name"),
        stream=schema.id(row, "stream_id"),
        task_id=schema.id(row, "task_id"),
    )
