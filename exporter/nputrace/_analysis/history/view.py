"""Put a history into words, for the terminal, Markdown, the page and the log."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nputrace._analysis.history.assessment import Affected, LatencyChange, Trend
from nputrace._analysis.history.groups import Scope
from nputrace._analysis.history.report import Presence, Report
from nputrace._analysis.history.series import Run, natural_order, rfc3339
from nputrace._analysis.history.steps import FEWEST_RUNS, median
from nputrace._analysis.inference.breakdown import UNKNOWN
from nputrace._analysis.inference.buckets import group_by
from nputrace._analysis.reports.blocks import (
    Block,
    Heading,
    Name,
    Paragraph,
    ReportTable,
    TableRow,
    Words,
)
from nputrace._analysis.reports.common import listed, marked_table
from nputrace._model.units import Unit, counted, percent

_BARS = "▁▂▃▄▅▆▇█"
_SPARK_RUNS, _MAX_NAMED = 20, 3
#: A trend line spans at least this much of its latency, so that noise looks flat.
LEAST_TREND_SPAN = 0.1


class Sections:
    """A report's changes in four lists: confirmed slower, unconfirmed, faster, and accepted."""

    def __init__(self, changes: Sequence[LatencyChange]) -> None:
        self.slower = [change for change in changes if change.is_alarming]
        self.accepted = [change for change in changes if change.accepted]
        others = [change for change in changes if not (change.is_alarming or change.accepted)]
        self.faster = [change for change in others if change.confirmed]
        self.unconfirmed = [change for change in others if not change.confirmed]


def history_view(report: Report, top: int) -> Iterator[Block]:
    sections = Sections(report.changes)
    yield Heading([verdict(report)])
    if silent := report.silent:
        lines = [silence(kind, one, report.now_ns) for kind, one in silent[:top]]
        yield Paragraph(["Silent"], [*lines, *_more(len(silent) - top)], strong=True)
    if troubled := report.troubled:
        lines = [["Board ", Name(one.name), f": {one.problem}"] for one in troubled[:top]]
        yield Paragraph(["To check"], [*lines, *_more(len(troubled) - top)], strong=True)
    for change in sections.slower[:top]:
        lines = [[_sparkline(trend_of(change, report)), "  ", *_when(change)], *causes(change)]
        yield Paragraph(headline(change), lines, strong=True)
    yield from (Paragraph(more) for more in _more(len(sections.slower) - top))
    for title, changes in (
        ("Unconfirmed, until more runs show it", sections.unconfirmed),
        ("Faster", sections.faster),
        ("Accepted", sections.accepted),
    ):
        if changes:
            lines = [line for change in changes[:top] for line in _briefly(change)]
            yield Paragraph([title], [*lines, *_more(len(changes) - top)], strong=True)
    if report.trends:
        yield _trend_table(report.trends, top)
    if note := advice(report):
        yield Paragraph([note])


def verdict(report: Report) -> str:
    boards = [board for board in report.boards if not board.retired]
    reported = sum(not board.silent for board in boards)
    slower = len(report.alarming)
    changes = counted(slower, "slowdown") if slower else "No confirmed slowdown"
    text = f"{changes}; {reported:,} of {counted(len(boards), 'board')} reporting"
    if report.troubled:
        text += f", {len(report.troubled):,} to check"
    return f"{text} so far; the daemon is catching up" if report.catching_up else text


def advice(report: Report) -> str | None:
    if report.trends and all(trend.key.board == UNKNOWN for trend in report.trends):
        return "No capture names its board. Give --path-template, or a sidecar, to tell them apart."
    if report.trends and all(len(trend.typicals_ns) <= FEWEST_RUNS for trend in report.trends):
        return f"A change can only show after {FEWEST_RUNS} earlier runs of a model on a board."
    return None


def headline(change: LatencyChange) -> Words:
    size = f"{percent(abs(change.change))} {change.direction}"
    if change.direction == "slower" and change.change < 0.02:
        size = f"partly off the accelerator ({percent(change.change, signed=True)})"
    if any(one.timing == "estimated" for one in change.series):
        size += " (estimated)"
    elif any(one.basis == "off_device" for one in change.series):
        size += " (off the device)"
    models = _named(change.models, change.out_of_models, "models")
    boards = _named(change.boards, change.out_of_boards, "boards")
    if change.scope is Scope.LAB:
        return [f"The lab is {size}: ", *models, " on ", *boards]
    if change.scope is Scope.BOARD:
        return [*boards, f" {'is' if len(change.boards) == 1 else 'are'} {size} for ", *models]
    return [*models, f" {'is' if len(change.models) == 1 else 'are'} {size} on ", *boards]


def causes(change: LatencyChange, max_ops: int = 2) -> list[Words]:
    where: Words = []
    if change.evidence and len(change.series) > 1:
        model = [" in ", Name(change.evidence.model)] if len(change.models) > 1 else []
        where = [*model, " on ", Name(change.evidence.board)]
    lines = [_op(row, where) for row in change.ops[:max_ops]]
    if abs(change.worst - change.change) > max(abs(change.change) / 4, 0.03):
        worst = next(one for one in change.series if one.change == change.worst)
        lines.append([f"It is {percent(abs(worst.change))} for ", Name(worst.key.name)])
    at_first = median([one.step for one in change.series])
    if abs(at_first - change.change) >= 0.02:
        lines.append([f"It was {percent(abs(at_first))} at first, and is partly undone"])
    if change.evidence and not change.ops:
        lines.append(["No single op explains it"])
    for one in change.attributes:
        before, after = (Name("unset" if v is None else v) for v in (one.before, one.after))
        lines.append([Name(one.name), " went from ", before, " to ", after])
    return lines


