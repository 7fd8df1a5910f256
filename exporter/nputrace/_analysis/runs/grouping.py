"""Decide which runs are of the same model, and so are combined into one `RunStats`.

`merge_runs` combines the results of successive reads of one growing capture. `RunPool` combines
runs from different captures.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from pathlib import PurePath

from nputrace._analysis.inference.buckets import group_by, grouped
from nputrace._analysis.runs.stats import Kind, RunStats
from nputrace._model.hints import FormatHints, matches
from nputrace._model.records import Basis, Timing

#: The share of ops that two inferences of one model have in common. It is the lower one where a
#: branch or an abridged table may explain the difference.
_HALF_ALIKE, _NEARLY_ALIKE = 0.5, 0.9


def most_alike(
    runs: Iterable[RunStats],
    signature: frozenset[int],
    may_lack_ops: Iterable[RunStats] = (),
    least: float = 0,
) -> RunStats | None:
    """Return the run whose set of ops is most like `signature`, or None if none is close enough.

    How close is enough depends on the format, and `least` can raise that share. A run in
    `may_lack_ops` also matches if either it or `signature` has no ops at all.
    """

    def fit(run: RunStats) -> float:
        ours = run.signature
        if not (ours and signature) and run in may_lack_ops:
            return 1
        share = likeness(ours, signature)
        return share if share >= max(least, _least_likeness(run.hints, ours, signature)) else 0

    best = max(runs, key=fit, default=None)
    return best if best and fit(best) else None


def _least_likeness(hints: FormatHints, ours: frozenset[int], theirs: frozenset[int]) -> float:
    """Return the share of ops that two inferences must have in common to count as one model.

    Half is enough in formats whose ops vary between inferences. In the others, one inference may
    lack a few of the other's ops, but if each has an op that the other lacks they are two models.
    """
    if hints.dynamic_graph or hints.partial_detail:
        return _HALF_ALIKE
    if not (ours <= theirs or theirs <= ours):
        return 1
    return _HALF_ALIKE if hints.abridged_tables else _NEARLY_ALIKE


def likeness(ours: frozenset[int], theirs: frozenset[int]) -> float:
    """Return the Jaccard similarity of two sets of ops: those in both, over those in either."""
    shared = len(ours & theirs)
    return shared / (len(ours) + len(theirs) - shared) if ours or theirs else 1


def stops_early(run: RunStats, whole: RunStats) -> bool:
    """Decide whether a run's inferences seem to have failed partway through the model.

    They did if they have only some of the ops of `whole`, and no op such as `If` could explain
    that.
    """
    branches = run.hints.branch_ops
    if not (branches and run.signature and run.signature < whole.signature):
        return False
    return not any(matches(branches, name) for name in run.totals.types)


def count_inferences(runs: Iterable[RunStats]) -> int:
    return sum(run.inferences for run in runs if run.kind is not Kind.TOTALS)


def _identity(run: RunStats) -> Hashable:
    is_fragment = run.basis is Basis.FRAGMENT
    return run.format, run.model, run.kind, run.is_total, is_fragment, run.process, run.rank


def merge_runs(runs: list[RunStats], later: Iterable[RunStats]) -> None:
    """Merge the runs from a later read of a growing capture into `runs`, in place.

    New inferences continue the latest run, unless the reader marked them as starting another.
    """
    by_end = sorted(runs, key=lambda run: run.sessions[-1].indexes[-1] if run.sessions else -1)
    latest = {(run.format, run.process): run.run_start for run in by_end}
    groups = group_by(runs, lambda run: (_identity(run), run.run_start))
    for run in later:
        start = latest.get((run.format, run.process)) if run.run_start is None else run.run_start
        same = groups[_identity(run), start]
        continues = run.hints.partial_detail and not any(s.is_new for s in run.sessions[:1])
        continues |= bool(run.separate_pass.inferences)
        if match := most_alike(same, run.signature, same if continues else ()):
            match.merge(run)
        elif run.sessions or run.separate_pass.inferences:
            runs.append(copy := run.copy())
            same.append(copy)
            copy.run_start = start


def _whose(run: RunStats) -> Hashable:
    return run.format, run.model, run.board, run.rank, run.source, run.run_start


class RunPool:
    """Gathers the runs of many captures, and combines those that are repeats of one model.

    With `by_model`, all runs of a model that the user named are combined. If `by_run` is set too,
    they must also have the same run name.
    """

    def __init__(self, by_model: bool = False, by_run: bool = False) -> None:
        self._by_model, self._by_run = by_model, by_run
        self._groups: dict[Hashable, list[RunStats]] = defaultdict(list)
        self._titles: Counter[str] = Counter()

    def unique(self, title: str) -> str:
        self._titles[title] += 1
        return title if self._titles[title] == 1 else f"{title} ({self._titles[title]})"

    def add(self, runs: list[RunStats]) -> None:
        """Add all the runs of one capture."""
        is_alone = count_inferences(runs) == 1
        for run in (run for run in runs if run.sessions):
            source, start, least = run.source, run.run_start, 1.0
            within: Hashable = run.process
            if (run.is_named or run.comparison) and self._by_model:
                inputs = frozenset(run.inputs if len(run.inputs) == 1 and not is_alone else ())
                source, start, least = None, None, _NEARLY_ALIKE
                within = self._by_run and run.run, inputs, run.comparison, run.configuration
            elif run.rotated_by:
                source, start, least = str(PurePath(run.captures[0]).parent), None, _NEARLY_ALIKE
                within = run.rotated_by
            elif is_alone and run.kind in (Kind.LISTED, Kind.FAILED):
                # Some profilers write a file for each request.
                source, start, within = str(PurePath(run.captures[0]).parent), None, run.run
            # An estimated latency may be another file's view of an inference that one measured.
            sort = run.kind, run.is_total, run.basis, run.timing is Timing.ESTIMATED
            copy = run.copy()
            copy.source, copy.run_start = source, start
            for session in copy.sessions[:1]:
                session.begins_run = True
            group = self._groups[_whose(copy), within, sort]
            if match := most_alike(group, run.signature, least=least):
                match.add_repeat(copy)
            else:
                group.append(copy)

    def runs(self) -> list[RunStats]:
        """Return the combined runs.

        Failed inferences become a count on the successful run of the same model. They are returned
        as a run of their own only if there is no such run.
        """
        runs = [run for group in self._groups.values() for run in group]
        by_capture = grouped((capture, run) for run in runs for capture in run.captures)
        for run in (run for run in runs if run.hints.branch_ops):
            if any(stops_early(run, other) for other in by_capture[run.captures[0]]):
                run.kind = Kind.FAILED
        has_ranks = len({run.rank for run in runs} - {None}) > 1
        for run in runs:
            run.failed, run.rank = 0, run.rank if has_ranks else None
        kept, finished = [], group_by((run for run in runs if run.kind is not Kind.FAILED), _whose)
        for run in runs:
            owners = (other for other in finished[_whose(run)] if run.signature <= other.signature)
            if run.kind is Kind.FAILED and (owner := next(owners, None)):
                owner.failed += run.inferences
            else:
                kept.append(run)
        return kept
