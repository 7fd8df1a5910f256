"""Parse what the driver logs when a request's id is written to `debug/show_profile`.

    triv2 30400000.triv2: Total cycles: 1500
    triv2 30400000.triv2: Total ops: 1
    triv2 30400000.triv2: [0] opcode: 20 name:CONV_I8
    triv2 30400000.triv2:     cycles: 1000
    triv2 30400000.triv2:     dram_read: 64

The kernel's other messages are ignored, and so are its timestamps, which are times of printing.
"""

import re
from collections.abc import Iterator
from functools import partial

from nputrace._config import Settings
from nputrace._formats.common.console_log import LogParser, read_log, warn_of_damaged_row
from nputrace._formats.interface import Resumable
from nputrace._formats.trinity.profile import BYTE_COUNTERS, Profile, ProfileEntry
from nputrace._formats.trinity.records import RecordBuilder
from nputrace._input.limits import check_held
from nputrace._input.lines import Line, Writer, lines
from nputrace._input.source import Source
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics

# dmesg, rsyslog and terminals each have their own way to show the tab before a counter.
_MESSAGE = re.compile(
    r"""(?:(?<!\S)(?P<device>\S{1,80}):\s+|^)(?:\\x09|\\t|\#011|\^I)?\s*
        (?: \[(?P<index>\d{1,9})\]\ opcode:\ (?P<opcode>\d{1,9})\ name:(?P<name>.*)
          | (?P<key>Total\ cycles|Total\ ops|cycles|(?:prog|exec)_seq|[ds]ram_(?:read|write))
            :\ (?P<value>-?\d{1,18})
          | (?P<damaged>\[\S*\]\ opcode:.*|(?:cycles|[ds]ram_(?:read|write)):\ \S+)
        )$""",
    re.VERBOSE | re.ASCII | re.MULTILINE,
)
#: The driver leaves out counters that are 0.
_ZERO_COUNTERS = dict.fromkeys(BYTE_COUNTERS, 0)
#: The attribute for each of an instruction's counters.
_ATTRIBUTES = {
    key: f"npu.trinity.{key}{'_bytes' if 'ram' in key else ''}"
    for key in ("prog_seq", "exec_seq", "dram_read", "dram_write", "sram_read", "sram_write")
}
_ENLARGE = "if the kernel dropped lines, enlarge its buffer with log_buf_len="


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Resumable:
    builder = RecordBuilder(source, settings, diagnostics)
    parser = partial(_KernelLogParser, diagnostics)
    return read_log(_driver_lines(source), parser, builder.records, lambda: builder.position)


def _driver_lines(source: Source) -> Iterator[Line]:
    """Yield the driver's messages. Each device is a `Writer`, so its profiles are read apart."""
    for line in lines(source):
        if match := _MESSAGE.search(line.text):
            writer = Writer(0, match["device"], line.writer.logger if line.writer else "")
            yield Line(line.number, match[0], writer, line.whole, line.ahead)


def _rest_of_profile(line: Line, device: str) -> list[tuple[str, ...]]:
    """Consume and parse all the lines up to the next profile, which is faster than one by one.

    Nothing is consumed unless every one of them is a message of this device.
    """
    if line.ahead and (block := line.ahead.peek(line.text, "Total cycles")) and block.isascii():
        messages = _MESSAGE.findall(block)
        if [message[0] for message in messages] == [device] * block.count("\n"):
            line.ahead.skip()
            return messages
    return []


class _KernelLogParser(LogParser[Profile]):
    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics, self._profile = diagnostics, Profile(0)
        self._expected: int | None = None
        # The latest instruction. It joins the profile only once its cycles have come.
        self._index = -1
        self._row: ProfileEntry | None = None

    def feed(self, line: Line) -> Iterator[Profile]:
        messages = _MESSAGE.findall(line.text)
        if "Total ops" in line.text:
            messages += _rest_of_profile(line, device=messages[0][0])
        for number, message in enumerate(messages, line.number):
            device, index, opcode, name, key, value, damaged = message
            restarts = index and (not self.began or int(index) <= self._index)
            if key == "Total cycles" or restarts:
                yield from self.finish()
                self.began, self._profile = number, Profile(number)
                self._profile.attributes = {attr.DEVICE: device} if device else {}
                self._expected, self._index, self._row = None, -1, None
            if index:
                self._index = int(index)
                self._row = ProfileEntry(name.strip(), -1, int(opcode))
                self._row.attributes = {"npu.trinity.index": self._index, **_ZERO_COUNTERS}
            elif self.began and key:
                self._take_value(key, int(value), number, line.whole)
            elif self.began and line.whole:
                warn_of_damaged_row(self._diagnostics, number)
                self._row = None if "opcode" in damaged else self._row

    def _take_value(self, key: str, value: int, line: int, is_whole: bool) -> None:
        row = self._row
        if key in _ATTRIBUTES:
            if row:
                row.attributes[_ATTRIBUTES[key]] = value
        elif key == "Total ops":
            self._expected = value
        elif value < 0 or not is_whole:
            pass  # another line always follows the cycles, so a last line's number may be cut
        elif key == "Total cycles":
            self._profile.total_cycles = value
        elif row and row.cycles < 0:
            row.cycles = value
            self._profile.rows.append(row)
            check_held(len(self._profile.rows) * 700, "profile a smaller model", line)
        else:
            self._row = None  # the heading of this instruction is missing

    def finish(self) -> Iterator[Profile]:
        profile, expected = self._profile, self._expected
        if expected is None and self._index < 0:
            return  # other programs print total cycles too
        if expected is None or profile.total_cycles is None:
            profile.error = "the log lacks the beginning of this profile"
        elif len(profile.rows) != expected:
            profile.error = f"the log has {len(profile.rows)} of {expected} instructions"
        if profile.error:
            self._diagnostics.warn(Code.CUT_SHORT, profile.error, _ENLARGE, profile.line)
        if profile.rows or profile.total_cycles is not None:
            yield profile
