"""Read the lines of a console log, without the prefixes that loggers put before them.

An op's name can look like a prefix: `D/conv1/Conv2D:0` is valid logcat. So where rows begin with a
name, their reader takes `row.under(header)`, which loses only the prefixes that the header has.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from nputrace._input import limits
from nputrace._input.log_prefixes import (
    PID_GROUPS,
    PREFIX,
    chunks_by_writer,
    has_prefix_sign,
    strip_prefixes,
)
from nputrace._input.source import Source

_TIME = re.compile(r"\d+(?:[:.]\d+)+")
_MAX_PEEK_CHARS = 4 << 20
# What mail programs, wikis and word processors make of a pasted log. Inside a word it is original.
_TYPOGRAPHIC = re.compile(r"[\u00a0\u202f]|(?<!\w)[\u2013-\u2019]|[\u2013-\u2019](?!\w)")
_TYPOGRAPHY = str.maketrans("\u00a0\u202f\u2013\u2014\u2018\u2019", "  --''")


class Writer(NamedTuple):
    """Who printed a line. Lines of several writers may be interleaved."""

    pid: int | None
    thread: str | None
    #: The names in its learnt prefixes, such as a container's.
    logger: str = ""


class Line(NamedTuple):
    number: int
    text: str  # stripped
    writer: Writer | None
    whole: bool  # False for a last line without a line end, which may have been cut
    ahead: "LookAhead | None" = None
    #: The kinds of prefix that were stripped, and the line with them.
    prefixes: tuple[str, ...] = ()
    raw: str = ""

    def under(self, header: "Line") -> str:
        """Return a row's text, stripped of only those prefixes that its table's header has."""
        if not self.prefixes or self.prefixes == header.prefixes:
            return self.text
        return strip_prefixes(self.raw, header.prefixes).strip()

    def writer_before_tag(self) -> Writer | None:
        """Return the line's writer, if what looks like logcat's `I/tag( 12):` is an op's name."""
        if self.prefixes[-1:] != ("logcat_brief",):
            return self.writer
        before_tag = self.raw.removesuffix(strip_prefixes(self.raw, self.prefixes[:-1]))
        return parse_line(0, before_tag, True).writer


def lines(
    source: Source, rows: re.Pattern[str] | None = None, wanted: re.Pattern[str] | None = None
) -> Iterator[Line]:
    """Yield every line that is not blank.

    `rows` is a pattern for a line end followed by whole lines. Each match is yielded as one `Line`,
    untouched. With `wanted`, lines in which that pattern finds nothing may be skipped, which is
    faster.
    """
    return LookAhead(whole_lines(source.chunks(), source.start.line)).lines(rows, wanted)


def lines_by_writer(source: Source) -> Iterator[Line]:
    """Yield each writer's lines together, for a reader of whole tables."""
    return LookAhead(whole_lines(chunks_by_writer(source))).lines(None, None)


