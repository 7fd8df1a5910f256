"""Learn what a logger has put before every line, from the profiler's own header lines.

    bench-1  | Profiling invoke()...
    db-1     | ready to accept connections
    bench-1  | node 0     OP_XC_pad      900

A header is a line with a marker that its format names. It is unlike the lines around it, so a
beginning that it shares with them is a logger's. Only that prefix's digits, padding and stream may
vary, so a wrong guess can remove nothing but those very words. Each occurrence is replaced with a
*mark*, which `log_prefixes` knows. The mark names the writer, so interleaved containers stay apart.

A number in a prefix may be a counter, or may name a writer as a rank or an address does. One that
names a writer is a group in the prefix's pattern, and so becomes a part of the mark.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache

from nputrace._input.log_prefixes import ANY_PREFIX, PREFIX, mark
from nputrace._input.source import Source

_MAX_PREFIX_CHARS, _MAX_PREFIXES = 300, 500
#: So many headers are looked at for each marker, in each chunk of text.
_MAX_HEADERS = 200
#: The lines that a header is compared with are within so many characters, and so many lines.
_NEAR_CHARS, _LINES_BEFORE, _LINES_AFTER = 1 << 14, 10, 50
#: Prefixes can nest, as when a container's runtime stamps what a test runner has labelled.
_MAX_NESTING = 3

#: A prefix ends after a word, or after one of these signs.
_SIGNS = ":|>]"
_END = re.compile(rf"\S(?=\s)|[{re.escape(_SIGNS)}]")
#: A bare number or a `|` may be a table's own.
_NO_PREFIX = re.compile(r"(?![>#]|(?!\|).*\d(?:[:\]]| *\|$))[\W\d]+")
#: One plain word may be a part of a table's first heading, as `Op` is in `Op Name,`.
_FIRST_HEADING = re.compile(r"[A-Z][a-z]* \w+[,;\t]")
_JSON = re.compile(r'[\s,[]*["{].*')
#: What may differ from one line's prefix to the next one's.
_VARYING = (r"\d++", r"[ \t]++", "std(?:out|err)")
_PIECE = re.compile("".join(f"({pattern})|" for pattern in _VARYING) + ".")
#: Times, dates, line numbers and streams. The digits of `bench-2` and `rank0` are a part of a name.
_NOT_A_NAME = re.compile(r"std(?:out|err)|\d+(?:[-:./T]\d+)+|(?<![\w-])\d+|[^\w-]")
_TIME = re.compile(r"(?<![\d.])(?:\d+(?::\d\d)+(?:[.,:]\d+)*|\d+\.\d+(?![.\d]))")
_DIGITS = re.compile(r"\d+", re.ASCII)
#: A number that takes more values than this is a counter.
_MAX_WRITERS = 1000
_WITHOUT_DIGITS = bytes.maketrans(b"123456789", b"000000000")


def learn_prefixes(source: Source, markers: set[str], own: str, known: list[str]) -> list[str]:
    """Return the patterns of the `known` prefixes, and of any others that the source has.

    `own` is a pattern for what the profiler prints before its own lines, which is left as it is.
    """
    if not markers:
        return known
    learnt, before = list(known), b""
    any_marker = f"(?i:{'|'.join(map(re.escape, markers))})"
    stop = re.compile("|".join(filter(None, (any_marker, own))), re.ASCII)
    for chunk in source.chunks():
        text = before + chunk.encode()
        lowered = text.lower()
        for marker in sorted(markers):
            for start, end in _beginnings_of_headers(text, lowered, marker.encode()):
                for _ in range(_MAX_NESTING):
                    pattern = _new_prefix(text, start, end, marker, learnt, stop)
                    if not pattern or pattern in learnt or len(learnt) >= _MAX_PREFIXES:
                        break
                    learnt.append(pattern)
        before = text[text.rfind(b"\n", 0, -_NEAR_CHARS // 8) + 1 :][-_NEAR_CHARS:]
    return learnt


class _PrefixNumber:
    """The values that one number in a prefix takes, from line to line."""

    def __init__(self) -> None:
        self._values, self._last, self._comes_back = set[str](), "", False
        self._values_by_header: dict[str, set[str]] = defaultdict(set)

    def add(self, value: str, header: str | None) -> None:
        if len(self._values) <= _MAX_WRITERS:
            self._comes_back |= value != self._last and value in self._values
            self._values.add(value)
            self._last = value
            if header and len(self._values_by_header) < _MAX_HEADERS:
                self._values_by_header[header].add(value)

    def names_writers(self) -> bool:
        """Decide whether the number tells interleaved writers apart, as a rank does.

        It does if its values take turns, and a fair share of them print the same header. A counter
        repeats a value only after a restart, and few of its values fall on a header. The number of
        a source line does repeat, but each header has just one.
        """
        writers = max(map(len, self._values_by_header.values()), default=0)
        is_few = len(self._values) <= min(4 * writers, _MAX_WRITERS)
        return self._comes_back and writers > 1 and is_few


def with_writers_numbers(source: Source, markers: set[str], patterns: list[str]) -> list[str]:
    """Return the patterns, with a group around each number that names interleaved writers."""
    if not (markers and any(_VARYING[0] in pattern for pattern in patterns)):
        return patterns
    numbers: dict[tuple[str, int], _PrefixNumber] = defaultdict(_PrefixNumber)
    examples: dict[str, str] = {}
    for prefix, header in _prefixes_of_lines(source, markers, patterns):
        name = _NOT_A_NAME.sub("", prefix)
        if name in examples or len(examples) < _MAX_WRITERS:
            examples[name] = prefix
            timeless = _TIME.sub(lambda time: _DIGITS.sub("0", time[0]), prefix)
            for position, value in enumerate(_DIGITS.findall(timeless)):
                numbers[name, position].add(value, header)
    for (name, position), number in numbers.items():
        if number.names_writers():
            patterns = [_with_group(pattern, position, examples[name]) for pattern in patterns]
    return patterns


def _prefixes_of_lines(
    source: Source, markers: set[str], patterns: list[str]
) -> Iterator[tuple[str, str | None]]:
    """Yield each learnt prefix, with the first words of its line if that is a header."""
    prefix, any_marker = _after_known(patterns), re.compile("|".join(map(re.escape, markers)))
    nesting = min(len(patterns), _MAX_NESTING)
    for chunk in source.chunks():
        for line in chunk.split("\n"):
            rest, prefixes = line, list[str]()
            while len(prefixes) < nesting and (found := prefix.match(rest)):
                prefixes.append(found[2])
                rest = rest[found.end() :]
            header = None
            if prefixes and any_marker.search(rest.lower()):
                header = " ".join(_DIGITS.sub("", rest[:_MAX_PREFIX_CHARS]).split()[:3])
            yield from ((text, header) for text in prefixes)


def _with_group(pattern: str, position: int, example: str) -> str:
    """Put a regex group around the pattern's number at `position`, if it matches the example."""
    pieces = pattern.split(_VARYING[0])
    if not re.fullmatch(pattern, example, re.ASCII) or position + 1 >= len(pieces):
        return pattern
    if not re.search(r"(?<!\\)\($", pieces[position]):
        pieces[position : position + 2] = pieces[position] + "(", ")" + pieces[position + 1]
    return _VARYING[0].join(pieces)


