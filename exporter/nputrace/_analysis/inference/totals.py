"""Tables of times by op, op type, level and core, which can be summed over inferences.

They are stored as columns, with no span tree and no object per op. A table is never changed once it
is made, so the tables of one model can share their lists of keys.
"""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, repeat
from math import inf
from operator import add
from typing import Any, Generic, NamedTuple, TypeVar

from nputrace._analysis.inference.buckets import group_by, grouped
from nputrace._analysis.inference.op_traits import Traits
from nputrace._analysis.inference.roles import Path
from nputrace._analysis.inference.symptoms import Symptom
from nputrace._model.records import Timing
from nputrace._model.serialization import RECURRING

_Key = TypeVar("_Key")
#: The one column that is a minimum, and not a sum.
_BEST = "best_ns"
_UNCERTAINTY = {Timing.PLACED: 1, Timing.DERIVED: 2, Timing.AVERAGED: 3, Timing.ESTIMATED: 4}


def least_certain(timings: Iterable[Timing]) -> Timing:
    return max(timings, key=lambda timing: _UNCERTAINTY.get(timing, 0), default=Timing.MEASURED)


class Operator(NamedTuple):
    """The key under which one op's times are summed: its name, its type and where it ran."""

    name: str
    type: str
    #: Such as "node 7" or "core2".
    place: str | None
    #: Which of the ops with this name and place, from 1. None stands for any number of them.
    occurrence: int | None
    fallback: bool | None
    #: The ops of the original model that it stands for.
    originals: frozenset[str]


class Figure(NamedTuple):
    """The sums for one op, op type, level or core: one row of a `SumTable`."""

    timing: Timing
    own_ns: float = 0
    #: Its part of the latency, which is less than its self time where work overlaps.
    effect_ns: float = 0
    calls: float = 0
    #: For a level, its time with all that is inside it.
    whole_ns: float = 0
    #: For an op, when it began. Divided by `seen`, this puts ops in running order.
    start_ns: float = 0
    #: How many inferences have it, and the sum of the squares of its self time in each.
    seen: float = 0
    squares: float = 0
    #: Its shortest self time in any inference. Runs that an older version stored lack it.
    best_ns: float | None = None


