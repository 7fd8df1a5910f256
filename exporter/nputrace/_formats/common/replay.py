"""Learn the spans of an inference once, and replay them with the numbers of later ones.

A reader splits an inference into a *key*, which must hold everything that is not a number, and
`Events`, which hold the numbers. Its ordinary code builds the spans until the key has come twice.
From then on the spans are a `Tree` of columns, as long as the times still nest in the same way.
Whenever they do not, the ordinary code builds them again, so the result is always the same.

What is learnt outlives a file, so a daemon's worker also replays files of one inference each.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise
from operator import add, le, lt
from threading import Lock
from typing import Generic, NamedTuple, TypeVar

from nputrace._model.columns import Column, picker
from nputrace._model.records import RawSpan
from nputrace._model.shapes import Shape
from nputrace._model.trees import ANY_PARENT, RowAttributes, Tree, flatten

#: A larger inference is not learnt. A row takes about 1 KB, with its encoded bytes.
MAX_EVENTS = 10_000
_MAX_CACHED_ROWS, _MAX_CACHED_KEYS = 30_000, 256
_T = TypeVar("_T")


class Events(NamedTuple):
    """An inference's numbers, in the order of the file. `RawSpan.event` is a position in them."""

    durations_ns: Sequence[int]
    starts_ns: Sequence[int] = ()
    #: Attributes that change. A span must have them last, and in this order.
    counters: Mapping[str, Column] = {}


@dataclass(slots=True)
class _Entry(Generic[_T]):
    key: Hashable = None
    learnt: _T | None = None
    rows: int = 0
    misses: int = 0


class ModelCache(Generic[_T]):
    """What was learnt about recent models, bounded in their number and their total size."""

    def __init__(self) -> None:
        #: By hash, so that a large key that comes only once is not kept. The oldest come first.
        self._entries: OrderedDict[int, _Entry[_T]] = OrderedDict()
        #: An application may read captures in several threads.
        self._lock = Lock()

    def get(self, key: Hashable) -> _T | None:
        key_hash = hash(key)
        with self._lock:
            if (entry := self._entries.get(key_hash)) and entry.key == key:
                self._entries.move_to_end(key_hash)
                return entry.learnt
        return None

    def missed(
        self, key: Hashable, rows: int, learn: Callable[[], _T | None], recurs: bool = False
    ) -> _T | None:
        """Count a miss, and call `learn` at the 2nd, 4th, 8th... miss of this key.

        A model that never repeats then costs little. A key that `recurs` is learnt at the first
        miss too.
        """
        with self._lock:
            entries = self._entries
            entry = entries.setdefault(hash(key), _Entry())
            entry.misses += 1
            is_due = (recurs or entry.misses > 1) and entry.misses.bit_count() == 1
            if learnt := learn() if is_due and rows <= MAX_EVENTS else None:
                entry.key, entry.learnt, entry.rows = key, learnt, rows
                while sum(entry.rows for entry in entries.values()) > _MAX_CACHED_ROWS:
                    entries.popitem(last=False)
            if len(entries) > _MAX_CACHED_KEYS:
                unlearnt = (key_hash for key_hash, entry in entries.items() if not entry.learnt)
                del entries[next(unlearnt, next(iter(entries)))]
        return learnt


_bindings: "ModelCache[_Binding]" = ModelCache()


def replay(
    key: Hashable, events: Events, build: Callable[[], Iterable[RawSpan]], recurs: bool = False
) -> Iterable[RawSpan]:
    """Return the children of a root as `build` gives them, but faster if the key has come before.

    Spans that have a duration and no `RawSpan.event` take the events in order, depth first.
    """
    if spans := replayed(key, events):
        return spans
    learn(key, events, built := build(), recurs)
    return built


def replayed(key: Hashable, events: Events) -> Tree | None:
    """Return the spans for a key that was learnt, or None.

    This and `learn` are the two halves of `replay`, for a reader that cannot build its spans in one
    call.
    """
    binding = _bindings.get((key, *events.counters))
    return binding.fill(events) if binding else None


def learn(key: Hashable, events: Events, spans: Iterable[RawSpan], recurs: bool = False) -> None:
    """Offer the spans that the ordinary code built, so that later inferences can be replayed."""
    _bindings.missed(
        (key, *events.counters), len(events.durations_ns), lambda: _bind(spans, events), recurs
    )


