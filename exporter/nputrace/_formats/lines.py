"""The lines of a console log, without what loggers put before them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nputrace._diagnostics import CaptureError, Code
from nputrace._formats.source import Source

MAX_LINE_CHARS = 256 << 20

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|\ ?[+-]\d\d:?\d\d)?"
_DATE = r"(?:(?:\d{4}[-/])?\d\d[-/]\d\d[ T]|(?:[A-Z][a-z]{2}\ ){1,2}[ \d]\d\ )"
_STAMP = rf"(?:{_DATE}?{_CLOCK})"
_PREFIX = re.compile(
    rf"""\ *(?:
        # logcat's threadtime, with a date or with seconds, and perhaps a user
          (?:{_STAMP}|\d+\.\d{{3,9}})\ +(?:\w+\ +)?(?P<pid1>\d{{1,9}})\ +(?P<tid>\d+)
          \ [VDIWEF]\ [^:]{{0,64}}:
        # logcat's time, brief and tag, and Android Studio's older form
        | (?:{_STAMP}\ +(?:(?P<pid2>\d{{1,9}})-\d+/\S+\ )?)?
          [VDIWEF]/[^:(]{{1,64}}(?:\(\ *(?P<pid3>\d{{1,9}})\))?:
        # Android Studio
        | {_STAMP}\ +(?P<pid4>\d{{1,9}})-\d+\ +\S+\ +\S+\ +[VDIWEF](?=\ |$)
        # journald and syslog
        | {_DATE}{_CLOCK}\ [\w.-]+\ [\w./@-]+(?:\[(?P<pid5>\d{{1,9}})\])?:
        # dmesg and serial loggers
        | \[(?:{_STAMP}(?:\ \d{{4}})?|\ *\d+\.\d+(?:\ +\d+\.\d+)?)\](?:\[\ *[TC]\d+\])?(?=\ |\t|$)
        | \[{_STAMP}\]
        | {_STAMP}(?:\ ->|:)?(?=\ |\t|$)
        | (?:INFO|Info):
    )\ ?""",
    re.VERBOSE | re.ASCII,
)
_PID_GROUPS = ("pid1", "pid2", "pid3", "pid4", "pid5")
# What mail programs, wikis and word processors make of a pasted log.
_TYPOGRAPHY = str.maketrans("\u00a0\u202f\u2013\u2014\u2018\u2019", "  --''")


class Writer(NamedTuple):
    """Who printed a line. Lines of several writers may be interleaved."""

    pid: int
    thread: str | None


class Line(NamedTuple):
    number: int
    text: str  # stripped
    writer: Writer | None
    whole: bool  # False for a last line without a line end, which may have been cut


def lines(source: Source) -> Iterator[Line]:
    """Every line that is not blank."""
    number, held, held_chars = 0, list[str](), 0
    for chunk in source.chunks():
        *complete, rest = chunk.split("\n")
        if complete:
            complete[0] = "".join([*held, complete[0]])
            held, held_chars = [], 0
        for text in complete:
            number += 1
            if (line := _parse(number, text, whole=True)).text:
                yield line
        held.append(rest)
        held_chars += len(rest)
        if held_chars > MAX_LINE_CHARS:
            cause = f"the line is longer than {MAX_LINE_CHARS >> 20} MiB"
            raise CaptureError(Code.LIMIT, cause, "save the output with line breaks", number + 1)
    if (line := _parse(number + 1, "".join(held), whole=False)).text:
        yield line


def _parse(number: int, text: str, whole: bool) -> Line:
    text = text.strip("\0")  # serial ports and truncated logs leave these
    if not text.isascii() and not text.lstrip().startswith('"'):  # leave names in JSON alone
        text = text.translate(_TYPOGRAPHY)
    position, writer = 0, None
    while match := _PREFIX.match(text, position):
        position = match.end()
        if pid := next(filter(None, match.group(*_PID_GROUPS)), None):
            writer = Writer(int(pid), match["tid"])
    return Line(number, text[position:].strip(), writer, whole)
