"""Find Arm NN's JSON in a log, and parse it as leniently as its writer requires.

    {
        "ArmNN": {
            "inference_measurements_#1": {
                "type": "Event",
                "Wall clock time_#1": {"type": "Measurement", "raw": [512.5, 498.25], "unit": "us"},
                "Execute_#2": {

No JSON library will do. The writer repeats keys, leaves names unescaped, puts binary garbage in
them, and in some releases prints trailing commas or objects without keys. Numbers stay text, so
that timestamps keep their nanoseconds. Other output, even in the middle of a document, is ignored.
"""

import re
from array import array
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import orjson

from nputrace._formats.common.console_log import CAPTURE_AGAIN
from nputrace._input.limits import MAX_JSON_DEPTH, check_held
from nputrace._input.lines import Line
from nputrace._input.values import whole_numbers
from nputrace._model.diagnostics import Code, Diagnostics

_STRING = r'"([^"\\]*(?:\\.[^"\\]*)*)"'
_NUMBER = r"-?\d+(?:\.\d*)?(?:[eE][+-]?\d+)?"
_LITERAL = rf"({_NUMBER}|true|false|null|-?(?i:nan|infinity|inf))(?![\w.])"
_TOKEN = re.compile(rf"[\s,]*(?:{_STRING}(\s*:)?|{_LITERAL}|([][{{}}]))")
_PLAIN_DECIMALS = re.compile(r"(?:\n[ \t]*+\d{1,15}+\.\d{3}000,)++", re.ASCII)
_NUMBER_LINE = re.compile(rf"({_NUMBER}),?")
_UNESCAPED_MEMBER = re.compile(r'"([^"]*)" ?: "(.*)"(?:,| (\{))?')
_START = re.compile(r'"ArmNN"\s*:\s*\{', re.IGNORECASE)
_EXCERPT_START = re.compile(r'"(?:.*_Execute|inference_measurements)(?:_#\d+)?": \{')
_MEMBER_START = re.compile(r'".*": \{')
_KEY_END = '": {'


@dataclass(slots=True)
class JsonNode:
    """A JSON object, whose keys may repeat, or a JSON array, whose keys are all empty."""

    line: int
    keys: list[str] = field(default_factory=list)
    values: list["JsonNode | str"] = field(default_factory=list)
    #: A measurement's `raw` array, if it was read at once. It takes a tenth of the text's memory.
    thousandths: "array[int] | None" = None

    def get(self, key: str) -> "JsonNode | str | None":
        return self.values[self.keys.index(key)] if key in self.keys else None

    def items(self) -> Iterator[tuple[str, "JsonNode | str"]]:
        return zip(self.keys, self.values, strict=True)