@dataclass(slots=True)
class SumTable(Generic[_Key]):
    """A table of summed times and calls, with a row for each op, op type, level or core."""

    keys: Sequence[_Key] = field(default=(), metadata=RECURRING)
    timings: Sequence[Timing] = ()
    columns: dict[str, Sequence[float]] = field(default_factory=dict)
    #: For ops only. Each holds only what is true of all the op's calls.
    traits: Sequence[Traits] = field(default=(), metadata=RECURRING)

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[_Key]:
        return iter(self.keys)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle so that the tables of one model share their keys in the other process too."""
        keys, traits = (_pickled(tuple(rows), type(rows)) for rows in (self.keys, self.traits))
        return _unpickled_table, (keys, self.timings, self.columns, traits)

    def figures(self) -> dict[_Key, Figure]:
        defaults = Figure._field_defaults.items()
        columns = (self.columns.get(name, repeat(default)) for name, default in defaults)
        return dict(zip(self.keys, map(Figure, self.timings, *columns), strict=True))

    def with_columns(self, **columns: Sequence[float]) -> "SumTable[_Key]":
        return SumTable(self.keys, self.timings, self.columns | columns, self.traits)

    def as_sample(self) -> "SumTable[_Key]":
        """Return one inference's table with the columns needed for statistics across inferences.

        They are the squared self time, a count of 1, and the best time so far.
        """
        own_ns = self.columns["own_ns"] if self.keys else []
        squares = list(map(pow, own_ns, repeat(2.0)))
        return self.with_columns(squares=squares, seen=[1] * len(squares), best_ns=own_ns)

    def scaled(self, factor: float, *names: str) -> "SumTable[_Key]":
        """Return a copy with the named columns, or else all sums, multiplied by `factor`."""
        sums = self.columns.keys() - {_BEST}
        chosen = () if factor == 1 else sums.intersection(names or sums)
        return self.with_columns(**{n: [x * factor for x in self.columns[n]] for n in chosen})


@lru_cache(maxsize=64)
def _pickled(rows: tuple[object, ...], container: type) -> bytes:
    return pickle.dumps(container(rows))


_unpickled = lru_cache(maxsize=128)(pickle.loads)


def _unpickled_table(keys: bytes, timings: Any, columns: Any, traits: bytes) -> SumTable[Any]:
    return SumTable(_unpickled(keys), timings, columns, _unpickled(traits))


def sum_tables(tables: Iterable[SumTable[_Key]]) -> SumTable[_Key]:
    first, *others = list(filter(None, tables)) or [SumTable()]
    if not others:
        return first
    names = [name for name in first.columns if all(name in table.columns for table in others)]
    if all(table.keys == first.keys and table.timings == first.timings for table in others):
        combined: dict[str, Sequence[float]] = {}
        for name in names:
            rows = zip(*(table.columns[name] for table in (first, *others)), strict=True)
            combined[name] = list(map(min, rows) if name == _BEST else map(sum, rows, repeat(0.0)))
        return SumTable(
            first.keys, first.timings, combined, _shared_traits(first.keys, first, *others)
        )
    timings: dict[_Key, Timing] = {}
    for table in (first, *others):
        for key, timing in zip(table.keys, table.timings, strict=True):
            if timings.setdefault(key, timing) is not timing:
                timings[key] = least_certain((timings[key], timing))
    row_of = {key: row for row, key in enumerate(timings)}
    columns = {name: [inf if name == _BEST else 0.0] * len(timings) for name in names}
    for table in (first, *others):
        numbers = list(map(row_of.__getitem__, table.keys))
        for name, column in columns.items():
            combine = min if name == _BEST else add
            for row, value in zip(numbers, table.columns[name], strict=True):
                column[row] = combine(column[row], value)
    keys = list(timings)
    return SumTable(keys, list(timings.values()), {**columns}, _shared_traits(keys, first, *others))


def _shared_traits(keys: Sequence[_Key], *tables: SumTable[_Key]) -> Sequence[Traits]:
    first = tables[0]
    if keys == first.keys and all(t.traits == first.traits and t.keys == keys for t in tables):
        return first.traits
    shared: dict[_Key, Traits] = {}
    for table in tables:
        for key, traits in zip(table.keys, table.traits, strict=False):
            shared[key] = traits.shared_with(shared.get(key, traits))
    return [shared.get(key, Traits()) for key in keys] if shared else ()


class LayeredOp(NamedTuple):
    """An op with the model file's layers that it ran, and their kind, window and channels."""

    op: Operator
    layers: tuple[str, ...]
    #: Whether other ops ran parts of the same layers.
    is_partial: bool
    main_layer: str
    kind: str
    window: str
    channels: tuple[int, ...]
    has_macs: bool
    has_bytes: bool


@dataclass(slots=True)
class ModelWork:
    """The multiply-accumulates and bytes of one inference, or of several, from the model file."""

    graph: str
    graph_id: str
    macs: float | None
    peak_gmacs: float | None
    peak_gbps: float | None
    #: Its columns are `macs`, `bytes` and `seen`.
    ops: SumTable[LayeredOp]


def _sum_work(parts: Sequence[ModelWork | None], factor: float) -> ModelWork | None:
    """Sum the work of inferences, if all had the same model file."""
    known = [part for part in parts if part]
    if len(known) < len(parts) or len({part.graph_id for part in known}) != 1:
        return None
    macs = [part.macs for part in known if part.macs is not None]
    has_same_peaks = len({(part.peak_gmacs, part.peak_gbps) for part in known}) == 1
    return ModelWork(
        known[0].graph,
        known[0].graph_id,
        sum(macs) * factor if len(macs) == len(known) else None,
        known[0].peak_gmacs if has_same_peaks else None,
        known[0].peak_gbps if has_same_peaks else None,
        sum_tables(part.ops for part in known).scaled(factor),
    )


