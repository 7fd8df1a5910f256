"""Read what Vela prints: its table of layers, if that was asked for, and then its summary.

Performance for NPU Grap output/net
Original Operator    NNG Operator         Target Staging Usage  ...  Op Cycles ... Name
Conv2D               Conv2D               NPU              288  ...        604 ... stem/conv

Network summary for net
Accelerator clock                                 500 MHz
CPU operators = 8 (18.2%)
Total cycles                                    31074 cycles/batch
"""

import re
from collections.abc import Iterator

from nputrace._formats.common.console_log import ReportParser, reader_of
from nputrace._formats.ethosu.estimate import (
    PREFIX,
    Compilation,
    column_names,
    current_type,
    estimated_op,
    record_of,
)
from nputrace._input.limits import check_spans
from nputrace._input.lines import Line
from nputrace._input.values import snake_case, typed
from nputrace._model.records import Record

_HEADER = re.compile(r"(?:Original Operator|\w+_operator) +NNG Operator ")
#: A single space parts two headings, and also the words of one.
_HEADING = re.compile(r"\S+(?: (?:Operator|Usage|Cycles|AC|Count|\(\w+\))(?!\S))?")
_ROW = re.compile(r"\S+ +\S+ +(?:[A-Z]\w* +)?(?:(?:[\d.]+|nan) +){4}")
_SUMMARY = re.compile(r"Network summary for (.+)")
_SETTING = re.compile(r"(Accelerator configuration|System configuration|Memory mode) +(\S+)$")
_FIGURE = re.compile(r"([A-Z][\w -]{1,40}?) +(\d{1,12}(?:\.\d\d)?) (MHz|KiB|MACs|cycles)\b")
_CPU_OP = re.compile(r"CPU: (\w{1,60}) = ")
_DECLINED = re.compile(
    r"(?:Warning: |Info: )?(?:.{1,60} for )?([A-Z\d_]{2,60}) '.*(?:on CPU instead|a CPU only op)"
)
_OPERATORS = re.compile(r"([CN]PU) operators = (\d{1,5}) ")


class VelaParser(ReportParser):
    def reset(self) -> None:
        self._compiled = Compilation(0)
        self._header: Line | None = None
        self._headings: list[str] = []
        self._is_in_summary = False

    def feed(self, line: Line) -> Iterator[Record]:
        text = line.text
        if _HEADER.match(text):
            if self._is_in_summary or self._compiled.has_all_cycles:
                yield from self.finish()
            self._begin(line)
            self._header, self._headings = line, column_names(_HEADING.findall(text))
        elif "'" in text and (declined := _DECLINED.match(text)):
            if self._is_in_summary or self._compiled.ops:
                yield from self.finish()
            self._begin(line)
            self._compiled.declined_types.append(current_type(declined[1]))
        elif (summary := _SUMMARY.match(text)) or (
            text.startswith("Accelerator configuration ") and not self._is_in_summary
        ):
            if self._is_in_summary:
                yield from self.finish()
            self._begin(line)
            self._is_in_summary = True
            self._compiled.model = summary[1].rpartition("/")[2] if summary else None
        elif self._header and not self._is_in_summary:
            self._add_row(line, self._header)
        if self._is_in_summary:
            self._add_figure(text)
            if text.startswith("Batch Inference time") and line.whole:
                yield from self.finish()

    def finish(self) -> Iterator[Record]:
        compiled, self.began = self._compiled, None
        self.reset()
        is_velas = compiled.ops or compiled.clock_mhz
        if is_velas and (record := record_of(compiled, self.settings, self.diagnostics)):
            yield record

    def _begin(self, line: Line) -> None:
        if not self.began:
            self.began = self._compiled.line = line.number

    def _add_row(self, line: Line, header: Line) -> None:
        if not _ROW.match(text := line.under(header)):
            return
        cells = text.split(maxsplit=len(self._headings) - 1)
        cells += [""] * (len(cells) == len(self._headings) - 1)  # the name may be empty
        try:
            self._compiled.ops.append(estimated_op(self._headings, cells, header.number))
        except (KeyError, ValueError):
            self.warn_of_damage(line)
        check_spans(len(self._compiled.ops), "compile a smaller model", line.number)

    def _add_figure(self, text: str) -> None:
        compiled = self._compiled
        if setting := _SETTING.match(text):
            compiled.about[f"{PREFIX}.{snake_case(setting[1])}"] = setting[2]
        elif operators := _OPERATORS.match(text):
            compiled.about[f"{PREFIX}.{operators[1].lower()}_ops"] = int(operators[2])
        elif on_cpu := _CPU_OP.match(text):
            compiled.cpu_op_types.append(on_cpu[1])
        elif figure := _FIGURE.match(text):
            name, value, unit = figure.groups()
            if name == "Accelerator clock":
                compiled.clock_mhz = float(value)
            elif name == "Total cycles":
                compiled.total_cycles = float(value)
            else:
                suffix = "_kib" if unit == "KiB" else ""
                compiled.about[f"{PREFIX}.{snake_case(name)}{suffix}"] = typed(value)


read = reader_of(VelaParser)
