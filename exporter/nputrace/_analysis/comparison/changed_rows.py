"""Find the levels, op types and ops whose time changed between two runs.

The fields of the dataclasses are public, as members of `diff --json`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

from nputrace._analysis.comparison.context_changes import Difference, op_differences
from nputrace._analysis.comparison.layer_matching import layer_matches, share_a_graph
from nputrace._analysis.comparison.op_matching import OpMatch, matches
from nputrace._analysis.comparison.slowdown import Slowdown
from nputrace._analysis.inference.roles import Path
from nputrace._analysis.inference.symptoms import UNTIMED
from nputrace._analysis.inference.totals import Figure, Operator, SumTable, Totals, least_certain
from nputrace._analysis.runs import significance
from nputrace._analysis.runs.modules import NamedFigures, module_tree
from nputrace._analysis.runs.significance import Mean, between_runs
from nputrace._analysis.runs.stats import Kind, RunStats
from nputrace._analysis.runs.summary import places_of
from nputrace._model.attributes import UNKNOWN_TYPE, UNKNOWN_TYPE_AT_LEAST
from nputrace._model.hints import FindingCode
from nputrace._model.records import Basis, Timing

#: A part that moves less than this much of the latency is left out, if only its time changed.
_LEAST_EFFECT = 0.001
#: A row that noise could explain is listed only if it holds this much of a real change.
MUCH = 0.2
#: Ops changed alike if this share of them each changed by at least half as much as the whole.
_NEARLY_ALL = 0.9
#: The name that the JSON gives to the level of unattributed time.
UNATTRIBUTED = "unexplained"

#: What identifies a level, an op type or an op.
_Key = Path | str | Operator


class Status(StrEnum):
    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    APPEARED = "appeared"
    VANISHED = "vanished"
    FUSED = "fused"
    SPLIT = "split"


@dataclass(frozen=True, slots=True)
class RowChange:
    name: str
    type: str | None
    place: str | None
    status: Status
    base_ns: int
    new_ns: int
    interval_ns: tuple[int, int] | None
    effect_ns: int
    base_calls: float
    new_calls: float
    timing: Timing
    #: The ops that were fused into it, or that it was split into.
    members: list[str]
    #: Whether noise could explain it.
    uncertain: bool
    base_name: str | None
    base_device: str | None
    new_device: str | None
    differences: list[Difference]
    #: Its shortest self time in any inference, where the side lists several.
    base_best_ns: int | None
    new_best_ns: int | None
    #: Where a model file pairs the ops: the row's layers, and the ops that ran them on each side.
    layers: list[str]
    base_ops: list[str]
    new_ops: list[str]


@dataclass(frozen=True, slots=True)
class ModuleChange:
    path: Path
    blocks: int
    base_ns: int
    new_ns: int
    effect_ns: int


class _Part(NamedTuple):
    """One level, op type or op to compare, with the keys of its rows in each run's tables."""

    name: str
    base: Sequence[_Key]
    new: Sequence[_Key]
    #: Only for an op: how the two sides' ops were paired, and how they differ.
    match: OpMatch = OpMatch([], [])
    type: str | None = None
    place: str | None = None
    devices: tuple[str | None, str | None] = (None, None)
    differences: Sequence[Difference] = ()

    @property
    def structure(self) -> Status:
        """Whether it was fused, was split, appeared, vanished, or is the same on both sides."""
        if self.match.members:
            return Status.SPLIT if self.match.is_split else Status.FUSED
        if self.base and self.new:
            return Status.SAME
        return Status.VANISHED if self.base else Status.APPEARED


