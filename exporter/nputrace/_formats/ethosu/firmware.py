"""Read the NPU's counters as firmware prints them. They cover whole inferences, and name no clock.

The ML evaluation kit prints means, with the unit before or after the number:

    INFO - Profile for Inference:
    INFO - NPU ACTIVE: 413814 cycles
    INFO - NPU TOTAL: 414172 cycles

ExecuTorch's runner and Arm's core platform print totals:

    I [executorch:arm_perf_monitor.cpp:120] NPU Inferences : 2
    I [executorch:arm_perf_monitor.cpp:168] ethosu_pmu_cycle_cntr : 5920305
    I [executorch:arm_perf_monitor.cpp:171] ethosu_pmu_cntr0 : 359921
    I [executorch:arm_perf_monitor.cpp:178] Ethos-U PMU Events:[ETHOSU_PMU_NPU_IDLE]
"""

import re
from collections.abc import Iterator

from nputrace._formats.common.console_log import ReportParser, reader_of
from nputrace._formats.ethosu.estimate import ASSUMED_MHZ, PREFIX
from nputrace._input.lines import Line
from nputrace._input.values import clock_or_assumed, cycles_to_ns, snake_case
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code
from nputrace._model.records import Basis, RawSpan, Record, Tier, Timing, Value, shared_op

_NUMBER = r"(\d{1,15})(?!\d)"
#: The kit's full report has the total, the mean, the minimum and the maximum.
_SPREAD = rf"{_NUMBER}(?: ?/ ?{_NUMBER}(?:\.\d*)? ?/ ?{_NUMBER} ?/ ?{_NUMBER})?"
_UNIT = "(?:cycles|beats)"
_KIT = re.compile(rf"\b([NC]PU [A-Z\d_]{{1,60}})(?=.{{0,80}} {_UNIT})(?: {_UNIT})?: +{_SPREAD}")
_RUNNER = re.compile(
    rf"\b(ethosu_pmu_\w{{1,20}}|cpu_wait_for_npu_cntr|Inference runtime|NPU Inferences"
    rf"|NPU delegations|Number of samples) ?: +{_NUMBER}"
)
_EVENTS = re.compile(r"Ethos-U PMU Events: ?\[([\w, ]*)\]")
_TITLE = re.compile(r"\bProfile for (.{1,80}):$")
_KIT_COUNT = re.compile(r"Total number of inferences: (\d{1,9})")
_TOTALS = ("NPU TOTAL", "ethosu_pmu_cycle_cntr")


class CounterParser(ReportParser):
    """Parses reports of counters. Each lasts until the next title, or until a counter recurs."""

    def reset(self) -> None:
        self._counters: dict[str, list[int]] = {}
        self._title = ""

    def feed(self, line: Line) -> Iterator[Record]:
        text = line.text
        if counter := _KIT.search(text) or _RUNNER.search(text):
            if counter[1] in self._counters:
                yield from self.finish()
            self._counters[counter[1]] = [int(figure) for figure in counter.groups()[1:] if figure]
        elif count := _KIT_COUNT.search(text):
            yield from self.finish()
            self._counters["inferences"] = [int(count[1])]
        elif title := _TITLE.search(text):
            if self._title or self._counters.keys() - {"inferences"}:
                yield from self.finish()
            self._title = title[1]
        else:
            if events := _EVENTS.search(text):
                self._name_counters(events[1].replace(",", " ").split())
                yield from self.finish()
            return
        self.began = self.began or line.number

    def _name_counters(self, events: list[str]) -> None:
        for number, event in enumerate(events):
            if figures := self._counters.pop(f"ethosu_pmu_cntr{number}", None):
                self._counters[event.removeprefix("ETHOSU_PMU_")] = figures

    def finish(self) -> Iterator[Record]:
        counters, title, line = self._counters, self._title, self.began
        self._counters, self._title, self.began = {}, "", None
        # The kit also profiles pre-processing, during which the NPU's counter runs idle.
        if counters.get("NPU ACTIVE", [1])[0] == 0 and "nference" not in title:
            return
        if total := next((name for name in _TOTALS if name in counters), None):
            if counters[total][0]:
                yield Record(self._inference(total, counters, title), "", line=line)
            else:
                cause, remedy = "the NPU counted 0 cycles", "compile the model with Vela"
                self.diagnostics.warn(Code.NO_INFERENCE, cause, remedy, line)

    def _inference(self, total: str, counters: dict[str, list[int]], title: str) -> RawSpan:
        mhz = clock_or_assumed(self.settings.clock_mhz, ASSUMED_MHZ, self.diagnostics)
        counts = (counters.pop(name, [0])[0] for name in ("NPU Inferences", "Number of samples"))
        count = max(counts) or counters.pop("inferences", [0])[0]
        cycles, *spread = counters[total]
        about: dict[str, Value] = {attr.BASIS: Basis.OPS.value, attr.CLOCK_MHZ: float(mhz)}
        if spread:
            cycles = spread[0]
            about[attr.MIN_NS], about[attr.MAX_NS] = (cycles_to_ns(c, mhz) for c in spread[1:])
        elif total != "NPU TOTAL":
            cycles = round(cycles / (count or 1))
        about[attr.CYCLES] = cycles
        if count:
            about[attr.INFERENCE_COUNT] = count
        if title:
            about[f"{PREFIX}.profile"] = title
        for name, figures in counters.items():
            mean_or_total = figures[1] if len(figures) > 1 else figures[0]
            about[f"{PREFIX}.{snake_case(name.removeprefix('ethosu_'))}"] = mean_or_total
        timing = Timing.AVERAGED if self.settings.clock_mhz else Timing.ESTIMATED
        op = shared_op("inference", Tier.INFERENCE, timing)
        return RawSpan(op, cycles_to_ns(cycles, mhz), attributes=about)


read = reader_of(CounterParser)
