"""What the driver logs when a request's id is written to `debug/show_profile`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from nputrace._config import Settings
from nputrace._formats.trinity.profile import BYTE_COUNTERS, Profile, Row
from nputrace._formats.trinity.records import records
from nputrace._input.limits import check_spans
from nputrace._input.lines import Line, lines
from nputrace._input.source import Source
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import Record

# dmesg, rsyslog and terminals each have their own way to show the tab before a counter.
_MESSAGE = re.compile(
    r"""(?:(?<!\S)(?P<device>\S{1,80}):\s+|^)(?:\\x09|\\t|\#011|\^I)?\s*(?:
          \[(?P<index>\d{1,9})\]\ opcode:\ (?P<opcode>\d{1,9})\ name:(?P<name>.*)
        | (?P<key>Total\ cycles|Total\ ops|cycles|(?:prog|exec)_seq|[ds]ram_(?:read|write))
          :\ (?P<value>-?\d{1,18})
    )$""",
    re.VERBOSE | re.ASCII,
)
_ENLARGE = "if the kernel dropped lines, enlarge its buffer with log_buf_len="


@dataclass(slots=True)
class _Report:
    profile: Profile
    expected: int | None = None
    #: The latest instruction. It joins `profile.rows` only once its cycles have come.
    index: int = -1
    row: Row | None = None


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    return records(_profiles(source, diagnostics), source, settings, diagnostics)


def _profiles(source: Source, diagnostics: Diagnostics) -> Iterator[Profile]:
    reports: dict[str | None, _Report] = {}
    position: int = source.start.state or 0
    for line in lines(source):
        if not (match := _MESSAGE.search(line.text)):
            continue
        device, report = match["device"], reports.get(match["device"])
        falls = match["index"] is not None and (not report or int(match["index"]) <= report.index)
        if match["key"] == "Total cycles" or falls:
            for profile in _finished(reports.pop(device, None), diagnostics):
                yield profile
                position += 1
            if not reports:
                source.mark(line.number, position)
            report = reports[device] = _Report(Profile(line.number))
            if device:
                report.profile.attributes[attr.DEVICE] = device
        if report:
            _take(report, match, line)
    for report in reports.values():
        report.profile.open = True
        yield from _finished(report, diagnostics)


def _take(report: _Report, match: re.Match[str], line: Line) -> None:
    key, rows = match["key"], report.profile.rows
    if not key:
        report.index = int(match["index"])
        report.row = Row(match["name"].strip(), -1, int(match["opcode"]))
        # The driver leaves out counters that are 0.
        report.row.attributes = {
            "npu.trinity.index": report.index,
            **dict.fromkeys(BYTE_COUNTERS, 0),
        }
        return
    value = int(match["value"])
    if key == "Total ops":
        report.expected = value
    elif key in ("Total cycles", "cycles") and (value < 0 or not line.whole):
        pass  # more always follows these, so the number may have been cut
    elif key == "Total cycles":
        report.profile.total_cycles = value
    elif report.row and key == "cycles":
        if report.row.cycles < 0:
            report.row.cycles = value
            rows.append(report.row)
            check_spans(len(rows), "profile a smaller model", line.number)
        else:
            report.row = None  # the heading of this instruction is missing
    elif report.row:
        report.row.attributes[f"npu.trinity.{key}{'_bytes' if 'ram' in key else ''}"] = value


def _finished(report: _Report | None, diagnostics: Diagnostics) -> Iterator[Profile]:
    if not report or (report.expected is None and report.index < 0):
        return  # other programs print total cycles too
    profile = report.profile
    if len(profile.rows) != report.expected or profile.total_cycles is None:
        if report.expected is None or profile.total_cycles is None:
            profile.error = "the log lacks the beginning of this profile"
        else:
            profile.error = f"the log has {len(profile.rows)} of {report.expected} instructions"
        diagnostics.warn(Code.CUT_SHORT, profile.error, _ENLARGE, profile.line)
    if profile.rows or profile.total_cycles is not None:
        yield profile
