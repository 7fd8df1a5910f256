"""Find the blocks that init, prepare and invoke print.

Rows are searched for, not matched whole: other output is glued to unterminated lines, and a copy
from a web page has no line breaks at all.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from nputrace._formats.common.console_log import LogParser, warn_of_damaged_row
from nputrace._input.limits import check_spans
from nputrace._input.lines import Line
from nputrace._model.diagnostics import Diagnostics

#: Clean node rows in a row, which are taken all at once. Node 0 begins a block, so it is not one.
NODE_ROWS = re.compile(
    r"(?:\nnode [1-9]\d{0,8} +OP_[!-~]+ +-?\d{1,10} *$)+", re.ASCII | re.MULTILINE
)

_FEWER = "profile fewer turns of the loop"
_PHASE = r"(init|prepare|invoke)\(\)"
_TICKS = r"(-?\d{1,17})(?!\S)"
_ITEM = re.compile(
    rf"""(?P<node>node\s+(\d{{1,9}})\s+(OP_\S+)\s+{_TICKS})
       | (?P<conv>node\s+(\d{{1,9}})\s+OP_\S+\s+([A-Za-z]\S*)\s+{_TICKS}\s+{_TICKS}\s+{_TICKS})
       | (?P<class>(?:(?<!\S)(\d{{1,9}})\s+)?(OP_\S+)\s+{_TICKS})
       | (?P<opening>Profiling\s{_PHASE})
       | (?P<heading>Cumulative\stimes\sfor\s{_PHASE})
       | (?P<total>Total\stime\sfor\s{_PHASE}\s+-\s+{_TICKS})
       | (?P<error>ERROR:\s(Node\s\d{{1,9}}\s\(\S*\)\sinvocation\sfailed\swith\sstatus\s-?\d+))
       | (?P<aborted>(Model\sinvocation\saborted))
       | (?P<elision>\[(?:\.\.\.|\u2026)\])
       | (?P<damaged>node\s+\d+\s+OP_)""",
    re.VERBOSE | re.ASCII,
)


class Class(NamedTuple):
    operator: str
    calls: int | None  # printed only for invoke
    ticks: int


class Conv(NamedTuple):
    kernel: str
    threads: int
    setup_ticks: int
    compute_ticks: int


@dataclass(slots=True)
class Block:
    #: Among the blocks of the log, by where they begin.
    position: int
    line: int
    last_line: int
    phase: str | None = None
    pid: int | None = None
    #: The node rows, as columns. Ticks are as printed: signed, 32 bits.
    numbers: list[str] = field(default_factory=list)
    operators: list[str] = field(default_factory=list)
    ticks: list[int] = field(default_factory=list)
    convs: dict[int, Conv] = field(default_factory=dict)
    #: None until the summary's heading.
    classes: list[Class] | None = None
    total_ticks: int | None = None
    elided: bool = False
    error: str | None = None
    #: Whether the log ends in it.
    open: bool = False


class BlockParser(LogParser[Block]):
    def __init__(self, positions: Iterator[int], diagnostics: Diagnostics) -> None:
        self.block: Block | None = None
        self._positions, self._diagnostics = positions, diagnostics

    def feed(self, line: Line) -> Iterator[Block]:
        items = [] if "\n" in line.text else list(_ITEM.finditer(line.text))
        if "\n" in line.text:
            yield from self._take_rows(line)
        for match in items:
            kind = match.lastgroup or ""
            # The file may have been cut inside this number. A class row is checked against others.
            cut = not line.whole and match.end() == len(line.text)
            if not (cut and kind in ("node", "conv", "total", "damaged")):
                yield from self._take(kind, match.groups()[match.lastindex :], line)
        if not self.block:
            self.began = None
        elif not self.began or (self.block.line == line.number and len(items) < 2):
            self.began = line.number  # with more items, the line may end the block before

    def finish(self) -> Iterator[Block]:
        block, self.block = self.block, None
        return iter([block] if block else [])

    def _take_rows(self, rows: Line) -> Iterator[Block]:
        words = rows.text.split()
        yield from self._take("node", tuple(words[1:4]), rows)
        assert self.block
        self.block.numbers += words[5::4]
        self.block.operators += words[6::4]
        self.block.ticks += map(int, words[7::4])
        self.block.last_line = rows.number + len(words) // 4 - 1
        check_spans(len(self.block.ticks), _FEWER, rows.number)

    def _take(self, kind: str, fields: tuple[str, ...], line: Line) -> Iterator[Block]:
        if self.block and _ends(self.block, kind, fields):
            yield from self.finish()
        if not self.block:
            if kind not in ("node", "conv", "opening", "heading", "error"):
                return
            pid = line.writer.pid if line.writer else None
            self.block = Block(next(self._positions), line.number, line.number, pid=pid)
        block = self.block
        block.last_line = line.number
        if kind == "node":
            block.numbers.append(fields[0])
            block.operators.append(fields[1])
            block.ticks.append(int(fields[2]))
            check_spans(len(block.ticks), _FEWER, line.number)
        elif kind == "conv":
            block.convs[int(fields[0])] = Conv(fields[1], *map(int, fields[2:5]))
        elif kind == "class":
            calls = int(fields[0]) if fields[0] and block.phase == "invoke" else None
            if block.classes is not None:
                block.classes.append(Class(fields[1], calls, int(fields[2])))
            else:
                warn_of_damaged_row(self._diagnostics, line.number)
        elif kind == "opening":
            block.phase = fields[0]
        elif kind == "heading":
            block.phase, block.classes = fields[0], []
        elif kind == "elision":
            block.elided = True
        elif kind == "total":
            block.phase, block.total_ticks = fields[0], int(fields[1])
            yield from self.finish()
        elif kind in ("error", "aborted"):
            block.error = fields[0]
            yield from self.finish()
        else:
            warn_of_damaged_row(self._diagnostics, line.number)


def _ends(block: Block, kind: str, fields: tuple[str, ...]) -> bool:
    """Whether an item belongs to a later block, whose opening line may be missing."""
    if kind == "node":
        # Loops repeat every index but the first.
        return block.classes is not None or (fields[0] == "0" and block.numbers[:1] == ["0"])
    if kind == "heading":
        return block.classes is not None or block.phase not in (None, fields[0])
    if kind == "total":
        return block.phase not in (None, fields[0])
    return kind == "opening"
