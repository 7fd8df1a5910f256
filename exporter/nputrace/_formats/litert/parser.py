"""Parse benchmark_model's op profile, as text or CSV, and the profile summary of LiteRT 2.

    Graph: [models/birdsong.tflite]
    Operator-wise Profiling Info for Regular Benchmark Runs:
    ================ Run Order ================
    [node type]  [first]  [avg ms]     [%]   [cdf%]  [mem KB]  [times called]  [Name]
        CONV_2D    3.100     3.000  75.000%  75.000%    0.000               1  [stem]:0
        SOFTMAX    1.050     1.000  25.000% 100.000%    0.000               1  [scores]:1
    Timings (microseconds): count=50 first=4150 curr=4000 min=3900 max=4200 avg=4000 std=40

A section (initialisation, or the regular runs) has one such table for the primary graph, and may
have more for subgraphs and for the ops inside delegates. The "Top by" and "Summary by node type"
tables repeat the Run Order, and are ignored, as is the memory line.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import Any

from nputrace._config import Settings
from nputrace._formats.common.console_log import CAPTURE_AGAIN, ReportParser, read_reports
from nputrace._formats.litert import spans
from nputrace._formats.litert.run_order import RunOrder
from nputrace._formats.litert.spans import INTERNAL, GraphProfile
from nputrace._input.lines import Line
from nputrace._input.source import Source
from nputrace._input.values import length_ns
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import Record

_MARKER = re.compile(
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
        self._graphs: list[GraphProfile] = []
        #: The index and name of the graph that the next Run Order belongs to, if a title gave them.
        self._next_graph: tuple[int, str | None] | None = None
        self._in_rows = False
        self._table: RunOrder | None = None

    def feed(self, line: Line) -> Iterator[Record]:
        if marker := _MARKER.match(line.text):
            yield from self._on_marker(marker, line)
        elif self._in_rows and line.whole:
            if table := RunOrder.from_header(line):
                self._table = self._table or table
            elif self._table:
                self._table.add(line, self.diagnostics)

    def _on_marker(self, marker: re.Match[str], line: Line) -> Iterator[Record]:
        kind = marker.lastgroup
        new_run = kind == "model" or (kind == "run_order" and self._graphs and not self._next_graph)
        if new_run or kind in ("setup", "regular") or (kind == "primary" and self._graphs):
            yield from self.finish()
        if kind == "model":
            self.memory.update(model=PureWindowsPath(marker["path"]).stem, gpu=False)
        elif kind == "gpu":
            self.memory["gpu"] = True
        elif kind == "timings":
            self._end_rows()
            if self._graphs and not self._graphs[-1].timings and self._take_timings(line):
                yield from self.finish()
        elif kind == "end_of_rows":
            self._end_rows()
        else:
            self.began = self.began or line.number
            self._is_setup |= kind == "setup"
            self._has_subgraphs |= kind == "primary"
            if kind == "run_order":
                self._graphs.append(GraphProfile(*(self._next_graph or (0, None)), line.number))
                self._next_graph, self._in_rows = None, True
            elif kind in ("subgraph", "internal"):
                self._end_rows()
                self._next_graph = int(marker["index"] or INTERNAL), marker["name"]

    def _take_timings(self, line: Line) -> bool:
        """Return whether the section must end here."""
        graph, figures = self._graphs[-1], dict(_FIGURE.findall(line.text))
        if line.whole or "std" in figures:
            with suppress(KeyError, ValueError):
                # Of one run, or of runs that were all the same, there is no `avg`.
                graph.mean_ns = length_ns(figures.get("avg") or figures["curr"], "us")
                graph.timings = figures
        delegates = not self._is_setup and any(map(spans.is_partition, graph.rows))
        return bool(graph.timings) and (
            graph.index == INTERNAL or not (self._has_subgraphs or delegates)
        )

    def _end_rows(self) -> None:
        if self._table:
            self._graphs[-1].rows = self._table.parse(self.diagnostics)
        self._table, self._in_rows = None, False

    def finish(self) -> Iterator[Record]:
        in_rows, began, is_setup = self._in_rows, self.began, self._is_setup
        self._end_rows()
        last = self._graphs[-1] if self._graphs else None
        graphs = [graph for graph in self._graphs if graph.rows]
        self.began, self._graphs, self._next_graph = None, [], None
        self._is_setup = self._has_subgraphs = False
        cause = f"the profile stops {'in its Run Order' if in_rows else 'before its Timings line'}"
        if began and not (last and last.timings):
            self.diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, began)
        records: Iterator[Record]
        if is_setup or (graphs and all(row.op_type in _SETUP_STEPS for row in graphs[0].rows)):
            records = map(spans.setup_record, graphs)
        elif graphs and graphs[0].index == 0:
            records = spans.inference_records(
                graphs, self.memory.get("gpu", False), self.diagnostics
            )
        else:
            return
        for record in records:
            record.model, record.error = self.memory.get("model"), cause if in_rows else None
            yield record
