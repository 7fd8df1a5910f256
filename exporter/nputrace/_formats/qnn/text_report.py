"""Parse the text that qnn-profile-viewer prints.

    Execute Stats (Average):
    Graph 0 (birdsong):
        NetRun:  2100 us
        Backend (QNN (execute) time): 2000  us
            stem:OpId_17 (cycles): 6000  cycles

The Min, Max and Overall sections are ignored.
"""

import re
from collections.abc import Iterator

from nputrace._config import Settings
from nputrace._formats.common.console_log import read_reports
from nputrace._formats.qnn.calls import NETRUN, CallParser, Event
from nputrace._input.lines import Line
from nputrace._input.source import Source
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.records import Record, Timing

_SECTION = re.compile(r"[- ]*(\w[\w -]{0,30}) Stats(?: \((.{1,40})\))?:")
_GRAPH = re.compile(r"[- ]*(Graph \d{1,9}) \((.+)\):")
_FIGURE = re.compile(r"(.+): +(\d{1,15}) +(us|cycles|count|bytes)")
_BACKEND = re.compile(r"Backend \((.+)\)")


def read(source: Source, settings: Settings, diagnostics: Diagnostics) -> Iterator[Record]:
    return read_reports(source, diagnostics, _Parser)


class _Parser(CallParser):
    timing = Timing.AVERAGED

    def feed(self, line: Line) -> Iterator[Record]:
        if section := _SECTION.fullmatch(line.text):
            yield from self.end(cut=False)
            wanted = (section[2] or "Average").startswith("Average")  # not Min, Max or Overall
            self.memory.update(phase=section[1].lower() if wanted else None, graph="")
        elif not self.memory.get("phase"):
            return
        elif graph := _GRAPH.fullmatch(line.text):
            yield from self.end(cut=False)
            self.memory["graph"] = f"{graph[1]}: {graph[2]}"
        elif figure := _FIGURE.fullmatch(line.text):
            yield from self._take(figure[1], int(figure[2]), figure[3], line.number)

    def _take(self, label: str, value: int, unit: str, line: int) -> Iterator[Record]:
        if label == NETRUN and unit == "us":
            yield from self.end(cut=False)
            call = self.begin(line)
            call.phase, call.caller = self.memory["phase"], (NETRUN, value * 1000)
            call.name_graph(self.memory["graph"])
        elif self.call and (backend := _BACKEND.fullmatch(label)):
            self.add(Event(backend[1], value, unit, False), line)
        # With linting, each op is followed by the cycles that it waited or overlapped.
        elif self.call and (unit == "us" or "OpId_" in label):
            self.add(Event(label, value, unit, True), line)
