"""A group of events is one call into QNN. Its durations nest, whatever their order in the file."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from nputrace._formats.common.names import short_name
from nputrace._input.values import digest, shares_ns, snake_case
from nputrace._model import attributes as attr
from nputrace._model.records import (
    Leaves,
    Op,
    Record,
    Span,
    Tier,
    Timing,
    Value,
    shared_op,
    typed_cache,
)

PREFIX = "npu.qnn"
EXECUTE, NETRUN = "execute", "NetRun"

_LEVEL = re.compile(r"(QNN|RPC|QNN accelerator|Accelerator) \(([\w -]+)\) time", re.IGNORECASE)
_OUTERMOST_FIRST = ("qnn", "rpc", "qnn accelerator", "accelerator")
_OP = re.compile(r"(.*?)(?:[: ]OpId_(\d{1,18}))?(?: \((?:cycles|us)\))?", re.DOTALL)
_GRAPH = re.compile(r"Graph (\d{1,9}): ?(.+)")


class Event(NamedTuple):
    label: str
    value: int
    unit: str  # in lower case
    is_sub_event: bool
    others: tuple[tuple[str, Value], ...] = ()


@dataclass(slots=True)
class Group:
    line: int
    #: Such as `execute` or `finalize`. None until a row says.
    phase: str | None = None
    #: The label and the length of the application's own call, which holds all the rest.
    caller: tuple[str, int] | None = None
    events: list[Event] = field(default_factory=list)
    #: Of the events that are no sub-events.
    labels: set[str] = field(default_factory=set)
    attributes: dict[str, Value] = field(default_factory=dict)

    @property
    def by_viewer(self) -> bool:
        return self.caller is not None and self.caller[0] == NETRUN

    def name_graph(self, text: str) -> None:
        if graph := _GRAPH.fullmatch(text):
            self.attributes |= {f"{PREFIX}.graph": graph[2], f"{PREFIX}.graph_index": int(graph[1])}

    def lacks_its_outermost_level(self) -> bool:
        """The HTP backend prints that one last."""
        depths = [level[0] for event in self.events if (level := level_of(event))]
        return bool(depths) and min(depths) > 0


def level_of(event: Event) -> tuple[int, bool, str] | None:
    """How deep it lies, whether it leaves out waiting, and its phase."""
    return _level(event.label) if event.unit == "us" and not event.is_sub_event else None


@lru_cache(maxsize=256)
def _level(label: str) -> tuple[int, bool, str] | None:
    if not (match := _LEVEL.fullmatch(label)):
        return None
    phase, excluding, _ = match[2].lower().partition(" excluding")
    return _OUTERMOST_FIRST.index(match[1].lower()), bool(excluding), phase


def record_of(group: Group, of_inferences: Timing) -> Record | None:
    """None if it has no length of time at all."""
    nested = sorted((e for e in group.events if level_of(e)), key=lambda e: level_of(e) or ())
    levels = [(event.label, event.value * 1000) for event in nested]
    # Without its outermost level, a group that was cut has no length of its own.
    unknown = not group.caller and group.lacks_its_outermost_level()
    if not (levels := [*filter(None, [group.caller]), *levels]):
        return None
    about = group.attributes | {
        f"{PREFIX}.{_with_unit(event)}": event.value
        for event in group.events
        if not (event.is_sub_event or level_of(event))
    }
    phase = group.phase or next(level[2] for level in map(level_of, nested) if level)
    timing = of_inferences if phase == EXECUTE else Timing.PLACED
    spans = [Span(shared_op(label, Tier.LEVEL, timing), length_ns) for label, length_ns in levels]
    for outer, inner in pairwise(spans):
        outer.children = [inner]
    if phase == EXECUTE:
        name, tier = "inference", Tier.INFERENCE
        spans[-1].children = _graph(group, levels[-1][1], timing)
    else:
        name, tier = phase, Tier.SETUP
        backend = spans[1] if group.by_viewer and nested else spans[0]
        backend.children = [*_steps(group, timing), *backend.children]
    if unknown:
        root = Span(shared_op(name, tier), None, None, spans[:1], about)
    else:
        about[f"{PREFIX}.measured_by"] = levels[0][0]
        root = Span(shared_op(name, tier, timing), levels[0][1], None, spans[0].children, about)
    graph = about.get(f"{PREFIX}.graph")
    stable = digest(group.caller, about.get(f"{PREFIX}.timestamp")) if group.caller else ""
    return Record(root, stable, line=group.line, model=str(graph) if graph else None)


def _with_unit(event: Event) -> str:
    name = snake_case(event.label)
    return name if name.endswith(event.unit) or event.unit == "count" else f"{name}_{event.unit}"


def _steps(group: Group, timing: Timing) -> list[Span]:
    steps = (event for event in group.events if event.is_sub_event and event.unit == "us")
    return [Span(shared_op(step.label, Tier.LEVEL, timing), step.value * 1000) for step in steps]


def _graph(group: Group, innermost_ns: int, timing: Timing) -> list[Span] | Leaves:
    """Cycles add up parallel units, so they are only shares of the time, at any clock."""
    inner = [event for event in group.events if event.is_sub_event]
    if counted := [event for event in inner if event.unit == "cycles"]:
        cycles = [event.value for event in counted]
        whole = max([sum(cycles), *filter(None, [total_cycles(group)])])
        ops = Leaves(
            [_op(event.label, Timing.ESTIMATED, event.others) for event in counted],
            shares_ns(innermost_ns, cycles, whole),
            counters={attr.CYCLES: list(cycles)},
        )
    elif timed := [event for event in inner if event.unit == "us"]:
        lengths_ns = [event.value * 1000 for event in timed]
        ops = Leaves([_op(event.label, timing, event.others) for event in timed], lengths_ns)
    else:
        return []
    if not (name := group.attributes.get(f"{PREFIX}.graph")):
        return ops
    identity = {attr.SUBGRAPH_ID: group.attributes[f"{PREFIX}.graph_index"]}
    return [Span(shared_op(str(name), Tier.SUBGRAPH, attributes=identity), None, children=ops)]


def total_cycles(group: Group) -> int | None:
    label = "accelerator (execute) time (cycles)"
    totals = (e.value for e in group.events if not e.is_sub_event and e.label.lower() == label)
    return next(totals, None)


@typed_cache
def _op(label: str, timing: Timing, others: tuple[tuple[str, Value], ...]) -> Op:
    parts = _OP.fullmatch(label)
    assert parts
    attributes: dict[str, Value] = {attr.OP_NAME: parts[1], **dict(others)}
    if parts[2]:
        attributes[f"{PREFIX}.op_id"] = int(parts[2])
    return shared_op(short_name(parts[1]), Tier.OP, timing, attributes=attributes)
