"""Pair each run on one side of a diff with the same model's run on the other."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import product

from nputrace._analysis.inference.buckets import group_by
from nputrace._analysis.runs.grouping import likeness
from nputrace._analysis.runs.stats import Kind, RunStats
from nputrace._model.records import Basis

#: Captures that only name the same file are repeats of one model if their latencies are this close.
_REPEAT_RATIO = 1.25

Pair = tuple[RunStats | None, RunStats | None]


def comparable(runs: Sequence[RunStats]) -> list[RunStats]:
    """Return the runs that `diff` can compare, which are those that finished and took any time.

    Failed inferences become a count on the run of their model. If a capture has whole inferences
    with ops, its fragments and empty steps are left out.
    """
    timed = [
        run for run in runs if run.kind not in (Kind.FAILED, Kind.TOTALS) and run.typical.value
    ]
    by_capture = group_by(timed, lambda run: (run.format, *run.captures))
    fullest = {key: max(map(_fullness, group)) for key, group in by_capture.items()}
    kept = [run for run in timed if _fullness(run) == fullest[run.format, *run.captures]]
    for fragments in (run for run in timed if run.basis is Basis.FRAGMENT and run not in kept):
        # A capture may end in the middle of one inference. Any more went unmeasured.
        owner = next(run for run in kept if run.captures == fragments.captures)
        owner.failed += fragments.inferences - len(fragments.captures)
    for failures in (run for run in runs if run.kind is Kind.FAILED):
        if owners := [run for run in kept if _may_own(run, failures)]:
            owner = max(owners, key=lambda run: likeness(run.signature, failures.signature))
            owner.failed += failures.inferences
    return kept


def _fullness(run: RunStats) -> tuple[bool, bool]:
    """Return a sort key for how complete a run is: whole inferences first, then those with ops."""
    return run.basis is not Basis.FRAGMENT, bool(run.signature)


def _may_own(run: RunStats, failures: RunStats) -> bool:
    """Decide whether these failed inferences may belong to this run's model.

    The names must agree. The failures need share only one op with the run, or have no ops at all.
    """
    ours, theirs = ((r.format, r.model or r.source, r.board, r.rank) for r in (run, failures))
    return ours == theirs and bool(run.signature & failures.signature or not failures.signature)


def pairs(base: Sequence[RunStats], new: Sequence[RunStats]) -> Iterator[Pair]:
    """Pair the runs of two sides by board and model, or by path where a model has no name."""
    if len(base) == len(new) == 1:
        yield base[0], new[0]
        return
    by_path = any(len({run.source for run in side}) > 1 for side in (base, new))
    by_board = any(len({run.board for run in side}) > 1 for side in (base, new))
    groups: dict[Hashable, tuple[list[RunStats], list[RunStats]]] = defaultdict(lambda: ([], []))
    took_turns = {run.comparison for run in base} & {run.comparison for run in new} - {None}
    for number, side in enumerate((base, new)):
        for run in side:
            name = run.model or (run.source if by_path else None)
            key: Hashable = run.format, name, run.board if by_board else None
            key = run.comparison if run.comparison in took_turns else key
            groups[key, run.rank][number].append(run)
    for ours, theirs in groups.values():
        if {run.source for run in ours} != {run.source for run in theirs}:
            ours, theirs = _with_repeats_pooled(ours), _with_repeats_pooled(theirs)
        yield from _best_pairs(ours, theirs)


def _with_repeats_pooled(runs: list[RunStats]) -> list[RunStats]:
    """Combine the runs that look like repeats: the same ops and inputs, and about the same latency.

    Model names are not used, since many different models are called `model`.
    """
    pooled: list[RunStats] = []
    for run in runs:
        if first := next((other for other in pooled if _is_repeat(other, run)), None):
            first.add_repeat(run)
        else:
            pooled.append(run.copy())
    return pooled


def _is_repeat(first: RunStats, run: RunStats) -> bool:
    ours, theirs = ((r.kind, r.is_total, r.basis, r.signature, r.inputs) for r in (first, run))
    if ours != theirs or first.source == run.source:
        return False
    return 1 / _REPEAT_RATIO <= first.typical.value / run.typical.value <= _REPEAT_RATIO


def _best_pairs(base: list[RunStats], new: list[RunStats]) -> Iterator[Pair]:
    """Pair each base run with the most similar new run, or with None if none is left.

    Similarity goes first by runtime settings, then by file name, then by ops, and then by input
    shape.
    """

    def fit(pair: tuple[RunStats, RunStats]) -> tuple[int, bool, float, bool]:
        ours, theirs = pair
        shares_file = not set(ours.captures).isdisjoint(theirs.captures)
        ops = likeness(ours.signature, theirs.signature)
        settings = len(ours.configuration & theirs.configuration)
        return settings, shares_file, ops, ours.inputs == theirs.inputs

    partners: dict[RunStats, RunStats] = {}
    taken: set[RunStats] = set()
    for ours, theirs in sorted(product(base, new), key=fit, reverse=True):
        if ours not in partners and theirs not in taken:
            partners[ours] = theirs
            taken.add(theirs)
    yield from ((run, partners.get(run)) for run in base)
    yield from ((None, run) for run in new if run not in taken)
