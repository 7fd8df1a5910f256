"""Learn what a logger has put before every line, from the profiler's own header lines.

    bench-1  | Profiling invoke()...
    db-1     | ready to accept connections
    bench-1  | node 0     OP_XC_pad      900

A header is a line with a marker that its format names. It is unlike the lines around it, so a
beginning that it shares with them is a logger's. Only that prefix's digits, padding and stream may
vary, so a wrong guess can remove nothing but those very words. Each occurrence is replaced with a
*mark*, which `log_prefixes` knows. The mark names the writer, so interleaved containers stay apart.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from nputrace._input.log_prefixes import ANY_PREFIX, mark
from nputrace._input.source import Source

_MAX_PREFIX_CHARS, _MAX_PREFIXES = 300, 500
#: For each marker, in each chunk of text.
_MAX_HEADERS = 200
#: The lines that a header is compared with are within so many characters, and so many lines.
_NEAR_CHARS, _LINES_BEFORE, _LINES_AFTER = 1 << 14, 10, 50
#: Prefixes can nest, as when a container's runtime stamps what a test runner has labelled.
_MAX_NESTING = 3

#: A prefix ends after a word, or after one of these signs.
_SIGNS = ":|>]"
_END = re.compile(rf"\S(?=\s)|[{re.escape(_SIGNS)}]")
#: One plain word, a number or a `|` may be a table's own, as `Op` is in `Op Name`.
_NO_PREFIX = re.compile(r"[^\W\d]+|(?![>#]|.*\d:)[\W\d]+")
_JSON = re.compile(r'[\s,[]*["{].*')
#: What may differ from one line's prefix to the next one's.
_VARYING = (r"\d++", r"[ \t]++", "std(?:out|err)")
_PIECE = re.compile("".join(f"({pattern})|" for pattern in _VARYING) + ".")
#: Times, dates, line numbers and streams. The digits of `bench-2` and `rank0` are a part of a name.
_NOT_A_NAME = re.compile(r"std(?:out|err)|\d+(?:[-:./T]\d+)+|(?<![\w-])\d+|[^\w-]")
_WITHOUT_DIGITS = bytes.maketrans(b"123456789", b"000000000")


def learn_prefixes(source: Source, markers: set[str], own: str, known: list[str]) -> list[str]:
    """Return the patterns of the `known` prefixes, and of any others that the source has.

    `own` is a pattern for what the profiler prints before its own lines, which is left as it is.
    """
    if not markers:
        return known
    learnt, before = list(known), b""
    any_marker = f"(?i:{'|'.join(map(re.escape, markers))})"
    stop = re.compile("|".join(filter(None, (ANY_PREFIX, any_marker, own))), re.ASCII)
    for chunk in source.chunks():
        text = before + chunk.encode()
        for marker in sorted(markers):
            for start, end in _beginnings_of_headers(text, marker.encode()):
                for _ in range(_MAX_NESTING):
                    pattern = _new_prefix(text, start, end, marker, learnt, stop)
                    if not pattern or pattern in learnt or len(learnt) >= _MAX_PREFIXES:
                        break
                    learnt.append(pattern)
        before = text[text.rfind(b"\n", 0, -_NEAR_CHARS // 8) + 1 :][-_NEAR_CHARS:]
    return learnt


def prefix_marker(patterns: list[str] | None) -> Callable[[str], str] | None:
    """Return a function that replaces these prefixes with marks, or None if there are none."""
    if not patterns:
        return None
    learnt = _any_of(tuple(patterns))
    prefix = re.compile(rf"^((?:{ANY_PREFIX})*?)({learnt})", re.MULTILINE | re.ASCII)

    def marked(text: str) -> str:
        for _ in range(min(len(patterns), _MAX_NESTING)):
            text = prefix.sub(lambda found: found[1] + mark(_NOT_A_NAME.sub("", found[2])), text)
        return text

    return marked


def _beginnings_of_headers(text: bytes, marker: bytes) -> Iterator[tuple[int, int]]:
    """Yield where each header starts, and where its marker does, unless their beginnings repeat."""
    lowered, seen, end = text.lower(), {b""}, 0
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
    known = _known_prefixes(tuple(learnt))
    beginning = known.sub("", text[start:end].decode(errors="ignore"), 1)
    candidates = list(_candidates(beginning, stop))
    if not candidates:
        return None
    # Other headers begin alike in any case. Lines of JSON do not.
    others = (
        line
        for line in _lines_near(text, start, end)
        if '"' in marker or marker not in line.lower()
    )
    near = [known.sub("", line, 1) for line in others]
    patterns = list(map(_pattern, candidates))
    counts = [sum(bool(re.match(pattern, line)) for line in near) for pattern in patterns]
    for prefix, pattern, count in reversed(list(zip(candidates, patterns, counts, strict=True))):
        # A plain word may begin a few of the profiler's own lines. A sign seldom ends one.
        if prefix[-1] in _SIGNS:
            is_shared = count > 0 or '"' in marker
        else:
            is_shared = count >= max(len(near) / 4, min(len(near), 2), '"' not in marker)
        if is_shared and count >= counts[0] * 0.6:
            return pattern
    return None


def _lines_near(text: bytes, start: int, end: int) -> Iterator[str]:
    earlier = text[max(start - _NEAR_CHARS, 0) : start].split(b"\n")[-_LINES_BEFORE - 1 :]
    later = text[end : end + _NEAR_CHARS].split(b"\n")[1:-1][:_LINES_AFTER]  # the last may be cut
    for line in filter(bytes.strip, earlier + later):
        yield line[: 4 * _MAX_PREFIX_CHARS].decode(errors="ignore")


def _candidates(beginning: str, stop: re.Pattern[str]) -> Iterator[str]:
    """Yield each beginning of this text that may be a prefix, the shortest first."""
    position = 0
    for end in _END.finditer(_JSON.sub(" ", beginning)):
        word = beginning[position : end.end()].lstrip()
        if stop.match(beginning, end.end() - len(word)):
            return
        position = end.end()
        if not _NO_PREFIX.fullmatch(prefix := beginning[:position].lstrip()):
            yield prefix


def _pattern(prefix: str) -> str:
    def generalised(piece: re.Match[str]) -> str:
        return _VARYING[piece.lastindex - 1] if piece.lastindex else re.escape(piece[0])

    ending = r"(?:[ \t]|$)" if prefix[-1].isalnum() else " ?"
    return rf"[ \t]*+{_PIECE.sub(generalised, prefix)}{ending}"


def _any_of(patterns: tuple[str, ...]) -> str:
    return "|".join(sorted(patterns, key=len, reverse=True))


@lru_cache(maxsize=4)
def _known_prefixes(learnt: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(rf"^(?:{_any_of((*learnt, ANY_PREFIX))})*", re.ASCII)
