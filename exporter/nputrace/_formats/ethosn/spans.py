"""Build the spans of one Ethos-N inference.

Work is nested under the firmware command during which it started. If the firmware reports no
commands, work is grouped by the hardware engine that ran it.
"""

from bisect import bisect_right
from itertools import count
from operator import sub
from typing import Any

from nputrace._formats.common.nesting import extent_ns
from nputrace._formats.common.replay import Events, replay
from nputrace._formats.ethosn.activity import (
    AGENT_BAR,
    COMMAND,
    NO_END,
    Activity,
    BusyInterval,
    CounterSample,
    InferenceActivity,
)
from nputrace._model import attributes as attr
from nputrace._model.columns import picker
from nputrace._model.records import RawSpan, Schedule, Tier, Timing, Value, shared_op

_ENGINES = {
    **dict.fromkeys(("FirmwareDma", "FirmwareDmaRead", "FirmwareDmaWrite"), "DMA"),
    **dict.fromkeys(("FirmwareTsu", "FirmwareMceStripe"), "MCE"),
    **dict.fromkeys(("FirmwarePle", "FirmwarePleStripe"), "PLE"),
    **dict.fromkeys(("FirmwareAgent", "FirmwareAgentStripe"), "agents"),
    "FirmwareUdma": "UDMA",
}
#: The lane of the firmware's own work: setting up, waiting, and any unknown category.
_CONTROLLER = "MCU"
_AGENT_ID = "npu.ethosn.agent_id"
_STREAMERS = {"MCE_SCHEDULER": "MCE", "PLE_SCHEDULER": "PLE"}


def root_span(inference: InferenceActivity, activity: Activity) -> RawSpan:
    rows = [row for row in inference.work if activity.ends_ns[row] != NO_END]
    firmware = inference.firmware

    def build() -> list[RawSpan]:
        children = _work_spans(list(map(activity.interval, rows, count())))
        if not firmware:
            return children
        op = shared_op("firmware", Tier.SUBGRAPH, attributes={attr.DEVICE: "Ethos-N"})
        return [RawSpan(op, firmware.duration_ns, firmware.start_ns, children, event=len(rows))]

    pick = picker(rows)
    kinds = tuple(pick(activity.kinds))
    # Only times decide what lies inside a command or an agent, so those cannot be replayed.
    is_plain = not any(kind.category in (COMMAND, AGENT_BAR) for kind in set(kinds))
    root = RawSpan(shared_op("inference", Tier.INFERENCE), None)
    if is_plain and firmware and firmware.end_ns is not None:
        starts = [*pick(activity.starts_ns), firmware.start_ns]
        ends = [*pick(activity.ends_ns), firmware.end_ns]
        root.children = replay(kinds, Events(list(map(sub, ends, starts)), starts), build)
    else:
        root.children = build()
    if lifetime := inference.lifetime:
        root.start_ns, root.duration_ns = lifetime.start_ns, lifetime.duration_ns
    root.attributes = _sampled(inference.samples)
    return root


def _work_spans(work: list[BusyInterval]) -> list[RawSpan]:
    work = sorted(work, key=lambda interval: interval.start_ns)
    commands = [_span(interval, Tier.OP) for interval in work if interval.kind.category == COMMAND]
    inside: list[list[RawSpan]] = [[] for _ in commands]
    agents = {
        bar.kind.attributes.get(_AGENT_ID): bar for bar in work if bar.kind.category == AGENT_BAR
    }
    stripes: dict[BusyInterval, list[BusyInterval]] = {bar: [] for bar in agents.values()}
    engines: dict[str, list[RawSpan]] = {}
    overhead = []
    for interval in work:
        if interval.kind.category in (COMMAND, AGENT_BAR):
            continue
        engine = _ENGINES.get(interval.kind.category)
        number = bisect_right(commands, interval.start_ns, key=lambda span: span.start_ns or 0) - 1
        if number >= 0 and interval.start_ns < extent_ns(commands[number])[1]:
            inside[number].append(_span(interval, Tier.OP, engine or _CONTROLLER))
        elif not engine:
            overhead.append(_span(interval, Tier.SUBGRAPH, _CONTROLLER))
        elif bar := agents.get(interval.kind.attributes.get(_AGENT_ID)):
            stripes[bar].append(interval)
        else:
            engines.setdefault(engine, []).append(_span(interval, Tier.OP))
    for command, spans in zip(commands, inside, strict=True):
        command.children = spans
    for bar, members in stripes.items():
        if members:
            engine = _ENGINES[members[0].kind.category]
        else:
            engine = _STREAMERS.get(bar.kind.name or "", "DMA")
        engines.setdefault(engine, []).append(_agent(bar, members))
    return [*commands, *(_core(*pair) for pair in engines.items()), *overhead]


def _core(engine: str, ops: list[RawSpan]) -> RawSpan:
    op = shared_op(engine, Tier.CORE, lane=engine, attributes={attr.DEVICE: engine})
    return RawSpan(op, None, children=sorted(ops, key=extent_ns))


def _agent(bar: BusyInterval, stripes: list[BusyInterval]) -> RawSpan:
    """Return the span of an agent, which is a firmware task, with its stripes of work as children.

    Its timing is marked as derived, since the converter computed it from the stripes.
    """
    name = bar.kind.name or bar.kind.category
    constant = {attr.OP_TYPE: name, **bar.kind.attributes}
    op = shared_op(name, Tier.OP, Timing.DERIVED, attributes=constant)
    span = RawSpan(op, bar.duration_ns, bar.start_ns, [_span(part, Tier.OP) for part in stripes])
    if stripes and max(extent_ns(child)[1] for child in span.children) == bar.end_ns:
        span.duration_ns = None  # the timeline derives the same, and adds how busy it was
    return span


def _span(interval: BusyInterval, tier: Tier, lane: str | None = None) -> RawSpan:
    kind = interval.kind
    name = kind.name or kind.category.removeprefix("Firmware")
    constant: dict[str, Value] = {"npu.ethosn.category": kind.category}
    if tier is Tier.OP:
        constant[attr.OP_TYPE] = name
    # Engines run beside the firmware, and may finish after the command that started them.
    schedule = Schedule.QUEUED if lane else Schedule.SEQUENTIAL
    op = shared_op(name, tier, lane=lane, schedule=schedule, attributes=constant)
    span = RawSpan(op, interval.duration_ns, interval.start_ns, attributes=kind.attributes)
    span.event = interval.event
    return span


def _sampled(samples: list[CounterSample]) -> dict[str, Value]:
    series: dict[str, list[Any]] = {}
    # Counters come before labels.
    for _, name, value in sorted(samples, key=lambda s: (isinstance(s.value, str), s.time_ns)):
        series.setdefault(name, []).append(value)
    return {name: tuple(values) for name, values in series.items()}
