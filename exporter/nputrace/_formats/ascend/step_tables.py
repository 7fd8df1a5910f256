"""Parse the tables about whole runs and the host: iterations, steps, ACL calls and GE's stages.

    Iteration ID,Iteration End(us),Iteration Time(us),Model ID
    1,1790000000000900.000,900.0,1

    Infer ID,Module,API,Start Time,Duration(ns)
    1,ACL,aclmdlExecute,52000000000,950000

Stages that did not run are ignored, and so is top_down's `Runtime` row, which spans the capture.
"""

from collections.abc import Iterator

from nputrace._formats.ascend.capture import Execution, HostCall, Iteration
from nputrace._formats.ascend.clocks import Clocks, Converter, duration_unit
from nputrace._formats.ascend.op_tables import warn_damaged
from nputrace._formats.ascend.schemas import TableSchema, attributes
from nputrace._input.tables import Row, Table
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.records import Value

_STAGES = {"input": "Input", "inference": "Infer", "output": "Output"}
_REDUCE = ("reduce_start", "reduce_duration")


def iterations(
    table: Table[TableSchema], device: str | None, clocks: Clocks, diagnostics: Diagnostics
) -> Iterator[Iteration]:
    schema = table.schema
    end_of = clocks.starts(table, "iteration_end", device, diagnostics)
    unit = duration_unit(table, "iteration_time", "us", diagnostics)
    taken = ("device_id", "model_id", "iteration_id", "iteration_end", "iteration_time")
    others = schema.others(*taken, *_REDUCE)
    for row in table.rows:
        try:
            duration_ns = schema.length_ns(row, "iteration_time", unit)
            end = schema.text(row, "iteration_end")
            start_ns = end_of(end) - duration_ns if end_of and end else None
        except ValueError as error:
            warn_damaged(error, row, diagnostics)
            continue
        figures = dict(attributes(row, others))
        for name in _REDUCE:  # these repeat, once for each reduction
            columns = [(n, c.attribute) for n, c in enumerate(schema.columns) if c.name == name]
            if cells := tuple(row.cells[n] for n, _ in columns if row.cells[n] not in ("", "N/A")):
                figures[columns[0][1]] = cells
        ids = schema.id(row, "device_id") or device, schema.id(row, "model_id")
        yield Iteration(schema.id(row, "iteration_id"), start_ns, duration_ns, *ids, figures)


def step_figures(table: Table[TableSchema]) -> Iterator[tuple[str, dict[str, Value]]]:
    """All are microseconds. The step is empty when the run marked none."""
    columns = [(n, f"{name}_us") for n, name in table.schema.others("step", "device_id")]
    for row in table.rows:
        yield table.schema.id(row, "step") or "", dict(attributes(row, columns))


def acl_calls(
    table: Table[TableSchema], clocks: Clocks, diagnostics: Diagnostics
) -> Iterator[HostCall]:
    schema = table.schema
    others = schema.others("name", "start_time", "duration", "thread_id")
    for row, call in _calls(table, "us", clocks, diagnostics):
        call.name, call.thread = schema.text(row, "name") or "", schema.id(row, "thread_id")
        call.attributes = dict(attributes(row, others))
        yield call


def top_down(
    table: Table[TableSchema], clocks: Clocks, diagnostics: Diagnostics
) -> list[Execution]:
    schema, found = table.schema, dict[str | None, Execution]()
    for row, call in _calls(table, "ns", clocks, diagnostics):
        infer_id, module = schema.id(row, "infer_id"), schema.text(row, "module") or ""
        if module.lower() == "runtime":
            continue  # it covers the launches of the whole capture, whatever id it has
        execution = found.setdefault(infer_id, Execution(infer_id))
        api = schema.text(row, "api")
        if module.upper() == "ACL" and not execution.call:
            call.name, execution.call = api or module, call
        else:
            call.name = f"{module} {api}" if api else module
            execution.stages.append(call)
    return list(found.values())


def model_times(
    table: Table[TableSchema], clocks: Clocks, diagnostics: Diagnostics
) -> Iterator[Execution]:
    schema = table.schema
    start_of = clocks.starts(table, "inference_start_time", None, diagnostics)
    stages = [stage for stage in _STAGES if f"{stage}_duration" in schema.positions]
    units = {s: duration_unit(table, f"{s}_duration", "us", diagnostics) for s in stages}
    times = [f"{stage}_{what}" for stage in stages for what in ("start_time", "duration")]
    others = schema.others("model_name", *times)
    if not start_of:
        return
    for row in table.rows:
        execution = Execution(model=schema.text(row, "model_name"))
        execution.attributes.update(attributes(row, others))
        for stage in stages:
            if call := _call(schema, row, f"{stage}_", start_of, units[stage], diagnostics):
                call.name = f"GE {_STAGES[stage]}"
                execution.stages.append(call)
        if execution.stages:
            yield execution


def _calls(
    table: Table[TableSchema], usual_unit: str, clocks: Clocks, diagnostics: Diagnostics
) -> Iterator[tuple[Row, HostCall]]:
    start_of = clocks.starts(table, "start_time", None, diagnostics)
    unit = duration_unit(table, "duration", usual_unit, diagnostics)
    for row in table.rows:
        if start_of and (call := _call(table.schema, row, "", start_of, unit, diagnostics)):
            yield row, call


def _call(
    schema: TableSchema,
    row: Row,
    prefix: str,
    start_of: Converter,
    unit: str,
    diagnostics: Diagnostics,
) -> HostCall | None:
    """From the columns `start_time` and `duration`, whose names may have a stage's prefix."""
    if not (start := schema.text(row, f"{prefix}start_time")) or start == "0":
        return None  # a stage that did not run
    try:
        return HostCall("", start_of(start), schema.length_ns(row, f"{prefix}duration", unit))
    except ValueError as error:
        warn_damaged(error, row, diagnostics)
        return None
