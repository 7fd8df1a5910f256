"""Gather traces into profiles: the inferences that are runs of one model, and can be pooled."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import PurePath

from nputrace._analysis.latency import MOST_WARM_UP, warm_up_count
from nputrace._analysis.measuring import Measurement
from nputrace._analysis.totals import Totals, least_certain
from nputrace._model import attributes as attr
from nputrace._model.hints import Hints
from nputrace._model.records import Tier, Timing
from nputrace._model.traces import Trace

#: Inferences are of one model when this much of their ops are the same.
_ALIKE = 0.5
_MOST_MODELS = 8
#: These may give the length of every inference, and what is inside only some.
_DETAIL_FOR_SOME = ("ascend", "neuron")


class Kind(StrEnum):
    LISTED = "listed"
    AVERAGED = "averaged"
    SYNTHETIC = "synthetic"
    FAILED = "failed"
    TOTALS = "totals"


@dataclass(slots=True, eq=False)
class Profile:
    format: str
    model: str | None
    #: The capture or directory that it is all from, if it is not gathered by its model's name.
    source: str | None
    kind: Kind
    signature: frozenset[object]
    hints: Hints
    captures: list[str] = field(default_factory=list)
    timing: Timing = Timing.MEASURED
    failed: int = 0
    #: For each inference after the warm-up: its length, its capture, and its index in that.
    latencies_ns: "array[int]" = field(default_factory=lambda: array("q"))
    capture_numbers: "array[int]" = field(default_factory=lambda: array("q"))
    indexes: "array[int]" = field(default_factory=lambda: array("q"))
    #: For each run that has one.
    warm_ups_ns: list[list[int]] = field(default_factory=list)
    listed: Totals = field(default_factory=Totals)
    #: The profiler's own averages, when they say more than the inferences that it lists.
    average: Totals = field(default_factory=Totals)
    _held: list[Totals] = field(default_factory=list)
    _run_start: int = 0

    @property
    def inferences(self) -> int:
        return len(self.latencies_ns) + sum(map(len, self.warm_ups_ns))

    @property
    def totals(self) -> Totals:
        return self.average if self.average.inferences >= self.inferences else self.listed

    def add(self, totals: Totals, capture: str, index: int) -> None:
        if self.captures[-1:] != [capture]:
            self.captures.append(capture)
        self.timing = least_certain((self.timing, totals.timing))
        self.latencies_ns.append(totals.latency_ns)
        self.capture_numbers.append(len(self.captures) - 1)
        self.indexes.append(index)
        if self.kind is Kind.LISTED and len(self._held) < MOST_WARM_UP:
            self._held.append(totals)
        else:
            self._count(totals)

    def end_run(self) -> None:
        """Only the rest of a run shows how many of its first inferences were warming up."""
        run_ns = self.latencies_ns[self._run_start :]
        count = warm_up_count(run_ns) if self._held else 0
        for totals in self._held[count:]:
            self._count(totals)
        if count:
            if not self.listed.types and self._held[0].types:
                self._count(self._held[0])
            self.warm_ups_ns.append(list(run_ns[:count]))
            for column in (self.latencies_ns, self.capture_numbers, self.indexes):
                del column[self._run_start : self._run_start + count]
        self._held, self._run_start = [], len(self.latencies_ns)

    def _count(self, totals: Totals) -> None:
        """An Ascend export may have the ops of only some inferences. The rest would dilute them."""
        if totals.types and not self.listed.types:
            self.listed = Totals()
        if totals.types or not self.listed.types:
            self.listed.add(totals)


class Profiles:
    """Give it the traces of each capture in turn, between `begin` and `end`."""

    def __init__(self, pool_by_model: bool) -> None:
        self._pool_by_model = pool_by_model
        self._profiles: dict[Hashable, list[Profile]] = defaultdict(list)
        self._capture, self._inferences = "", 0
        self._titles: Counter[str] = Counter()
        #: An inference is held until the next trace shows that no more of it follows.
        self._pending: Measurement | None = None
        #: Those that have had an inference since the last set-up, with the latest last.
        self._running: dict[Profile, None] = {}

    def begin(self, title: str) -> None:
        self.end()
        self._titles[title] += 1
        number = self._titles[title]
        self._capture, self._inferences = title if number == 1 else f"{title} ({number})", 0

    def add(self, trace: Trace) -> None:
        pending = self._pending
        if trace.tier is Tier.SETUP:
            self._end_run()
        elif trace.part and pending:
            pending.add_part(trace)
        elif trace.tier is Tier.INFERENCE:
            self._inferences += 1
            self._place_pending()
            self._pending = Measurement(trace)
        elif trace.format in ("trinity", "xcore"):
            if pending and pending.trace.format == trace.format:
                pending.add_summary(trace)
        else:
            self._place_pending()
            self._add_summary(Measurement(trace))

    def end(self) -> None:
        self._place_pending(is_alone=self._inferences == 1)
        self._end_run()

    def finished(self) -> list[Profile]:
        """Failed inferences are a profile of their own only where no other has their ops."""
        self.end()
        found = [profile for group in self._profiles.values() for profile in group]
        sound: dict[Hashable, list[Profile]] = defaultdict(list)
        for one in found:
            if one.kind is not Kind.FAILED:
                sound[one.format, one.model, one.source].append(one)
        kept = []
        for one in found:
            others = sound[one.format, one.model, one.source] if one.kind is Kind.FAILED else ()
            if whole := next((other for other in others if one.signature <= other.signature), None):
                whole.failed += one.inferences
            else:
                kept.append(one)
        return kept

    def _end_run(self) -> None:
        self._place_pending()
        for profile in self._running:
            profile.end_run()
        self._running.clear()

    def _place_pending(self, is_alone: bool = False) -> None:
        if measurement := self._pending:
            self._pending = None
            profile = self._profile(measurement, _kind(measurement.trace), is_alone)
            index = measurement.trace.about.get(attr.INFERENCE_INDEX)
            totals = measurement.totals()
            profile.add(totals, self._capture, index if isinstance(index, int) else 0)
            if profile.kind is Kind.AVERAGED and (count := _count(measurement.trace)):
                profile.average.add(totals, count)

    def _add_summary(self, measurement: Measurement) -> None:
        trace, totals = measurement.trace, measurement.totals()
        listing = [p for p in self._running if (p.format, p.kind) == (trace.format, Kind.LISTED)]
        if listing and (count := _count(trace)):
            listing[-1].average.add(totals, count)
        elif totals.types:
            self._profile(measurement, Kind.TOTALS, False).add(totals, self._capture, 0)

    def _profile(self, measurement: Measurement, kind: Kind, is_alone: bool) -> Profile:
        trace, signature = measurement.trace, measurement.signature
        about, board = trace.about, dict(trace.resource).get(attr.HOST_NAME)
        model = str(about[attr.MODEL]) if attr.MODEL in about else None
        source, within = self._capture, about.get(attr.PROCESS_PID)
        alike = _ALIKE
        if model and self._pool_by_model:
            source, within = "", None
        elif is_alone and kind in (Kind.LISTED, Kind.FAILED):
            # Some profilers write a file for each request.
            source, within, alike = str(PurePath(source).parent), about.get(attr.RUN), 1
        group = self._profiles[trace.format, model, board, source, within, kind]
        profile = max(group, key=lambda one: self._likeness(one, signature), default=None)
        if not profile or (
            self._likeness(profile, signature) < alike and (alike == 1 or len(group) < _MOST_MODELS)
        ):
            group.append(
                profile := Profile(
                    trace.format, model, source or None, kind, signature, trace.hints
                )
            )
        profile.signature = profile.signature or signature
        self._running.pop(profile, None)
        self._running[profile] = None
        return profile

    def _likeness(self, profile: Profile, signature: frozenset[object]) -> float:
        ours = profile.signature
        may_lack_detail = profile in self._running and profile.format in _DETAIL_FOR_SOME
        if ours == signature or (may_lack_detail and not (ours and signature)):
            return 1
        return len(ours & signature) / len(ours | signature)


def _kind(trace: Trace) -> Kind:
    if trace.error:
        return Kind.FAILED
    if trace.tree.ops[0].timing is Timing.AVERAGED:
        return Kind.AVERAGED
    return Kind.SYNTHETIC if trace.about.get(attr.INFERENCE_SYNTHETIC) else Kind.LISTED


def _count(trace: Trace) -> int:
    count = trace.about.get(attr.INFERENCE_COUNT)
    return count if isinstance(count, int) else 0
