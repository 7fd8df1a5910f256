"""Remove the inferences that a report prints again.

Unless the program calls `ClearEvents()`, each report has all earlier inferences too.

A microcontroller may take exactly as many ticks every time, so equal rows alone prove nothing.
Each function keeps what it must remember in the log's `memory`.
"""

from typing import Any

from nputrace._formats.tflm.boundaries import Round, tags_of
from nputrace._formats.tflm.reports import TickRow
from nputrace._model.identity import digest_of_numbers


def _digest(rows: list[TickRow]) -> str:
    return digest_of_numbers([row.ticks or 0 for row in rows])


def new_rows(rows: list[TickRow], is_last: bool, memory: dict[str, Any]) -> list[TickRow]:
    """Return a report's rows, without those at its start that repeat the previous report."""
    count, digest, was_longer = memory.get("report", (0, "", False))
    is_longer = 0 < count < len(rows) and _digest(rows[:count]) == digest
    memory["report"] = len(rows), _digest(rows), is_longer
    if is_last and was_longer and len(rows) <= count and _digest(rows[:1]) == memory["first row"]:
        return []  # the log ends among the repeated rows
    memory["first row"] = _digest(rows[:1])
    return rows[count:] if is_longer else rows


def is_repeat(this: Round, following: Round | None, memory: dict[str, Any]) -> bool:
    """Decide whether a round only prints an earlier inference again.

    Each report repeats all earlier inferences, so consecutive reports read as a, a b, a b c.
    """
    seen, at = memory.get("rounds", ([], 0))
    digest = _digest(this.rows)
    if at < len(seen) and seen[at] == digest:
        goes_on = following and not following.follows_break and _digest(following.rows) != digest
        if len(seen) > 1 or goes_on:
            memory["rounds"] = seen, at + 1
            return True
    if 0 < at == len(seen):
        memory["rounds"] = [*seen, digest], 0
    else:
        memory["rounds"] = [digest] if this.follows_break else [], 0
    return False


def new_totals(rows: list[TickRow], memory: dict[str, Any]) -> list[TickRow]:
    """Return the ticks of one inference, from a table of totals by tag.

    If the totals have grown by about one inference, the previous table's are subtracted.
    """
    tags, before, step = memory.get("totals", ((), (), 0))
    ticks = [row.ticks or 0 for row in rows]
    if tuple(tags) == tags_of(rows):
        added = [now - then for now, then in zip(ticks, before, strict=True)]
        if min(added) >= 0 and abs(sum(added) - step) < step / 4:
            rows = [row._replace(ticks=more) for row, more in zip(rows, added, strict=True)]
    memory["totals"] = tags_of(rows), ticks, sum(row.ticks or 0 for row in rows)
    return rows
