"""Parse the table of layer averages that `--dumpProfile` prints in trtexec's log.

    [03/04/2025-09:10:11] [I] === Profile (40 iterations ) ===
    [03/04/2025-09:10:11] [I]    Time(ms)   Avg.(ms)   Median(ms)   Time(%)   Layer
    [03/04/2025-09:10:11] [I]       10.00     0.2500       0.2490     100.0   stem/Conv + Relu
    [03/04/2025-09:10:11] [I]       10.00     0.2500       0.2490     100.0   Total

Older releases print the name first. The rest of the log is ignored.
"""

import re
from collections.abc import Iterator
from typing import Any

from nputrace._config import Settings
from nputrace._formats.common.console_log import (
    CAPTURE_AGAIN,
    ReportParser,
    read_reports,
    warn_of_damaged_row,
)
from nputrace._formats.tensorrt.layers import PREFIX, Layer, averaged_record
from nputrace._input.limits import check_spans
from nputrace._input.lines import Line
from nputrace._input.source import Source
from nputrace._input.values import length_ns
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import Record, Value

_LOGGER = re.compile(r"(?:\[[\d/:-]+\] ?)?(?:\[[VIWEF]\] *)?")
_TITLE = re.compile(r"=== Profile \((\d{1,12}) iterations ?\) ===")
_NUMBER = re.compile(r"\d{1,12}\.\d{1,9}|-?nan")
_TWO_NUMBERS = re.compile(r"\d\.\d+ +\d+\.\d")


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    return read_reports(source, diagnostics, _Parser)


class _Parser(ReportParser):
    def __init__(self, memory: dict[str, Any], diagnostics: Diagnostics) -> None:
        super().__init__(memory, diagnostics)
        self._count = 0
        self._columns: list[str] = []
        self._name_is_first = False
        self._layers: list[Layer] = []

    def feed(self, line: Line) -> Iterator[Record]:
        logger = _LOGGER.match(line.text)
        text = line.text[logger.end() if logger else 0 :]
        if title := _TITLE.match(text):
            yield from self.finish()
            self.began, self._count, self._columns = line.number, int(title[1]), []
        elif self.began and not self._columns:
            if "Layer" in text and "Avg." in text:
                median = ["median_ms"] * ("Median" in text)
                self._columns = ["time_ms", "average_ms", *median, "percentage"]
                self._name_is_first = text.startswith("Layer")
        elif self.began and (layer := self._layer(text)):
            if layer.name == "Total":
                yield from self._end(layer, line)
            elif line.whole:
                self._layers.append(layer)
                check_spans(len(self._layers), "profile a smaller model", line.number)
        elif self.began and line.whole and _TWO_NUMBERS.search(text):
            warn_of_damaged_row(self.diagnostics, line.number)

    def finish(self) -> Iterator[Record]:
        cause, began = "the profile stops before its total", self.began
        if record := self._record():
            yield self.cut_short(record, cause)
        elif began:
            self.diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, began)

    def _layer(self, text: str) -> Layer | None:
        if self._name_is_first:
            name, *numbers = text.rsplit(maxsplit=len(self._columns)) or [""]
        else:
            *numbers, name = text.split(maxsplit=len(self._columns)) or [""]
        if len(numbers) != len(self._columns) or not all(map(_NUMBER.fullmatch, numbers)):
            return None
        if "nan" in numbers[0] + numbers[1]:
            return None
        figures: dict[str, Value] = {
            f"{PREFIX}.{column}": float(number)
            for column, number in zip(self._columns, numbers, strict=True)
            if "nan" not in number
        }
        if len(numbers[1].partition(".")[2]) > 2 or not self._count:
            del figures[f"{PREFIX}.average_ms"]
            return Layer(name, length_ns(numbers[1], "ms"), figures)
        # In 7.x most averages are printed as 0.00 or 0.01. The total has the digits.
        return Layer(name, round(length_ns(numbers[0], "ms") / self._count), figures)

    def _end(self, total: Layer, line: Line) -> Iterator[Record]:
        sum_ns = sum(layer.average_ns for layer in self._layers)
        rounding_ns = (len(self._layers) + 1) * (
            100 + 10_000 // (self._count or 1)
        ) + sum_ns // 1000
        if abs(sum_ns - total.average_ns) > rounding_ns:
            cause = f"the layers add up to {sum_ns / 1e6:g} ms, not {total.average_ns / 1e6:g}"
            remedy = "the layers were used; check that the console drops no lines"
            self.diagnostics.warn(Code.INCONSISTENT, cause, remedy, line.number)
        yield from filter(None, [self._record()])

    def _record(self) -> Record | None:
        layers, began, self._layers, self.began = self._layers, self.began, [], None
        return averaged_record(layers, self._count, began) if layers and began else None
