"""Parse the driver's profiling dump, in its three layouts. From 23.08 it is:

    [{"timestamp": 1794000000000000001, "type": "TimelineEventStart", "id": 0,
      "metadata_category": "FirmwareDmaRead", "metadata": {}},
     {"timestamp": 1794000000000100001, "type": "TimelineEventEnd", "id": 0,
      "metadata_category": "FirmwareDmaRead", "metadata": {}}]

Category numbers are ignored, since they change between releases. So is an end without a start.
"""

import re
from array import array
from dataclasses import dataclass
from itertools import count
from sys import intern
from typing import Any

from nputrace._formats.common.repeated_events import PROBE, Batch, RepeatedEvents
from nputrace._formats.ethosn.activity import (
    BUFFER,
    COMMAND,
    LABEL,
    LIFETIME,
    Activity,
    Interval,
    Sample,
    shared_attributes,
)
from nputrace._input.json_stream import JsonText
from nputrace._input.values import flattened, integer, snake_case
from nputrace._model.records import Attributes

_TYPES = {
    "TimelineEventStart": 0,
    "TimelineEventEnd": 1,
    "TimelineEventInstant": 2,
    "CounterSample": 3,
}
_START, _END, _INSTANT, _COUNTER = range(4)
_TIME_OR_ID = re.compile(
    r'": ?+(?:(?<=stamp": )|(?<="id": ))(0|[1-9]\d{0,18}+)(?=[\s,}])', re.ASCII
)
_HOST_CATEGORIES = {"inference_value": LIFETIME, "buffer_value": BUFFER}
# Before 23.02 a label's characters are printed as they are, and stray memory after them.
_RAW_LABEL = re.compile(
    r'("chars"\s*:)(?!\s*""\s*\}).{0,400}?(?=\s*\}\s*\}\s*(?:,\s*\{\s*"|\]|\Z))', re.DOTALL
)


def mend(entry: str) -> str:
    """The label is in `metadata_value` too, so its text can go."""
    match = _RAW_LABEL.search(entry)
    if not match or "}" in entry[: match.start()]:
        return entry
    return entry[: match.end(1)] + '""' + "\n" * match[0].count("\n") + entry[match.end() :]


@dataclass(frozen=True, slots=True, eq=False)
class _Edge:
    """What repeats about the start or the end of an interval."""

    category: str
    #: None for an end.
    attributes: Attributes | None


class DumpParser:
    def __init__(self) -> None:
        self._activity = Activity()
        self._open: dict[object, list[Interval]] = {}
        self._packed: list[tuple[Interval, int]] = []
        self._repeated = RepeatedEvents(_TIME_OR_ID, _edge)

    def take_repeated(self, text: JsonText) -> None:
        self._repeated.consume(text, lambda batch: self._take(batch, text.line))

    def _take(self, batch: Batch[_Edge], first_line: int) -> bool:
        """What `feed` does with each."""
        try:
            for entry in batch.others.values():
                DumpParser().feed(entry, first_line)
            numbers = array("q", map(int, batch.numbers))
        except (KeyError, ValueError, OverflowError):
            return False
        begun, intervals = self._open, self._activity.intervals
        rows = zip(count(), batch.kinds, batch.offsets, batch.last_lines(first_line))
        for position, edge, at, line in rows:
            if not edge:
                self.feed(batch.others[position], line)
            elif edge.attributes is not None:
                interval = Interval(
                    edge.category, numbers[at], line, None, None, edge.attributes, edge
                )
                begun.setdefault((edge.category, numbers[at + 1]), []).append(interval)
                intervals.append(interval)
            elif started := begun.pop(key := (edge.category, numbers[at + 1]), None):
                started.pop().end_ns = numbers[at]
                if started:
                    begun[key] = started
        return True

    @property
    def held_bytes(self) -> int:
        return self._activity.held_bytes

    def feed(self, entry: dict[str, Any], line: int) -> None:
        """Raise KeyError or ValueError if the entry is damaged."""
        named = "timestamp" in entry
        time_ns = integer(entry["timestamp" if named else "time_stamp"])
        kind = _TYPES[str(entry["type"])] if named else integer(entry["type"])
        if kind == _COUNTER:
            self._activity.samples.append(_counter(entry, time_ns))
            return
        # From 23.08, host and firmware ids can collide. Before, an end may lack its metadata.
        key = (str(entry["metadata_category"]) if named else None, integer(entry["id"]))
        if kind == _END:
            if started := self._open.pop(key, None):
                started.pop().end_ns = time_ns
            if started:
                self._open[key] = started
            return
        category, value, details = _metadata(entry)
        if kind == _INSTANT:
            label = details.get("label") or (_label(value) if category == LABEL else category)
            self._activity.samples.append(Sample(time_ns, "npu.ethosn.labels", str(label)))
        elif kind == _START:
            attributes = shared_attributes(tuple(flattened("npu.ethosn", details)))
            interval = Interval(intern(category), time_ns, line, attributes=attributes)
            self._open.setdefault(key, []).append(interval)
            self._activity.intervals.append(interval)
            if "metadata" not in entry and category == COMMAND:
                self._packed.append((interval, value))
        else:
            raise ValueError(kind)

    def finish(self) -> Activity:
        # 22.08 moved the command's index from bits 8-15 to bits 4-13.
        moved = any(value & 0xF0 for _, value in self._packed)
        for interval, value in self._packed:
            index = value >> 4 & 0x3FF if moved else value >> 8 & 0xFF
            interval.attributes = shared_attributes((("npu.ethosn.command_idx", index),))
        return self._activity


def _edge(entry: dict[str, Any], numbers: int) -> _Edge | None:
    kind = _TYPES[str(entry["type"])]
    if (numbers, entry["timestamp"], entry["id"]) != (2, PROBE, PROBE + 1) or kind > _END:
        return None
    category, _, details = _metadata(entry)
    if kind == _START and "metadata" not in entry:
        return None
    attributes = shared_attributes(tuple(flattened("npu.ethosn", details)))
    return _Edge(intern(category), attributes if kind == _START else None)


def _metadata(entry: dict[str, Any]) -> tuple[str, int, dict[str, Any]]:
    """The category's name, the packed value, and the decoded fields."""
    details = dict(entry["metadata"]) if isinstance(entry.get("metadata"), dict) else {}
    value = entry.get("metadata_value", 0)
    if "timestamp" in entry:
        return str(entry["metadata_category"]), 0, details
    if not isinstance(value, dict):
        return str(details.pop("category")), _bits(value), details
    [(name, value)] = value.items()
    words = name.removesuffix("_value").title().replace("_", "")
    return _HOST_CATEGORIES.get(name, words), _bits(value), details


def _bits(value: object) -> int:
    return value if isinstance(value, int) else integer(value)  # unsigned, so perhaps past int64


def _label(value: int) -> str:
    """Three characters follow the category's byte."""
    return (value >> 8 & 0xFFFFFF).to_bytes(3, "little").rstrip(b"\0").decode(errors="replace")


def _counter(entry: dict[str, Any], time_ns: int) -> Sample:
    holders = (entry, entry.get("metadata"), entry.get("metadata_value"))
    values = [h["counter_value"] for h in holders if isinstance(h, dict) and "counter_value" in h]
    name = snake_case(str(entry["counter_name" if "counter_name" in entry else "id"]))
    return Sample(time_ns, f"npu.ethosn.counter.{name}", integer(values[0] if values else None))
