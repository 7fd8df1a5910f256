"""Find the sections of a log, and the Run Order table and `Timings` line of each block in them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import Any

from nputrace._config import Settings
from nputrace._formats.common.console_log import CAPTURE_AGAIN, ReportParser, read_reports
from nputrace._formats.litert import spans
from nputrace._formats.litert.rows import RunOrder
from nputrace._formats.litert.spans import INTERNAL, GraphProfile
from nputrace._input.lines import Line
from nputrace._input.source import Source
from nputrace._input.values import length_ns
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import Record

_SIGN = re.compile(
    r""""?(?:
      (?P<setup>Profiling\ Info\ for\ Benchmark\ Initialization:)
    | (?P<regular>Operator-wise\ Profiling\ Info\ for\ Regular)
    | (?P<primary>Primary\ graph\ .*profile:)
    | (?P<subgraph>Subgraph\ \(index:\ (?P<index>\d{1,9})(?:\W+name:\ (?P<name>.*))?\)\ profile:)
    | (?P<internal>Delegate\ internal:)
    | (?P<run_order>'?={3,}\ Run\ Order\ =)
    | (?P<end_of_rows>'?={3,}\ \w|Number\ of\ nodes\ executed)
    | (?P<timings>(?:Subgraph\ \(index.*\)\ )?Timings\ \(microseconds\):)
    | (?P<model>Graph:\ \[(?P<path>.+)\])
    | (?P<gpu>GPU\ delegate\ created|Created\ TensorFlow\ Lite\ delegate\ for\ GPU)
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_FIGURE = re.compile(r"\b(count|first|curr|min|max|avg|std|p5|median|p95)=([\d.e+-]+)")
_SETUP_STEPS = frozenset({"ModifyGraphWithDelegate", "AllocateTensors"})


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    return read_reports(source, diagnostics, _Parser)


class _Parser(ReportParser):
    def __init__(self, memory: dict[str, Any], diagnostics: Diagnostics) -> None:
        super().__init__(memory, diagnostics)
        self._is_setup = self._has_subgraphs = False
        self._blocks: list[GraphProfile] = []
        #: What the next Run Order is of, where a title has said so.
        self._titled: tuple[int, str | None] | None = None
        self._in_rows = False
        self._table: RunOrder | None = None

    def feed(self, line: Line) -> Iterator[Record]:
        if sign := _SIGN.match(line.text):
            yield from self._follow(sign, line)
        elif self._in_rows and line.whole:
            if table := RunOrder.headed_by(line):
                self._table = self._table or table
            elif self._table:
                self._table.add(line, self.diagnostics)

    def _follow(self, sign: re.Match[str], line: Line) -> Iterator[Record]:
        kind = sign.lastgroup
        new_run = kind == "model" or (kind == "run_order" and self._blocks and not self._titled)
        if new_run or kind in ("setup", "regular") or (kind == "primary" and self._blocks):
            yield from self.finish()
        if kind == "model":
            self.memory.update(model=PureWindowsPath(sign["path"]).stem, gpu=False)
        elif kind == "gpu":
            self.memory["gpu"] = True
        elif kind == "timings":
            self._end_rows()
            if self._blocks and not self._blocks[-1].timings and self._take_timings(line):
                yield from self.finish()
        elif kind == "end_of_rows":
            self._end_rows()
        else:
            self.began = self.began or line.number
            self._is_setup |= kind == "setup"
            self._has_subgraphs |= kind == "primary"
            if kind == "run_order":
                self._blocks.append(GraphProfile(*(self._titled or (0, None)), line.number))
                self._titled, self._in_rows = None, True
            elif kind in ("subgraph", "internal"):
                self._end_rows()
                self._titled = int(sign["index"] or INTERNAL), sign["name"]

    def _take_timings(self, line: Line) -> bool:
        """Return whether the section must end here."""
        block, figures = self._blocks[-1], dict(_FIGURE.findall(line.text))
        if line.whole or "std" in figures:
            with suppress(KeyError, ValueError):
                # Of one run, or of runs that were all the same, there is no `avg`.
                block.mean_ns = length_ns(figures.get("avg") or figures["curr"], "us")
                block.timings = figures
        delegates = not self._is_setup and any(map(spans.is_partition, block.rows))
        return bool(block.timings) and (
            block.graph == INTERNAL or not (self._has_subgraphs or delegates)
        )

    def _end_rows(self) -> None:
        if self._table:
            self._blocks[-1].rows = self._table.parsed(self.diagnostics)
        self._table, self._in_rows = None, False

    def finish(self) -> Iterator[Record]:
        in_rows, began, is_setup = self._in_rows, self.began, self._is_setup
        self._end_rows()
        last = self._blocks[-1] if self._blocks else None
        blocks = [block for block in self._blocks if block.rows]
        self.began, self._blocks, self._titled = None, [], None
        self._is_setup = self._has_subgraphs = False
        cause = f"the profile stops {'in its Run Order' if in_rows else 'before its Timings line'}"
        if began and not (last and last.timings):
            self.diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, began)
        records: Iterator[Record]
        if is_setup or (blocks and all(row.kind in _SETUP_STEPS for row in blocks[0].rows)):
            records = map(spans.setup_record, blocks)
        elif blocks and blocks[0].graph == 0:
            records = spans.inference_records(
                blocks, self.memory.get("gpu", False), self.diagnostics
            )
        else:
            return
        for record in records:
            record.model, record.error = self.memory.get("model"), cause if in_rows else None
            yield record
