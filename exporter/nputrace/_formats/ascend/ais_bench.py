"""Parse the summary that ais_bench (also `ais_infer` and `msit benchmark`) prints. It has no ops.

    [INFO] load model toy.om success
    [INFO] -----------------Performance Summary------------------
    [INFO] H2D_latency (ms): min = 0.2, max = 0.4, mean = 0.3, median = 0.3, percentile(99%) = 0.4
    [INFO] NPU_compute_time (ms): min = 3.0, max = 5.0, mean = 3.5, median = 3.25, ...
    [INFO] throughput 1000*batchsize.mean(1)/NPU_compute_time.mean(3.5): 285.7

The latency is the mean of `NPU_compute_time`; the copies to and from the device are no part of
it. Progress bars are ignored: they count files or loops, so the number of inferences is unknown.
"""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from nputrace._formats.ascend.capture import PREFIX
from nputrace._formats.common.console_log import ReportParser, reader_of
from nputrace._formats.common.printed_stats import latency_record, printed_stats
from nputrace._input.lines import Line
from nputrace._input.values import length_ns, snake_case, typed
from nputrace._model.records import Record, Value

_MODEL = re.compile(r"load model (\S{1,4096}) success")
_STAGE = re.compile(r"(H2D_latency|NPU_compute_time|D2H_latency) \(ms\): *((?:min|mean) *=.*)")
_FIGURE = re.compile(r"([a-z]{1,12}(?:\([\d.]{1,8}%\))?) *= *([^\s,]+)")
_THROUGHPUT = re.compile(r"throughput (?:1000\*batchsize(?:\.mean)?\((\d+)[.0]*\))?\S*: *([\d.]+)")
_LATENCY = "NPU_compute_time"


class _SummaryParser(ReportParser):
    def reset(self) -> None:
        self.began = None
        self._latency_ns: int | None = None
        self._attributes: dict[str, Value] = {}

    def feed(self, line: Line) -> Iterator[Record]:
        if stage := _STAGE.search(line.text):
            if self._latency_ns is not None and stage[1] != "D2H_latency":
                yield from self.finish()
            self.began = self.began or line.number
            self._take_stage(stage[1], dict(_FIGURE.findall(stage[2])), line)
        elif self.began and (throughput := _THROUGHPUT.search(line.text)):
            if throughput[1]:
                self._attributes[f"{PREFIX}.batch_size"] = typed(throughput[1])
            self._attributes[f"{PREFIX}.throughput"] = typed(throughput[2])
        elif model := _MODEL.search(line.text):
            yield from self.finish()
            self.memory["model"] = PurePosixPath(model[1]).name.removesuffix(".om")
        elif line.text.endswith("-----") and line.whole:
            yield from self.finish()

    def _take_stage(self, stage: str, figures: dict[str, str], line: Line) -> None:
        if not line.whole and ("min" in figures and "median" not in figures):
            self.warn_of_cut("the summary ends in the middle of a line", line.number)
            return
        try:
            times_ns = {name: length_ns(text, "ms") for name, text in figures.items()}
            mean_ns = times_ns.pop("mean")
        except (KeyError, ValueError):
            self.warn_of_damage(line)
            return
        if stage == _LATENCY:
            self._latency_ns = mean_ns
            low, high, median = (times_ns.pop(name, None) for name in ("min", "max", "median"))
            self._attributes |= printed_stats("ns", minimum=low, maximum=high, median=median)
        else:
            times_ns["mean"] = mean_ns
        for name, time_ns in times_ns.items():
            self._attributes[f"{PREFIX}.{stage.lower()}_{snake_case(name)}_ns"] = time_ns

    def finish(self) -> Iterator[Record]:
        if self._latency_ns is not None:
            model = self.memory.get("model")
            yield latency_record(self._latency_ns, self._attributes, self.began, model)
        self.reset()


read = reader_of(_SummaryParser)
