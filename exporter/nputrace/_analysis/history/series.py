"""The detector's input: one latency for each run of a model on a board."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import PurePath
from typing import NamedTuple

from nputrace._analysis.breakdown import UNKNOWN
from nputrace._analysis.latency import percentile
from nputrace._analysis.pooling import Pool
from nputrace._analysis.stats import Kind, RunStats

#: The dates, counters and endings that differ between the files of one model.
_FILE_NAME_NOISE = re.compile(r"((^|[-_. ]+|(?<=run))\d[\d_:T-]*)?(\.[A-Za-z0-9]{1,8})*$")


class SeriesKey(NamedTuple):
    board: str
    model: str
    format: str


class Run(NamedTuple):
    """One capture's inferences of a model, or all those with the same run name."""

    at_ns: int
    typical_ns: int
    name: str | None = None
    #: With the warm-up.
    inferences: int = 1
    #: The 10th and 90th percentiles, or 0 where the profiler gives only an average.
    low_ns: int = 0
    high_ns: int = 0
    #: How many of its ops missed the accelerator. None if the capture lists no ops.
    fallback_ops: int | None = None
    #: The numbers under which its captures are stored.
    captures: tuple[int, ...] = ()

    @classmethod
    def of(cls, stats: RunStats) -> "Run":
        ops, is_listed = stats.totals.ops, stats.kind is Kind.LISTED
        ranked_ns = sorted(stats.latencies_ns) if is_listed else [0]
        return cls(
            stats.end_unix_ns,
            stats.typical_ns,
            stats.run,
            max(stats.inferences, 0 if is_listed else stats.average.inferences),
            percentile(ranked_ns, 10),
            percentile(ranked_ns, 90),
            sum(bool(op.fallback) for op in ops) if ops else None,
        )

    @property
    def label(self) -> str:
        return self.name or rfc3339(self.at_ns)


@dataclass(frozen=True, slots=True, eq=False)
class Series:
    key: SeriesKey
    #: Oldest first, and never empty.
    runs: list[Run]

    def index_at(self, at_ns: int) -> int:
        """The position of the first run at or after a time."""
        return bisect_left(self.runs, at_ns, key=attrgetter("at_ns"))


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts rk-2 before rk-10."""
    return [int(s) if n % 2 else s for n, s in enumerate(re.split(r"([0-9]{1,18})", name))]


def rfc3339(unix_ns: int) -> str:
    return datetime.fromtimestamp(unix_ns // 10**9, UTC).isoformat().replace("+00:00", "Z")


def pool_capture(runs: list[RunStats]) -> list[RunStats]:
    """One capture's runs, as `summary` shows them."""
    pool = Pool()
    pool.add(runs)
    return pool.runs()


def _model_named_by(title: str) -> str:
    stems = (_FILE_NAME_NOISE.sub("", part, 1) for part in reversed(PurePath(title).parts))
    return next(filter(None, stems), UNKNOWN)


def _is_same_run(first: RunStats, other: RunStats) -> bool:
    """Whether they share a series. Runs that a reader marked do so only under the user's name."""
    is_joined = (
        other.is_named or first.run_start == other.run_start or first.process != other.process
    )
    is_alike = all(getattr(first, a) == getattr(other, a) for a in ("kind", "basis", "signature"))
    return is_joined and is_alike


def by_series(pooled: Iterable[RunStats], title: str) -> dict[SeriesKey, RunStats]:
    """Those runs of one capture that have a latency. A model with no name is known by its file."""
    found: dict[SeriesKey, RunStats] = {}
    seen: Counter[SeriesKey] = Counter()
    timed = [s for s in pooled if s.has_latency and s.typical_ns > 0]
    # An empty step beside real ones, such as a trace's last, is no run of a model.
    for stats in [s for s in timed if s.signature] or timed:
        model = stats.model or _model_named_by(title)
        model += f" ({stats.rank})" if stats.rank else ""
        key = SeriesKey(stats.board or UNKNOWN, model, stats.format)
        first = found.get(key)
        if first and _is_same_run(first, stats):
            found[key] = first.copy()
            found[key].merge(stats)
            continue
        seen[key] += 1
        found[key if seen[key] == 1 else key._replace(model=f"{model} ({seen[key]})")] = stats
    return found
