"""The lines of a console log, without what loggers put before them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nputrace._input import limits
from nputrace._input.source import Source
from nputrace._model.diagnostics import CaptureError, Code

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|\ ?[+-]\d\d:?\d\d)?"
_DATE = r"(?:(?:\d{4}[-/])?\d\d[-/]\d\d[ T]|(?:[A-Z][a-z]{2}\ ){1,2}[ \d]\d\ )"
_STAMP = rf"(?:{_DATE}?{_CLOCK})"
_PREFIX = re.compile(
    rf"""\ *(?:
        # logcat's threadtime, with a date or with seconds, and perhaps a user
          (?:{_STAMP}|\d+\.\d{{3,9}})\ +(?:\w+\ +)?(?P<pid1>\d{{1,9}})\ +(?P<tid>\d+)
          \ [VDIWEF]\ [^:\n]{{0,64}}:
        # logcat's time, brief and tag, and Android Studio's older form
        | (?:{_STAMP}\ +(?:(?P<pid2>\d{{1,9}})-\d+/\S+\ )?)?
          [VDIWEF]/[^:(\n]{{1,64}}(?:\(\ *(?P<pid3>\d{{1,9}})\))?:
        # Android Studio
        | {_STAMP}\ +(?P<pid4>\d{{1,9}})-\d+\ +\S+\ +\S+\ +[VDIWEF](?=\ |$)
        # journald and syslog, but not a time alone before a title such as "Init Stats:"
        | {_DATE}{_CLOCK}(?<!Z)\ [\w.-]+\ [\w./@-]+(?:\[(?P<pid5>\d{{1,9}})\]:|:(?=[ \t]*\S))
        # dmesg and serial loggers
        | \[(?:{_STAMP}(?:\ \d{{4}})?|\ *\d+\.\d+(?:\ +\d+\.\d+)?)\](?:\[\ *[TC]\d+\])?(?=\ |\t|$)
        | \[{_STAMP}\]
        # the priority that `dmesg -r` and `-x` add, and /dev/kmsg
        | (?:<\d{{1,3}}>|kern\ \ :[a-z ]{{6}}:\ )(?=\[)
        | \d{{1,3}},\d+,\d+,-[^;\s]*;
        | {_STAMP}(?:\ ->|:)?(?=\ |\t|$)
        | (?:INFO|Info):
    )\ ?""",
    re.VERBOSE | re.ASCII,
)
_PREFIXES = re.compile(
    # The same, after any line end. Most lines of JSON fail the cheap test in front.
    rf"""\n(?=\ *[^\s"{{}}\]])(?:{_PREFIX.pattern})+""",
    re.VERBOSE | re.ASCII | re.MULTILINE,
)
#: Every prefix has one of these.
_PREFIX_SIGNS = ":[-"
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


def lines(source: Source, rows: re.Pattern[str] | None = None) -> Iterator[Line]:
    """Every line that is not blank.

    `rows` matches a line end and then whole lines. Each match is given as one `Line`, untouched.
    """
    for first, text, whole in whole_lines(source.chunks(), source.start.line):
        text, position, number = f"\n{text}", 0, first
        for run in [*(rows.finditer(text) if rows and whole else ()), None]:
            for raw in text[position : run.start() if run else None].split("\n")[1:]:
                if raw and (line := _parse(number, raw, whole)).text:
                    yield line
                number += 1
            if run:
                yield Line(number, run[0][1:], None, True)
                position, number = run.end(), number + run[0].count("\n")


def plain_chunks(source: Source) -> Iterator[str]:
    """The text without loggers' prefixes, for a format that does not care who wrote a line."""
    before = "\n"  # the rest of a long line has no prefix, whatever it looks like
    for chunk in source.chunks():
        if any(sign in chunk for sign in _PREFIX_SIGNS):
            yield _PREFIXES.sub("\n", before + chunk)[len(before) :]
        else:
            yield chunk
        before = "\n" if chunk.endswith("\n") else ""


def whole_lines(chunks: Iterable[str], number: int = 1) -> Iterator[tuple[int, str, bool]]:
    """Batches of lines: the first line's number, their text, and whether a line end followed."""
    held, held_chars = list[str](), 0
    for chunk in chunks:
        complete, line_end, rest = chunk.rpartition("\n")
        if line_end:
            yield number, "".join([*held, complete]), True
            number += complete.count("\n") + 1
            held, held_chars = [], 0
        held.append(rest)
        held_chars += len(rest)
        if held_chars > limits.MAX_LINE_CHARS:
            cause = f"the line is longer than {limits.MAX_LINE_CHARS >> 20} MiB"
            raise CaptureError(Code.LIMIT, cause, "save the output with line breaks", number)
    if held_chars:
        yield number, "".join(held), False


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
