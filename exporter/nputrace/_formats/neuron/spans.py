"""Build the spans inside one inference: the runtime's steps, with the device's work in them."""

from collections import defaultdict
from collections.abc import Sequence

from nputrace._formats.neuron.devices import subgraph_spans
from nputrace._formats.neuron.steps import Role, StepTime
from nputrace._input.values import snake_case
from nputrace._model.records import RawSpan, Tier, Value

# The order of a report's sections says nothing about the order in which their steps ran.
_PHASES = ("bind", "transit", "input", "execute", "output")
_EXECUTE = _PHASES.index("execute")


def inference_children(figures: Sequence[StepTime]) -> list[RawSpan]:
    steps = sorted((f for f in figures if f.role is Role.STEP), key=_running_order)
    executes = [position for position, step in enumerate(steps) if _executes(step)]
    work: dict[int | None, list[StepTime]] = defaultdict(list)
    for figure in figures:
        if figure.role is Role.DEVICE:
            work[_execute_step_of(figure, steps, executes)].append(figure)

    spans = []
    for position, step in enumerate(steps):
        span = step.span(step.step.name, Tier.LEVEL)
        span.children = subgraph_spans(work[position])
        spans.append(span)
    # Per-op reports have no Execute row: their subgraphs take its place.
    before = sum(_phase(step) <= _EXECUTE for step in steps)
    spans[before:before] = subgraph_spans(work[None])
    return _nest(spans)


def binding_attributes(figures: Sequence[StepTime]) -> dict[str, Value]:
    """Return attributes with the total time and the number of calls that set inputs and outputs.

    These calls get no spans, because they come before the inference and are no part of its
    duration.
    """
    sums: dict[str, int] = defaultdict(int)
    for figure in figures:
        if figure.role is Role.BINDING:
            name = f"npu.neuron.{snake_case(figure.step.name)}"
            sums[f"{name}_ns"] += figure.duration_ns
            sums[f"{name}_calls"] += figure.row.calls or 1
    return dict(sums)


def setup_span(figure: StepTime) -> RawSpan:
    span = figure.span(figure.step.name, Tier.LEVEL)
    span.annotate({"npu.neuron.table": figure.table.title})
    return span


def _phase(figure: StepTime) -> int:
    name = figure.step.name.lower()
    return next((n for n, phase in enumerate(_PHASES) if name.startswith(phase)), _EXECUTE)


def _executes(figure: StepTime) -> bool:
    return figure.step.name.lower().startswith("execute")


def _running_order(figure: StepTime) -> tuple[int, int, int, int]:
    row = figure.row
    return figure.start_ns or 0, row.graph or 0, row.order or 0, _phase(figure)


def _execute_step_of(work: StepTime, steps: list[StepTime], executes: list[int]) -> int | None:
    """Return the index in `steps` of the Execute step during which this device work ran.

    `executes` has the indexes of all the Execute steps. Return None if there are none.
    """
    candidates = [n for n in executes if steps[n].row.graph == work.row.graph] or executes
    # Levels 3 and 4 time only the APUSys device, even if the report has steps for other devices.
    candidates = [n for n in candidates if _on_apusys(steps[n])] or candidates
    if (recorded_ns := work.row.timestamp_ns) is not None:
        begun = [n for n in candidates if (steps[n].start_ns or 0) <= recorded_ns]
        if begun:
            return begun[-1]
    same_call = [n for n in candidates if steps[n].row.order == work.row.order]
    return next(iter(same_call or candidates), None)


def _on_apusys(step: StepTime) -> bool:
    return "apusys" in f"{step.table.title} {step.row.description}".lower()


def _nest(spans: list[RawSpan]) -> list[RawSpan]:
    """Make each span a child of the preceding outer span, if it lies within that span in time.

    Return the outer spans. For example, Input Preprocess runs inside Transit Execute.
    """
    outer: list[RawSpan] = []
    for span in spans:
        if outer and _encloses(outer[-1], span):
            outer[-1].children = [*outer[-1].children, span]
        else:
            outer.append(span)
    return outer


def _encloses(outer: RawSpan, inner: RawSpan) -> bool:
    if outer.start_ns is None or inner.start_ns is None or not outer.duration_ns:
        return False
    end_ns = outer.start_ns + outer.duration_ns
    inner_end_ns = inner.start_ns + (inner.duration_ns or 0)
    return outer.start_ns <= inner.start_ns < end_ns and inner_end_ns <= end_ns