class _Means:
    """Gives the mean times per inference of one run's levels, op types and ops."""

    def __init__(self, side: RunStats, is_between_runs: bool) -> None:
        self.totals = totals = side.totals
        self.count = totals.inferences
        tables: list[SumTable[Any]] = [totals.levels, totals.types, totals.ops]
        self.figures = {key: figure for table in tables for key, figure in table.figures().items()}
        self.latency_ns = self.totals.latency_ns / self.count
        self._runs = [_Means(run, False) for run in side.repeats] if is_between_runs else []
        self._is_listed = side.kind is Kind.LISTED and not side.uses_average and self.count > 1
        # Where the input varies, a best time would only be that of the smallest.
        self._has_best = self._is_listed and len(side.inputs) == 1
        self._independent = significance.independence(side.latencies_ns)

    def own(self, keys: Sequence[_Key]) -> Mean:
        """Return the mean self time of these rows, with its variance.

        The variance is that between runs if the side has several, and otherwise between inferences.
        """
        if self._runs:
            each_ns = [run.own_ns(keys) for run in self._runs]
            return between_runs(self.own_ns(keys), each_ns, [run.count for run in self._runs])
        if not self._is_listed:
            return Mean(self.own_ns(keys), 0, 1)
        means = [
            significance.mean_of_sums(figure.own_ns, figure.squares, self.count, self._independent)
            for figure in self.of(keys) or [Figure(Timing.MEASURED)]
        ]
        # The spreads of fused ops are added as if they rose and fell together, to be safe.
        deviation = sum(mean.variance**0.5 for mean in means)
        return Mean(self.own_ns(keys), deviation**2, means[0].size)

    def of(self, keys: Sequence[_Key]) -> list[Figure]:
        return [self.figures[key] for key in keys if key in self.figures]

    def own_ns(self, keys: Sequence[_Key]) -> float:
        return sum(figure.own_ns for figure in self.of(keys)) / self.count

    def best_ns(self, keys: Sequence[_Key]) -> int | None:
        times_ns = [figure.best_ns for figure in self.of(keys)]
        if not (self._has_best and keys) or None in times_ns:
            return None
        return round(sum(time_ns or 0 for time_ns in times_ns))

    def effect_ns(self, keys: Sequence[_Key]) -> float:
        return sum(figure.effect_ns for figure in self.of(keys)) / self.count

    def calls(self, keys: Sequence[_Key]) -> float:
        return sum(figure.calls for figure in self.of(keys)) / self.count

    def always_has(self, keys: Sequence[_Key]) -> bool:
        """Whether every inference ran these ops, seemingly the same number of times each."""
        return all(f.seen == self.count and f.calls % self.count == 0 for f in self.of(keys))

    def fallback_calls(self, only_untimed: bool) -> dict[str, float]:
        symptoms = [s for s in self.totals.symptoms if s.code is FindingCode.FALLBACK]
        if only_untimed:
            symptoms = [s for s in symptoms if s.subject == UNTIMED]
        return {name: calls / self.count for s in symptoms for name, calls in s.calls.items()}


