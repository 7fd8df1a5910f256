"""Parse the layer tables of eval_perf and of the runtime's log. Each table is one frame.

    ID  OpType    DataType Target InputShape  OutputShape Cycles(DDR/NPU/Total) Time(us) FullName
    1   ConvRelu  INT8     NPU    (1,3,8,8)   (1,8,4,4)   11/22/22              1400     Conv:stem
    2   Resize    INT8     CPU    (1,8,4,4)   (1,8,8,8)   0/0/0                 900      Resize:up
    Total Operator Elapsed Per Frame Time(us): 2300

The total and the ranking table after it stand only for the rows that are missing.
The logger's times, which only say when a row was printed, are ignored. So are conversion's tables.
"""

import re
from collections.abc import Iterable, Iterator

from nputrace._config import Settings
from nputrace._formats.common.console_log import ReportParser, reader_of
from nputrace._formats.common.printed_stats import latency_record
from nputrace._formats.rknn import layer_table, ranking
from nputrace._formats.rknn.repeated import RepeatedFrame, repeated_table
from nputrace._formats.rknn.spans import PREFIX, LayerRow, by_target, layer_spans
from nputrace._input.limits import check_spans
from nputrace._input.lines import Line, lines
from nputrace._input.source import Source
from nputrace._input.values import length_ns
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.identity import digest_of_times
from nputrace._model.records import Basis, RawSpan, Record, RunStart, Tier, Value, shared_op

_LOGGER = re.compile(r"^(?:[A-Z] RKNN\w* *: *)?(?:\[[\d:.]+\] *)?")
_TOTAL = re.compile(
    r"Total (Operator Elapsed (?:Per Frame )?)?Time ?\(us\): (\d{1,12}(?:\.\d+)?)", re.IGNORECASE
)
#: What eval_perf begins with: a banner before 2.0, and since then lists of frequencies.
_OPENING = re.compile(r"Performance|(\w{1,8}) Current Frequency List:")
#: The runtime logs this each time that it loads a model.
_LOADING = "RKNN Runtime Information"
_RATE = re.compile(r"FPS: (\d{1,9}\.\d+)")
_FREQUENCY = re.compile(r"- (\d{1,18})")
_LOOKS_LIKE_A_ROW = re.compile(r"\d+ \S+ \S+ (?:[CGN]PU|\d)|.* [CGN]PU [(\\]")
#: The first toolkit breaks names into pieces of this length.
_NAME_WIDTH = 40


