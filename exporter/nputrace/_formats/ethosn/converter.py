"""Parse the profiling converter's trace.json: Chrome events, but with `ts` in nanoseconds.

    [{"name": "DmaRead", "ph": "B", "pid": 7, "tid": 3, "ts": 1794000000000000001,
      "args": {"agent_id": 4, "entry": {"metadata_category": "FirmwareDmaRead"}}},
     {"ph": "E", "pid": 7, "tid": 3, "ts": 1794000000000100001}]

The names of tracks are ignored, and so are the ends that the converter invents (`NOT ENDED`).
"""

import re
from typing import Any

from nputrace._formats.ethosn.activity import (
    AGENT_BAR,
    Activity,
    CounterSample,
    IntervalKind,
    kind_of,
)
from nputrace._input.values import flattened, integer, snake_case

_AGENT = re.compile(r"Agent (\d{1,9}) \((.*)\)")
_INVENTED_END = "(NOT ENDED)"


class ConverterParser(Activity):
    def __init__(self) -> None:
        super().__init__()
        self._open: dict[tuple[str, str], list[int]] = {}

    def feed(self, event: dict[str, Any], line: int) -> None:
        """Add one Chrome trace event. Raise KeyError or ValueError if it is damaged."""
        if (phase := event["ph"]) == "M":
            return  # the tracks' names say nothing that the entries do not
        time_ns, name = integer(event["ts"]), str(event.get("name", ""))
        args = event["args"] if isinstance(event.get("args"), dict) else {}
        track = self._open.setdefault((str(event["pid"]), str(event["tid"])), [])
        if phase == "B":
            track.append(self.begin(_kind(name, args), time_ns, line))
        elif phase == "E" and track:
            row = track.pop()
            if _INVENTED_END not in name:
                self.end(row, time_ns)
        elif phase in ("I", "i"):
            self.samples.append(CounterSample(time_ns, "npu.ethosn.labels", name))
        elif phase == "C":
            self.samples += (
                CounterSample(time_ns, f"npu.ethosn.counter.{snake_case(counter)}", integer(value))
                for counter, value in args.items()
            )


def _kind(name: str, args: dict[str, Any]) -> IntervalKind:
    if isinstance(entry := args.pop("entry", None), dict):
        category = str(entry["metadata_category"])
    elif agent := _AGENT.fullmatch(name):
        category, name, args["agent_id"] = AGENT_BAR, agent[2], int(agent[1])
    else:
        category = name
    return kind_of(category, name, tuple(flattened("npu.ethosn", args)))
