"""Helpers for naming runs and building tables, which the summary and diff reports share."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from heapq import nlargest
from typing import TypeVar

from nputrace._analysis.reports.blocks import Name, Paragraph, ReportTable, TableRow, Words
from nputrace._analysis.runs.stats import RunStats
from nputrace._analysis.runs.summary import Description
from nputrace._model.records import Timing
from nputrace._model.units import counted

_T = TypeVar("_T")


def captures_named(captures: Sequence[str]) -> Words:
    others = f" and {counted(len(captures) - 1, 'other capture')}" if len(captures) > 1 else ""
    return [Name(captures[0]), others]


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def listed(names: Sequence[str], most: int | None = None) -> Words:
    """Join names with commas, and say how many more there are beyond the first `most`."""
    shown = names[:most]
    more = [f" and {len(names) - len(shown):,} more"] if len(shown) < len(names) else []
    return [word for name in shown for word in (", ", Name(name))][1:] + more


def whose(run: Description) -> Words:
    """Return a run's model, board and run name for a heading, such as ", pose on rk3588, run 7"."""
    names = {", ": run.model, " on ": run.board, ", run ": run.run, " at ": run.rank}
    return [word for lead, name in names.items() if name for word in (lead, Name(name))]


def subjects(runs: Sequence[Description | RunStats], numbers: Sequence[int] = ()) -> list[Name]:
    """Return a name for each run's row in an overview, adding `#1`, `#2` to equal names."""
    names = list(map(_subject, runs))
    totals, seen = Counter(names), Counter[str]()
    numbered = []
    for position, name in enumerate(names):
        seen[name] += 1
        number = numbers[position] if numbers else seen[name]
        numbered.append(Name(f"{name} #{number}" if totals[name] > 1 else name))
    return numbered


def _subject(run: Description | RunStats) -> str:
    """Name a run by its model and board, and add its path where those may be ambiguous."""
    path = None if run.model and (run.board or run.run) else run.captures[0]
    return ", ".join(filter(None, (run.model, run.board, run.rank, path)))


def details_note(hidden: int) -> Iterator[Paragraph]:
    if hidden:
        yield Paragraph([f"{hidden:,} more are not shown in full. Raise --top, or name a capture."])


def largest(rows: Sequence[_T], top: int, size: Callable[[_T], float]) -> list[_T]:
    """Return the `top` largest rows in their original order, which may be that of a tree."""
    return [rows[n] for n in sorted(nlargest(top, range(len(rows)), key=lambda n: size(rows[n])))]


def mark(timing: Timing) -> str | None:
    """Return a caveat for a duration, such as "averaged", or None if the duration was measured."""
    return None if timing in (Timing.MEASURED, Timing.PLACED) else timing.value


def op_named(name: str, op_type: str | None) -> Name:
    says_it = all(word in name.lower() for word in (op_type or "").lower().split())
    return Name(name if says_it else f"{name}: {op_type}")


def marked_table(
    title: str, headers: Sequence[str], rows: list[TableRow], out_of: int
) -> ReportTable:
    """Build a table from rows whose last tag is a caveat such as "averaged", or None.

    If all rows have the same caveat, it is shown once in the title instead. `out_of` is the number
    of rows before `--top` cut them.
    """
    marks = {row.tags[-1] if row.tags else None for row in rows}
    if len(marks) == 1 and (common := marks.pop()):
        title, rows = f"{title} ({common})", [replace(row, tags=row.tags[:-1]) for row in rows]
    return ReportTable(title, headers, rows, out_of - len(rows))
