"""Change a Chrome trace that the daemon wrote, which has one event on each line."""

import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import orjson

# Inside a JSON string the quotes would be escaped, so no name or value can match these.
_ROOT = re.compile(rb'"cat":"(?:inference|setup|summary)"')
_REPLACES = re.compile(rb'"replaces":(\["[0-9a-f",]+"\])')
_SLICE = b'{"ph":"X"'


def replaced_by(body: bytes) -> set[str]:
    """The ids of the traces that a batch's revisions replace."""
    return {name for found in _REPLACES.findall(body) for name in orjson.loads(found)}


def without(lines: Iterable[bytes], replaced: set[str]) -> Iterator[bytes]:
    """The same file without those traces. A trace is its root's line, and the slices after it."""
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
    """In a file that a kill has torn."""
    end = len(content)
    while (start := content.rfind(b"\n", 0, end)) >= 0:
        line = content[start + 1 : end].rstrip(b",")
        with suppress(orjson.JSONDecodeError):
            if isinstance(event := orjson.loads(line), dict) and "pid" in event:
                return start + 1 + len(line)
        end = start
    return None


def overlap(tail: bytes, body: bytes) -> int:
    """How many bytes at the end of a repaired file are the beginning of this batch."""
    first_event = body[: body.find(b",\n", 2)]
    start = tail.find(first_event)
    while start >= 0 and not body.startswith(tail[start:]):
        start = tail.find(first_event, start + 1)
    return len(tail) - start if start >= 0 else 0
