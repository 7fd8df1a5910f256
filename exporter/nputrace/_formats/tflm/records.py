"""Read a console log of TensorFlow Lite Micro.

Only later rows show where an inference ends and how fast the ticks are, so rows are gathered and
then read together.
"""

import re
from collections.abc import Iterator
from itertools import chain, groupby, zip_longest

from nputrace._formats.common.console_log import ReportParser, reader_of
from nputrace._formats.tflm import boundaries, repeats, reports, spans
from nputrace._formats.tflm.control_flow import with_bodies
from nputrace._formats.tflm.reports import Printout, Style, TickRow
from nputrace._formats.tflm.tick_rate import inferred_mhz
from nputrace._input.lines import Line
from nputrace._model import attributes as attr
from nputrace._model.diagnostics import Code
from nputrace._model.records import Basis, RawSpan, Record, RunStart, Timing

#: The profiler holds 4096 events, so this many rows span more than two whole reports.
_GATHERED_ROWS = 8200
_ASSUMED_MHZ = 1000.0
_SETUP = re.compile(r"tflite::|Initiali[sz]e|.*AllocateTensors")
#: The older benchmarks time a loop of inferences, as in `KeywordRunNIerations(10)`, spelt so.
_LOOP = re.compile(r".*erations\(([1-9]\d{0,8})\)")


