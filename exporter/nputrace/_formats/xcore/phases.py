"""Parse what a model built with TFLMC_XCORE_PROFILE prints in init, prepare and invoke.

    Profiling invoke()...
    node 0     OP_XC_pad                        900
    node 1     OP_XC_conv2d_v2                  52000
    Cumulative times for invoke()...
    1     OP_XC_pad                        900          0.01ms
    1     OP_XC_conv2d_v2                  52000        0.52ms
    Total time for invoke() - 52900      0.53ms

The milliseconds are ignored, since the ticks are exact. Rows are searched for, not matched whole:
other output is glued to unterminated lines, and a copy from a web page has no line breaks at all.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from nputrace._formats.common.console_log import LogParser, warn_of_damaged_row
from nputrace._input import limits
from nputrace._input.lines import Line
from nputrace._model.diagnostics import Diagnostics

#: Consecutive clean node rows, which are read at once. Node 0 is left out, as it begins a report.
NODE_ROWS = re.compile(
    r"(?:\nnode [1-9]\d{0,8} +OP_[!-~]+ +-?\d{1,10} *$)+", re.ASCII | re.MULTILINE
)

#: A line without any of these words cannot match `_ITEM`, and is skipped.
WORDS = re.compile(r"OP_|Profiling|Cumulative|Total|ERROR:|aborted|\[[.\u2026]")

#: About what each row takes by the time that it is exported, and what a new node adds to that.
_ROW_BYTES, _NODE_BYTES = 1200, 1200
_FEWER = "profile fewer turns of the loop"
_PHASE = r"(init|prepare|invoke)\(\)"
_TICKS = r"(-?\d{1,17})(?!\S)"
_ITEM = re.compile(
    rf"""(?P<node>node\s+(\d{{1,9}})\s+(OP_\S+)\s+{_TICKS})
       | (?P<conv>node\s+(\d{{1,9}})\s+OP_\S+\s+([A-Za-z]\S*)\s+{_TICKS}\s+{_TICKS}\s+{_TICKS})
       | (?P<operator>(?:(?<!\S)(\d{{1,9}})\s+)?(OP_\S+)\s+{_TICKS})
       | (?P<opening>Profiling\s{_PHASE})
       | (?P<heading>Cumulative\stimes\sfor\s{_PHASE})
       | (?P<total>Total\stime\sfor\s{_PHASE}\s+-\s+{_TICKS})
       | (?P<error>ERROR:\s(Node\s\d{{1,9}}\s\(\S*\)\sinvocation\sfailed\swith\sstatus\s-?\d+))
       | (?P<aborted>(Model\sinvocation\saborted))
       | (?P<elision>\[(?:\.\.\.|\u2026)\])
       | (?P<damaged>node\s+\d+\s+OP_)""",
    re.VERBOSE | re.ASCII,
)


class OperatorTotal(NamedTuple):
    operator: str
    calls: int | None  # printed only for invoke
    ticks: int


class ConvTimes(NamedTuple):
    kernel: str
    threads: int
    setup_ticks: int
    compute_ticks: int


@dataclass(slots=True)
class PhaseReport:
    #: Its position among the log's reports, in the order in which they begin.
    position: int
    line: int
    last_line: int
    phase: str | None = None
    pid: int | None = None
    #: The node rows, as columns. Ticks are as printed: signed, 32 bits.
    numbers: list[str] = field(default_factory=list)
    operators: list[str] = field(default_factory=list)
    ticks: list[int] = field(default_factory=list)
    convs: dict[int, ConvTimes] = field(default_factory=dict)
    #: None until the summary's heading.
    totals: list[OperatorTotal] | None = None
    total_ticks: int | None = None
    elided: bool = False
    error: str | None = None
    #: Whether the log ends in it.
    open: bool = False
    #: The distinct nodes in the first `counted_rows` rows. Only a large report counts them.
    nodes: set[tuple[str, str]] = field(default_factory=set)
    counted_rows: int = 0

    def check_size(self) -> None:
        if (rows := len(self.ticks)) * (_ROW_BYTES + _NODE_BYTES) > limits.MAX_HELD_BYTES:
            new, self.counted_rows = slice(self.counted_rows, rows), rows
            self.nodes.update(zip(self.numbers[new], self.operators[new], strict=True))
            size = rows * _ROW_BYTES + len(self.nodes) * _NODE_BYTES
            limits.check_held(size, _FEWER, self.last_line)


class PhaseParser(LogParser[PhaseReport]):
    def __init__(self, positions: Iterator[int], diagnostics: Diagnostics) -> None:
        self.report: PhaseReport | None = None
        self._positions, self._diagnostics = positions, diagnostics

    def feed(self, line: Line) -> Iterator[PhaseReport]:
        if "\n" in line.text:  # a match of NODE_ROWS
            items = []
            yield from self._take_rows(line)
        else:
            items = list(_ITEM.finditer(line.text))
        for match in items:
            kind = match.lastgroup or ""
            # The file may have been cut inside this number. Operator totals are checked later.
            cut = not line.whole and match.end() == len(line.text)
            if not (cut and kind in ("node", "conv", "total", "damaged")):
                yield from self._take(kind, match.groups()[match.lastindex :], line)
        if not self.report:
            self.began = None
        elif not self.began or (self.report.line == line.number and len(items) < 2):
            self.began = line.number  # with more items, the line may end the report before

    def finish(self) -> Iterator[PhaseReport]:
        report, self.report = self.report, None
        return iter([report] if report else [])

    def _take_rows(self, rows: Line) -> Iterator[PhaseReport]:
        words = rows.text.split()
        yield from self._take("node", tuple(words[1:4]), rows)
        assert self.report
        self.report.numbers += words[5::4]
        self.report.operators += words[6::4]
        self.report.ticks += map(int, words[7::4])
        self.report.last_line = rows.number + len(words) // 4 - 1
        self.report.check_size()

    def _take(self, kind: str, fields: tuple[str, ...], line: Line) -> Iterator[PhaseReport]:
        if self.report and _ends(self.report, kind, fields):
            yield from self.finish()
        if not self.report:
            if kind not in ("node", "conv", "opening", "heading", "error"):
                return
            pid = line.writer.pid if line.writer else None
            self.report = PhaseReport(next(self._positions), line.number, line.number, pid=pid)
        report = self.report
        report.last_line = line.number
        if kind == "node":
            report.numbers.append(fields[0])
            report.operators.append(fields[1])
            report.ticks.append(int(fields[2]))
            report.check_size()
        elif kind == "conv":
            report.convs[int(fields[0])] = ConvTimes(fields[1], *map(int, fields[2:5]))
        elif kind == "operator" and report.totals is not None:
            calls = int(fields[0]) if fields[0] and report.phase == "invoke" else None
            report.totals.append(OperatorTotal(fields[1], calls, int(fields[2])))
        elif kind == "opening":
            report.phase = fields[0]
        elif kind == "heading":
            report.phase, report.totals = fields[0], []
        elif kind == "elision":
            report.elided = True
        elif kind == "total":
            report.phase, report.total_ticks = fields[0], int(fields[1])
            yield from self.finish()
        elif kind in ("error", "aborted"):
            report.error = fields[0]
            yield from self.finish()
        else:  # a broken node row, or an operator's total before the summary
            warn_of_damaged_row(self._diagnostics, line.number)


def _ends(report: PhaseReport, kind: str, fields: tuple[str, ...]) -> bool:
    """Return whether a parsed line shows that the open report has ended and another has begun.

    `kind` and `fields` describe the line. The new report's opening line may have been lost.
    """
    if kind == "node":
        # Loops repeat every index but the first.
        return report.totals is not None or (fields[0] == "0" and report.numbers[:1] == ["0"])
    if kind == "heading":
        return report.totals is not None or report.phase not in (None, fields[0])
    if kind == "total":
        return report.phase not in (None, fields[0])
    return kind == "opening"
