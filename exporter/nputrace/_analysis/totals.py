"""Figures that add up over inferences, so that no tree need be kept."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from nputrace._analysis.shape import Path
from nputrace._analysis.symptoms import Symptom
from nputrace._model.hints import FindingCode
from nputrace._model.records import Timing

_Key = TypeVar("_Key")
_DOUBT = {Timing.PLACED: 1, Timing.DERIVED: 2, Timing.AVERAGED: 3, Timing.ESTIMATED: 4}


def least_certain(timings: Iterable[Timing]) -> Timing:
    return max(timings, key=lambda timing: _DOUBT.get(timing, 0), default=Timing.MEASURED)


class Operator(NamedTuple):
    """Which op of the model, as far as the capture says."""

    name: str
    type: str
    #: Such as "node 7" or "core2".
    place: str | None
    #: Which of the ops with this name and place, from 1. None stands for any number of them.
    occurrence: int | None
    fallback: bool | None
    #: The ops of the original model that it stands for.
    originals: frozenset[str]


@dataclass(slots=True)
class Figure:
    """The sums for one op, type, level or core."""

    timing: Timing
    own_ns: float = 0
    #: Its part of the latency, which is less than its own time where work overlaps.
    effect_ns: float = 0
    calls: float = 0
    #: For a level, its time with all that is inside it.
    whole_ns: float = 0
    #: For an op, when it first began.
    start_ns: int = 0
    #: How many inferences have it, and the sum of the squares of its own time in each.
    seen: int = 0
    squares: float = 0

    def add(self, other: "Figure", weight: int = 1) -> None:
        if other.timing is not self.timing:
            self.timing = least_certain((self.timing, other.timing))
        self.own_ns += other.own_ns * weight
        self.effect_ns += other.effect_ns * weight
        self.calls += other.calls * weight
        self.whole_ns += other.whole_ns * weight


@dataclass(slots=True)
class Totals:
    """Of one inference, or the sums over several."""

    timing: Timing = Timing.MEASURED
    inferences: int = 0
    latency_ns: int = 0
    #: The root's entry is the time that nothing explains.
    levels: dict[Path, Figure] = field(default_factory=dict)
    cores: dict[str, Figure] = field(default_factory=dict)
    types: dict[str, Figure] = field(default_factory=dict)
    ops: dict[Operator, Figure] = field(default_factory=dict)
    #: Trinity's counters, by graph node.
    nodes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    symptoms: dict[tuple[FindingCode, str], Symptom] = field(default_factory=dict)
    #: Whether some ops are known only by the totals of their types.
    by_type: bool = False
    #: Whether ops ran at the same time, and whether they outlasted their inference.
    overlap: bool = False
    overrun: bool = False

    def add(self, one: "Totals", weight: int = 1) -> None:
        """Add an inference, or with a weight the average of so many."""
        self.timing = least_certain((self.timing, one.timing))
        self.inferences += weight
        self.latency_ns += one.latency_ns * weight
        self.extend(one, weight, is_whole=True)

    def extend(self, other: "Totals", weight: int = 1, is_whole: bool = False) -> None:
        """Add work, but no latency. Only that of a whole inference counts towards the spread."""
        _add_figures(self.levels, other.levels, weight, is_whole)
        _add_figures(self.cores, other.cores, weight, is_whole)
        _add_figures(self.types, other.types, weight, is_whole)
        _add_figures(self.ops, other.ops, weight, is_whole)
        for name, counters in other.nodes.items():
            self.nodes[name].update({key: value * weight for key, value in counters.items()})
        for key, symptom in other.symptoms.items():
            ours = self.symptoms.setdefault(key, Symptom(symptom.code, 0, {}, {}, symptom.subject))
            ours.cost_ns += symptom.cost_ns * weight
            for sums, more in ((ours.parts_ns, symptom.parts_ns), (ours.calls, symptom.calls)):
                sums.update({name: sums.get(name, 0) + n * weight for name, n in more.items()})
        self.by_type |= other.by_type
        self.overlap |= other.overlap
        self.overrun |= other.overrun


def _add_figures(
    sums: dict[_Key, Figure], more: Mapping[_Key, Figure], weight: int, is_whole: bool
) -> None:
    for key, figure in more.items():
        if not (ours := sums.get(key)):
            ours = sums[key] = Figure(figure.timing, start_ns=figure.start_ns)
        ours.add(figure, weight)
        if is_whole:
            ours.seen += weight
            ours.squares += figure.own_ns**2 * weight
