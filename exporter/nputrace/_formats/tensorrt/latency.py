"""Parse the performance summary that ends trtexec's log. From 8.0 it has a line for each timer:

    Timing trace has 420 queries over 3.02 s
    Latency: min = 7.8 ms, max = 8.6 ms, mean = 8 ms, median = 7.9 ms, percentile(99%) = 8.5 ms
    GPU Compute Time: min = 7 ms, max = 7.6 ms, mean = 7.1 ms, median = 7.1 ms, ...
    Total GPU Compute Time: 2.982 s

Before that, each timer has a title, and a line for each figure:

    Host Latency
    min: 7.8 ms (end to end 14.2 ms)
    mean: 8 ms (end to end 14.9 ms)

The running averages before the summary, the wall times and the old end-to-end figures are ignored.
"""

import re
from dataclasses import dataclass, field

from nputrace._formats.common.printed_stats import latency_record, printed_stats
from nputrace._formats.tensorrt.layers import PREFIX
from nputrace._input.values import cell_attributes, length_ns
from nputrace._model import attributes as attr
from nputrace._model.records import RawSpan, Record, Tier, Timing, Value, shared_op

_TIMERS = {
    "latency": "latency",
    "host latency": "latency",
    "end-to-end host latency": "end_to_end",
    "enqueue time": "enqueue",
    "h2d latency": "input",
    "gpu compute": "compute",
    "gpu compute time": "compute",
    "d2h latency": "output",
}
_STAGES = ("input", "compute", "output")
_NUMBER = r"\d{1,9}(?:\.\d{1,12})?(?:e[+-]0\d)?"
_FIGURE = re.compile(rf"(min|max|mean|median|percentile\([\d.]+%\))(?: =|:) ({_NUMBER}) ms")
_TOTAL_COMPUTE = re.compile(rf"total (?:GPU )?compute time: ({_NUMBER}) s", re.IGNORECASE)


def timer_of(text: str) -> str | None:
    """Return the timer whose figures begin on this line, if any do."""
    title, _, figures = text[:200].partition(": ")
    return _TIMERS.get(title.lower()) if not figures or figures.startswith("min = ") else None


@dataclass(slots=True)
class PerformanceSummary:
    line: int
    #: Each timer's figures, such as its mean, in milliseconds.
    timers: dict[str, dict[str, str]] = field(default_factory=dict)
    _current: str | None = None
    _total_compute_ns: int = 0

    def add(self, text: str) -> None:
        if timer := timer_of(text):
            self._current, self.timers[timer] = timer, {}
        if self._current and (timer or _FIGURE.match(text)):
            self.timers[self._current] = dict(_FIGURE.findall(text)) | self.timers[self._current]
        elif total := _TOTAL_COMPUTE.match(text):
            self._total_compute_ns = length_ns(total[1], "ms") * 1000

    def _inferences(self, queries: int, compute_ns: int) -> int:
        """Return how many inferences were timed. With --batch, each item of one is a query."""
        if not self._total_compute_ns:
            return queries
        batch = round(queries * compute_ns / self._total_compute_ns)
        return queries // batch if batch and not queries % batch else queries

    def _figures(self) -> dict[str, Value]:
        cells = (
            (f"{timer} {name} ms", figure)
            for timer, figures in self.timers.items()
            for name, figure in figures.items()
        )
        return cell_attributes(PREFIX, cells)

    def record(self, queries: str | None, model: str | None, is_profiled: bool) -> Record | None:
        """Return the averaged inference, whose latency is the sum of the three stages.

        While the layers are profiled, the enqueue waits for the GPU, and so is no launch time.
        """
        means_ns = {t: length_ns(f["mean"], "ms") for t, f in self.timers.items() if "mean" in f}
        stages = [
            RawSpan(
                shared_op(t, Tier.LEVEL, Timing.AVERAGED), means_ns[t], None, (), self._spread(t)
            )
            for t in _STAGES
            if t in means_ns
        ]
        if not (stages or "latency" in means_ns):
            return None
        count = self._inferences(int(queries or 0), means_ns.get("compute", 0))
        attributes = self._figures() | self._spread("latency", count)
        if "enqueue" in means_ns and not is_profiled:
            attributes[attr.LAUNCH_NS] = means_ns["enqueue"]
        record = latency_record(means_ns.get("latency"), attributes, self.line, model)
        # Six digits are printed, of means that were summed in single precision.
        record.root.children, record.resolution_ns = stages, max(means_ns.values()) // 10_000 + 1
        return record

    def _spread(self, timer: str, count: int | None = None) -> dict[str, Value]:
        minimum, maximum, median = map(self.timers.get(timer, {}).get, ("min", "max", "median"))
        return printed_stats("ms", count=count, minimum=minimum, maximum=maximum, median=median)
