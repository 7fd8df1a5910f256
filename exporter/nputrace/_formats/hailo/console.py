"""Read what `hailortcli` prints.

`benchmark` measures in three phases. Only its progress lines name the network:

    Measuring HW Latency
    Network net/net: 100% | 710 | HW Latency: 15.45 ms | ETA: 00:00:00
    FPS     (hw_only)                 = 47.3274
            (streaming)               = 47.3296
    Latency (hw)                      = 15.4518 ms

`run` ends with a block for each network group, and `run2` has a line for each:

    > Inference result:
     Network group: net
        Frames count: 456
        HW Latency: 8.61 ms

    net: fps: 250.78 | hw latency: 8.61 ms | overall latency: 10.92 ms

A redirected log keeps every redraw of a line. Those are running means, so only the last counts.
"""

import re
from collections.abc import Iterator

from nputrace._formats.common.console_log import ReportParser, reader_of
from nputrace._formats.hailo.results import NetworkResult, record_of
from nputrace._input.lines import Line
from nputrace._model.records import Record

_NUMBER = r"(\d{1,12}(?:\.\d{1,12})?)"
_COMMAND = re.compile(
    r"Starting Measurements|Running \w+ inference \(|.{0,200}\bhailortcli (?:run|benchmark)"
)
_PHASE = re.compile(
    r"Measuring (?:FPS .{0,60}\b(hw.only|streaming) mode|(HW Latency))", re.IGNORECASE
)
_PROGRESS = re.compile(r"Network (\S{1,99})/(\S{1,99}): +(\d{1,3})% \| (\d{1,12})(?:/\d+)? \|(.*)")
_RATE = re.compile(rf"\b(fps|hw latency|overall latency): +{_NUMBER}(?![\d.])( ms)?", re.IGNORECASE)
_RUN2_BAR = re.compile(r"\[[=> ]{10,}\] +(\d{1,3})%")
_RUN2 = re.compile(r"([\w./-]{1,200}): +(?:fps|hw latency|overall latency):", re.IGNORECASE)
_SUMMARY = re.compile(
    rf"(?:FPS +|Latency +)?\((hw_only|streaming|hw|overall)\) += +{_NUMBER}( ms)?$"
)
_POWER = re.compile(rf"(?:Power in streaming mode +)?\((average|max)\) += +{_NUMBER} W")
_GROUP = re.compile(r"Network group: (\S{1,200})$")
_FRAMES = re.compile(r"Frames count: (\d{1,12})$")
_SUMMARY_NAMES = {
    "hw_only": "hw_only_fps",
    "streaming": "fps",
    "hw": "hw_latency",
    "overall": "overall_latency",
}
#: Only these show that `NAME: fps: N` is hailortcli's, and not some camera's.
_RUN2_SIGNS = (
    "Measurement power is",
    "Measurement current is",
    "[HailoRT CLI]",
    "temperature: mean=",
)


class HailoParser(ReportParser):
    """Parses the results of each command. They have no end mark, and last until the next one."""

    def reset(self) -> None:
        self.began = None
        #: By network group, what the progress lines say; and then what the summary says.
        self._running: dict[str, NetworkResult] = {}
        self._final: list[NetworkResult] = []
        self._phase = ""
        self._percent, self._bar_percent = 100, 0
        self._is_hailos = False

    def feed(self, line: Line) -> Iterator[Record]:
        text = line.text
        if _COMMAND.match(text):
            if self._running or self._final:
                yield from self.finish()
            self._is_hailos = True
        elif phase := _PHASE.match(text):
            name = (phase[1] or phase[2]).lower().replace("-", "_")
            if self._final or (name == "hw_only" and self._running):
                yield from self.finish()
            self._phase = name
        elif progress := _PROGRESS.match(text):
            if self._final:
                yield from self.finish()
            self._add_progress(progress, line.number)
        elif bar := _RUN2_BAR.match(text):
            if self._running and int(bar[1]) < self._bar_percent:
                yield from self.finish()
            self._bar_percent = int(bar[1])
        elif text.startswith(_RUN2_SIGNS):
            self._is_hailos = True
            return
        elif _RUN2.match(text):
            yield from self._add_run2(line)
        elif not self._add_final(line):
            return
        self.began = self.began or line.number

    def _add_progress(self, progress: re.Match[str], line: int) -> None:
        group, network, percent, frames, rest = progress.groups()
        model = network if group.startswith("auto_group") else group
        result = self._running.setdefault(group, NetworkResult(line, model))
        figures = _rates(rest)
        if "hw_latency" in figures:
            figures["latency_frames"], self._percent = frames, int(percent)
            if self._phase:
                figures.pop("fps", None)  # one frame at a time says nothing of the throughput
        elif "fps" in figures and self._phase == "hw_only":
            figures = {"hw_only_fps": figures["fps"]}
        result.figures |= figures
        self._is_hailos = True

    def _add_run2(self, line: Line) -> Iterator[Record]:
        name, _, rest = line.text.partition(": ")
        if self._final:
            yield from self.finish()
        result = self._running.setdefault(name, NetworkResult(line.number, name))
        result.figures |= _rates(rest)
        self._is_hailos |= "hw latency:" in rest

    def _add_final(self, line: Line) -> bool:
        """Add a line of the summary, and return whether it was one."""
        text, last = line.text, self._final[-1] if self._final else None
        if summary := _SUMMARY.match(text):
            name = _SUMMARY_NAMES[summary[1]]
            if name.endswith("latency") and not summary[3]:
                return False  # it was cut
            if not last or name in last.figures:
                self._final.append(last := NetworkResult(line.number))
            last.figures[name], self._is_hailos = summary[2], True
        elif group := _GROUP.match(text):
            self._final.append(NetworkResult(line.number, group[1]))
        elif last and (frames := _FRAMES.match(text)):
            last.figures["latency_frames"], self._is_hailos = frames[1], True
        elif last and (power := _POWER.match(text)):
            last.figures[f"{power[1]}_power"] = power[2]
        elif last and last.model and _RATE.match(text):
            last.figures = _rates(text) | last.figures  # those of its networks come later
        else:
            return False
        return True

    def finish(self) -> Iterator[Record]:
        results, running = self._final or list(self._running.values()), self._running
        # A summary of `benchmark` lists the groups in the order of their progress lines.
        by_position = dict(enumerate(running.values())) if len(running) == len(results) else {}
        for position, result in enumerate(self._final):
            if earlier := running.get(result.model or "") or by_position.get(position):
                result.model, result.figures = earlier.model, earlier.figures | result.figures
        is_cut = self._percent < 100 and not self._final
        for result in results if self._is_hailos else ():
            if record := record_of(result, self.diagnostics):
                cause = "the log stops while the latency is being measured"
                yield self.cut_short(record, cause) if is_cut else record
        self.reset()


def _rates(text: str) -> dict[str, str]:
    """Return a line's throughput and latencies. A latency without its unit may have been cut."""
    found = ((name.lower().replace(" ", "_"), *rest) for name, *rest in _RATE.findall(text))
    return {name: number for name, number, unit in found if unit or name == "fps"}


read = reader_of(HailoParser)
