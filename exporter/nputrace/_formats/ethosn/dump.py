"""Parse the driver's profiling dump, in its three layouts. From 23.08 it is:

    [{"timestamp": 1794000000000000001, "type": "TimelineEventStart", "id": 0,
      "metadata_category": "FirmwareDmaRead", "metadata": {}},
     {"timestamp": 1794000000000100001, "type": "TimelineEventEnd", "id": 0,
      "metadata_category": "FirmwareDmaRead", "metadata": {}}]

Category numbers are ignored, since they change between releases. So is an end without a start.
"""

import re
from itertools import chain, compress, repeat
from typing import Any, NamedTuple

import orjson

from nputrace._formats.common.repeated_events import PROBE, EventBatch, RepeatedEvents
from nputrace._formats.ethosn.activity import (
    BUFFER,
    COMMAND,
    LABEL,
    LIFETIME,
    Activity,
    CounterSample,
    IntervalKind,
    kind_of,
)
from nputrace._input.json_stream import JsonText
from nputrace._input.values import flattened, integer, snake_case

_TYPES = {
    "TimelineEventStart": 0,
    "TimelineEventEnd": 1,
    "TimelineEventInstant": 2,
    "CounterSample": 3,
}
_START, _END, _INSTANT, _COUNTER = range(4)
_TIME_OR_ID = re.compile(r': (?=\d)(?:(?<=stamp": )|(?<="id": ))([\d.]++)', re.ASCII)
_HOST_CATEGORIES = {"inference_value": LIFETIME, "buffer_value": BUFFER}
# Before 23.02 a label's characters are printed as they are, and stray memory after them.
_RAW_LABEL = re.compile(
    r'("chars"\s*:)(?!\s*""\s*\}).{0,400}?(?=\s*\}\s*\}\s*(?:,\s*\{\s*"|\]|\Z))', re.DOTALL
)


def repair(entry: str) -> str:
    """Return the JSON text of a dump entry with its label's `chars` replaced by an empty string.

    Old drivers print raw bytes there, which are invalid JSON. The label is not lost, since
    `metadata_value` holds it too.
    """
    match = _RAW_LABEL.search(entry)
    if not match or "}" in entry[: match.start()]:
        return entry
    return entry[: match.end(1)] + '""' + "\n" * match[0].count("\n") + entry[match.end() :]


class _Edge(NamedTuple):
    """A dump entry that starts or ends an interval, with its timestamp and id removed."""

    category: str
    #: None for an end.
    kind: IntervalKind | None


class DumpParser(Activity):
    def __init__(self) -> None:
        super().__init__()
        #: The rows that have no end yet.
        self._open: dict[object, list[int]] = {}
        self._packed: list[tuple[int, int]] = []
        self._repeated = RepeatedEvents(_TIME_OR_ID, _edge)

    def take_repeated(self, text: JsonText) -> None:
        self._repeated.consume(text, lambda batch: self._take(batch, text.line))

    def _take(self, batch: EventBatch[_Edge], first_line: int) -> bool:
        """Add a whole batch of dump entries, with the same result as `feed` on each but faster.

        Return False, and add nothing, unless every entry is a plain start, end, counter or label.
        """
        try:
            for entry in batch.others.values():
                scratch = DumpParser()
                scratch.feed(entry, first_line)
                if not scratch.samples:
                    return False
            numbers = orjson.loads(f"[{','.join(batch.numbers)}]")
            if batch.others:
                numbers = list(compress(numbers, chain(*map(repeat, batch.kinds, batch.holes))))
        except (KeyError, ValueError):
            return False
        if set(map(type, numbers)) != {int} or max(numbers) >= 2**63:
            return False
        times_ns, ids = numbers[::2], numbers[1::2]
        for entry in batch.others.values():
            self.feed(entry, first_line)
        categories, kinds = zip(*filter(None, batch.kinds), strict=True)
        lines = compress(batch.last_lines(first_line), batch.kinds)
        row, begun, ends_ns = len(self.kinds), self._open, self.ends_ns
        self.begin_all(filter(None, kinds), compress(times_ns, kinds), compress(lines, kinds))
        keys = zip(categories, ids, strict=True)
        for key, is_start, time_ns in zip(keys, kinds, times_ns, strict=True):
            if is_start:
                begun.setdefault(key, []).append(row)
                row += 1
            elif started := begun.pop(key, None):
                ends_ns[started.pop()] = time_ns
                if started:
                    begun[key] = started
        return True

    def feed(self, entry: dict[str, Any], line: int) -> None:
        """Add one entry. Raise KeyError or ValueError if it is damaged."""
        named = "timestamp" in entry
        time_ns = integer(entry["timestamp" if named else "time_stamp"])
        kind = _TYPES[str(entry["type"])] if named else integer(entry["type"])
        if kind == _COUNTER:
            self.samples.append(_counter(entry, time_ns))
            return
        # From 23.08, host and firmware ids can collide. Before, an end may lack its metadata.
        key = (str(entry["metadata_category"]) if named else None, integer(entry["id"]))
        if kind == _END:
            if started := self._open.pop(key, None):
                self.end(started.pop(), time_ns)
            if started:
                self._open[key] = started
            return
        category, value, details = _metadata(entry)
        if kind == _INSTANT:
            label = details.get("label") or (_label(value) if category == LABEL else category)
            self.samples.append(CounterSample(time_ns, "npu.ethosn.labels", str(label)))
        elif kind == _START:
            row = self.begin(_kind(category, details), time_ns, line)
            self._open.setdefault(key, []).append(row)
            if "metadata" not in entry and category == COMMAND:
                self._packed.append((row, value))
        else:
            raise ValueError(kind)

    def decode_commands(self) -> None:
        """Set each command's `command_idx` from the bits of its `metadata_value`.

        Only old dumps need this, since newer ones have decoded metadata. Call it after the last
        entry.
        """
        # 22.08 moved the command's index from bits 8-15 to bits 4-13.
        moved = any(value & 0xF0 for _, value in self._packed)
        for row, value in self._packed:
            index = value >> 4 & 0x3FF if moved else value >> 8 & 0xFF
            self.kinds[row] = _kind(COMMAND, {"command_idx": index})


def _edge(entry: dict[str, Any], numbers: int) -> _Edge | None:
    kind = _TYPES[str(entry["type"])]
    if (numbers, entry["timestamp"], entry["id"]) != (2, PROBE, PROBE + 1) or kind > _END:
        return None
    category, _, details = _metadata(entry)
    if kind == _START and "metadata" not in entry:
        return None
    return _Edge(category, _kind(category, details) if kind == _START else None)


def _kind(category: str, details: dict[str, Any]) -> IntervalKind:
    return kind_of(category, None, tuple(flattened("npu.ethosn", details)))


def _metadata(entry: dict[str, Any]) -> tuple[str, int, dict[str, Any]]:
    """Return a dump entry's category, its `metadata_value` as an integer, and its `metadata`."""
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
    """Return the text of a firmware label, which is stored in bytes 1 to 3 of this integer."""
    return (value >> 8 & 0xFFFFFF).to_bytes(3, "little").rstrip(b"\0").decode(errors="replace")


def _counter(entry: dict[str, Any], time_ns: int) -> CounterSample:
    holders = (entry, entry.get("metadata"), entry.get("metadata_value"))
    values = [h["counter_value"] for h in holders if isinstance(h, dict) and "counter_value" in h]
    name = snake_case(str(entry["counter_name" if "counter_name" in entry else "id"]))
    value = integer(values[0] if values else None)
    return CounterSample(time_ns, f"npu.ethosn.counter.{name}", value)
