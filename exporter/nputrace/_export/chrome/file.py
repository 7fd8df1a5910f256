"""Read and change a Chrome trace that nputrace wrote, which has one event on each line."""

import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

import orjson

from nputrace._export.chrome.encoder import FIRST_PID, TAIL, ChromeEncoder, beginning
from nputrace._export.trace_format import TraceFormat, Window, median_window
from nputrace._model.records import Link
from nputrace._model.traces import OWN_OUTPUT_MARK

# Inside a JSON string the quotes would be escaped, so no name or value can match these.
_ROOT = re.compile(rb'"cat":"(?:inference|setup|summary)"')
_REPLACES = re.compile(rb'"replaces":(\["[0-9a-f",]+"\])')
_SLICE = b'{"ph":"X"'
_METADATA, _SLICE_PID = b'\n{"ph":"M"', b'\n{"ph":"X","pid":%d,'


def renumbered(body: bytes, earlier: int) -> tuple[bytes, int]:
    """Add `earlier` to a batch's process ids, so that captures in one file do not share any.

    Also return how many processes the file then has.
    """
    pieces = body.split(_METADATA)  # slices have the process of the metadata before them
    for place, events in enumerate(pieces[1:], 1):
        start = events.index(b'"pid":') + len(b'"pid":')
        old = int(events[start : events.index(b",", start)])
        new = old + earlier
        if earlier:
            events = events.replace(b'"pid":%d' % old, b'"pid":%d' % new, 1)
            pieces[place] = events.replace(_SLICE_PID % old, _SLICE_PID % new)
    return _METADATA.join(pieces) if earlier else body, new - FIRST_PID + 1


def replaced_by(body: bytes) -> set[str]:
    """Return the ids of the traces that a batch's revisions replace."""
    return {name for found in _REPLACES.findall(body) for name in orjson.loads(found)}


def holds(file: BinaryIO, traces: set[str]) -> bool:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(f'_id":"{name}"'.encode(), 0) >= 0 for name in traces)


def without(lines: Iterable[bytes], replaced: set[str]) -> Iterator[bytes]:
    """Yield a file's lines, leaving out the traces whose ids are in `replaced`.

    A trace consists of its root's line and the slices up to the next root.
    """
    skipping = False
    for number, line in enumerate(lines):
        event = line.rstrip(b",\n")
        if not number:
            yield event
        elif not event.startswith(b"{"):
            yield b"\n" + line  # the ending
        else:
            if (is_slice := event.startswith(_SLICE)) and _ROOT.search(event):
                args = orjson.loads(event)["args"]
                skipping = args.get("span_id", args["trace_id"]) in replaced
            if not (is_slice and skipping):
                yield (b"\n" if number == 1 else b",\n") + event


def end_of_last_event(content: mmap.mmap) -> int | None:
    """Find where the last whole event ends, in a file that a kill has torn."""
    end = len(content)
    while (start := content.rfind(b"\n", 0, end)) >= 0:
        line = content[start + 1 : end].rstrip(b",")
        with suppress(orjson.JSONDecodeError):
            if isinstance(event := orjson.loads(line), dict) and "pid" in event:
                return start + 1 + len(line)
        end = start
    return None


def overlap(tail: bytes, body: bytes) -> int:
    """Count the bytes at the end of a repaired file that are the beginning of this batch."""
    first_event = body[: body.find(b",\n", 2)]
    start = tail.find(first_event)
    while start >= 0 and not body.startswith(tail[start:]):
        start = tail.find(first_event, start + 1)
    return len(tail) - start if start >= 0 else 0


def typical_window(file: BinaryIO) -> Window | None:
    return median_window([window for args, window in _inferences(file) if "error" not in args])


def window_of(file: BinaryIO, root: Link) -> Window | None:
    ids = root.trace_id.hex(), root.span_id.hex()
    found = (w for args, w in _inferences(file) if args.get("span_id", args["trace_id"]) in ids)
    return next(found, None)


def _inferences(file: BinaryIO) -> Iterator[tuple[dict[str, object], Window]]:
    """Yield the `args`, and the start and end times, of each inference's root event."""
    file.seek(0)
    for line in file:
        if b'"cat":"inference"' in line:
            with suppress(ValueError, KeyError):  # the last line may be half written
                event = orjson.loads(line.rstrip(b",\n"))
                start_ns = round(event["ts"] * 1000)
                if "npu.part" not in event["args"]:
                    yield event["args"], (start_ns, start_ns + round(event["dur"] * 1000))


FORMAT = TraceFormat(
    name="chrome",
    suffix=".perfetto.json",
    media_type="application/json",
    encoding=ChromeEncoder,
    mark=OWN_OUTPUT_MARK.encode(),
    beginning=beginning,
    tail=TAIL,
    ending=b'\n],"lastBatch":"%b"}\n',
    end_of_last_event=end_of_last_event,
    overlap=overlap,
    replaced_by=replaced_by,
    holds=holds,
    without=without,
    typical_window=typical_window,
    window_of=window_of,
)
