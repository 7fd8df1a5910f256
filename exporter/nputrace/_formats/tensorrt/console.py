"""Parse the table of layer averages that `--dumpProfile` prints in trtexec's log.

    [03/04/2025-09:10:11] [I] === Profile (40 iterations ) ===
    [03/04/2025-09:10:11] [I]    Time(ms)   Avg.(ms)   Median(ms)   Time(%)   Layer
    [03/04/2025-09:10:11] [I]       10.00     0.2500       0.2490     100.0   stem/Conv + Relu
    [03/04/2025-09:10:11] [I]       10.00     0.2500       0.2490     100.0   Total

Older releases print the name first. The performance summary comes before the table, and is the
inference. The layers are timed apart from it. The rest of the log is ignored.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

from nputrace._formats.common.benchmark_runs import with_latency
from nputrace._formats.common.console_log import ReportParser, reader_of
from nputrace._formats.common.printed_stats import printed_stats
from nputrace._formats.tensorrt.latency import PerformanceSummary, timer_of
from nputrace._formats.tensorrt.layers import PREFIX, EngineLayer, averaged_record
from nputrace._input.limits import check_spans
from nputrace._input.lines import Line
from nputrace._input.values import length_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code
from nputrace._model.identity import digest_of_times
from nputrace._model.records import Record, Value

# A script that runs trtexec may put a prefix of its own before the date.
_LOGGER = re.compile(r"(?:.{0,120}?\[\d+/[\d/:-]+\] ?)?\[[VIWEF]\] *")
_TITLE = re.compile(r"=== Profile \((\d{1,12}) iterations ?\) ===")
_HEADER = re.compile(r"(Layer +)?Time ?\(ms\) +Avg\.")
_COMMAND = re.compile(r"&&&& (RUNNING|PASSED|FAILED) ")
_MODEL = re.compile(r"--(?:onnx|loadEngine|deploy|uff)=(\S+)")
_OPTION = re.compile(r"(?<= )--[A-Za-z]\w{0,40}")
_PROFILING, _SEPARATELY = {"--dumpProfile", "--exportProfile"}, "--separateProfileRun"
_QUERIES = re.compile(r"Timing trace has (\d{1,12}) queries")
_NUMBER = re.compile(r"\d{1,12}\.\d{0,9}|-?nan")
_TWO_NUMBERS = re.compile(r"\d\.\d+ +\d+\.\d")


@dataclass(slots=True)
class _LayerTable:
    line: int
    #: How many runs were profiled. It is None if the title is missing.
    count: int | None = None
    header: Line | None = None
    columns: list[str] = field(default_factory=list)
    name_is_first: bool = False
    layers: list[EngineLayer] = field(default_factory=list)
    #: A logged line that is no row, unless a terminal has wrapped it.
    unfinished: Line | None = None

    def parse_row(self, text: str) -> EngineLayer | None:
        if self.name_is_first:
            name, *numbers = text.rsplit(maxsplit=len(self.columns)) or [""]
        else:
            *numbers, name = text.split(maxsplit=len(self.columns)) or [""]
        if len(numbers) != len(self.columns) or not all(map(_NUMBER.fullmatch, numbers)):
            return None
        if "nan" in numbers[0] + numbers[1]:
            return None
        cells = {c: n for c, n in zip(self.columns, numbers, strict=True) if "nan" not in n}
        figures: dict[str, Value] = {f"{PREFIX}.{c}": float(number) for c, number in cells.items()}
        figures |= printed_stats("ms", median=cells.get("median_ms"))
        percent = float(cells.get("percentage", 0))
        if len(numbers[1].partition(".")[2]) > 2 or not self.count:
            del figures[f"{PREFIX}.average_ms"]
            return EngineLayer(name, length_ns(numbers[1], "ms"), figures, percent)
        # In 7.x most averages are printed as 0.00 or 0.01. The total has the digits.
        return EngineLayer(name, round(length_ns(numbers[0], "ms") / self.count), figures, percent)

    def is_total(self, row: EngineLayer) -> bool:
        """Return whether a row is the table's total.

        A layer may be called Total too, but then its percentage is in proportion to the other
        layers'.
        """
        if row.name != "Total" or not self.layers:
            return False
        scale = row.average_ns / (sum(layer.average_ns for layer in self.layers) or 1)
        misfit = abs(row.percent - scale * sum(layer.percent for layer in self.layers))
        return row.percent > 99.9 or misfit > 0.1 * (len(self.layers) * scale + 1)

    def rounding_ns(self, sum_ns: int) -> int:
        return (len(self.layers) + 1) * (100 + 10_000 // (self.count or 1)) + sum_ns // 1000


def _without_logger(text: str) -> str:
    return text[logger.end() :] if (logger := _LOGGER.match(text)) else text


class _TrtexecParser(ReportParser):
    def reset(self) -> None:
        self._summary: PerformanceSummary | None = None
        self._table: _LayerTable | None = None

    def feed(self, line: Line) -> Iterator[Record]:
        if self._table and (layer := self._row(self._table, line)):
            yield from self._on_row(self._table, layer, line)
        else:
            yield from self._on_other_line(_without_logger(line.text), line)
        opened = self._summary or self._table
        self.began = opened.line if opened else None

    def finish(self) -> Iterator[Record]:
        had_table = bool(self._table)
        yield from self._cut_table()
        summary, self.began = self._summary, None
        if summary and (record := self._take_latency()):
            if self.memory.get("profiling") and not had_table:
                self.warn_of_cut("the log stops before its profile", summary.line)
            elif record.root.duration_ns is None:
                cause = "the summary has no latency, so the inference is only its stages"
                remedy = "include the lines that begin with `Latency` or `Host Latency`"
                self.diagnostics.warn(Code.MISSING_DETAIL, cause, remedy, summary.line)
            yield record

    def _take_latency(self) -> Record | None:
        summary, self._summary = self._summary, None
        queries, model = self.memory.get("queries"), self.memory.get("model")
        options = self.memory.get("options") or []
        is_profiled = bool(_PROFILING.intersection(options)) and _SEPARATELY not in options
        record = summary.record(queries, model, is_profiled) if summary else None
        if record:
            self.memory["queries"] = None
            if options:
                record.root.annotate({attr.OPTIONS: tuple(options)})
        return record

    def _row(self, table: _LayerTable, line: Line) -> EngineLayer | None:
        if not table.header:
            return None
        text, unfinished = line.under(table.header), table.unfinished
        has_logger = bool(_LOGGER.match(table.header.text))
        is_logged = has_logger and bool(_LOGGER.match(text))
        layer = table.parse_row(_without_logger(text) if has_logger else text)
        if unfinished and not is_logged:
            start = _without_logger(unfinished.text)
            layer = table.parse_row(start + text) or table.parse_row(f"{start} {text}")
            if not layer:
                table.unfinished = unfinished._replace(text=unfinished.text + text)
                return None
        elif unfinished:
            self._check_dropped(unfinished)
        table.unfinished = line._replace(text=text) if is_logged and not layer else None
        if not (layer or is_logged):
            self._check_dropped(line)
        return layer

    def _check_dropped(self, line: Line) -> None:
        if line.whole and _TWO_NUMBERS.search(line.text):
            self.warn_of_damage(line)

    def _on_row(self, table: _LayerTable, layer: EngineLayer, line: Line) -> Iterator[Record]:
        if table.is_total(layer):
            record, sum_ns = self._record(table), sum(row.average_ns for row in table.layers)
            if abs(sum_ns - layer.average_ns) > table.rounding_ns(sum_ns):
                cause = f"the layers add up to {sum_ns / 1e6:g} ms, not {layer.average_ns / 1e6:g}"
                remedy = "the longer was used; check that the console drops no lines"
                self.diagnostics.warn(Code.INCONSISTENT, cause, remedy, line.number)
                if layer.average_ns > sum_ns:
                    record.key = digest_of_times(record.root)  # keys depend on the layers alone
                    record.root.duration_ns = layer.average_ns
            yield from with_latency(record, self._take_latency(), is_separate=True)
        elif line.whole:
            table.layers.append(layer)
            check_spans(len(table.layers), "profile a smaller model", line.number)

    def _on_other_line(self, text: str, line: Line) -> Iterator[Record]:
        if title := _TITLE.match(text):
            yield from self._cut_table()
            self._table = _LayerTable(line.number, int(title[1]))
        elif header := _HEADER.match(text):
            if self._table and self._table.layers:
                yield from self._cut_table()
            table = self._table = self._table or _LayerTable(line.number)
            median = ["median_ms"] * ("Median" in text)
            table.columns = ["time_ms", "average_ms", *median, "percentage"]
            table.header, table.name_is_first, table.unfinished = line, bool(header[1]), None
        elif command := _COMMAND.match(text):
            self.memory["profiling"] = False
            yield from self.finish()
            if command[1] == "FAILED":
                cause, remedy = "this run of trtexec failed", "its log says why, above this line"
                self.diagnostics.warn(Code.NO_INFERENCE, cause, remedy, line.number)
            model = _MODEL.search(text) if command[1] == "RUNNING" else None
            self.memory["model"] = PureWindowsPath(model[1]).stem if model else None
            self.memory["options"] = _OPTION.findall(text)[:64] if command[1] == "RUNNING" else []
        elif text == "Profile: Enabled":
            self.memory["profiling"] = True
        elif queries := _QUERIES.match(text):
            yield from self.finish()
            self.memory["queries"] = queries[1]
        elif timer := timer_of(text):
            if self._summary and timer in self._summary.timers:
                yield from self.finish()
            self._summary = self._summary or PerformanceSummary(line.number)
            self._summary.add(text)
        elif self._summary:
            self._summary.add(text)

    def _cut_table(self) -> Iterator[Record]:
        cause, table = "the profile stops before its total", self._table
        if table and table.layers:
            record = self.cut_short(self._record(table), cause)
            yield from with_latency(record, self._take_latency(), is_separate=True)
        elif table:
            self.warn_of_cut(cause, table.line)
        self._table = None

    def _record(self, table: _LayerTable) -> Record:
        record = averaged_record(table.layers, table.count, table.line)
        self._table = None
        self.memory["profiling"] = False
        return record


read = reader_of(_TrtexecParser)
