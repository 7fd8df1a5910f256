"""Join the op table with the tables that give more about each op, such as shapes and counters.

Task ids repeat within a capture, so a match also needs the same stream, device and model.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from nputrace._formats.ascend.capture import PREFIX, compatible, type_in_name
from nputrace._formats.ascend.op_tables import IDENTITY, TASK_ID, task_of
from nputrace._formats.ascend.runs import RunStore, Task, TaskRuns, columns_of
from nputrace._formats.ascend.schemas import AscendTable, TableKind, attributes
from nputrace._model import attributes as attr
from nputrace._model.records import Attributes, Value


def untimed_tasks(table: AscendTable) -> list[Task]:
    """Return a task for each row of a table of op details, fusions or hardware counters."""
    schema, found = table.schema, []
    others = schema.others(*IDENTITY, "original_ops")
    for row in table.rows:
        found.append(fact := task_of(schema, row, table.device))
        figures = fact.counters if schema.kind is TableKind.COUNTERS else fact.details
        figures.update(attributes(row, others))
        if originals := schema.text(row, "original_ops"):
            parts = originals.split(";" if ";" in originals else ",")
            fact.details[attr.OP_FUSED] = tuple(filter(None, map(str.strip, parts)))
    return found


def add_details(tasks: Iterable[Task], rows: list[Task], counter_names: set[str]) -> None:
    """Fill in each task's missing type, model and attributes from another table's row about it.

    Rows are matched by op name, or for a nameless task by stream and task id. Attributes in
    `counter_names` are not copied, since each execution of a task has its own values for them.
    """
    index: dict[Hashable, list[Task]] = defaultdict(list)
    for row in rows:
        index[row.name].append(row)
        if row.task_id:
            index[row.stream, row.task_id].append(row)
    for task in tasks:
        candidates = index.get(task.name or (task.stream, task.task_id), ())
        matching = [row for row in candidates if _fits(task, row)]
        # One op may be several tasks, each with a row.
        same_task = (row for row in matching if row.task_id == task.task_id)
        if fact := next(same_task, matching[0] if matching else None):
            printed = None if task.kind == type_in_name(task.name) else task.kind
            task.name, task.kind = task.name or fact.name, printed or fact.kind or task.kind
            task.model, new = task.model or fact.model, _new(fact.details, task)
            task.details = {k: v for k, v in new.items() if k not in counter_names} | task.details


def with_counters(store: RunStore, rows: list[Task]) -> RunStore:
    """Return a store in which each op run also has the hardware counters of its row in `rows`.

    If an op has as many rows as runs, they are paired in order. Otherwise all its runs get the
    first row, and the attribute `counters_shared`.
    """
    if not rows:
        return store
    listed: dict[Hashable, list[Task]] = defaultdict(list)
    for row in rows:
        listed[row.stream, row.task_id].append(row)

    def candidates(runs: TaskRuns) -> Iterator[tuple[Task, tuple[Task, ...]]]:
        task_ids = runs.counters.get(TASK_ID) or [None] * len(runs)
        for position, task_id in zip(runs.tasks, task_ids, strict=True):
            task = store.tasks[position]
            own = listed.get((task.stream, None if task_id is None else str(task_id)), ())
            yield task, tuple(r for r in own if r.name in ("", task.name) and _fits(task, r))

    wanted = Counter(own for runs in store for _, own in candidates(runs))
    given: Counter[tuple[Task, ...]] = Counter()
    result = store.emptied()
    for runs in store:
        added: list[Attributes] = []
        for task, own in candidates(runs):
            exact = len(own) == wanted[own]
            counters = _new(own[given[own] if exact else 0].counters, task) if own else {}
            if own and not exact:
                counters[f"{PREFIX}.counters_shared"] = True
            added.append(counters)
            given[own] += 1
        result.add(replace(runs, counters=columns_of(added) | runs.counters))
    return result


def name_models(tasks: Iterable[Task], rows: Iterable[Task]) -> None:
    """Set each task's model name by looking up its model id in the rows of the fusion table."""
    names = {row.model_id: row.model for row in rows if row.model_id and row.model}
    for task in tasks:
        task.model = task.model or names.get(task.model_id or "")


def _new(attributes: dict[str, Value], task: Task) -> dict[str, Value]:
    """Return those of these attributes that the task does not already have."""
    return {k: v for k, v in attributes.items() if k not in task.details and k not in task.counters}


def _fits(task: Task, row: Task) -> bool:
    pairs = (task.device, row.device), (task.model_id, row.model_id), (task.model, row.model)
    return compatible(*pairs)
