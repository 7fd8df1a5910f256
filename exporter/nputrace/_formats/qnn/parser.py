"""What the CSV and the text share: collecting a group's events, and judging it at its end."""

from collections.abc import Iterator
from typing import Any, ClassVar

from nputrace._formats.common.console_log import CAPTURE_AGAIN, ReportParser
from nputrace._formats.qnn.groups import Event, Group, record_of, total_cycles
from nputrace._input.limits import check_spans
from nputrace._model.diagnostics import Code, Diagnostics
from nputrace._model.records import Record, Timing


class GroupParser(ReportParser):
    #: Of an inference's durations.
    timing: ClassVar[Timing]

    def __init__(self, memory: dict[str, Any], diagnostics: Diagnostics) -> None:
        super().__init__(memory, diagnostics)
        self.group: Group | None = None

    def begin(self, line: int) -> Group:
        self.began, self.group = line, Group(line)
        return self.group

    def add(self, event: Event, line: int) -> None:
        group = self.group or self.begin(line)
        group.events.append(event)
        if not event.is_sub_event:
            group.labels.add(event.label)
        check_spans(len(group.events), "profile a smaller model", line)

    def finish(self) -> Iterator[Record]:
        group = self.group
        return self.end(cut=bool(group and (not group.phase or group.lacks_its_outermost_level())))

    def end(self, cut: bool) -> Iterator[Record]:
        group, self.group, self.began = self.group, None, None
        if not group:
            return
        cause = "a group of rows stops before its last"
        if record := record_of(group, self.timing):
            yield self.cut_short(record, cause) if cut else self._checked(record, group)
        elif cut:
            self.diagnostics.warn(Code.CUT_SHORT, cause, CAPTURE_AGAIN, group.line)

    def _checked(self, record: Record, group: Group) -> Record:
        ops = [event.value for event in group.events if event.is_sub_event]
        total = total_cycles(group)
        # Each of a report's averages is rounded on its own.
        rounding = len(ops) if self.timing is Timing.AVERAGED else 0
        if ops and total is not None and abs(sum(ops) - total) > rounding:
            cause = f"the ops have {sum(ops):,} cycles, but the accelerator's total is {total:,}"
            remedy = "what is missing is a gap; if the file was edited, use the original"
            self.diagnostics.warn(Code.INCONSISTENT, cause, remedy, group.line)
        return record
