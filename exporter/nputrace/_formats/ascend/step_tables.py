"""Parse the tables about whole runs and the host: iterations, steps, ACL calls and GE's stages.

    Iteration ID,Iteration End(us),Iteration Time(us),Model ID
    1,1790000000000900.000,900.0,1

    Infer ID,Module,API,Start Time,Duration(ns)
    1,ACL,aclmdlExecute,52000000000,950000

Stages that did not run are ignored, and so is top_down's `Runtime` row, which spans the capture.
"""

from collections.abc import Iterator

from nputrace._formats.ascend.capture import Execution, HostCall, Iteration
from nputrace._formats.ascend.clocks import Clocks, Converter
from nputrace._formats.ascend.schemas import AscendTable, attributes
from nputrace._input.tables import Row
from nputrace._model.records import Value

_STAGES = {"input": "Input", "inference": "Infer", "output": "Output"}
_REDUCE = ("reduce_start", "reduce_duration")


def iterations(table: AscendTable, clocks: Clocks) -> Iterator[Iteration]:
    schema = table.schema
    end_of = clocks.starts(table, "iteration_end", table.device)
    unit = table.duration_unit("iteration_time", "us")
    taken = ("device_id", "model_id", "iteration_id", "iteration_end", "iteration_time")
    others = schema.others(*taken, *_REDUCE)
    for row in table.rows:
        figures = dict(attributes(row, others))
        for name in _REDUCE:  # these columns repeat, once for each reduction
            columns = [(n, c.attribute) for n, c in enumerate(schema.columns) if c.name == name]
            if cells := tuple(row.cells[n] for n, _ in columns if row.cells[n] not in ("", "N/A")):
                figures[columns[0][1]] = cells
        ids = schema.id(row, "device_id") or table.device, schema.id(row, "model_id")
        with table.skipping_damaged(row):
            duration_ns = schema.length_ns(row, "iteration_time", unit)
            end = schema.text(row, "iteration_end")
            start_ns = end_of(end) - duration_ns if end_of and end else None
            yield Iteration(schema.id(row, "iteration_id"), start_ns, duration_ns, *ids, figures)


def step_figures(table: AscendTable) -> Iterator[tuple[str, dict[str, Value]]]:
    """Yield each step's id, with torch_npu's breakdown of its time as attributes.

    If the program marked no steps, the id is the empty string.
    """
    columns = [(n, f"{name}_us") for n, name in table.schema.others("step", "device_id")]
    for row in table.rows:
        yield table.schema.id(row, "step") or "", dict(attributes(row, columns))


def acl_calls(table: AscendTable, clocks: Clocks) -> Iterator[HostCall]:
    schema = table.schema
    others = schema.others("name", "start_time", "duration", "thread_id")
    for row, call in _calls(table, "us", clocks):
        call.name, call.thread = schema.text(row, "name") or "", schema.id(row, "thread_id")
        call.attributes = dict(attributes(row, others))
        yield call


def top_down(table: AscendTable, clocks: Clocks) -> list[Execution]:
    schema, found = table.schema, dict[str | None, Execution]()
    for row, call in _calls(table, "ns", clocks):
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


def model_times(table: AscendTable, clocks: Clocks) -> Iterator[Execution]:
    schema = table.schema
    start_of = clocks.starts(table, "inference_start_time")
    stages = [stage for stage in _STAGES if f"{stage}_duration" in schema.positions]
    units = {s: table.duration_unit(f"{s}_duration", "us") for s in stages}
    times = [f"{stage}_{what}" for stage in stages for what in ("start_time", "duration")]
    others = schema.others("model_name", *times)
    if not start_of:
        return
    for row in table.rows:
        execution = Execution(model=schema.text(row, "model_name"))
        execution.attributes.update(attributes(row, others))
        for stage in stages:
            if call := _call(table, row, f"{stage}_", start_of, units[stage]):
                call.name = f"GE {_STAGES[stage]}"
                execution.stages.append(call)
        if execution.stages:
            yield execution


def _calls(table: AscendTable, usual_unit: str, clocks: Clocks) -> Iterator[tuple[Row, HostCall]]:
    start_of = clocks.starts(table, "start_time")
    unit = table.duration_unit("duration", usual_unit)
    for row in table.rows:
        if start_of and (call := _call(table, row, "", start_of, unit)):
            yield row, call


def _call(table: AscendTable, row: Row, stage: str, to_ns: Converter, unit: str) -> HostCall | None:
    """Return a host call with the times in a row's `<stage>start_time` and `<stage>duration`.

    The caller sets its name. Return None if the stage did not run, or if the row is damaged.
    """
    start = table.schema.text(row, f"{stage}start_time")
    if start and start != "0":  # otherwise the stage did not run
        with table.skipping_damaged(row):
            return HostCall("", to_ns(start), table.schema.length_ns(row, f"{stage}duration", unit))
    return None
