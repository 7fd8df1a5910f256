"""Read JSON as it comes off a board: of any size, cut short, or among a console's other lines.

The standard library parses it, one value at a time. orjson cannot: it needs a whole document, and
makes floats of the decimals that hold a timestamp's nanoseconds. Here they are `Decimal`s.
"""

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from typing import Any

from nputrace._input import limits
from nputrace._input.log_prefixes import plain_chunks
from nputrace._input.source import Source
from nputrace._input.values import encodable
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics

COPY_AGAIN = "copy it again, after the profiler has finished"

_DECODER = json.JSONDecoder(parse_float=Decimal, strict=False)
#: An opening, or a value to repair, is looked for in this many characters.
_WINDOW = 4096
_BETWEEN = re.compile(r"[\s,]*")
_END_OF_OBJECT = re.compile(r"\}\s*(?:,\s*\{|\]\s*\Z)")
_MAX_PEEK_CHARS = 16 << 20
_NEXT_OBJECT = re.compile(r"\}\s*,\s*(?=\{)")
# A line that cannot be a part of a document, even a damaged one.
_FOREIGN_LINE = re.compile(
    r'^[ \t]*(?!true|false|null|NaN|Infinity)[^\s"{}[\],:\d-](?!.*":).*(?<![{[])(?=\n)',
    re.MULTILINE,
)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_TRAILING_COMMA = re.compile(r",(?=\s*[]}]\s*\Z)")
_STRING_CONTENT = re.compile(r'(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*')
# An object that begins a line or follows another, perhaps after a comma.
_BARE_OBJECT = re.compile(r'(?:^|(?<=\}))[ \t,]*+(?=\{\s*+")', re.MULTILINE)
_BARE_OBJECT_CHARS = 1 << 15
#: A reader must recognise one of this many objects at the start of an array.
_FIRST_OBJECTS = 50


#: Matches just before an array whose first element is an object. A few lines of other output may
#: come between them, but a bracket inside such a line, as in `[1/2]`, opens no array.
ARRAY_OF_OBJECTS = re.compile(r'(?=\[(?:[ \t]*+\n\s*+[^\s"{}[\]][^\n{}"]*+(?=\n)){0,3}\s*+\{)')


def member(source: Source, name: str) -> Any:
    """Return the value of the first member, at any depth, whose name matches this pattern.

    Return None if there is no such member.
    """
    text = JsonText(source)
    opening = re.compile(rf'"{name}"\s*:\s*(?=[{{["]|[-+.\w]+\s*[,}}])')
    return text.value() if text.seek(opening) else None


def escaping_names(next_member: str) -> Callable[[str], str]:
    """Return a function that repairs an object whose `name` was written without escapes.

    The object must be on one line, with `next_member` right after its name.
    """
    named = re.compile(rf'[^\n]*?"name" *: *"([^\n]*?)" *, *"{next_member}"')

    def repair(text: str) -> str:
        if not (match := named.match(text)) or _STRING_CONTENT.fullmatch(match[1]):
            return text
        return text[: match.start(1)] + json.dumps(match[1])[1:-1] + text[match.end(1) :]

    return repair


def decode_plain(text: str) -> dict[str, Any]:
    """Parse one object quickly. Raise ValueError if it needs the checks of `JsonText.value`."""
    if _SURROGATE.search(text) or text.count("[") + text.count("{") > limits.MAX_JSON_DEPTH:
        raise ValueError("it may nest too deep, or have a lone surrogate")
    value: dict[str, Any] = _DECODER.decode(text)
    return value


def _recognised(
    read: Callable[[Diagnostics], Iterator[dict[str, Any]]],
    is_ours: Callable[[dict[str, Any]], bool],
    diagnostics: Diagnostics,
) -> Iterator[dict[str, Any]] | None:
    """Return all the objects if the reader recognises one of the first, or else None.

    Faults among the objects are reported only if they are recognised.
    """

    def with_faults() -> Iterator[dict[str, Any]]:
        yield from first
        yield from objects
        diagnostics.adopt(faults)

    faults = Diagnostics("")
    objects, first = read(faults), []
    for entry in islice(objects, _FIRST_OBJECTS):
        first.append(entry)
        if is_ours(entry):
            return with_faults()
    return None


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(limits.MAX_JSON_DEPTH + 1):
        containers = [item for item in level if type(item) in (dict, list)]
        level = [*chain.from_iterable(c.values() if type(c) is dict else c for c in containers)]
        if not level:
            return False
    return True


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, dict):
        return {encodable(key): _without_surrogates(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_surrogates, value))
    return encodable(value) if isinstance(value, str) else value


def _count_items(text: str, start: int = 0) -> int:
    """Return an upper bound on how many values parsing this text would create."""
    return sum(text.count(sign, start) for sign in ",[{")