class MicroProfilerParser(ReportParser):
    def reset(self) -> None:
        self._printouts: list[Printout] = []
        self._row_count = 0
        self._was_row = False

    def feed(self, line: Line) -> Iterator[Record]:
        last = self._printouts[-1] if self._printouts else None
        follows_row, self._was_row = self._was_row, False
        if row := reports.log_row(line):
            if last and follows_row and not line.writer:  # a blank line parts reports too
                follows_row = last.rows[-1].line + 1 == line.number
            if not (last and follows_row and _is_op(row) and _is_op(last.rows[-1])):
                last = Printout(Style.LOG, line.number, follows_row=follows_row)
                self._printouts.append(last)
            last.rows.append(row)
            self._was_row = True
        elif table := reports.table_begun_by(line):
            self._printouts.append(table)
        else:
            is_in_table = last and last.style is not Style.LOG and not last.has_ended
            if not (last and is_in_table and reports.add_table_row(last, line)):
                return
        self.began = self._printouts[0].line
        self._row_count += 1
        if self._row_count >= _GATHERED_ROWS and (held := self._take_last()):
            yield from self._records()
            self._printouts, self.began = [held], held.line
            self._row_count = len(held.rows) + (held.style is not Style.LOG) + held.has_ended

    def finish(self) -> Iterator[Record]:
        yield from self._records()
        self._printouts, self._row_count, self.began = [], 0, None

    def _take_last(self) -> Printout | None:
        """Remove and return the latest rows, which later lines may continue.

        They are the last printout, or only its last inference if that printout is long.
        """
        last = self._printouts[-1]
        if last.style is Style.LOG and len(last.rows) > _GATHERED_ROWS // 2:
            outermost = with_bodies(last.rows)
            found, _ = boundaries.rounds([outermost], self._models())
            first = found[-1].rows[0] if len(found) > 1 else outermost[-1]
            rows = [row for row in last.rows[1:] if row.line >= first.line]
            del last.rows[-len(rows) :]
            return Printout(Style.LOG, rows[0].line, rows)
        return self._printouts.pop() if len(self._printouts) > 1 else None

    def _models(self) -> list[boundaries.Tags]:
        return list(map(tuple, self.memory.get("models", ())))

    def _records(self) -> Iterator[Record]:
        rows = [row for printout in self._printouts for row in printout.rows]
        if not any(row.ticks for row in rows):
            if spans.is_of_a_model(rows):
                cause = "every tick count is 0, so this port of TensorFlow Lite Micro has no timer"
                remedy = "implement tflite::GetCurrentTimeTicks() and ticks_per_second()"
                self.diagnostics.warn(Code.NO_INFERENCE, cause, remedy, self.began)
            return
        known_mhz = self.settings.clock_mhz or inferred_mhz(rows, self.memory)
        timing = Timing.MEASURED if self.settings.clock_mhz else Timing.ESTIMATED
        rate = spans.TickRate(known_mhz or _ASSUMED_MHZ, timing)
        for root, line in self._roots(rate):
            if not known_mhz:
                cause = f"the rate of the ticks is unknown, so {rate.mhz:g} MHz was assumed"
                remedy = "give the rate of the ticks with --clock-mhz, which is 1 for microseconds"
                self.diagnostics.warn(Code.ASSUMED_CLOCK, cause, remedy)
            if self.memory.setdefault("mhz", rate.mhz) != rate.mhz:
                self.memory["mhz"] = rate.mhz  # times at two rates must not be pooled
                root.annotate({attr.RUN_START: RunStart.FIRST.value})
            yield Record(root, "", line=line)

    def _roots(self, rate: spans.TickRate) -> Iterator[tuple[RawSpan, int]]:
        """Yield the root span and the line number of each set-up and inference.

        Totals by tag and the times of loops are used only if the log lists no single ops.
        """
        printouts = _with_loops_joined([p for p in self._printouts if p.rows])
        self.memory["has rows"] = self.memory.get("has rows") or any(map(_lists_ops, printouts))
        if self.memory["has rows"]:
            printouts = [p for p in printouts if _lists_ops(p) or _is_setup(p)]
        for (lists_ops, is_setup), group in groupby(
            printouts, lambda p: (_lists_ops(p), _is_setup(p))
        ):
            same = list(group)
            if is_setup:
                yield spans.setup([row for p in same for row in p.rows], rate), same[0].line
            elif lists_ops:
                yield from self._inferences(same, rate)
            else:
                means = (p for p in same if spans.is_of_a_model(p.rows))
                yield from ((self._mean(p, rate), p.line) for p in means)

    def _inferences(
        self, printouts: list[Printout], rate: spans.TickRate
    ) -> Iterator[tuple[RawSpan, int]]:
        # A log may print every inference in both styles.
        style = self.memory.setdefault("style", printouts[0].style.name)
        printouts = [p for p in printouts if p.style.name == style] or printouts
        damaged = {row.line for p in printouts if p.lacks_rows for row in p.rows}
        blocks = [p.rows for p in printouts]
        if boundaries.is_mostly_noise(blocks):
            blocks = [list(chain(*blocks))]
        else:
            blocks = [repeats.new_rows(rows, rows is blocks[-1], self.memory) for rows in blocks]
        blocks = [with_bodies(rows) for rows in blocks if rows]
        found, self.memory["models"] = boundaries.rounds(blocks, self._models())
        for this, following in zip_longest(found, found[1:]):
            if repeats.is_repeat(this, following, self.memory):
                continue
            if spans.is_of_a_model(this.rows):
                root, line = spans.inference(this.rows, rate), this.rows[0].line
                if this.is_fragment or line in damaged:
                    self._mark_fragment(root, this.rows[-1])
                yield root, line

    def _mean(self, printout: Printout, rate: spans.TickRate) -> RawSpan:
        """Return an averaged inference, from the time of a loop or a table of totals by tag."""
        first = printout.rows[0]
        if printout.style is Style.LOG and (loop := _LOOP.fullmatch(first.tag)):
            mean = first._replace(ticks=(first.ticks or 0) // int(loop[1]))
            root = spans.inference([mean], rate, are_totals=True)
            root.annotate({attr.INFERENCE_COUNT: int(loop[1])})
            return root
        if printout.lacks_rows or not printout.has_ended:
            root = spans.inference(printout.rows, rate, are_totals=True)
            self._mark_fragment(root, printout.rows[-1])
            return root
        rows = repeats.new_totals(printout.rows, self.memory)
        return spans.inference(rows, rate, are_totals=True)

    def _mark_fragment(self, root: RawSpan, last: TickRow) -> None:
        root.annotate({attr.BASIS: Basis.FRAGMENT.value})
        if self._printouts[-1].rows[-1:] == [last]:
            self.warn_of_cut("the last report lacks some of its rows", last.line)
        else:
            cause = "a report lacks some of its rows, so it is kept out of the figures"
            remedy = "check that the console drops no lines"
            self.diagnostics.warn(Code.DAMAGED, cause, remedy, last.line)


def _is_op(row: TickRow) -> bool:
    return reports.is_operator(row.tag) or not (_SETUP.match(row.tag) or _LOOP.match(row.tag))


def _is_setup(printout: Printout) -> bool:
    return all(_SETUP.match(row.tag) for row in printout.rows)


def _lists_ops(printout: Printout) -> bool:
    return printout.style is not Style.PER_TAG and _is_op(printout.rows[-1])


def _with_loops_joined(printouts: list[Printout]) -> list[Printout]:
    """Join each row that times a loop of one inference to the op rows that follow it."""
    joined: list[Printout] = []
    for printout in printouts:
        before = joined[-1].rows[-1] if joined else None
        is_next = printout.follows_row and _lists_ops(printout)
        if before and is_next and before.tag.endswith("erations(1)"):
            joined[-1] = Printout(Style.LOG, before.line, [before, *printout.rows])
        else:
            joined.append(printout)
    return joined


read = reader_of(MicroProfilerParser)
