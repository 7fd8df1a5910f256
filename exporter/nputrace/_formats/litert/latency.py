"""Parse the latency that LiteRT's benchmarks print, with or without an op profile.

benchmark_model prints the spread of its warm-up, then that of its regular runs, and then the means:

    count=180 first=5510 curr=5495 min=5470 max=5560 avg=5500 std=7
    Inference timings in us: Init: 31000, First inference: 5600, ..., Inference (avg): 5500

The benchmarks of LiteRT 2 print a line for each figure:

    Inference (avg):       5.50 ms (180 runs)
    Inference (min):       5.47 ms

The peak memory follows either. The warm-up's mean and the throughput are ignored.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

from nputrace._formats.common.printed_stats import printed_stats
from nputrace._input.lines import Line
from nputrace._input.values import length_ns
from nputrace._model import attributes as attr
from nputrace._model.records import Value

FIGURE = re.compile(r"\b(count|first|curr|min|max|avg|std|p5|median|p95)=([\d.e+-]+)")

_NUMBER = r"(\d{1,12}(?:\.\d{1,9})?(?:e\+0\d)?)"
# The last two labels are those of releases before 2020. TensorFlow's own has `with stats` next.
_MEAN_US = re.compile(
    rf"nference timings in us: .*(?:Inference \(avg\)|Inference|no stats): {_NUMBER}$"
)
_FIRST_US = re.compile(rf"First inference: {_NUMBER},")
_INIT_US = re.compile(rf"\bInit: {_NUMBER},")
_PEAK_MB = re.compile(
    rf"(?:emory footprint .*\(MB\): init=\S+ overall=|Overall peak memory footprint .*: ){_NUMBER}$"
)
_FIGURE_MS = re.compile(rf"Inference \((\w+)\): +{_NUMBER} ms(?: \((\d+) runs\))?")
_ARGUMENTS = {"min": "minimum", "max": "maximum", "median": "median", "std": "stddev"}


@dataclass(slots=True)
class PrintedLatency:
    mean_ns: int
    attributes: dict[str, Value]
    line: int
    #: The unit that it was printed in. One run may be printed in both.
    unit: str
    init_ns: int | None = None

    def repeats(self, other: "PrintedLatency") -> bool:
        return self.unit != other.unit and abs(self.mean_ns - other.mean_ns) <= 10_000

    def add_figure(self, line: Line) -> None:
        if (figure := _FIGURE_MS.search(line.text)) and figure[1] in _ARGUMENTS:
            stats = printed_stats("ms", **{_ARGUMENTS[figure[1]]: figure[2]})
            self.attributes = stats | self.attributes
        elif line.whole and (peak := _PEAK_MB.search(line.text)):
            self.attributes[attr.PEAK_MEMORY_BYTES] = min(round(float(peak[1]) * 2**20), 2**62)


def spread_attributes(figures: dict[str, str]) -> dict[str, Value]:
    """Return the count and the spread as attributes, given the figures of a `count=` line."""
    spread = {argument: figures.get(name) for name, argument in _ARGUMENTS.items()}
    return printed_stats("us", count=figures.get("count"), first=figures.get("first"), **spread)


def parse_latency(line: Line, spread: dict[str, str]) -> PrintedLatency | None:
    """Return the mean latency that a line prints, or None if it prints none.

    `spread` holds the figures of the latest `count=` line, which are used only if they are of the
    same runs.
    """
    # Many programs print such a label, but not with the number of runs.
    if (mean := _FIGURE_MS.search(line.text)) and mean[1] == "avg" and mean[3]:
        figures = spread if spread.get("count") == mean[3] else {"count": mean[3]}
        mean_ns = length_ns(mean[2], "ms")
        return PrintedLatency(mean_ns, spread_attributes(figures), line.number, "ms")
    if not (mean := _MEAN_US.search(line.text)):
        return None
    is_same_run = mean[1] == (spread.get("avg") or spread.get("curr"))
    if not (line.whole or is_same_run):
        return None
    attributes = spread_attributes(spread) if is_same_run else {}
    if first := _FIRST_US.search(line.text):
        attributes |= printed_stats("us", first=first[1])
    init_ns = length_ns(init[1], "us") if (init := _INIT_US.search(line.text)) else None
    return PrintedLatency(length_ns(mean[1], "us"), attributes, line.number, "us", init_ns)


def latency_of_spread(spread: dict[str, str], line: int) -> PrintedLatency | None:
    """Return the latency that a `count=` line gives, for a log that lacks the line of means."""
    with suppress(KeyError, ValueError):
        mean_ns = length_ns(spread.get("avg") or spread["curr"], "us")
        return PrintedLatency(mean_ns, spread_attributes(spread), line, "us")
    return None