@dataclass(slots=True)
class Totals:
    """The time of one inference by level, core, op type and op, or the sums over several."""

    timing: Timing = Timing.MEASURED
    inferences: int = 0
    latency_ns: float = 0
    #: The root's row, whose path is empty, is the unattributed time.
    levels: SumTable[Path] = field(default_factory=SumTable)
    cores: SumTable[str] = field(default_factory=SumTable)
    types: SumTable[str] = field(default_factory=SumTable)
    ops: SumTable[Operator] = field(default_factory=SumTable)
    #: Where ops are instructions: the counters of each graph node.
    nodes: dict[str, dict[str, float]] = field(default_factory=dict)
    symptoms: Sequence[Symptom] = ()
    #: Whether some ops are known only by the totals of their types.
    by_type: bool = False
    #: Whether ops ran at the same time, and whether they outlasted their inference.
    overlap: bool = False
    overrun: bool = False
    #: The devices that ops and subgraphs name.
    devices: frozenset[str] = frozenset()
    work: ModelWork | None = None

    @property
    def traits_by_op(self) -> dict[Operator, Traits]:
        return dict(zip(self.ops, self.ops.traits or repeat(Traits()), strict=False))

    @property
    def all_devices(self) -> set[str]:
        """The devices that spans name, and also the cores that ops ran on."""
        return {*self.devices, *(traits.device for traits in self.ops.traits if traits.device)}


def sum_totals(parts: Sequence[Totals], weight: int = 1) -> Totals:
    """Add up totals. With a weight, each part is the average of that many inferences."""
    factor = float(weight)  # sums are floats, since an integer of over 64 bits cannot be stored
    if len(parts) == weight == 1:
        return parts[0]
    nodes = grouped(node for part in parts for node in part.nodes.items())
    return Totals(
        least_certain(dict.fromkeys(part.timing for part in parts)),
        sum(part.inferences for part in parts) * weight,
        sum(part.latency_ns for part in parts) * factor,
        sum_tables(part.levels for part in parts).scaled(factor),
        sum_tables(part.cores for part in parts).scaled(factor),
        sum_tables(part.types for part in parts).scaled(factor),
        sum_tables(part.ops for part in parts).scaled(factor),
        {name: _sum_dicts(counters, factor) for name, counters in nodes.items()},
        list(_sum_symptoms(chain.from_iterable(part.symptoms for part in parts), factor)),
        any(part.by_type for part in parts),
        any(part.overlap for part in parts),
        any(part.overrun for part in parts),
        frozenset().union(*(part.devices for part in parts)),
        _sum_work([part.work for part in parts if part.inferences], factor),
    )


def is_worth_summing(parts: Sequence[Totals]) -> bool:
    """Decide whether this many inferences' totals should now be summed into one.

    Summing many at once is far faster than one by one, but each takes memory until then.
    """
    return len(parts) >= 64 or (len(parts) > 1 and len(parts) * len(parts[-1].ops) >= 30_000)


def _sum_symptoms(symptoms: Iterable[Symptom], factor: float) -> Iterator[Symptom]:
    groups = group_by(symptoms, lambda symptom: (symptom.code, symptom.subject))
    for (code, subject), group in groups.items():
        parts_ns = _sum_dicts((symptom.parts_ns for symptom in group), factor)
        calls = _sum_dicts((symptom.calls for symptom in group), factor)
        cost_ns = sum(symptom.cost_ns for symptom in group) * factor
        yield Symptom(code, cost_ns, parts_ns, calls, subject)


def _sum_dicts(dicts: Iterable[dict[str, float]], factor: float) -> dict[str, float]:
    sums: Counter[str] = Counter()
    for values in filter(None, dicts):
        sums.update(values)
    return {name: value * factor for name, value in sums.items()}