def _after_known(patterns: list[str]) -> re.Pattern[str]:
    return re.compile(
        rf"^((?:{ANY_PREFIX})*?)({_any_of(tuple(patterns))})", re.MULTILINE | re.ASCII
    )


def prefix_marker(patterns: list[str] | None) -> Callable[[str], str] | None:
    """Return a function that replaces these prefixes with marks, or None if there are none."""
    if not patterns:
        return None
    prefix = _after_known(patterns)

    def with_mark(found: re.Match[str]) -> str:
        known, learnt, *numbers = found.groups()
        return known + mark("-".join([_NOT_A_NAME.sub("", learnt), *filter(None, numbers)]))

    def marked(text: str) -> str:
        for _ in range(min(len(patterns), _MAX_NESTING)):
            text = prefix.sub(with_mark, text)
        return text

    return marked


def _beginnings_of_headers(text: bytes, lowered: bytes, marker: bytes) -> Iterator[tuple[int, int]]:
    """Yield the offsets of each header line and of its marker, once for each distinct beginning."""
    seen, end = {b""}, 0
    for _ in range(_MAX_HEADERS):
        if end < 0 or (found := lowered.find(marker, end)) < 0:
            return
        start, end = text.rfind(b"\n", 0, found) + 1, text.find(b"\n", found)
        found = min(found, start + _MAX_PREFIX_CHARS)
        if (beginning := text[start:found].translate(_WITHOUT_DIGITS).strip()) not in seen:
            seen.add(beginning)
            yield start, found


