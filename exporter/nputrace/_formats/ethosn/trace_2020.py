"""Parse the trace.json of 2020: commands, timed in cycles.

    [{"name": "COMMAND 0", "ts_start": 100, "ts_end": 600,
      "args": {"command_idx": 0, "command_xml": {"OPERATION_SOFTMAX": {}}}}]

An index that does not rise begins an inference. Entries without times are ignored.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nputrace._formats.common.nesting import nest_by_time
from nputrace._input.values import cycles_to_ns, flattened, integer
from nputrace._model import attributes as attr
from nputrace._model.records import Record, Schedule, Span, Tier, Timing, Value, shared_op

#: What PyArmNN, the only known reader of this layout, takes the clock to be.
ASSUMED_MHZ = 5.0
_OPERATIONS = {"OPERATION_MCE_PLE": "MCE_OP_INFO", "OPERATION_PLE_ONLY": "PLE_OP_INFO"}


@dataclass(frozen=True, slots=True)
class _TraceEntry:
    name: str
    start: int
    end: int
    line: int
    index: int | None  # of a command
    attributes: dict[str, Value]


class CommandParser:
    def __init__(self) -> None:
        self._entries: list[_TraceEntry] = []

    @property
    def held_bytes(self) -> int:
        return 900 * len(self._entries)

    def feed(self, event: dict[str, Any], line: int) -> None:
        """Raise KeyError or ValueError if the entry is damaged."""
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
        def span(entry: _TraceEntry, tier: Tier, schedule: Schedule = Schedule.SEQUENTIAL) -> Span:
            op = shared_op(entry.name, tier, timing, schedule=schedule, attributes=entry.attributes)
            start_ns, end_ns = (cycles_to_ns(n, clock_mhz) for n in (entry.start, entry.end))
            return Span(op, end_ns - start_ns, start_ns, (), {attr.CYCLES: entry.end - entry.start})

        runs = self._runs()
        ops = {id(command): span(command, Tier.OP) for run in runs for command in run}
        commands = sorted((c.start, n, id(c), c.end) for n, run in enumerate(runs) for c in run)
        inside: dict[int, list[Span]] = {}
        beside: dict[int, list[Span]] = {}
        for entry in self._entries:
            if entry.index is None and commands:
                before = bisect_right(commands, entry.start, key=lambda command: command[0])
                start, number, command, end = commands[max(before - 1, 0)]
                if start <= entry.start and entry.end <= end:
                    inside.setdefault(command, []).append(span(entry, Tier.OP))
                else:
                    beside.setdefault(number, []).append(span(entry, Tier.LEVEL, Schedule.ASIDE))
        for command, spans in inside.items():
            ops[command].children = nest_by_time(spans)

        covering = Timing.DERIVED if timing is Timing.MEASURED else timing
        op = shared_op(
            "inference", Tier.INFERENCE, covering, attributes={attr.CLOCK_MHZ: clock_mhz}
        )
        for number, run in enumerate(runs):
            root = Span(op, None, children=[*(ops[id(c)] for c in run), *beside.get(number, ())])
            yield Record(root, f"{number}.{run[0].start}", "cycles", run[0].line)

    def _runs(self) -> list[list[_TraceEntry]]:
        runs: list[list[_TraceEntry]] = []
        previous = None
        for entry in self._entries:
            if entry.index is not None:
                if previous is None or entry.index <= previous:
                    runs.append([])
                runs[-1].append(entry)
                previous = entry.index
        return runs


def _operation(xml: object) -> str:
    if not (isinstance(xml, dict) and xml):
        return "COMMAND"
    kind, details = next(iter(xml.items()))
    try:
        return str(details[_OPERATIONS[kind]]["OPERATION"])
    except (KeyError, TypeError):
        return str(kind).removeprefix("OPERATION_")