def _excess(chars: int, items: int) -> str | None:
    """Describe the limit that a value of this size exceeds, or return None."""
    if limits.exceeds(chars, limits.MAX_JSON_VALUE_CHARS):
        return f"is longer than {limits.scaled(limits.MAX_JSON_VALUE_CHARS) >> 20} MiB"
    if limits.exceeds(items, limits.MAX_JSON_VALUE_ITEMS):
        return f"has more than {limits.scaled(limits.MAX_JSON_VALUE_ITEMS):,} items"
    return None


class JsonText:
    """Moves through a file's text, and parses the JSON values in it one at a time."""

    def __init__(self, source: Source) -> None:
        #: Whether `objects` met the end of the text before the end of its array.
        self.cut = False
        self._source = source
        self._rewind()

    def _rewind(self) -> None:
        self._chunks = plain_chunks(self._source)
        self._text, self._at, self._peeked = "", 0, 0
        self._counted_to, self._line, self._dropped = 0, 1, 0

    @property
    def offset(self) -> int:
        """Roughly how many characters have been read."""
        return self._dropped + self._at

    @property
    def line(self) -> int:
        if (first := self._text.find("\n", self._counted_to, self._at)) >= 0:  # counting is slower
            self._line += self._text.count("\n", first, self._at)
        self._counted_to = self._at
        return self._line

    def seek(self, opening: re.Pattern[str]) -> bool:
        """Move to the end of the pattern's next match. Return whether there is one."""
        while not (match := opening.search(self._text, self._at)):
            self._at = max(self._at, len(self._text) - _WINDOW)
            if not self._read_more():
                return False
        self._at = match.end()
        return True

    def value(self, repair: Callable[[str], str] | None = None) -> Any:
        """Parse the value that begins here. If it is invalid, `repair` may correct its text."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                self._recover(error, repair)
                continue
            except RecursionError:
                raise self._too_deep() from None
            except (ValueError, ArithmeticError) as error:
                cause = "the JSON has a number that is too long to be real"
                raise CaptureError(Code.DAMAGED, cause, COPY_AGAIN, self.line) from error
            text = self._text[self._at : end]
            if text.count("[") + text.count("{") > limits.MAX_JSON_DEPTH and _is_too_deep(value):
                raise self._too_deep()
            if "\\u" in text:
                value = _without_surrogates(value)
            self._at = end
            return value

    def objects(
        self, diagnostics: Diagnostics, repair: Callable[[str], str] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yield the objects of the array that begins here. Skip a damaged one with a warning."""
        self._at += 1
        while (first := self._next_character()) != "]":
            try:
                if first != "{":
                    self._pass_foreign_line(first)
                    continue
                yield self.value(repair)
            except CaptureError as error:
                if error.code is Code.LIMIT:
                    raise
                if error.code is Code.DAMAGED and self.seek(_NEXT_OBJECT):
                    cause = f"{error.cause}, and that entry was left out"
                    diagnostics.warn(Code.DAMAGED, cause, COPY_AGAIN, error.line)
                    continue
                diagnostics.warn(error.code, error.cause, error.remedy, error.line)
                self.cut, self._at = True, len(self._text)
                return
        self._at += 1

    def arrays(
        self,
        is_ours: Callable[[dict[str, Any]], bool],
        diagnostics: Diagnostics,
        repair: Callable[[str], str] | None = None,
    ) -> Iterator[Iterator[dict[str, Any]]]:
        """Yield an iterator of objects for each array that `is_ours` recognises.

        If the text has no such array, it may have the objects pasted without their brackets, and
        those are yielded as one array. Faults in other arrays are not reported.
        """

        found = False
        while self.seek(ARRAY_OF_OBJECTS):
            self.cut = False
            if objects := _recognised(partial(self.objects, repair=repair), is_ours, diagnostics):
                found = True
                yield objects
        if not found:
            self._rewind()
            if objects := _recognised(
                partial(self._bare_objects, repair=repair), is_ours, diagnostics
            ):
                yield objects

    def _bare_objects(
        self, diagnostics: Diagnostics, repair: Callable[[str], str] | None
    ) -> Iterator[dict[str, Any]]:
        """Yield the objects that stand in the text without an array around them.

        Only small ones are taken, so that a whole document is not parsed for nothing.
        """
        self.cut = False
        while self.seek(_BARE_OBJECT):
            while len(self._text) - self._at < _BARE_OBJECT_CHARS and self._read_more():
                pass
            window = self._text[self._at : self._at + _BARE_OBJECT_CHARS]
            try:
                _DECODER.raw_decode(
                    repair(window[:_WINDOW]) + window[_WINDOW:] if repair else window
                )
            except (ValueError, ArithmeticError, RecursionError):
                self.cut = len(window) < _BARE_OBJECT_CHARS and not _BARE_OBJECT.search(window, 1)
                if self.cut:
                    error = self._cut_short()
                    diagnostics.warn(error.code, error.cause, error.remedy, error.line)
                else:
                    self.warn_of_entry(diagnostics)
                self._at += 1
                continue
            yield self.value(repair)

    def peek(self, marker: str | None = None) -> str | None:
        """Return the unparsed text of the next objects as a JSON array, for a faster parser.

        Call it between two items of `objects`. The text ends with the first object that has
        `marker`, or without a marker with the last one in memory. Nothing is consumed until `skip`.
        """
        if self._next_character() != "{":
            return None
        if marker is None and len(self._text) - self._at < _WINDOW:
            self._read_more()
        near = max(self._at, len(self._text) - _WINDOW)
        while marker:  # read on until the marker is well before the end of the text in memory
            near = self._text.find(marker, self._at)
            if 0 <= near < len(self._text) - _WINDOW:
                break
            if len(self._text) - self._at > _MAX_PEEK_CHARS or not self._read_more():
                break
        if near < 0 or not (end := _END_OF_OBJECT.search(self._text, near)):
            return None
        self._peeked = end.start() + 1
        return f"[{self._text[self._at : self._peeked]}]"

    def skip(self) -> None:
        """Move past the objects that `peek` returned."""
        self._at = self._peeked

    def warn_of_entry(self, diagnostics: Diagnostics) -> None:
        """Warn that the object which was yielded last is unusable, and was left out."""
        cause = "an entry lacks a member or has a wrong one, and was left out"
        diagnostics.warn(Code.DAMAGED, cause, COPY_AGAIN, self.line)

    def _next_character(self) -> str:
        while True:
            between = _BETWEEN.match(self._text, self._at)
            self._at = between.end() if between else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _pass_foreign_line(self, first: str) -> None:
        if not first:
            raise self._cut_short()
        if not (foreign := _FOREIGN_LINE.match(self._text, self._line_start(self._at))):
            raise CaptureError(Code.DAMAGED, "the JSON is broken", COPY_AGAIN, self.line)
        self._at = foreign.end()

    def _recover(self, error: json.JSONDecodeError, repair: Callable[[str], str] | None) -> None:
        """Get past a parse error by reading more or repairing the text. Raise if neither helps."""
        text, at = self._text, self._at
        unfinished = error.msg.startswith("Unterminated")
        if (unfinished or len(text) - error.pos < _WINDOW) and self._read_more():
            return
        start, window = self._line_start(error.pos), text[at : at + _WINDOW]
        if repair and (repaired := repair(window)) != window:
            self._text = text[:at] + repaired + text[at + _WINDOW :]
        elif start > at and _FOREIGN_LINE.match(text, start):
            self._text = text[:start] + _FOREIGN_LINE.sub("", text[start:])
        elif comma := _TRAILING_COMMA.search(text, max(at, error.pos - 200), error.pos + 1):
            self._text = f"{text[: comma.start()]} {text[comma.end() :]}"
        else:
            self._at = len(text) if unfinished else error.pos
            if not re.search(r"[]}]", text[self._at : self._at + _WINDOW]):
                raise self._cut_short()
            cause = f"the JSON is broken ({error.msg.lower()})"
            raise CaptureError(Code.DAMAGED, cause, COPY_AGAIN, self.line)

    def _line_start(self, position: int) -> int:
        return self._text.rfind("\n", 0, position) + 1

    def _read_more(self) -> bool:
        """Add more of the file to the text in memory. Return whether there was any.

        The text is at least doubled, so that a long value is not parsed again too often.
        """
        held = len(self._text) - self._at
        # A shorter text cannot have too many items, even when it has been doubled.
        may_have_many = held > limits.MAX_JSON_VALUE_ITEMS // 4
        items = _count_items(self._text, self._at) if may_have_many else 0
        if excess := _excess(held, items):
            raise limits.too_large(f"one JSON value {excess}", "profile a shorter run", self.line)
        pieces, added = [], 0
        for chunk in self._chunks:
            pieces.append(chunk)
            added += len(chunk)
            if items:
                items += _count_items(chunk)
            if added > held or _excess(held + added, items):
                break
        if added:
            self._line, self._counted_to, self._dropped = self.line, 0, self.offset
            self._text, self._at = "".join([self._text[self._at :], *pieces]), 0
        return bool(added)

    def _too_deep(self) -> CaptureError:
        cause = f"the JSON nests more than {limits.MAX_JSON_DEPTH} deep"
        return CaptureError(Code.LIMIT, cause, "check that this is a profile", self.line)

    def _cut_short(self) -> CaptureError:
        return CaptureError(Code.CUT_SHORT, "the JSON stops before its end", COPY_AGAIN, self.line)
