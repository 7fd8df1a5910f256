"""Parse the trace.json of 2020: commands, timed in cycles.

    [{"name": "COMMAND 0", "ts_start": 100, "ts_end": 600,
      "args": {"command_idx": 0, "command_xml": {"OPERATION_SOFTMAX": {}}}}]

An index that does not rise begins an inference. Entries without times are ignored.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Any

from nputrace._formats.common.nesting import nest_by_time
from nputrace._input.values import cycles_to_ns, flattened, integer
from nputrace._model import attributes as attr
from nputrace._model.records import RawSpan, Record, Schedule, Tier, Timing, Value, shared_op

#: What PyArmNN, the only known reader of this layout, takes the clock to be.
ASSUMED_MHZ = 5.0
_OPERATIONS = {"OPERATION_MCE_PLE": "MCE_OP_INFO", "OPERATION_PLE_ONLY": "PLE_OP_INFO"}


@dataclass(slots=True)
class _TraceEntry:
    name: str
    start: int
    end: int
    line: int
    index: int | None  # only a command has one
    attributes: dict[str, Value]
    #: For a command, the spans of the entries that lie within its time.
    inside: list[RawSpan] = field(default_factory=list)


class CommandParser:
    def __init__(self) -> None:
        self._entries: list[_TraceEntry] = []

    @property
    def held_bytes(self) -> int:
        return 900 * len(self._entries)

    def feed(self, event: dict[str, Any], line: int) -> None:
        """Add one entry. Raise KeyError or ValueError if it is damaged."""
        if "ts_start" not in event and "ts_end" not in event:
            return  # such as a track's name
        name, index = str(event.get("name", "")), None
        args = event["args"] if isinstance(event.get("args"), dict) else {}
        attributes = dict(flattened("npu.ethosn", args))
        if name.startswith("COMMAND"):
            index, name = integer(args["command_idx"]), _operation(args.get("command_xml"))
            attributes[attr.OP_TYPE] = name
        start, end = integer(event["ts_start"]), integer(event["ts_end"])
        if end < start:
            raise ValueError(end)
        self._entries.append(_TraceEntry(name, start, end, line, index, attributes))

    def records(self, clock_mhz: float, timing: Timing) -> Iterator[Record]:
        def span(
            entry: _TraceEntry, tier: Tier, schedule: Schedule = Schedule.SEQUENTIAL
        ) -> RawSpan:
            op = shared_op(entry.name, tier, timing, schedule=schedule, attributes=entry.attributes)
            start_ns, end_ns = (cycles_to_ns(n, clock_mhz) for n in (entry.start, entry.end))
            return RawSpan(
                op, end_ns - start_ns, start_ns, (), {attr.CYCLES: entry.end - entry.start}
            )

        covering = Timing.DERIVED if timing is Timing.MEASURED else timing
        op = shared_op(
            "inference", Tier.INFERENCE, covering, attributes={attr.CLOCK_MHZ: clock_mhz}
        )
        # Each command, with its span and the children of its inference.
        commands: list[tuple[_TraceEntry, RawSpan, list[RawSpan]]] = []
        records: list[Record] = []
        previous = inf
        for entry in self._entries:
            if entry.index is not None:
                if entry.index <= previous:
                    children: list[RawSpan] = []
                    key = f"{len(records)}.{entry.start}"
                    records.append(
                        Record(RawSpan(op, None, None, children), key, "cycles", entry.line)
                    )
                children.append(span(entry, Tier.OP))
                commands.append((entry, children[-1], children))
                previous = entry.index
        commands.sort(key=lambda command: command[0].start)
        for entry in self._entries:
            if entry.index is None and commands:
                before = bisect_right(commands, entry.start, key=lambda command: command[0].start)
                command, _, beside = commands[max(before - 1, 0)]
                if command.start <= entry.start and entry.end <= command.end:
                    command.inside.append(span(entry, Tier.OP))
                else:
                    beside.append(span(entry, Tier.LEVEL, Schedule.ASIDE))
        for command, command_span, _ in commands:
            command_span.children = nest_by_time(command.inside)
        return iter(records)


def _operation(xml: object) -> str:
    if not (isinstance(xml, dict) and xml):
        return "COMMAND"
    kind, details = next(iter(xml.items()))
    try:
        return str(details[_OPERATIONS[kind]]["OPERATION"])
    except (KeyError, TypeError):
        return str(kind).removeprefix("OPERATION_")