class ChangedRows:
    """Compares two runs row by row, in tables of levels, op types and ops.

    There is a table of ops only if both runs list all their ops. That of levels is empty unless the
    two latencies measure the same thing.
    """

    def __init__(
        self, base: RunStats, new: RunStats, slowdown: Slowdown, is_comparable: bool
    ) -> None:
        self._slowdown = slowdown
        self._base, self._new = (_Means(side, slowdown.is_between_runs) for side in (base, new))
        self._least_ns = _LEAST_EFFECT * max(self._base.latency_ns, self._new.latency_ns)
        self._tables: dict[str, list[_Part]] = {"levels": [], "op_types": []}
        #: How many ops both sides have by name, if both list all of them.
        self.shared_ops: int | None = None
        self.is_by_layers = False
        if _have_like_detail(base, new):
            self._fill_tables(base, new, is_comparable)
        #: What the rows of a table and its remainder add up to: the change in the mean latency, or
        #: else in the time of the ops.
        self.change_ns = round(self._new.latency_ns - self._base.latency_ns)
        if not is_comparable:
            self.change_ns = round(sum(map(self._effect_ns, self._tables["op_types"])))

    def _fill_tables(self, base: RunStats, new: RunStats, has_levels: bool) -> None:
        before, after = self._base.totals, self._new.totals
        paths = dict.fromkeys((*before.levels, *after.levels))
        types = dict.fromkeys((*before.types, *after.types))
        # Beside a separate pass, a lone root is the whole latency, and not unattributed time.
        for side in (base, new):
            has_levels &= len(side.totals.levels) > 1 or not side.separate_pass.inferences
        if has_levels:
            self._tables["levels"] = [self._part(" > ".join(p) or UNATTRIBUTED, p) for p in paths]
        self._tables["op_types"] = [self._part(name, name) for name in types]
        if not any(totals.by_type or not totals.ops for totals in (before, after)):
            ops = _in_order(before), _in_order(after)
            self.is_by_layers = share_a_graph(before, after)
            found = layer_matches(before, after, *ops) if self.is_by_layers else matches(*ops)
            self._tables["ops"] = list(_op_parts(base, new, found))
            self.shared_ops = sum(match.is_by_name for match in found)

    def _part(self, name: str, key: _Key) -> _Part:
        base, new = ([key] if key in side.figures else [] for side in (self._base, self._new))
        return _Part(name, base, new)

    def changes(self, is_real: bool, is_disturbed: bool) -> dict[str, list[RowChange]]:
        """Return the rows that changed in each table, the largest effect first."""
        comparisons = sum(map(len, self._tables.values()))
        tables = {}
        for name, parts in self._tables.items():
            rows = [self._change(part, comparisons, is_disturbed) for part in parts]
            # Beside small rows that are certain, the large one must not hide in the remainder.
            needs_cause = is_real or any(is_listed for _, is_listed in rows)
            listed = []
            for change, is_listed in rows:
                if needs_cause and self._explains_much(change, is_disturbed):
                    listed.append(_with_sign(change))
                elif is_listed:
                    listed.append(change)
            tables[name] = sorted(listed, key=lambda change: abs(change.effect_ns), reverse=True)
        return tables

    def _explains_much(self, row: RowChange, is_disturbed: bool) -> bool:
        """Decide whether one row accounts for a large part of the change in latency.

        Its shortest time must have moved the same way, unless other load disturbed a run.
        """
        # An op also loses effect when another grows beside it, which is no change of its own.
        has_moved = row.effect_ns * (row.new_ns - row.base_ns) > 0
        is_large = abs(row.effect_ns) > max(MUCH * abs(self.change_ns), self._least_ns)
        return has_moved and is_large and (is_disturbed or self._best_time_agrees(row))

    def _best_time_agrees(self, row: RowChange) -> bool:
        """Decide whether an op's shortest time moved in the same direction as its mean.

        If it did not, a stall probably raised the mean. The answer is always yes if several runs
        agree that the mean latency changed while the best case did not.
        """
        if row.base_best_ns is None or row.new_best_ns is None or self._is_only_in_means:
            return True
        sign = 1 if row.new_ns > row.base_ns else -1
        return sign * (row.new_best_ns - row.base_best_ns) >= self._least_ns

    @property
    def _is_only_in_means(self) -> bool:
        """Whether several runs agree that the latency changed, though the best case hardly did."""
        slowdown = self._slowdown
        if not (slowdown.is_between_runs and slowdown.interval):
            return False
        is_significant = slowdown.interval[0] > 0 or slowdown.interval[1] < 0
        return is_significant and abs(slowdown.best_change or 0) < abs(slowdown.change) / 2

    def _change(self, part: _Part, comparisons: int, is_disturbed: bool) -> tuple[RowChange, bool]:
        """Compare one level, op type or op. Return its row, and whether it clearly changed."""
        base, new = self._base, self._new
        before, after = base.own(part.base), new.own(part.new)
        is_tested = min(before.size, after.size) > 1
        margin_ns = significance.margin(before, after, comparisons) if is_tested else 0
        rise_ns = after.value - before.value
        # An op that a branch runs only now and then may be missing from a side by chance.
        is_steady = base.always_has(part.base) and new.always_has(part.new)
        is_certain = abs(rise_ns) > margin_ns or (is_steady and not (part.base and part.new))
        match = part.match
        row = RowChange(
            part.name,
            part.type,
            part.place,
            part.structure,
            round(before.value),
            round(after.value),
            (round(rise_ns - margin_ns), round(rise_ns + margin_ns)) if is_tested else None,
            round(self._effect_ns(part)),
            base.calls(part.base),
            new.calls(part.new),
            least_certain(figure.timing for figure in (*base.of(part.base), *new.of(part.new))),
            [op.name for op in match.members],
            bool(margin_ns) and not is_certain,
            match.old_name,
            *part.devices,
            list(part.differences),
            base.best_ns(part.base),
            new.best_ns(part.new),
            list(match.layers),
            [op.name for op in match.base if match.layers],
            [op.name for op in match.new if match.layers],
        )
        is_large = abs(rise_ns) > margin_ns and abs(rise_ns) >= self._least_ns
        if is_large and (is_disturbed or self._best_time_agrees(row)):
            return _with_sign(row), True
        calls_differ = bool(row.base_calls and row.new_calls) and row.base_calls != row.new_calls
        is_restructured = is_steady and (calls_differ or row.status is not Status.SAME)
        return row, is_restructured or bool(part.differences or match.layers)

    def _effect_ns(self, part: _Part) -> float:
        return self._new.effect_ns(part.new) - self._base.effect_ns(part.base)

    def modules(self, sum_repeated: bool) -> list[ModuleChange]:
        def in_module(op: _Part) -> NamedFigures:
            sums = self._effect_ns(op), self._base.own_ns(op.base), self._new.own_ns(op.new)
            if self.is_by_layers:
                return op.name if op.match.layers else None, None, sums
            return op.name, op.type, sums

        sums = map(in_module, self._tables.get("ops", ()))
        return [
            ModuleChange(path, blocks, round(base_ns), round(new_ns), round(effect_ns))
            for path, blocks, (effect_ns, base_ns, new_ns) in module_tree(sums, sum_repeated)
        ]

    def new_fallbacks(self) -> list[str] | None:
        """Return the ops that miss the accelerator in the new run but did not in the base.

        Their types are given if a run does not list its ops singly. Return None if it cannot be
        told, because a capture has only a minimum count of its fallbacks.
        """
        before, after = (side.fallback_calls(False) for side in (self._base, self._new))
        if {UNKNOWN_TYPE, UNKNOWN_TYPE_AT_LEAST} & {*before, *after}:
            return _new_by_count(before, after)
        # Where the base has no rows for its fallbacks, every such row of the other would seem new.
        lacks_rows = before and not any(op.fallback for op in self._base.totals.ops)
        if "ops" in self._tables and not lacks_rows:
            if names := [op.name for op in self._tables["ops"] if op.match.is_new_fallback]:
                return names
            # A table of ops may still leave out those that have no time.
            before, after = (side.fallback_calls(True) for side in (self._base, self._new))
        # A count of 0 is unknown, and is still more than a fallback that the base lacks.
        return [name for name, calls in after.items() if calls > before.get(name, -1)]

    def ops_changed_alike(self) -> bool:
        """Decide whether nearly every op changed by a similar factor, as on a slower machine."""
        parts = self._tables.get("ops", [])
        if any(part.structure is not Status.SAME or part.differences for part in parts):
            return False
        times_ns = []
        for part in parts:
            before_ns = self._base.best_ns(part.base) or self._base.own_ns(part.base)
            after_ns = self._new.best_ns(part.new) or self._new.own_ns(part.new)
            times_ns.append((before_ns, after_ns))
        base_ns, new_ns = sum(t for t, _ in times_ns), sum(t for _, t in times_ns)
        changes = [
            after / before - 1 for before, after in times_ns if before > _LEAST_EFFECT * base_ns
        ]
        if len(changes) < 2 or (whole := new_ns / base_ns - 1) / self._slowdown.change < 0.25:
            return False
        return sum(change / whole >= 0.5 for change in changes) >= _NEARLY_ALL * len(changes)


