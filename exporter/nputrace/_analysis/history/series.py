"""Turn captures into series, which have one latency for each run of a model on a board."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import compress
from operator import attrgetter
from pathlib import PurePath
from statistics import mode
from typing import NamedTuple

from nputrace._analysis.inference.breakdown import UNKNOWN
from nputrace._analysis.runs.grouping import RunPool, likeness
from nputrace._analysis.runs.latency import percentile
from nputrace._analysis.runs.stats import Kind, RunStats

#: The dates, counters and endings that differ between the files of one model.
_FILE_NAME_NOISE = re.compile(r"((^|[-_. ]+|(?<=run))\d[\d_:T-]*)?(\.[A-Za-z0-9]{1,8})*$")
_ENDINGS = re.compile(r"(\.[A-Za-z][A-Za-z0-9]{0,7})*$")
#: How much of their ops two runs with no model's name must share to be of one model.
_SAME_MODEL = 0.8
#: The launches in one capture follow each other in time only across a pause of this length.
_PAUSE_NS = 3600 * 10**9
#: Further launches without a pause are combined, so that a capture cannot flood the grid.
_LONGEST_SWEEP = 16


class SeriesKey(NamedTuple):
    board: str
    model: str
    format: str

    @property
    def name(self) -> str:
        return f"{self.model} on {self.board}"


class Run(NamedTuple):
    """One point of a series: the latency of one launch of a model.

    Launches that have the same run name, and are within 20 hours, count as one run.
    """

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
    #: The `Basis` and the `Timing` of its latency, if they are known.
    basis: str | None = None
    timing: str | None = None
    #: The numbers under which its captures are stored, and which of the series' runs in each it is.
    captures: tuple[int, ...] = ()
    parts: tuple[int, ...] = ()
    #: Whether other runs of its series have the same name, such as `nightly`.
    shares_name: bool = False
    #: What was wrong with its file's date, if `at_ns` had to be found in another way.
    clock_fault: str | None = None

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
            stats.basis and stats.basis.value,
            stats.timing.value,
        )

    @property
    def inferred(self) -> str | None:
        """`averaged` or `estimated` if the latency is of that kind, or None if it was measured."""
        return self.timing if self.timing in ("averaged", "estimated") else None

    @property
    def own_name(self) -> str | None:
        return None if self.shares_name else self.name

    @property
    def label(self) -> str:
        return self.own_name or rfc3339(self.at_ns)


@dataclass(frozen=True, slots=True, eq=False)
class Series:
    key: SeriesKey
    #: Oldest first, and never empty.
    runs: list[Run]

    @classmethod
    def of(cls, key: SeriesKey, runs: list[Run]) -> "Series":
        """Build a series from runs in any order, and flag the runs whose name is not unique."""
        names = Counter(run.name for run in runs if run.name)
        runs = [r._replace(shares_name=True) if names[r.name or ""] > 1 else r for r in runs]
        return cls(key, sorted(runs, key=attrgetter("at_ns")))

    def index_at(self, at_ns: int) -> int:
        """Return the position of the first run at or after a time."""
        return bisect_left(self.runs, at_ns, key=attrgetter("at_ns"))

    def comparable(self, to_latest: bool = False) -> "Series":
        """Return the series with only the runs whose latencies can be compared with each other.

        A measurement, a sum of ops, an average and an estimate are different kinds of latency. The
        kind that is kept is the commonest in the last three runs, or with `to_latest` that of the
        last run.
        """
        # An earlier release stored no basis. Its runs go with the first that has one.
        first_basis = next((run.basis for run in self.runs if run.basis), None)
        kinds = [(run.basis or first_basis, run.inferred) for run in self.runs]
        if len(set(kinds)) == 1:
            return self
        latest = kinds[-1:] if to_latest else kinds[-3:]
        measured = [kind for kind in latest if kind[1] != "estimated" and kind[0] != "off_device"]
        usual = mode(reversed(measured or latest))
        return Series(self.key, list(compress(self.runs, (kind == usual for kind in kinds))))


class Identity(NamedTuple):
    """The ops and the input shape by which a model without a name is recognised in later runs.

    The daemon stores it, so its fields must stay as they are.
    """

    ops: frozenset[int]
    #: The shape of its input, if that is known and never varies.
    input: str = ""

    @classmethod
    def of(cls, stats: RunStats) -> "Identity":
        return cls(stats.signature, min(stats.inputs) if len(stats.inputs) == 1 else "")

    def matches(self, other: "Identity") -> bool:
        is_resized = bool(self.input and other.input) and self.input != other.input
        return _is_same_model(self.ops, other.ops) and not is_resized


def natural_order(name: str) -> list[str | int]:
    """Return a sort key that puts rk-2 before rk-10."""
    return [int(s) if n % 2 else s for n, s in enumerate(re.split(r"([0-9]{1,18})", name))]


def rfc3339(unix_ns: int) -> str:
    return datetime.fromtimestamp(unix_ns // 10**9, UTC).isoformat().replace("+00:00", "Z")


def pool_capture(runs: list[RunStats]) -> list[RunStats]:
    """Combine one capture's runs as `summary` does."""
    pool = RunPool()
    pool.add(runs)
    return pool.runs()