def _new_prefix(
    text: bytes, start: int, end: int, marker: str, learnt: list[str], stop: re.Pattern[str]
) -> str | None:
    """Return the pattern of the longest beginning that a header shares with the lines near it."""
    beginning = _without_known(text[start:end].decode(errors="ignore"), learnt)
    candidates = list(_candidates(beginning, stop))
    if not candidates:
        return None
    # A line without the fixed text of the shortest candidate can share none of them.
    fixed = max(re.split("|".join(_VARYING), candidates[0]), key=len)
    lines = _lines_near(text, start, end)
    if '"' not in marker:  # other headers begin alike in any case, but lines of JSON do not
        if fixed not in "\n".join(lines):
            return None
        lines = [line for line in lines if marker not in line.lower()]
    near = [_without_known(line, learnt) if fixed in line else "" for line in lines]
    patterns = list(map(_pattern, candidates))
    counts = [sum(map(bool, map(re.compile(pattern).match, near))) for pattern in patterns]
    for prefix, pattern, count in reversed(list(zip(candidates, patterns, counts, strict=True))):
        # A plain word may begin a few of the profiler's own lines. A sign seldom ends one.
        if prefix[-1] in _SIGNS:
            is_shared = count > 0 or '"' in marker
        elif prefix.isalpha():
            is_shared = count >= max(len(near) / 2, 3) and not _FIRST_HEADING.match(beginning)
        else:
            is_shared = count >= max(len(near) / 4, min(len(near), 2), '"' not in marker)
        if is_shared and count >= counts[0] * 0.6:
            return pattern
    return None


def _lines_near(text: bytes, start: int, end: int) -> list[str]:
    before = text[max(start - _NEAR_CHARS, 0) : start].rsplit(b"\n", _LINES_BEFORE + 1)
    after = text[end : end + _NEAR_CHARS].split(b"\n", _LINES_AFTER + 1)
    lines = before[-_LINES_BEFORE - 1 :] + after[1:-1]  # the last may be cut
    return [line[: 4 * _MAX_PREFIX_CHARS].decode(errors="ignore") for line in lines if line.strip()]


def _candidates(beginning: str, stop: re.Pattern[str]) -> Iterator[str]:
    """Yield each beginning of this text that may be a prefix, the shortest first."""
    position = 0
    for end in _END.finditer(_JSON.sub(" ", beginning)):
        word = beginning[position : end.end()].lstrip()
        start = end.end() - len(word)
        if stop.match(beginning, start) or PREFIX.match(beginning, start):
            return
        position = end.end()
        if not _NO_PREFIX.fullmatch(prefix := beginning[:position].lstrip()):
            yield prefix


@lru_cache(maxsize=256)
def _pattern(prefix: str) -> str:
    def generalised(piece: re.Match[str]) -> str:
        return _VARYING[piece.lastindex - 1] if piece.lastindex else re.escape(piece[0])

    ending = r"(?:[ \t]|$)" if prefix[-1].isalnum() else " ?"
    return rf"[ \t]*+{_PIECE.sub(generalised, prefix)}{ending}"


def _any_of(patterns: tuple[str, ...]) -> str:
    return "|".join(sorted(patterns, key=len, reverse=True))


def _without_known(line: str, learnt: list[str]) -> str:
    """Strip all the common and learnt prefixes from the start of a line."""
    position, pattern = 0, _learnt_prefix(tuple(learnt))
    while found := PREFIX.match(line, position) or (learnt and pattern.match(line, position)):
        position = found.end()
    return line[position:]


@lru_cache(maxsize=4)
def _learnt_prefix(learnt: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(_any_of(learnt), re.ASCII)
