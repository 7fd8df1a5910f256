"""Parse the text that qnn-profile-viewer prints. By default it has the inferences' averages:

    Execute Stats (Average):
    Graph 0 (birdsong):
        NetRun:  2100 us
        Backend (QNN (execute) time): 2000  us
            stem:OpId_17 (cycles): 6000  cycles
                Wait (Scheduler) time: 32  cycles

With the HTP's reader library it lists each inference:

    Execute Stat 1
    RPC (execute) time : 1800  us
        stem:OpId_17 (cycles) : 6000  cycles
    QNN (execute) time : 2000  us

Of the Min and Max sections only NetRun's time is used. The Overall section is ignored, and so are
the sections in which that library repeats the set-up's figures.
"""

import re
from collections.abc import Iterator

from nputrace._formats.common.console_log import reader_of
from nputrace._formats.qnn.calls import EXECUTE, NETRUN, PREFIX, Call, CallEvent, CallParser
from nputrace._input.lines import Line
from nputrace._model import attributes as attr
from nputrace._model.records import Record, RunStart

_SECTION = re.compile(r"[- ]*(\w[\w -]{0,30}) Stats(?: \((.{1,40})\))?:")
_LISTED = re.compile(r"Execute Stat (\d{1,18})")
_GRAPH = re.compile(r"[- ]*(Graph \d{1,9}) \((.+)\):")
_FIGURE = re.compile(r"(.+?)( ?): +(\d{1,15}) +(us|cycles|count|bytes)")
_BACKEND = re.compile(r"Backend \((.+)\)")
_DETAIL = re.compile(r"((?:Wait|Overlap)[\w ()]* time|Resources) ?: *(.*?)(?: +cycles)?")
_OVERLAPPED_OP = re.compile(r".*OpId_\d+")
#: Where a pasted inference without its title begins.
_OF_AN_INFERENCE = re.compile(r"Number of HVX threads|\(execute|OpId_")
_EXTREMES = {"Min": attr.MIN_NS, "Max": attr.MAX_NS}


class _TextParser(CallParser):
    def reset(self) -> None:
        #: The first line of the call, which has the logger's prefixes and no others.
        self._first: Line | None = None
        #: Averages, one for each graph, that wait for the Min and Max sections.
        self._averages: list[Record] = []

    def feed(self, line: Line) -> Iterator[Record]:
        text = line.under(self._first) if self.call and self._first else line.text
        if figure := _FIGURE.fullmatch(text):
            yield from self._on_figure(figure, line)
        elif section := _SECTION.fullmatch(line.text):
            yield from self.end(cut=False)
            statistic = (section[2] or "Average").partition(" ")[0]
            if statistic not in _EXTREMES:
                yield from self.finish()
            self.memory.update(phase=section[1].lower(), statistic=statistic, graph="")
        elif listed := _LISTED.fullmatch(line.text):
            yield from self.finish()
            about = self._begin(line).attributes
            about[attr.INFERENCE_ID] = listed[1]
            if int(listed[1]) < self.memory.get("number", 0):
                about[attr.RUN_START] = RunStart.FIRST.value
            self.memory["number"] = int(listed[1])
        elif graph := _GRAPH.fullmatch(line.text):
            yield from self.end(cut=False)
            self.memory["graph"] = f"{graph[1]}: {graph[2]}"
        elif self.call and line.whole:
            if detail := _DETAIL.fullmatch(text):
                self.call.add_detail(detail[1], detail[2])
            elif _OVERLAPPED_OP.fullmatch(text):
                self.call.add_detail(text, "")
            elif "OpId_" in text:
                self.warn_of_damage(line)
        if self._averages:
            self.began = self._averages[0].line

    def finish(self) -> Iterator[Record]:
        yield from super().finish()
        averages, self._averages, self.began = self._averages, [], None
        yield from averages

    def _begin(self, line: Line) -> Call:
        self._first = line
        return self.begin(line.number)

    def end(self, cut: bool) -> Iterator[Record]:
        if self.call and self.call.is_average and self.call.phase == EXECUTE:
            self._averages += super().end(cut)
        else:
            yield from super().end(cut)

    def _on_figure(self, figure: re.Match[str], line: Line) -> Iterator[Record]:
        label, value, unit = figure[1], int(figure[3]), figure[4]
        call = self.call
        if label == NETRUN and unit == "us":
            yield from self.end(cut=False)
            self._on_netrun(value * 1000, line)
        elif call and unit == "cycles" and "OpId_" not in label and _DETAIL.match(f"{label}:"):
            call.add_detail(label, figure[3])
        elif call and call.by_viewer:
            backend = _BACKEND.fullmatch(label)
            if backend or unit == "us" or "OpId_" in label:
                event = CallEvent(backend[1] if backend else label, value, unit, not backend)
                self.add(event, line.number)
                call.phase = call.phase or (event.level.phase if event.level else None)
        elif call or (figure[2] and _OF_AN_INFERENCE.search(label)):
            if call and label in call.labels:  # its end is missing, and so is the next one's title
                yield from self.finish()
            call = self.call or self._begin(line)
            self.add(event := CallEvent(label, value, unit, "OpId_" in label), line.number)
            if event.level == (0, False, EXECUTE):
                call.phase = EXECUTE
                yield from self.end(cut=False)

    def _on_netrun(self, duration_ns: int, line: Line) -> None:
        statistic, graph = self.memory.get("statistic", "Average"), self.memory.get("graph", "")
        if statistic == "Average":
            call = self._begin(line)
            call.phase, call.caller = self.memory.get("phase"), (NETRUN, duration_ns)
            call.is_average = True
            call.name_graph(graph)
        elif statistic in _EXTREMES:
            for average in self._averages:
                get = (average.root.attributes or {}).get
                if graph in ("", f"Graph {get(f'{PREFIX}.graph_index')}: {average.model}"):
                    average.root.annotate({_EXTREMES[statistic]: duration_ns})


read = reader_of(_TextParser)
