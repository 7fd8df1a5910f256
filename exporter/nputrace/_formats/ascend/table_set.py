"""Combine the tables of one run into a capture, in whatever order they are read.

Several tables may list the same work, which is kept only once.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, compress, count, islice

from nputrace._formats.ascend import joins, mindspore, op_tables, step_tables
from nputrace._formats.ascend.capture import AscendCapture
from nputrace._formats.ascend.clocks import Clocks, start_resolution_ns
from nputrace._formats.ascend.markers import is_any_trace
from nputrace._formats.ascend.msprof_op import KernelLaunches
from nputrace._formats.ascend.runs import RunStore, Task, TaskRun, TaskRuns
from nputrace._formats.ascend.schemas import AscendTable, TableKind, TableSchema, recognise
from nputrace._input.json_stream import ARRAY_OF_OBJECTS, JsonText
from nputrace._input.limits import check_held
from nputrace._input.log_prefixes import plain_chunks
from nputrace._input.source import Source
from nputrace._input.tables import ColumnBatch, Row, Table, tables
from nputrace._input.values import to_ns
from nputrace._model.diagnostics import Diagnostics

_CELL_BYTES = 70


class TableSet:
    def __init__(self, capture: AscendCapture, clocks: Clocks) -> None:
        self._capture, self._clocks = capture, clocks
        self._op_tables: list[RunStore] = []
        self._task_times, self._held_bytes = RunStore(), 0
        self.launches = KernelLaunches()
        self._tasks = RunStore()  # the op tables share its tasks, so that they can be merged
        # Tables of other kinds wait until the ops have shown which clock the run uses.
        self._waiting: list[AscendTable] = []

    def read(self, source: Source, device: str | None, diagnostics: Diagnostics) -> None:
        for t in _tables(source, diagnostics):
            self._add(AscendTable(t.schema, t.line, t.sample, t.batches, device, diagnostics))

    def _add(self, table: AscendTable) -> None:
        if table.schema.kind in (TableKind.LAUNCH, TableKind.BLOCK_COUNTERS):
            self.launches.add(table)
            return
        self._capture.found = True
        if table.schema.kind is TableKind.OPS:
            self._capture.resolution_ns |= start_resolution_ns(table)
            store = self._tasks.emptied()
            try:
                op_tables.OpTable(table, store, self._clocks).read()
            finally:
                self._op_tables += [store] if store else []
        elif table.schema.kind is not TableKind.TASK_TIMES:
            held = []
            for batch in table.batches:
                held.append(batch)
                self._held_bytes += _CELL_BYTES * len(batch.lines) * len(batch.columns)
                check_held(self._held_bytes, "convert the op table alone", batch.lines[0])
            self._waiting.append(replace(table, batches=iter(held)))
        elif not self._op_tables:
            op_tables.OpTable(table, self._task_times, self._clocks).read()

    @property
    def has_iterations(self) -> bool:
        return any(table.schema.kind is TableKind.ITERATIONS for table in self._waiting)

    def add_ops(self) -> None:
        """Merge the op tables that have been read so far, and store the result in the capture.

        Call this before reading a timeline or a database, whose ops are only a fallback.
        """
        if self._op_tables:
            self._capture.ops, self._op_tables = _merged(self._op_tables), []

    def finish(self) -> None:
        """Add the remaining tables to the capture: iterations, host calls, op details and totals.

        Call this last. The `task_time` table supplies the ops only if no op table, timeline or
        database has done so.
        """
        capture, clocks = self._capture, self._clocks
        capture.ops = capture.ops or self._task_times
        clocks.op_start_ns = extent[0] if (extent := capture.ops.extent_ns()) else None
        found: dict[TableKind, list[Task]] = defaultdict(list)
        for table in self._waiting:
            match kind := table.schema.kind:
                case TableKind.GRAPH | TableKind.FUSION | TableKind.COUNTERS:
                    found[kind] += joins.untimed_tasks(table)
                    if kind is TableKind.COUNTERS and not capture.ops:
                        _time_by_counter(found[kind], table)
                case TableKind.ITERATIONS:
                    # These go before the timeline's iterations, since they say more.
                    capture.iterations[:0] = step_tables.iterations(table, clocks)
                case TableKind.STEP_TICKS:
                    mindspore.add_steps(capture, table)
                case TableKind.STEP_FIGURES:
                    capture.step_figures.update(step_tables.step_figures(table))
                case TableKind.ACL:
                    listed_ns = {call.start_ns for call in capture.calls}
                    calls = step_tables.acl_calls(table, clocks)
                    capture.calls += [call for call in calls if call.start_ns not in listed_ns]
                case TableKind.TOP_DOWN:
                    capture.executions[:0] = step_tables.top_down(table, clocks)
                case TableKind.MODEL_TIMES:
                    capture.executions += step_tables.model_times(table, clocks)
                case _:  # the tables of totals and of means
                    found[kind] += op_tables.totals(table)
        self._join(found)

    def _join(self, found: dict[TableKind, list[Task]]) -> None:
        """Set the capture's op totals from the best table of statistics that was found.

        Then add the model names, details and counters from the other tables, to those totals and to
        the capture's ops.
        """
        capture = self._capture
        totals = found[TableKind.SCHEDULER] or found[TableKind.OP_COUNTS]
        if found[TableKind.OP_MEANS] and not (totals or capture.ops):
            totals, capture.totals_are_means = found[TableKind.OP_MEANS], True
        capture.call_totals = found[TableKind.API_TOTALS]
        if not (capture.ops or totals):
            totals = found.pop(TableKind.COUNTERS, [])
        for tasks in (capture.ops.tasks, totals):
            joins.name_models(tasks, found[TableKind.FUSION])
            for kind in (TableKind.GRAPH, TableKind.FUSION):
                joins.add_details(tasks, found[kind], capture.ops.counter_names)
        capture.ops = joins.with_counters(capture.ops, found[TableKind.COUNTERS])
        counted = [] if capture.ops else found[TableKind.COUNTERS]
        capture.op_totals.add_each(TaskRun(t, None, t.duration_ns, t.counters) for t in totals)
        capture.op_totals = joins.with_counters(capture.op_totals, counted)


def _merged(stores: list[RunStore]) -> RunStore:
    """Merge several op tables of one run into one store, dropping rows that an earlier table has.

    Duplicates within one table are kept. So are rows without a start time, which cannot be
    compared.
    """
    if len(stores) == 1:
        return stores[0]

    def identities(runs: TaskRuns) -> Iterator[tuple[object, ...]]:
        tasks = map(merged.tasks.__getitem__, runs.tasks)
        for task, *times in zip(tasks, runs.starts_ns or (), runs.durations_ns, strict=False):
            yield task.name, *times, task.device

    merged, earlier = stores[0].emptied(), list[RunStore]()
    for store in sorted(stores, key=lambda store: not store.block(0).marks):
        for runs in store:
            seen = set[tuple[object, ...]]()
            for other in earlier:
                seen.update(*map(identities, other.around(runs.extent_ns())))
            if not seen:
                merged.add(runs)
                continue
            # An earlier table that names no device matches a row of any device.
            is_new = (seen.isdisjoint([row, (*row[:-1], None)]) for row in identities(runs))
            if rows := list(compress(count(), is_new)):
                merged.add(runs.take(rows))
        earlier.append(store)
    return merged


def _time_by_counter(rows: list[Task], table: AscendTable) -> None:
    """Use each op's `aicore_time` counter as its duration, in a capture with no other times."""
    if "aicore_time" in table.schema.positions:
        unit = table.duration_unit("aicore_time", "us")
        name = table.schema.columns[table.schema.positions["aicore_time"]].attribute
        for row in rows:
            if isinstance(value := row.counters.get(name), float) and 0 <= value < 1e12:
                row.duration_ns = to_ns(f"{value:.6f}", unit)


def _tables(source: Source, diagnostics: Diagnostics) -> Iterator[Table[TableSchema]]:
    if is_any_trace(source):
        return  # its one line can be longer than any table's may be
    head = next(plain_chunks(source), "")
    rows = _json_table(JsonText(source), diagnostics) if ARRAY_OF_OBJECTS.search(head) else None
    yield from [rows] if rows else tables(source, recognise, diagnostics)


def _json_table(text: JsonText, diagnostics: Diagnostics) -> Table[TableSchema] | None:
    """Read a table that was exported as a JSON array, with one object for each row."""
    text.seek(ARRAY_OF_OBJECTS)
    line, objects = text.line, text.objects(diagnostics)
    first = next(objects, {})
    if not (schema := recognise(list(first))):
        return None
    rows: Iterator[Row] = (
        Row(text.line, [str(entry.get(key, "")).strip(' \t"') for key in first])
        for entry in chain([first], objects)
    )
    return Table.of(schema, line, map(ColumnBatch.of, iter(lambda: list(islice(rows, 1000)), [])))
