"""What a trace says about itself, before or after its events.

    {"otherData": {"time_unit": "ns"}, "distributedInfo": {"rank": 3}, "traceEvents": [...],
     "baseTimeNanoseconds": 1790000000000000000}

A valid `displayTimeUnit` is ignored: it only tells a viewer how to label microseconds.
"""

import re
from collections import deque
from contextlib import suppress

from nputrace._input.json_stream import member
from nputrace._input.log_prefixes import plain_chunks
from nputrace._input.source import Bookmark, Source
from nputrace._input.values import integer
from nputrace._model.diagnostics import CaptureError, Code

_DECLARATION = re.compile(
    r'"(artifact_type|(?:display|trace|base)?[_ -]?(?:time|ts|timestamp|duration|clock)s?'
    r'[_ -]?units?|units?)"\s*:\s*"([^"]{1,60})"',
    re.IGNORECASE,
)
_UNIT = re.compile(
    r"(?P<ns>ns|nsecs?|nanos|nanoseconds?)"
    r"|(?P<us>[u\u00b5\u03bc]s|usecs?|micros|microseconds?)"
    r"|(?P<ms>ms|msecs?|millis|milliseconds?)"
)
_EVENTS = re.compile(r'"traceEvents"|"ph"')
_AFTER_EVENTS = re.compile(r'\}[\s,]*\]\s*,\s*"')
_TAIL_BYTES = 1 << 18
_RANK = re.compile(r'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*(\d{1,9})\b')


def text_of(source: Source) -> str:
    """Return the text before the first event, and after the end of the array of events."""
    head = source.head()
    if not (events := _EVENTS.search(head)) or events[0] == '"ph"':
        return "" if events else head  # a bare array has no header
    end = source
    if source.can_resume():
        end = source.from_bookmark(Bookmark(max(source.size - _TAIL_BYTES, 0)))
    tail = "".join(deque(plain_chunks(end), 2))
    after = _AFTER_EVENTS.search(tail, max(tail.rfind('"ph"'), 0))
    return head[: events.start()] + (tail[after.start() :] if after else "")


def declared_unit(header: str) -> str | None:
    """Return the unit of time that a header declares, or None. Raise if it is an unknown one."""
    found = None
    for name, text in _DECLARATION.findall(header):
        if name == "artifact_type":
            cause = f"the trace is of the type {text!r}, whose unit of time is unknown"
        elif unit := _UNIT.fullmatch(text.lower()):
            found = found if name.lower().startswith("display") else unit.lastgroup
            continue
        elif name.lower().startswith("unit") and not re.search("cycle|tick|sec|clock", text, re.I):
            continue  # of something else, such as memory
        else:
            cause = f"the trace declares its {name} as {text!r}, which is no known unit of time"
        remedy = f"convert each ts and dur to microseconds, and remove {name}"
        raise CaptureError(Code.UNSUPPORTED, cause, remedy)
    return found


def rank(header: str) -> int | None:
    return int(match[1]) if (match := _RANK.search(header)) else None


def base_ns(source: Source) -> int:
    """Return the Unix time from which PyTorch's times count, or else 0."""
    with suppress(ValueError):
        return integer(member(source, "baseTimeNanoseconds"))
    return 0