class DocumentParser:
    """Parses the JSON that one process or thread prints, a line at a time.

    Each profile's `ArmNN` object is yielded when its closing brace arrives.
    """

    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self._open: list[JsonNode] = []
        self._key = ""
        self._previous = ""
        self._last_line = self._held_bytes = 0
        self._lacks_braces = False
        self._skipping = False  # whether the rest of a rejected document is being ignored

    @property
    def is_idle(self) -> bool:
        return not (self._open or self._skipping or self._previous == "{")

    def feed(self, line: Line) -> Iterator[JsonNode]:
        text, previous = line.text, self._previous
        self._previous = text
        if self._lacks_braces and len(self._open) == 1 and not _MEMBER_START.fullmatch(text):
            yield from self.finish()
        if self._open and (number := _NUMBER_LINE.fullmatch(text)):
            self._add(number[1])
        elif start := _START.search(text):
            while start:
                yield from self.finish()
                self._begin(line)
                position = yield from self._take_tokens(line, start.end())
                start = _START.search(text, position)
        elif self._open:
            yield from self._take_line(line, previous)
            if text == '"raw": [' and self._open:
                self._open[-1].thousandths = numbers = _take_thousandths(line)
                self._held_bytes += 8 * len(numbers or ())
        elif _EXCERPT_START.fullmatch(text) and (previous == "{" or not self._skipping):
            self._begin(line)
            self._lacks_braces = previous != "{"
            yield from self._take_line(line, previous)
        elif text.startswith('"Wall clock time') and not self._skipping:
            self._skipping = True
            cause = "these measurements are not inside a profile, and were left out"
            remedy = 'capture the output from the line above "ArmNN"'
            self._diagnostics.warn(Code.DAMAGED, cause, remedy, line.number)
        if self._open:
            self._last_line = line.number

    def finish(self) -> Iterator[JsonNode]:
        """Handle a document that is still open when the input ends or another document begins.

        Normally it was cut short, so it is dropped with a warning. But events that a user pasted
        without the enclosing braces have no closing brace to wait for, and are yielded.
        """
        if self._lacks_braces and self._open:
            document, *unfinished = self._open
            if unfinished:
                del document.keys[-1], document.values[-1]
                cause = "this pasted event stops before its end, and was left out"
                self._diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, unfinished[0].line)
            if document.keys:
                yield document
        elif self._open:
            cause = f"the profile that begins on line {self._open[0].line} stops before its end"
            self._diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, self._last_line)
        self._open = []

    def _begin(self, line: Line) -> None:
        self._open, self._key, self._skipping = [JsonNode(line.number)], "", False
        self._last_line, self._held_bytes, self._lacks_braces = line.number, 0, False

    def _take_line(self, line: Line, previous: str) -> Iterator[JsonNode]:
        text = line.text
        if _only_tokens(text):
            yield from self._take_tokens(line, 0)
        elif text.endswith(_KEY_END):
            # Garbage in a name can hold line breaks.
            whole = text if text.startswith('"') else f"{previous}\ufffd{text}"
            self._key = whole[1 : -len(_KEY_END)]
            self._push(line)
        elif member := _UNESCAPED_MEMBER.fullmatch(text):
            self._key = member[1]
            self._add(member[2])
            if member[3]:
                self._push(line)
        elif not text.startswith('"') and previous.startswith('"') and not _closes(previous):
            self._previous = f"{previous}\ufffd{text}"
        elif _NUMBER_LINE.match(text) and self._key_of_top() == "raw" and line.whole:
            self._add(text)  # holds the place of a damaged value, so that later ones keep theirs
        elif text.startswith('"') and '":' in text and line.whole:
            cause = "this line of the profile is damaged, and was left out"
            self._diagnostics.warn(Code.DAMAGED, cause, "keep other output out of it", line.number)

    def _key_of_top(self) -> str:
        return self._open[-2].keys[-1] if len(self._open) > 1 else ""

    def _take_tokens(self, line: Line, position: int) -> Generator[JsonNode, None, int]:
        while self._open and (token := _TOKEN.match(line.text, position)):
            position = token.end()
            string, colon, literal, bracket = token.groups()
            if colon:
                self._key = _unescape(string)
            elif not bracket:
                self._add(literal or _unescape(string))
            elif bracket in "{[":
                self._push(line)
            else:
                closed, self._key = self._open.pop(), ""
                if not self._open:
                    yield closed
        return position

    def _add(self, value: JsonNode | str) -> None:
        self._held_bytes += 450 if isinstance(value, JsonNode) else 90 + len(value)
        check_held(self._held_bytes, "profile fewer inferences", self._last_line)
        self._open[-1].keys.append(self._key)
        self._open[-1].values.append(value)
        self._key = ""

    def _push(self, line: Line) -> None:
        if len(self._open) == MAX_JSON_DEPTH:
            cause = f"the profile nests more than {MAX_JSON_DEPTH} deep, and was left out"
            self._diagnostics.warn(Code.LIMIT, cause, "capture it again", line.number)
            self._open, self._skipping = [], True
            return
        node = JsonNode(line.number)
        self._add(node)
        self._open.append(node)


def _take_thousandths(opening: Line) -> "array[int] | None":
    """Read all the numbers of the JSON array that opens on this line, as integer thousandths.

    Return None, and consume nothing, unless each line is a plain number with at most three
    significant decimals.
    """
    if not opening.ahead or not (block := opening.ahead.peek(opening.text, "]")):
        return None
    if not (_PLAIN_DECIMALS.fullmatch(f"{block},") and opening.ahead.stops_at("],")):
        return None
    opening.ahead.skip()
    digits = f"{block},".replace("000,", ",").replace(".", "")
    return array("q", whole_numbers(digits[:-1]))


def _only_tokens(text: str) -> bool:
    position = 0
    while token := _TOKEN.match(text, position):
        position = token.end()
    return not text[position:].strip(", \t")


def _closes(text: str) -> bool:
    return _only_tokens(text) or text.endswith(_KEY_END)


def _unescape(text: str) -> str:
    """Decode the backslash escapes in a JSON string, or return it unchanged if they are invalid.

    Arm NN never escapes its strings, but a tool that reformatted the file may have.
    """
    if "\\" in text:
        with suppress(orjson.JSONDecodeError):
            return str(orjson.loads(f'"{text}"'))
    return text
