"""Recognise the common line prefixes: those of logcat, syslog and dmesg, and time stamps.

These are known by their form alone, so they are stripped even from a pasted fragment, and some name
the process that wrote the line. `learnt_prefixes` finds any other logger's prefix, and puts a mark
in its place, which is one more kind here.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from nputrace._input.source import Source
from nputrace._input.spill import SpillList

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|\ ?[+-]\d\d:?\d\d)?"
_DATE = r"(?:(?:\d{4}[-/])?\d\d[-/]\d\d[ T]|(?:[A-Z][a-z]{2}\ ){1,2}[ \d]\d\ )"
_STAMP = rf"(?:{_DATE}?{_CLOCK})"
_FLAGS = re.VERBOSE | re.ASCII
_PREFIX_KINDS = {
    # With a date or with seconds, and perhaps a user.
    "logcat_threadtime": rf"""
        (?:{_STAMP}|\d+\.\d{{3,9}})\ +(?:\w+\ +)?(?P<pid1>\d{{1,9}})\ +(?P<tid>\d+)
        \ [VDIWEF]\ [^:\n]{{0,64}}:""",
    # Also its time and tag formats, and Android Studio's older one.
    "logcat_brief": rf"""
        (?:{_STAMP}\ +(?:(?P<pid2>\d{{1,9}})-\d+/\S+\ )?)?
        [VDIWEF]/[^:(\n]{{1,64}}(?:\(\ *(?P<pid3>\d{{1,9}})\))?:""",
    "android_studio": rf"{_STAMP}\ +(?P<pid4>\d{{1,9}})-\d+\ +\S+\ +\S+\ +[VDIWEF](?=\ |$)",
    # And journald, but not a time alone before a title such as "Init Stats:".
    "syslog": rf"""
        {_DATE}{_CLOCK}(?<!Z)\ [\w.-]+\ [\w./@-]+(?:\[(?P<pid5>\d{{1,9}})\]:|:(?=[ \t]*\S))""",
    # And serial loggers.
    "dmesg": rf"""
        \[(?:{_STAMP}(?:\ \d{{4}})?|\ *\d+\.\d+(?:\ +\d+\.\d+)?)\](?:\[\ *[TC]\d+\])?(?=\ |\t|$)
        | \[{_STAMP}\]""",
    # What `dmesg -r` and `-x` add.
    "dmesg_priority": r"(?:<\d{1,3}>|kern\ \ :[a-z ]{6}:\ )(?=\[)",
    "kmsg": r"\d{1,3},\d+,\d+,-[^;\s]*;",
    "time": rf"{_STAMP}(?:\ ->|:)?(?=\ |\t|$)",
    "severity": r"(?:INFO|Info):",
    "learnt": r"\x02(?P<logger>[^\x03\n]*)\x03:",
}
_ANY_KIND = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PREFIX_KINDS.items())
#: Every kind begins like this. Testing it first saves trying each kind on a line that has none.
_BEGINNING = r"\[?\ *+(?:\d|[A-Z][a-z]{2}\ )|[VDIWEF]/|[<\x02]|kern|INFO:|Info:"
PREFIX = re.compile(rf"\ *+(?={_BEGINNING})(?:{_ANY_KIND})\ ?", _FLAGS)
#: `PREFIX` without its groups or flags, for use inside other patterns.
ANY_PREFIX = "(?x:{})".format(re.sub(r"\(\?P<\w+>", "(?:", PREFIX.pattern))
#: How a line that may have a prefix begins. Most lines of JSON fail this cheap test, including
#: those that hold only one item of an array.
_NOT_JSON = r'[ ]*+(?=[^\s"{}\],])(?!(?:\[\]?|[-+.\de]++|true|false|null),?\n)'
_MAY_BE_PREFIXED = re.compile(rf"\n{_NOT_JSON}", re.ASCII)
#: An array, or an object that is not the first of one to a line.
_DOCUMENT = re.compile(r'\s*(?:\[\s*\{\s*"|\{(?![^\n]*\}\n\{)\s*")')
_LONG_HEAD_CHARS = 1 << 17
_MARKED_LINE = re.compile(r"^(?=[^\x02\n]*\x02)(.*\x03)", re.MULTILINE)
_MARK = re.compile(r"\x02[^\x03]*")
_MAX_HELD_CHARS = 16 << 20
PID_GROUPS = ("pid1", "pid2", "pid3", "pid4", "pid5")


def mark(logger: str) -> str:
    """Return the text that is put in place of a learnt prefix, and names its logger."""
    return f"\x02{logger}\x03: "


def has_prefix_sign(text: str) -> bool:
    """Return whether a text has a character that prefixes need. It is quicker than `PREFIX`."""
    return ":" in text or "[" in text or ";" in text


def is_bare_document(source: Source) -> bool:
    """Decide whether a file, or its first 128 KiB, is one JSON document, and so no console log."""
    head = source.head()
    is_long = len(head) >= min(_LONG_HEAD_CHARS, source.size)
    return is_long and bool(_DOCUMENT.match(head)) and not _MAY_BE_PREFIXED.search(head)


def strip_prefixes(text: str, kinds: tuple[str, ...]) -> str:
    for kind in kinds:
        if prefix := re.match(rf"\ *(?:{_PREFIX_KINDS[kind]})\ ?", text, _FLAGS):
            text = text[prefix.end() :]
    return text


def chunks_by_writer(source: Source) -> Iterator[str]:
    """Yield the text with each writer's lines together, for a reader of whole documents.

    A line without a mark goes with the line before it.
    """
    if not source.mark_prefixes:
        yield from source.chunks()
        return
    held, count = SpillList[str](_MAX_HELD_CHARS), 0
    positions: dict[str, list[int]] = defaultdict(list)
    first = writer = ""
    for chunk in source.chunks():
        start, *marked = _MARKED_LINE.split(chunk)
        texts = defaultdict(list, {writer: [start]})
        for marks, rest in zip(marked[::2], marked[1::2], strict=True):
            writer = "".join(_MARK.findall(marks))
            first = first or writer
            texts[writer] += marks, rest
        for name, parts in texts.items():
            if name in ("", first):
                yield from filter(None, ["".join(parts)])
            elif text := "".join(parts):
                held.append(text, len(text))
                positions[name].append(count)
                count += 1
    # The file's last line may lack its line end.
    if positions and writer == first and not chunk.endswith("\n"):
        yield "\n"
    for name in sorted(positions, key=writer.__eq__):
        yield from map(held.__getitem__, positions[name])


def plain_chunks(source: Source) -> Iterator[str]:
    """Yield a file's text without any logger's prefixes, for a JSON reader.

    Every prefix can be stripped, because no line of JSON begins with a bare name that looks like
    one.
    """
    before = "\n"  # the rest of a long line has no prefix, whatever it looks like
    for chunk in chunks_by_writer(source):
        may_have_one = (before or "\n" in chunk) and has_prefix_sign(chunk)
        if may_have_one and _MAY_BE_PREFIXED.search(before + chunk):
            prefixes = rf"\n(?={_NOT_JSON})(?:{PREFIX.pattern})+"
            yield re.sub(prefixes, "\n", before + chunk, flags=_FLAGS | re.MULTILINE)[len(before) :]
        else:
            yield chunk
        before = "\n" if chunk.endswith("\n") else ""