def _new_by_count(before: dict[str, float], after: dict[str, float]) -> list[str] | None:
    """Decide by count alone whether fallbacks were added, for ops whose types are unknown.

    Return a placeholder type if so, and an empty list if not. Return None if it cannot be told,
    because a count is only a minimum.
    """
    if sum(after.values()) <= sum(before.values()):
        return None if UNKNOWN_TYPE_AT_LEAST in after else []
    if UNKNOWN_TYPE_AT_LEAST in before and UNKNOWN_TYPE_AT_LEAST not in after:
        return None
    return [UNKNOWN_TYPE]


def _have_like_detail(base: RunStats, new: RunStats) -> bool:
    """Decide whether two runs have the same kind of detail, so that their ops can be compared.

    Both must have ops or levels for whole inferences, or the missing ones would seem to have
    vanished. And totals over a whole capture cannot be compared with the times of one inference.
    """
    if any(side.basis is Basis.FRAGMENT or not side.has_detail for side in (base, new)):
        return False
    before, after = ((side.is_total, side.kind is Kind.SYNTHETIC) for side in (base, new))
    return before == after


def _with_sign(row: RowChange) -> RowChange:
    """Mark a row as slower or faster, unless its status already says more than that."""
    if row.status is not Status.SAME:
        return row
    return replace(row, status=Status.SLOWER if row.new_ns > row.base_ns else Status.FASTER)


def _op_parts(base: RunStats, new: RunStats, found: list[OpMatch]) -> Iterator[_Part]:
    base_traits, new_traits = base.totals.traits_by_op, new.totals.traits_by_op
    places = places_of([*base_traits]), places_of([*new_traits])
    for match in found:
        old = next(((op, base_traits[op]) for op in match.base), None)
        now = next(((op, new_traits[op]) for op in match.new), None)
        # Two runtimes have other names for every type and kernel, which says nothing.
        is_comparable = not match.layers or (
            base.format == new.format and len(match.base) == len(match.new) == 1
        )
        op = match.subject
        yield _Part(
            match.name or op.name,
            match.base,
            match.new,
            match,
            op.type if is_comparable else None,
            None if match.layers else places[bool(match.new) and not match.is_split][op],
            (old[1].device if old else None, now[1].device if now else None),
            op_differences(old, now) if old and now and is_comparable else (),
        )


def _in_order(totals: Totals) -> list[Operator]:
    ops = totals.ops.figures()
    return sorted(ops, key=lambda op: ops[op].start_ns / ops[op].seen)