def decline(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    """Warn of a layer table without times, which the toolkit prints while converting a model."""
    if header := next((line for line in lines(source) if layer_table.is_header(_text(line))), None):
        cause = "this layer table has no times, so it is from converting the model"
        remedy = "run eval_perf() with perf_debug=True, or the application with RKNN_LOG_LEVEL=4"
        diagnostics.warn(Code.NO_INFERENCE, cause, remedy, header.number)
    return iter(())


def _text(line: Line) -> str:
    return layer_table.single_spaced(_without_logger(line))


def _without_logger(line: Line) -> str:
    return _LOGGER.sub("", line.text, count=1)


class _RknnParser(ReportParser):
    def reset(self) -> None:
        self._header: layer_table.RowPattern | None = None
        self._rows: list[dict[str, str]] = []
        #: It replaces `_rows` if the table differs from an earlier one only in its numbers.
        self._repeated: RepeatedFrame | None = None
        self._has_total = self._name_wraps = False
        self._pid: int | None = None
        #: A frame that lacks rows and waits for its ranking table, and the rows that it does have.
        self._partial: Record | None = None
        self._listed: list[LayerRow] = []
        self._ranking: ranking.Ranking | None = None

    def feed(self, line: Line) -> Iterator[Record]:
        text = _text(line)
        if self._repeated and not (line.whole and _TOTAL.match(text)):
            self._unpack()
        if self._header and (row := self._header.match(text)):
            yield from self._add_row(row, line, text)
        elif self._ranking and (line.whole or text[-1:] == "%") and self._ranking.add(text):
            return
        elif self._ranking and line.whole and (total_us := ranking.total_us(text)):
            self._partial = self._partial or self._frame(total_us * 1000, [], self.began)
            yield from self._end_excerpt()
        elif header := ranking.Ranking.from_header(text):
            if self._header or self._ranking:
                yield from self.finish()
            if not self.memory.pop("awaits_ranking", False):
                self.began, self._ranking = self.began or line.number, header
        elif layer_table.is_header(text):
            yield from self.finish()
            has_total = not layer_table.is_delimited(line.text)
            self._begin(layer_table.row_pattern(text), line, has_total)
            self.memory["untimed"] = not self._header
            if self._header and has_total:
                self._repeated = repeated_table(line, _without_logger(line), self._header)
        elif total := _TOTAL.match(text):
            yield from self._on_total(total, line)
        elif text.startswith(_LOADING):
            yield from self.finish()
            self.memory["is_loaded"] = True
        elif opening := _OPENING.fullmatch(text):
            yield from self.finish()
            self._set_frequencies(opening[1], [])
        elif self._header:
            self._on_other_line(text, line)
        elif self._ranking and line.whole and self._ranking.is_damaged_row(text):
            self.warn_of_damage(line)
        elif (rate := _RATE.fullmatch(text)) and (total_ns := self.memory.pop("bare_total_ns", 0)):
            # Any program may print a total time, so the rate must confirm that it is eval_perf's.
            if abs(1e9 / total_ns - float(rate[1])) < 0.011:
                yield latency_record(total_ns, {}, line.number)
        elif (frequency := _FREQUENCY.fullmatch(text)) and (part := self.memory.get("listing")):
            self._set_frequencies(part, [*self.memory["frequencies"][part][:63], int(frequency[1])])
        elif pattern := layer_table.headerless_pattern(text, layer_table.is_delimited(line.text)):
            is_csv = "cycles" not in pattern.headings
            if is_csv or not self.memory.get("untimed"):
                yield from self.finish()
                self._begin(pattern, line, has_total=not is_csv)
                yield from self.feed(line)

    def _set_frequencies(self, part: str | None, listed: list[int]) -> None:
        """Remember the clock frequencies that the log lists for part of the chip, such as the NPU.

        The dict is replaced and not changed, since saved parser states still refer to the old one.
        """
        lists = self.memory.get("frequencies", {})
        self.memory.update(frequencies=lists | {part: listed} if part else lists, listing=part)

    def _unpack(self) -> None:
        if self._repeated:
            self._rows, self._repeated = self._repeated.rows(), None

    def finish(self) -> Iterator[Record]:
        self._unpack()
        yield from self._end_excerpt()
        cause, last = "the layer table stops early", max(self._rows, key=_layer_id, default={})
        if self.began and not last:
            self.warn_of_cut(cause, self.began)
        whole = not self._has_total and last.get("optype") == "OutputOperator"
        if whole and (missing := _layer_id(last) - len(self._rows)) > 0:
            lost = f"{missing:,} of the table's rows are missing, so the inference is too short"
            self.diagnostics.warn(Code.INCONSISTENT, lost, "use the original file", self.began)
        if record := self._record():
            yield record if whole else self.cut_short(record, cause)

    def _begin(self, header: layer_table.RowPattern | None, line: Line, has_total: bool) -> None:
        self._header, self._has_total, self.memory["awaits_ranking"] = header, has_total, True
        self.began, self._pid = line.number if header else None, line.writer and line.writer.pid

    def _add_row(self, row: dict[str, str], line: Line, text: str) -> Iterator[Record]:
        if not line.whole and text.endswith(f" {row['time']}"):
            return  # the file may have been cut inside the time
        if self._rows and row.get("id") == self._rows[0].get("id", ""):
            header = self._header  # the next frame has begun without a header of its own
            yield from self.finish()
            self._begin(header, line, self._has_total)
        self._rows.append(layer_table.restore_spacing(row, line.text))
        self._name_wraps = len(row.get("name", "")) == _NAME_WIDTH
        check_spans(len(self._rows), "profile a smaller model", line.number)

    def _on_other_line(self, text: str, line: Line) -> None:
        if self._name_wraps and " " not in text and text.strip("=-"):
            self._rows[-1]["name"] += text
            self._name_wraps = len(text) == _NAME_WIDTH
        elif line.whole and (_LOOKS_LIKE_A_ROW.match(text[:400]) or " - Up:" in text):
            self.warn_of_damage(line)

    def _on_total(self, total: re.Match[str], line: Line) -> Iterator[Record]:
        yield from self._end_excerpt()
        total_ns = length_ns(total[2], "us")
        if self._repeated and not 0 < total_ns == sum(self._repeated.durations_ns):
            self._unpack()
        rows = self._rows
        sum_ns = total_ns if self._repeated else sum(int(row["time"]) for row in rows) * 1000
        if not line.whole and total_ns != sum_ns:
            if not rows:
                self.warn_of_cut("the file ends in the total, which may have been cut", line.number)
        elif record := self._record():
            if total_ns != sum_ns:
                cause = f"the rows add up to {sum_ns // 1000} us, but the total is {total[2]} us"
                remedy = "the total was used; check that the console drops no lines"
                self.diagnostics.warn(Code.INCONSISTENT, cause, remedy, line.number)
                record.root.duration_ns = total_ns or None
            self.memory["table_total_ns"] = total_ns
            if total_ns > sum_ns:
                self._await_ranking(record, list(map(LayerRow.of, rows)))
            else:
                yield record
        elif rows or not total_ns or (total[1] and self.memory.pop("untimed", False)):
            return
        elif total[1] and total_ns != self.memory.pop("table_total_ns", None):
            self._await_ranking(self._frame(total_ns, [], line.number), [])
        elif not total[1] and "frequencies" in self.memory:
            yield latency_record(total_ns, self._root_attributes(), line.number)
        elif not total[1]:
            self.memory["bare_total_ns"] = total_ns

    def _await_ranking(self, partial: Record, listed: list[LayerRow]) -> None:
        self._partial, self._listed, self.began = partial, listed, partial.line
        self.memory["awaits_ranking"] = False

    def _end_excerpt(self) -> Iterator[Record]:
        """Yield the pending inference whose layer table was incomplete or absent, if there is one.

        The ranking table, which totals the time by op type, supplies spans for the missing layers.
        """
        if not (self._partial or self._ranking):
            return
        record = self._partial or self._frame(None, [], self.began)
        if self._ranking and (ops := self._ranking.spans(self._listed)):
            rest = by_target(ops) if self._listed else ops
            record.root.children = [*record.root.children, *rest]
        if self._ranking and not (self._partial or self._ranking.is_whole()):
            self.cut_short(record, "the ranking table stops before its total")
        self._partial, self._listed, self._ranking, self.began = None, [], None, None
        if record.root.children or record.root.duration_ns:
            yield record

    def _record(self) -> Record | None:
        rows, repeated, began = self._rows, self._repeated, self.began
        self._header, self._rows, self.began, self._name_wraps = None, [], None, False
        self._repeated = None
        layers = [LayerRow.of(row) for row in sorted(rows, key=_layer_id)]
        if not (repeated or any(layer.time_us for layer in layers)):
            return None
        children = repeated.spans() if repeated else layer_spans(layers)
        record = self._frame(None, children, began)
        record.key = digest_of_times(record.root, (Tier.INFERENCE, Tier.CORE))
        return record

    def _frame(self, total_ns: int | None, children: Iterable[RawSpan], line: int | None) -> Record:
        op = shared_op("inference", Tier.INFERENCE)
        about = self._root_attributes() | {attr.BASIS: Basis.OPS.value}  # the total is their sum
        if self.memory.pop("is_loaded", False):
            about[attr.RUN_START] = RunStart.FIRST.value
        return Record(RawSpan(op, total_ns, None, children, about), "", line=line)

    def _root_attributes(self) -> dict[str, Value]:
        frequencies = self.memory.get("frequencies", {}).items()
        attributes: dict[str, Value] = {
            f"{PREFIX}.{part.lower()}_frequencies": tuple(listed)
            for part, listed in frequencies
            if listed
        }
        return attributes | ({attr.PROCESS_PID: self._pid} if self._pid else {})


def _layer_id(row: dict[str, str]) -> int:
    """Return a row's layer id. Sorting by it gives the running order, even in a reordered table."""
    return int(row.get("id", 0))


read = reader_of(_RknnParser)