def model_in_title(title: str) -> tuple[str, str]:
    """Guess a model's name from a capture's path.

    Return the name without any final date or counter, and the name with it: `yolo` and `yolo-12`
    for `yolo-12.log`.
    """
    parts = PurePath(title).parts
    for number in reversed(range(len(parts))):
        if stem := _FILE_NAME_NOISE.sub("", parts[number], 1):
            return stem, _ENDINGS.sub("", "/".join(parts[number:]), 1)
    return UNKNOWN, _ENDINGS.sub("", title, 1)


def _join(runs: list[RunStats], other: RunStats, is_last_resort: bool) -> bool:
    """Try to add a run to `runs`, which one series has from the same capture. Return if it fit.

    Another process's part of the same launch is merged into the last run. A later launch is
    appended only after an hour's pause, since one that follows at once may be another size of the
    model. With `is_last_resort`, such a launch is merged instead.
    """
    last = runs[-1]
    is_same_launch = last.process != other.process or last.run_start == other.run_start
    is_alike = all(getattr(last, a) == getattr(other, a) for a in ("kind", "basis", "signature"))
    is_same_model = other.is_named or _is_same_model(last.signature, other.signature)
    continues = is_same_model and other.start_unix_ns - last.end_unix_ns >= _PAUSE_NS
    if is_alike and (is_same_launch or (is_last_resort and not continues)):
        runs[-1] = last.copy()
        runs[-1].merge(other)
        return True
    if continues:
        runs.append(other)
    return continues


def _is_same_model(ours: frozenset[int], theirs: frozenset[int]) -> bool:
    return likeness(ours, theirs) >= _SAME_MODEL


def by_series(pooled: Iterable[RunStats], title: str) -> dict[SeriesKey, list[RunStats]]:
    """Group one capture's runs by board, model and format, leaving out those without a latency.

    A model that has no name is named after the capture's file.
    """
    found: dict[SeriesKey, list[RunStats]] = {}
    timed = [s for s in pooled if s.has_latency and s.typical_ns > 0]
    # An empty step beside real ones, such as a trace's last, is no run of a model.
    for stats in [s for s in timed if s.signature] or timed:
        model = stats.model or model_in_title(title)[0]
        model += f" ({stats.rank})" if stats.rank else ""
        key, number = SeriesKey(stats.board or UNKNOWN, model, stats.format), 1
        while key in found and not _join(found[key], stats, number >= _LONGEST_SWEEP):
            number += 1
            key = key._replace(model=f"{model} ({number})")
        found.setdefault(key, [stats])
    return found