class _Binding:
    """A learnt tree, and the event that gives each of its rows its numbers."""

    def __init__(
        self, spans: list[RawSpan], tree: Tree, sources: list[int], sample: Events
    ) -> None:
        """Learn from a sample. `spans` has each row's span, and `sources` its event or -1."""
        self._shape, self._attributes = tree.shape, RowAttributes()
        for row, own in tree.attributes.items():
            if constant := {name: own[name] for name in own if name not in sample.counters}:
                self._attributes[row] = constant
        # Position -1 is a blank, which `fill` puts after the events.
        self._pick = picker(sources)
        timed = zip(sources, tree.shape.has_start, strict=True)
        self._pick_starts = picker(source if has_start else -1 for source, has_start in timed)
        # A span may leave out a counter that its event has.
        self._pick_counters = {
            name: picker(
                source if column[source] is None or name in (span.attributes or ()) else -1
                for span, source in zip(spans, sources, strict=True)
            )
            for name, column in sample.counters.items()
        }
        has_starts = any(tree.shape.has_start)
        self._nesting = _Nesting(tree.shape, sources, tree.starts_ns) if has_starts else None

    def fill(self, events: Events) -> Tree | None:
        durations_ns = self._pick([*events.durations_ns, 0])
        starts_ns = self._pick_starts([*events.starts_ns, 0])
        if self._nesting and not self._nesting.holds(starts_ns, durations_ns):
            return None
        counters: dict[str, Column] = {
            name: list(self._pick_counters[name]([*column, None]))
            for name, column in events.counters.items()
        }
        return Tree(self._shape, starts_ns, durations_ns, {}, self._attributes, counters)


class _Nesting:
    """Checks that an inference's times would make the reader nest and sort its spans as before.

    Each span must end inside its parent, and begin after its previous sibling has ended. Of two
    equal spans, the parent must come first. Spans that only group others, such as cores, must begin
    in the same order as in the sample.
    """

    def __init__(self, shape: Shape, sources: list[int], sample_ns: Sequence[int]) -> None:
        size, timed = len(shape.ops), shape.has_start
        first = list(range(size))  # the row whose start each has
        for row in reversed(range(1, size)):
            if not timed[parent := shape.parents[row]]:
                first[parent] = first[row]
        measured = [timed[row] and shape.has_duration[row] for row in range(size)]
        # Pairs of positions in the starts, the ends and the lengths, laid end to end.
        before, not_after = list[tuple[int, int]](), list[tuple[int, int]]()
        for parent, rows in shape.children.items():
            beginnings = (first[row] for row in rows if timed[first[row]])
            before += pairwise(sorted(beginnings, key=sample_ns.__getitem__))
            if rows := [row for row in rows if measured[row]]:
                not_after += ((size + row, following) for row, following in pairwise(rows))
                if measured[parent]:
                    not_after += (parent, rows[0]), (size + rows[-1], size + parent)
                    before.append((rows[-1], size + parent))
                    if sources[rows[0]] < sources[parent] and len(rows) == 1:
                        before.append((2 * size + rows[0], 2 * size + parent))
        self._before = [picker(side) for side in zip(*before, strict=True)]
        self._not_after = [picker(side) for side in zip(*not_after, strict=True)]

    def holds(self, starts_ns: Sequence[int], durations_ns: Sequence[int]) -> bool:
        edges = [*starts_ns, *map(add, starts_ns, durations_ns), *durations_ns]
        return all(
            all(map(compare, *(side(edges) for side in sides)))
            for compare, sides in ((lt, self._before), (le, self._not_after))
            if sides
        )


def _bind(children: Iterable[RawSpan], events: Events) -> _Binding | None:
    """Learn these spans. Return None unless replaying the events gives exactly them back."""
    root = _with_lists(RawSpan(ANY_PARENT, None, None, children))
    spans, in_order, sources = list(_depth_first(root)), count(), []
    for span in spans:
        if span.event is not None:
            sources.append(span.event)
        else:
            sources.append(-1 if span.duration_ns is None else next(in_order))
    if not 0 <= max(sources) < len(events.durations_ns) or any(span.launcher for span in spans):
        return None
    binding = _Binding(spans, flatten(root), sources, events)
    again = binding.fill(events)
    return binding if again and _contents(again) == _contents(root.children) else None


def _with_lists(span: RawSpan) -> RawSpan:
    return replace(span, children=list(map(_with_lists, span.children)))


def _depth_first(span: RawSpan) -> Iterator[RawSpan]:
    yield span
    for child in span.children:
        yield from _depth_first(child)


def _contents(spans: Iterable[RawSpan]) -> list[object]:
    return [
        (s.op, s.start_ns, s.duration_ns, repr(s.attributes or None), _contents(s.children))
        for s in spans
    ]