def silence(kind: str, presence: Presence, now_ns: int) -> Words:
    last = f"{ago(now_ns - presence.last_run_at_ns)}, at {moment(presence.last_run_at_ns)}"
    problem = f"; {presence.problem}" if presence.problem else ""
    return [subject(kind), Name(presence.name), f" last ran {last}{problem}"]


def subject(kind: str) -> str:
    """Return "Board " or "Model ", to begin a sentence. A series is named after its model."""
    return "Board " if kind == "board" else "Model "


def ago(elapsed_ns: float) -> str:
    minutes = int(elapsed_ns / 60e9)
    if minutes < -60:
        return "in the future"
    if minutes < 120:
        return f"{minutes} min ago" if minutes > 0 else "just now"
    return f"{minutes // 60} h ago" if minutes < 48 * 60 else f"{minutes // 1440:,} days ago"


def moment(unix_ns: int) -> str:
    return f"{rfc3339(unix_ns)[:16].replace('T', ' ')} UTC"


def latency(time_ns: float) -> str:
    return Unit.for_latency(time_ns)(time_ns)


def marks(*latencies: Run | Affected | Trend) -> str:
    """Return the caveats that apply to any of these latencies, such as "averaged, ops only"."""
    words = set()
    for one in latencies:
        if one.timing in ("averaged", "estimated"):
            words.add(one.timing)
        if one.basis == "ops" or one.timing == "derived":
            words.add("ops only")
        if one.basis == "off_device":
            words.add("off the device")
    return ", ".join(sorted(words))


def shared_marks(latencies: Iterable[Run | Affected | Trend]) -> str:
    """Return the caveats, such as "averaged", that all these latencies have, or else ""."""
    distinct = set(map(marks, latencies))
    return distinct.pop() if len(distinct) == 1 else ""


def trend_of(change: LatencyChange, report: Report) -> list[float]:
    keys = {affected.key for affected in change.series}
    return joint_trend([trend for trend in report.trends if trend.key in keys])


def joint_trend(trends: Sequence[Trend]) -> list[float]:
    """Combine several series' trend lines into one.

    Each is divided by its own median. They are aligned at their latest runs, and the median is
    taken at each point.
    """
    relative = []
    for trend in trends:
        level = median(trend.typicals_ns)
        relative.append([time_ns / level for time_ns in trend.typicals_ns])
    ages = range(int(median([len(runs) for runs in relative])), 0, -1)
    return [median([runs[-age] for runs in relative if age <= len(runs)]) for age in ages]


def _named(names: list[str], out_of: int, nouns: str) -> Words:
    if len(names) >= max(out_of, _MAX_NAMED):
        return [f"all {len(names):,} {nouns}"]
    if len(names) > _MAX_NAMED:
        return [f"{len(names):,} of {out_of:,} {nouns}"]
    return listed(names)


def onset(change: LatencyChange) -> Words:
    """Return words for when a change began: its date, and its first run's name if that has one."""
    date = change.first_run_at[:10]
    if change.first_run in (date, change.first_run_at):
        return [date]
    return [f"{date} (run ", Name(change.first_run), ")"]


def _when(change: LatencyChange) -> Words:
    return ["since ", *onset(change), f", {counted(change.runs, 'run')}; id {change.id}"]


def _briefly(change: LatencyChange) -> Iterator[Words]:
    yield [*headline(change), " ", *_when(change)]
    if not change.accepted and (change.ops or change.attributes):
        yield from (["↳ ", *line] for line in causes(change, max_ops=1))


def _op(row: dict[str, Any], where: Words) -> Words:
    unit = Unit.for_latency(max(row["base_ns"], row["new_ns"]))
    base, new = unit(row["base_ns"]), unit(row["new_ns"])
    texts = {"appeared": f" is new, and takes {new}", "vanished": f" is gone, and took {base}"}
    words = [Name(row["name"]), texts.get(row["status"], f" went from {base} to {new}"), *where]
    moved = row["base_device"] != row["new_device"]
    for one in (d for d in row["differences"] if not (moved and d["name"] == "fallback")):
        before, after = (Name(one[side] or "unknown") for side in ("before", "after"))
        words += [f", its {one['name'].replace('_', ' ')} from ", before, " to ", after]
    return words


def _more(count: int) -> list[Words]:
    return [[f"and {count:,} more, which --top shows"]] if count > 0 else []


def _trend_table(trends: list[Trend], top: int) -> ReportTable:
    """Return a table with a row for each series, or for each model if there are too many series."""
    title, groups = "Models", group_by(trends, lambda trend: trend.key.model)
    if len(trends) <= top or len(groups) == 1:
        title, groups = "Series", {t.key.name: [t] for t in trends}
    rows = []
    for name in sorted(groups, key=natural_order)[:top]:
        group = groups[name]
        latest = latency(median([trend.typicals_ns[-1] for trend in group]))
        tags = [f"median of {len(group):,} boards" if len(group) > 1 else None, marks(*group)]
        rows.append(TableRow(Name(name), [latest, _sparkline(joint_trend(group))], tags))
    return marked_table(title, ["latest", "trend"], rows, len(groups))


def _sparkline(values: Sequence[float]) -> str:
    values = values[-_SPARK_RUNS:]
    low = min(values)
    span = max(max(values) - low, low * LEAST_TREND_SPAN)
    return "".join(_BARS[round((value - low) / span * (len(_BARS) - 1))] for value in values)
