"""Read the profile in a report of `stedgeai validate`. Every time in it is a mean.

    model_name         :   keyword_spotter
    | epoch_115            |   SW   |     Softmax      |
    device.desc        :   stm32 family - 0x486 - STM32N6xx @800/400MHz
    ST.AI Profiling results v2.0 - "network"
    nb sample(s)   :   10
    duration       :   0.462 ms by sample (0.461/0.473/0.004)
    c_id    m_id   type           dur (ms)       %    cumul  name
    ...
    total                            0.462

The lines before the title describe the next profile. Paths hold users' names, so none is kept.
"""

import re
from collections.abc import Iterator

from nputrace._formats.common.console_log import ReportParser, reader_of
from nputrace._formats.common.printed_stats import latency_record, printed_stats
from nputrace._formats.stedgeai import nodes
from nputrace._formats.stedgeai.nodes import PREFIX, RESOLUTION_NS, TimedNode
from nputrace._input.limits import check_spans
from nputrace._input.lines import Line
from nputrace._input.values import snake_case, to_ns, typed
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code
from nputrace._model.records import Basis, Record, Value

_TITLE = re.compile(r"ST\.AI Profiling results v\S+ - \W?([\w.-]*)")
_HEADER = re.compile(r"c_id +m_id +type +dur \(ms\)")
_SETTING = re.compile(r"([a-zA-Z][\w./() ]{0,40}?) *: +(\S.{0,300})")
_NUMBER = r"\d{1,9}\.\d{1,9}"
_DURATION = re.compile(rf"({_NUMBER}) ?ms(?: by sample)? \(({_NUMBER})/({_NUMBER})/({_NUMBER})\)")
_TOTAL = re.compile(rf"total +({_NUMBER})(?!\S)")
#: Releases before 4.0 write `epoch 54  -SW-  ( Softmax )`.
_EPOCH = re.compile(
    r"\bepoch[_ ](\d{1,6})[ |-]+(?:SW|Hybrid)[ |(-]+(\w[\w ]{0,60}?(?:\(\w+\))?) *[|)]",
    re.IGNORECASE,
)
_VERSION = re.compile(r"ST Edge AI Core v(\S{1,40})")
_CPU_CLOCK = re.compile(r"@(\d{1,5})/\d+MHz")
_BOARD = re.compile(r"stm32|stellar|ispu|mlc|0x", re.IGNORECASE)
_PC = re.compile(r"x86|amd64|intel|aarch64|arm64|windows|linux|darwin", re.IGNORECASE)
_KEPT = ("model_name", "device.desc", "device.attrs", "runtime lib")
_FIGURES = ("macc", "cycles/MACC", "network initialize time (ms)", "used stack/heap")


class ValidationParser(ReportParser):
    def reset(self) -> None:
        self.began = None
        self._network = ""
        self._figures: dict[str, str] = {}
        self._nodes: list[TimedNode] = []
        self._has_table = False
        self._total_ns: int | None = None

    def feed(self, line: Line) -> Iterator[Record]:
        text = line.text
        if title := _TITLE.search(text):
            yield from self.finish()
            self.began, self._network = line.number, title[1]
        elif _HEADER.match(text):
            if self._has_table:
                yield from self.finish()
            self.began, self._has_table = self.began or line.number, True
        elif self._has_table and (node := nodes.timed_node(text)):
            self._nodes.append(node)
            check_spans(len(self._nodes), "validate a smaller model", line.number)
        elif self._has_table and (total := _TOTAL.match(text)):
            self._total_ns = to_ns(total[1], "ms")
            if line.whole:
                yield from self.finish()
        elif text.startswith("Statistic per tensor"):
            yield from self.finish()
        elif line.whole or self.began:
            yield from self._note(text)

    def _note(self, text: str) -> Iterator[Record]:
        """Store what a line outside the table says, such as the duration, the model or the board.

        A line that describes the next profile ends the open one.
        """
        if version := _VERSION.search(text):
            yield from self.finish()
            self.memory["version"] = version[1]
        elif epoch := _EPOCH.search(text):
            self.memory["epochs"] = {**self.memory.get("epochs", {}), epoch[1]: epoch[2]}
        elif text.endswith("Epochs details"):
            yield from self.finish()
            self.memory["epochs"] = {}
        elif setting := _SETTING.fullmatch(text):
            name, value = setting.groups()
            if name in _KEPT:
                yield from self.finish()
                if name == "model_name" and self.memory.get(name, value) != value:
                    self.memory["epochs"] = {}
                self.memory[name] = value
            elif name in ("nb sample(s)", "duration") and (not self.began or name in self._figures):
                yield from self.finish()  # a pasted profile may lack its title
                if name != "duration" or _DURATION.match(value):
                    self.began, self._figures = self.last_line, {name: value}
            elif self.began and not self._has_table:
                self._figures.setdefault(name, value)

    def finish(self) -> Iterator[Record]:
        if not self.began:
            return
        duration = _DURATION.match(self._figures.get("duration", ""))
        if duration or self._nodes:
            yield self._record(duration)
        elif self._figures:
            self.warn_of_cut("the profile stops before its duration", self.began)
        self.reset()

    def _record(self, duration: re.Match[str] | None) -> Record:
        about = self._attributes()
        about |= printed_stats("ms", count=self._figures.get("nb sample(s)"))
        mean_ns = self._total_ns
        if duration:
            mean, minimum, maximum, stddev = duration.groups()
            mean_ns = to_ns(mean, "ms")
            about |= printed_stats("ms", minimum=minimum, maximum=maximum, stddev=stddev)
        # `network` is only the default name of the generated code.
        network = "" if self._network == "network" else self._network
        model = self.memory.get("model_name") or network or None
        record = latency_record(mean_ns, about, self.began, model)
        device = self.memory.get("device.desc", "")
        clock = _CPU_CLOCK.search(device)
        epochs = self.memory.get("epochs", {})
        record.root.children = nodes.node_spans(self._nodes, clock and int(clock[1]), epochs)
        record.resolution_ns = RESOLUTION_NS
        if _PC.search(device) and not _BOARD.search(device):
            record.root.annotate({attr.BASIS: Basis.OFF_DEVICE.value})
            cause = "this validation ran on the PC, so its times say nothing of the board"
            self.diagnostics.warn(Code.MISSING_DETAIL, cause, "add --mode target", self.began)
        listed_ns = sum(node.printed_ns + RESOLUTION_NS for node in self._nodes)
        if self._has_table and self._total_ns is None and not 0 < (mean_ns or 0) <= listed_ns:
            self.warn_of_cut("the table of nodes stops before its total", self.last_line)
            if mean_ns is None:
                record.error = "the table of nodes stops before its total"
        elif [node.number for node in self._nodes] != list(range(len(self._nodes))):
            cause = "the table lacks some of its nodes, so their time is unattributed"
            self.diagnostics.warn(Code.DAMAGED, cause, "give the whole report", self.began)
        return record

    def _attributes(self) -> dict[str, Value]:
        given = {name: self.memory.get(name) for name in ("version", *_KEPT[1:])}
        given |= {name: self._figures.get(name) for name in _FIGURES}
        return {f"{PREFIX}.{snake_case(name)}": typed(text) for name, text in given.items() if text}


read = reader_of(ValidationParser)
