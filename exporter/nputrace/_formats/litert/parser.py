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
tables repeat the Run Order, so they are read only where someone has pasted them without it. The
memory line is ignored. The benchmark's own latency comes before the sections, and is the duration
of the inference. A `Timings` line is only the sum of the ops.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PureWindowsPath

from nputrace._formats.common.benchmark_runs import with_latency
from nputrace._formats.common.console_log import ReportParser, reader_of
from nputrace._formats.common.printed_stats import latency_record
from nputrace._formats.litert import spans
from nputrace._formats.litert.latency import (
    FIGURE,
    PrintedLatency,
    latency_of_spread,
    parse_latency,
)
from nputrace._formats.litert.node_table import PREFIX, Columns, NodeTable
from nputrace._formats.litert.spans import INTERNAL, GraphProfile
from nputrace._input.lines import Line
from nputrace._input.tables import fold_heading
from nputrace._input.values import length_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import CaptureError, Code, Diagnostics
from nputrace._model.identity import digest_of_times
from nputrace._model.records import Record, Tier

_MARKER = re.compile(
    r""""?(?:
      (?P<setup>Profiling\ Info\ for\ Benchmark\ Initialization:)
    | (?P<regular>Operator-wise\ Profiling\ Info\ for\ Regular)
    | (?P<primary>Primary\ graph\ .*profile:)
    | (?P<subgraph>Subgraph\ \(index:\ (?P<index>\d{1,9})(?:\W+name:\ (?P<name>.*))?\)\ profile:)
    | (?P<internal>Delegate\ internal:)
    | (?P<run_order>'?={8,}\ Run\ Order\ =)
    | (?P<slowest>'?={3,}\ Top\ by\ Computation\ Time)
    | (?P<other_table>'?={3,}\ \w|Number\ of\ nodes\ executed)
    | (?P<timings>(?:Subgraph\ \(index.*\)\ )?Timings\ \(microseconds\):)
    | (?P<model>Graph:\ \[(?P<path>.+)\])
    | (?P<profiling>Enable\ op\ profiling:\ \[1\])
    | (?P<gpu>GPU\ delegate\ created|Created\ TensorFlow\ Lite\ delegate\ for\ GPU)
    | (?P<partitions>Explicitly\ applied\ (?!XNNPACK).*\ w/\ (?P<kernels>\d{1,6})\ delegate\ k)
    | (?P<dropped>Warning:\ Dropping\ ProfileBuffer\ event)
    | (?P<spread>count=\d)
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_SETUP_STEPS = frozenset({"ModifyGraphWithDelegate", "AllocateTensors"})


def _names_node_types(line: Line) -> bool:
    return "nodetype" in fold_heading(line.text[:1000])


class _LitertParser(ReportParser):
    def reset(self) -> None:
        self._latency: PrintedLatency | None = None
        self._section_line: int | None = None
        self._is_setup = self._has_subgraphs = False
        self._graphs: list[GraphProfile] = []
        #: The index and name of the graph that the next Run Order belongs to, if a title gave them.
        self._next_graph: tuple[int, str | None] | None = None
        #: The kind of marker that titles the next table, if any does.
        self._banner: str | None = None
        self._table: NodeTable | None = None
        #: A table without a banner, whose first row will tell whether it repeats the last graph.
        self._untitled: NodeTable | None = None

    def feed(self, line: Line) -> Iterator[Record]:
        if self._table and self._table.add(line):
            return
        if self._untitled and self._untitled.add(line):
            yield from self._on_untitled_row(self._untitled)
        elif marker := _MARKER.match(line.text):
            yield from self._on_marker(marker, line)
        elif table := NodeTable.from_header(line):
            yield from self._on_header(table)
        elif "nference" in line.text or "emory footprint" in line.text:
            yield from self._on_latency(line)
        elif line.whole and self._banner == "run_order" and _names_node_types(line):
            cause = "these are not the columns of a Run Order table, or not in their order"
            raise CaptureError(Code.DAMAGED, cause, "use the profiler's own output", line.number)
        elif line.whole and self._table and self._table.is_damaged_row(line.text):
            self.warn_of_damage(line)
        untitled_line = self._untitled.line if self._untitled else None
        self.began = self._latency.line if self._latency else self._section_line or untitled_line

    def finish(self) -> Iterator[Record]:
        had_section = bool(self._section_line)
        yield from self._end_section()
        if latency := self._latency:
            if self.memory.get("profiling") and not had_section:
                self.warn_of_cut("the log stops before its op profile", latency.line)
            yield self._latency_record(latency)
        self._latency = self._untitled = self.began = None

    def _latency_record(self, latency: PrintedLatency) -> Record:
        model = self.memory.get("model")
        record = latency_record(latency.mean_ns, latency.attributes, latency.line, model)
        if partitions := self.memory.pop("partitions", None):
            record.root.annotate({attr.PARTITIONS: partitions})
        if self.memory.get("profiling"):
            record.root.annotate({attr.OPTIONS: (spans.PROFILING_OPTION,)})
        self.memory["spread"] = {}
        return record

    def _on_latency(self, line: Line) -> Iterator[Record]:
        if latency := parse_latency(line, self.memory.get("spread", {})):
            # Old releases, and LiteRT 2's second copy, come after the profile of their run.
            if self.memory.pop("profiled", False) or (self._graphs and not self._is_setup):
                yield from self.finish()
                self.memory["profiled"] = False
            elif self._latency and self._latency.repeats(latency):
                self._latency = latency if latency.unit == "us" else self._latency
            else:
                yield from self.finish()
                self._latency = latency
        elif self._latency:
            self._latency.add_figure(line)

    def _on_marker(self, marker: re.Match[str], line: Line) -> Iterator[Record]:
        kind = marker.lastgroup
        if kind == "model":
            yield from self.finish()
            self.memory.update(model=PureWindowsPath(marker["path"]).stem, gpu=False)
            self.memory.update(profiling=False, profiled=False, spread={}, partitions=None)
        elif kind in ("gpu", "profiling"):
            self.memory[kind] = True
        elif kind == "partitions":
            yield from self.finish()
            self.memory[kind] = int(marker["kernels"])
        elif kind == "dropped":
            cause = "the profiler's buffer was full, so ops are missing or have too few calls"
            remedy = "raise --max_profiling_buffer_entries"
            self.diagnostics.warn(Code.MISSING_DETAIL, cause, remedy, line.number)
        elif kind == "spread":
            if self._graphs or (self._latency and self._latency.unit == "us"):
                yield from self.finish()  # this line is of the next benchmark
            self.memory.update(spread=dict(FIGURE.findall(line.text)), profiled=False)
        elif kind == "timings":
            self._end_table()
            if self._graphs and not self._graphs[-1].timings and self._take_timings(line):
                yield from self._end_section()
        elif kind in ("slowest", "other_table"):
            self._end_table()
            self._banner = kind
        else:
            follows = kind == "primary" or (kind == "run_order" and not self._next_graph)
            if kind in ("setup", "regular") or (follows and self._graphs):
                yield from self._end_section()
            self._end_table()
            self._section_line = self._section_line or line.number
            self._is_setup |= kind == "setup"
            self._has_subgraphs |= kind == "primary"
            if kind == "run_order":
                self._add_graph(line.number)
                self._banner = kind
            elif kind in ("subgraph", "internal"):
                self._next_graph = int(marker["index"] or INTERNAL), marker["name"]

    def _on_header(self, table: NodeTable) -> Iterator[Record]:
        banner, by_type = self._banner, table.columns is Columns.TYPES
        if self._table and not by_type and not self._table.reaches_its_end():
            return  # a repeated header
        self._end_table()
        if banner == "run_order":
            self._table = table
        elif by_type or banner == "slowest":
            last = self._graphs[-1] if self._graphs and not self._next_graph else None
            if last and (last.timings or last.substitute is Columns.TYPES):
                yield from self._end_section()  # it was whole, so this is of another benchmark
            elif last and last.substitute and by_type:
                self._graphs.pop()  # this one covers every node
            if not self._graphs:
                self._add_graph(table.line).substitute = table.columns
                self._table = table
        elif banner is None:
            self._untitled = table

    def _on_untitled_row(self, table: NodeTable) -> Iterator[Record]:
        self._untitled = None
        if not (first := table.parse(Diagnostics(""))):
            self._untitled = table
        elif self._next_graph or not self._graphs or first[0] not in self._graphs[-1].rows:
            if self._graphs and not self._next_graph:
                yield from self._end_section()
            self._add_graph(table.line)
            self._table = table

    def _add_graph(self, line: int) -> GraphProfile:
        self._graphs.append(graph := GraphProfile(*(self._next_graph or (0, None)), line))
        self._section_line, self._next_graph = self._section_line or line, None
        return graph

    def _take_timings(self, line: Line) -> bool:
        """Give the latest graph its `Timings` line, and return whether the section ends there."""
        graph, figures = self._graphs[-1], dict(FIGURE.findall(line.text))
        if line.whole or "std" in figures:
            with suppress(KeyError, ValueError):
                # There is no `avg` after a single run, or if all runs took the same time.
                graph.mean_ns = length_ns(figures.get("avg") or figures["curr"], "us")
                graph.timings = figures
        delegates = not self._is_setup and any(row.node.is_partition for row in graph.rows)
        return bool(graph.timings) and (
            graph.index == INTERNAL or not (self._has_subgraphs or delegates)
        )

    def _end_table(self) -> None:
        if self._table:
            self._graphs[-1].rows = self._table.parse(self.diagnostics)
            self._graphs[-1].table = self._table
        self._table = self._untitled = self._banner = None

    def _end_section(self) -> Iterator[Record]:
        in_table, line, is_setup = bool(self._table), self._section_line, self._is_setup
        self._end_table()
        error = self._check_whole(in_table, line) if line else None
        graphs = [graph for graph in self._graphs if graph.rows]
        self._section_line, self._graphs, self._next_graph = None, [], None
        self._is_setup = self._has_subgraphs = False
        if is_setup or (graphs and all(row.node.op_type in _SETUP_STEPS for row in graphs[0].rows)):
            records = self._setup_records([graph for graph in graphs if not graph.substitute])
        elif graphs and graphs[0].index == 0:
            records = self._inference_records(graphs)
        else:
            return
        for record in records:
            record.model, record.error = self.memory.get("model"), error
            self.memory["profiled"] = record.root.op.tier is not Tier.SETUP
            yield record

    def _setup_records(self, graphs: list[GraphProfile]) -> list[Record]:
        """Return the set-up's records, with the benchmark's `Init` time as the duration.

        The profile itself has only some steps of the initialisation.
        """
        records = list(map(spans.setup_record, graphs))
        if len(records) == 1 and self._latency and (init_ns := self._latency.init_ns):
            [record] = records
            record.key = digest_of_times(record.root)  # keys depend on the profile alone
            record.root.duration_ns = max(init_ns, record.root.duration_ns or 0)
        return records

    def _inference_records(self, graphs: list[GraphProfile]) -> list[Record]:
        latency, self._latency = self._latency, None
        spread, runs = self.memory.get("spread", {}), graphs[0].timings.get("count")
        if not latency and runs in (None, spread.get("count")):
            latency = latency_of_spread(spread, graphs[0].line)
        on_gpu = self.memory.get("gpu", False)
        ops, *inner = spans.inference_records(graphs, on_gpu, bool(latency), self.diagnostics)
        if not latency:
            return [ops, *inner]
        measured = self._latency_record(latency)
        measured.root.annotate({f"{PREFIX}.inference_avg_us": latency.mean_ns / 1000})
        is_total = attr.TOTAL in (ops.root.attributes or ())
        return [*with_latency(ops, measured, is_separate=is_total), *inner]

    def _check_whole(self, in_table: bool, line: int) -> str | None:
        """Warn if a section lacks rows. Return the cause if that makes the inference too short."""
        last = self._graphs[-1] if self._graphs and not self._next_graph else None
        if last and last.table and last.table.reaches_its_end():
            if not ((percent := last.table.missing_percent) and any(r.calls for r in last.rows)):
                return None
            cause = f"the table lacks rows that took {percent:.3g}% of the time"
            self.diagnostics.warn(Code.INCONSISTENT, cause, "use the whole table", last.line)
            return None if last.timings else cause
        if last and last.timings:
            return None
        is_short = in_table or bool(last and last.substitute)
        cause = f"the profile stops before its {'last row' if is_short else 'Timings line'}"
        self.warn_of_cut(cause, line)
        return cause if is_short else None


read = reader_of(_LitertParser)