class LookAhead:
    """A position in a log, from which a parser can take many of the next lines at once."""

    def __init__(self, batches: Iterator[tuple[int, str, bool]]) -> None:
        self._batches = batches
        #: `_at` is the line end after the current line.
        self._text, self._at, self._number = "", 0, 0
        self._cut_from = -1  # the start of a last line without a line end
        self._raw = ""
        self._peeked = 0, 0

    def lines(self, rows: re.Pattern[str] | None, wanted: re.Pattern[str] | None) -> Iterator[Line]:
        while self._at < len(self._text) or self._read_more():
            if wanted:
                self._pass_over_unwanted(wanted)
            text, at = self._text, self._at
            self._number += 1
            whole = at != self._cut_from
            if rows and whole and (run := rows.match(text, at, self._whole_to())):
                yield Line(self._number, run[0][1:], None, True)
                self._at, self._number = run.end(), self._number + run[0].count("\n") - 1
                continue
            self._at = end if (end := text.find("\n", at + 1)) >= 0 else len(text)
            self._raw = text[at + 1 : self._at]
            if self._raw and (line := parse_line(self._number, self._raw, whole, self)).text:
                yield line

    def _pass_over_unwanted(self, wanted: re.Pattern[str]) -> None:
        """Skip to the next line that `wanted` matches.

        It stops at the last line in memory in any case, so that a reader can resume from there.
        """
        found = wanted.search(self._text, self._at)
        line_end = self._text.rfind("\n", self._at, found.start() if found else None)
        self._at, self._number = line_end, self._number + self._text.count("\n", self._at, line_end)

    def peek(self, current: str, stop: str) -> str | None:
        """Return the lines up to the next that contains `stop`, as one text without prefixes.

        Each line has a line end before it. `current` is the current line without its prefix. The
        result is None unless all have that same prefix, apart from its time, and so are by one
        writer. Nothing is consumed until `skip`.
        """
        while (found := self._text.find(stop, self._at)) < 0:
            if len(self._text) - self._at > _MAX_PEEK_CHARS or not self._read_more():
                return None
        end = self._text.rfind("\n", self._at, found + 1)
        block = self._text[self._at : end]
        self._peeked = end, block.count("\n")
        if prefix := self._raw[: max(self._raw.rfind(current), 0)].rstrip():
            block, stripped = _prefix_like(_TIME.sub(_without_digits, prefix)).subn("\n", block)
            return block if stripped == self._peeked[1] else None
        return block

    def stops_at(self, text: str) -> bool:
        """Return whether the line after those that `peek` returned is exactly this text."""
        start = self._peeked[0] + 1
        end = self._text.find("\n", start)
        return parse_line(0, self._text[start : end if end >= 0 else None], True, self).text == text

    def skip(self) -> None:
        self._at, self._number = self._peeked[0], self._number + self._peeked[1]

    def _whole_to(self) -> int:
        return len(self._text) if self._cut_from < 0 else self._cut_from

    def _read_more(self) -> bool:
        if not (batch := next(self._batches, None)):
            return False
        first, text, whole = batch
        rest = self._text[self._at :]
        self._text, self._at = f"{rest}\n{text}", 0
        self._number = self._number if rest else first - 1
        self._cut_from = -1 if whole else len(rest)
        return True


def _without_digits(time: re.Match[str]) -> str:
    return re.sub(r"\d", "\0", time[0])


@lru_cache(maxsize=64)
def _prefix_like(prefix: str) -> re.Pattern[str]:
    return re.compile("\n" + re.escape(prefix).replace("\0", "[0-9]"))


def whole_lines(chunks: Iterable[str], number: int = 1) -> Iterator[tuple[int, str, bool]]:
    """Regroup chunks of text into batches that end at the end of a line.

    Each comes as its first line's number, its text, and True. A file's last line that lacks its
    line end comes alone, with False.
    """
    held, held_chars = list[str](), 0
    for chunk in chunks:
        complete, line_end, rest = chunk.rpartition("\n")
        if line_end:
            yield number, "".join([*held, complete]), True
            number += complete.count("\n") + 1
            held, held_chars = [], 0
        held.append(rest)
        held_chars += len(rest)
        if limits.exceeds(held_chars, limits.MAX_LINE_CHARS):
            raise limits.LongLine(number)
    if held_chars:
        yield number, "".join(held), False


def has_typography(text: str) -> bool:
    """Return whether a text has curly quotes, dashes or spaces that `parse_line` replaces."""
    return not text.isascii() and bool(_TYPOGRAPHIC.search(text))


def parse_line(number: int, text: str, whole: bool, ahead: LookAhead | None = None) -> Line:
    """Strip a line's prefixes and typographic signs, and work out who wrote it."""
    if not text.isascii() and not text.lstrip().startswith('"'):  # leave names in JSON alone
        text = _TYPOGRAPHIC.sub(lambda sign: sign[0].translate(_TYPOGRAPHY), text)
    if not has_prefix_sign(text):
        return Line(number, text.strip(), None, whole, ahead, (), text)
    position, writer, logger, kinds = 0, None, "", list[str]()
    while match := PREFIX.match(text, position):
        position = match.end()
        kinds.append(match.lastgroup or "")
        logger += match["logger"] or ""
        if pid := next(filter(None, match.group(*PID_GROUPS)), None):
            writer = Writer(int(pid), match["tid"])
    if logger:
        writer = writer._replace(logger=logger) if writer else Writer(None, None, logger)
    return Line(number, text[position:].strip(), writer, whole, ahead, tuple(kinds), text)
