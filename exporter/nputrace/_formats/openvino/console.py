"""Parse what benchmark_app and the samples print: the tables of `-pc`, and then the latency.

    [ INFO ] Performance counts for 0-th infer request
    stem  EXECUTED  layerType: Convolution  execType: jit_f32  realTime (ms): 1.310  cpuTime ...
    Total time:     1.310 milliseconds
    [ INFO ] Count:            400 iterations
    [ INFO ] Latency:
    [ INFO ]    Median:        1.52 ms
    [ INFO ]    Average:       1.55 ms
    [ INFO ] Throughput:   641.03 FPS

Releases differ in the order of a row's cells, and in their unit. Older ones print `realTime: 1310`
in microseconds, or `realTime: 0:00:00.001310`, and cells may run together. The total CPU time,
the proportions and the latencies of each data shape are ignored.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from nputrace._formats.common.console_log import ReportParser, reader_of
from nputrace._formats.openvino.benchmark_report import latency_only, run_info
from nputrace._formats.openvino.counters import CounterRow, CounterTable, run_records, same_model
from nputrace._input.limits import check_spans
from nputrace._input.lines import Line
from nputrace._input.values import length_ns
from nputrace._model.records import OP_CACHE_SIZE, Record

_STATUS = re.compile(r"(?:Status\.)?(EXECUTED|NOT_RUN|OPTIMIZED_OUT) *$")
_CELL = re.compile(r"(layerType|execType|realTime|cpuTime|cpu|proportion) ?(?:\((ms|us)\))?:")
#: A pasted table's last row has no line end. It counts if both of its times are whole.
_WHOLE_ROW = re.compile(r"cpuTime \(ms\): *\d+\.\d{3}|cpu: *[\d:.]+ +execType: \S")
_TIMEDELTA = re.compile(r"(\d{1,4}):(\d\d):(\d\d(?:\.\d{1,6})?)")
_PARTITION = re.compile(r"subgraph\d{1,4}: ")
_TITLE = re.compile(r"Pe[rf]{2}ormance counts\b(?:\D*(\d+)-th)?", re.IGNORECASE)
_TOTAL = re.compile(r"Total time: +([\d.:]+) +(\w*)seconds")
_RESULT = re.compile(
    r"(Count|Duration|Latency|Median|Average|AVG|Min|Max|Throughput|First inference took):? +"
    r"(\d{1,12}(?:\.\d{1,9})?) (iterations|ms|us|FPS)",
    re.IGNORECASE,
)
_DEVICES = re.compile(r"Execution Devices: ?\[?([\w.,:()' -]{1,200})")
#: The names that the same figures have in benchmark_report.
_REPORT_NAMES = {
    "count": "total number of iterations",
    "duration": "total execution time (ms)",
    "latency": "latency (ms)",
    "median": "latency (ms)",
    "average": "avg latency",
    "avg": "avg latency",
    "min": "min latency",
    "max": "max latency",
    "throughput": "throughput",
    "first inference took": "first inference time (ms)",
}


def _split_pasted(rows: list[Line], line: int) -> list[tuple[int, list[Line]]]:
    """Separate tables that were pasted one after another without their totals.

    If a layer's whole name comes again, a new table began at the latest gap in the rows. Return
    each table's line and rows.
    """
    tables, names, after_gap = [(line, list[Line]())], set[str](), 0
    for row in rows:
        earlier, name = tables[-1][1], row.text.partition("layerType:")[0]
        if earlier and row.number > earlier[-1].number + 1:
            after_gap = len(earlier)
        if after_gap and name in names and "..." not in name:
            tables.append((row.number, earlier[after_gap:]))
            del earlier[after_gap:]
            names, after_gap = set(), 0
        names.add(name)
        tables[-1][1].append(row)
    return tables


def _node(text: str) -> CounterRow:
    """Parse a row. It is parsed in pieces, which recur and so can be cached."""
    start, label, rest = text.rpartition("layerType:")
    types, real_label, rest = rest.partition("realTime")
    real, cpu_label, cpu = rest.partition("cpu")
    cells = {**_cells(label + types), **_cells(real_label + real), **_cells(cpu_label + cpu)}
    name, is_executed = _name_and_status(start)
    layer_type, kernel = cells["layerType"][0], cells.get("execType", ("",))[0]
    real_ns, cpu_ns = _time_ns(*cells["real"]), _time_ns(*cells["cpu"])
    return CounterRow(name, layer_type, kernel, is_executed, real_ns, cpu_ns)


def _in_its_partition(node: CounterRow) -> CounterRow:
    partition, _, name = node.name.partition(": ")
    return node._replace(name=name, subgraph=int(partition.removeprefix("subgraph")))


@lru_cache(maxsize=OP_CACHE_SIZE)
def _name_and_status(text: str) -> tuple[str, bool]:
    if not (status := _STATUS.search(text)):
        raise ValueError(text)
    return text[: status.start()].strip(), status[1] == "EXECUTED"


@lru_cache(maxsize=OP_CACHE_SIZE)
def _cells(text: str) -> dict[str, tuple[str, str | None]]:
    """Return the text and the unit of each labelled cell."""
    parts = _CELL.split(text)[1:]
    triples = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return {name.removesuffix("Time"): (cell.strip(), unit) for name, unit, cell in triples}


@lru_cache(maxsize=OP_CACHE_SIZE)
def _time_ns(text: str, unit: str | None) -> int:
    if clock := _TIMEDELTA.fullmatch(text):
        minutes = int(clock[1]) * 60 + int(clock[2])
        return minutes * 60 * 10**9 + length_ns(f"{clock[3]}e3", "ms")
    return length_ns(text, unit or "us")


class _OpenvinoParser(ReportParser):
    def reset(self) -> None:
        #: The line that began the open table, which is its title or its first row; and its rows.
        self._opening: Line | None = None
        self._rows: list[Line] = []
        self._tables: list[CounterTable] = []
        self._results: dict[str, str] = {}

    def feed(self, line: Line) -> Iterator[Record]:
        if "layerType:" in line.raw and "realTime" in line.raw:
            self.began, self._opening = self.began or line.number, self._opening or line
            if line.whole or _WHOLE_ROW.search(line.text):
                self._rows.append(line)
                check_spans(len(self._rows), "profile a smaller model", line.number)
        elif self._opening and (total := _TOTAL.search(line.raw)):
            total_ns = None
            with suppress(ValueError):  # 2022.3 prints milliseconds, and calls them seconds
                total_ns = _time_ns(total[1], "us" if total[2] == "micro" else "ms")
            yield from self._end_table(total_ns, line)
        else:
            yield from self._on_other_line(line.text.removeprefix("[ INFO ]").lstrip(" "), line)

    def finish(self) -> Iterator[Record]:
        if self._opening:
            self.warn_of_cut("the table stops before its total", self.began)
        elif self._results and "throughput" not in self._results:
            self.warn_of_cut("the log stops before its throughput", self.began)
        yield from self._end_table(None)
        yield from self._end_report()
        self.began = None

    def _on_other_line(self, text: str, line: Line) -> Iterator[Record]:
        if title := _TITLE.match(text):
            if self.began and (title[1] in (None, "0") or self._results):
                yield from self.finish()
            yield from self._end_table(None)
            self.began, self._opening = self.began or line.number, line
        elif text.startswith("[Step 1/"):
            yield from self.finish()
            self.memory.clear()
        elif text.startswith("Reshaping model: "):
            self.memory["input shapes"] = text.partition(": ")[2][:1000]
        elif devices := _DEVICES.match(text):
            self.memory["target device"] = re.sub(r"[' ]", "", devices[1])
        elif result := _RESULT.match(text):
            name, figure = _REPORT_NAMES[result[1].lower()], result[2]
            figure = f"{length_ns(figure, 'us') / 1e6:.6f}" if result[3] == "us" else figure
            if name.startswith("first"):
                self.memory[name] = figure
            elif result[3] == "iterations":
                if self._results:
                    yield from self.finish()
                yield from self._end_table(None)
                self.began, self._results = self.began or line.number, {name: figure}
            elif self._results:
                self._results.setdefault(name, figure)
                if name == "throughput":
                    yield from self.finish()
        elif self._opening and line.whole and _CELL.search(text):
            self.warn_of_damage(line)

    def _end_table(self, total_ns: int | None, *closing: Line) -> Iterator[Record]:
        opening, rows, self._opening, self._rows = self._opening, self._rows, None, []
        if not (opening and rows):
            return
        # There is no header, so the line with the fewest prefixes shows which are the logger's.
        plainest = min(opening, *rows, *closing, key=lambda line: len(line.prefixes))
        first = opening.number
        for line, part in _split_pasted(rows, first) if total_ns is None else [(first, rows)]:
            nodes = self._nodes(part, plainest)
            times_ns = [node.real_ns for node in nodes]
            by_cost = "proportion:" in part[0].raw and times_ns == sorted(times_ns, reverse=True)
            table = CounterTable(nodes, line, total_ns, by_cost)
            if self._tables and not same_model(table, self._tables[0]):
                yield from self._end_report()
            self._tables.append(table)

    def _nodes(self, rows: list[Line], plainest: Line) -> list[CounterRow]:
        nodes = []
        for row in rows:
            try:
                nodes.append(_node(row.under(plainest)))
            except (KeyError, ValueError):
                self.warn_of_damage(row)
        is_partitioned = all(_PARTITION.match(node.name) for node in nodes)
        return list(map(_in_its_partition, nodes)) if is_partitioned else nodes

    def _end_report(self) -> Iterator[Record]:
        tables, results, self._tables, self._results = self._tables, self._results, [], {}
        run = run_info(self.memory | results if results else {})
        whole = [table for table in tables if table.total_ns is not None] or tables[:1]
        if tables:
            yield from run_records(whole, run, self.diagnostics)
        elif record := latency_only(run, self.began):
            yield record


read = reader_of(_OpenvinoParser)
