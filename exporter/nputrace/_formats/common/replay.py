"""Learn the spans of an inference once, and replay them with the numbers of later ones.

A reader splits an inference into a *key*, which must hold everything that is not a number, and
`Events`, which hold the numbers. Its ordinary code builds the spans until the key has come twice.
From then on the spans are a template and columns, as long as the times still nest in the same way.
Whenever they do not, the ordinary code builds them again, so the result is always the same.

Templates outlive a file, so a daemon's worker also replays files of one inference each.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from operator import add, le, lt
from threading import Lock
from typing import Generic, NamedTuple, TypeVar

from nputrace._model.records import Attributes, Column, Leaves, Span
from nputrace._model.templates import Children, Template, TemplateSpans, picker

#: A larger inference is not learnt. A row takes about 1 KB, with its encoded bytes.
MAX_EVENTS = 10_000
_MAX_CACHED_ROWS, _MAX_CACHED_KEYS = 30_000, 256
_T = TypeVar("_T")


class Events(NamedTuple):
    """An inference's numbers, in the order of the file. `Span.event` is a position in them."""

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
        """Learn at the 2nd, 4th, 8th... miss, so that a model that never repeats costs little.

        A key that is known to recur is learnt at the first, too.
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
    key: Hashable, events: Events, build: Callable[[], Children], recurs: bool = False
) -> Children:
    """The children of a root: those that `build` gives, but faster when the key has come before.

    Spans without `Span.event` that have a length take the events in order, depth first.
    """
    if spans := replayed(key, events):
        return spans
    learn(key, events, built := build(), recurs)
    return built


def replay_nested(children: Children) -> Children:
    """For spans without starts that are cheap to build: each inside the last, around `Leaves`.

    Only the later stages gain from their template.
    """
    around, inner = list[Span](), children
    while isinstance(inner, list) and len(inner) == 1:
        around.append(inner[0])
        inner = inner[0].children
    if not isinstance(inner, Leaves) or any(span.attributes for span in around):
        return children
    lengths_ns = [span.duration_ns for span in around if span.duration_ns is not None]
    blanks = [None] * len(lengths_ns)
    counters: dict[str, Column] = {name: [*blanks, *c] for name, c in inner.counters.items()}
    key = *((span.op, span.duration_ns is None) for span in around), *inner.ops
    return replay(key, Events([*lengths_ns, *inner.durations_ns], (), counters), lambda: children)


def replayed(key: Hashable, events: Events) -> TemplateSpans | None:
    """The first half of `replay`, for a reader that cannot build its spans in one call."""
    binding = _bindings.get((key, *events.counters))
    return binding.fill(events) if binding else None


def learn(key: Hashable, events: Events, spans: Iterable[Span], recurs: bool = False) -> None:
    """The second half: offer the spans that the ordinary code built."""
    _bindings.missed(
        (key, *events.counters), len(events.durations_ns), lambda: _bind(spans, events), recurs
    )


class _Binding:
    """A template, and the event that gives each of its rows its numbers."""

    def __init__(
        self, template: Template, sources: list[int], dropped: set[tuple[int, str]], sample: Events
    ) -> None:
        """`sources` has each row's event, and `dropped` the counters that a row does not take."""
        self._template = template
        # Position -1 is a blank, which `fill` puts after the events.
        self._pick = picker(sources)
        timed = zip(sources, template.has_start, strict=True)
        self._pick_starts = picker(source if has_start else -1 for source, has_start in timed)
        self._pick_counters = {
            name: picker(-1 if (row, name) in dropped else n for row, n in enumerate(sources))
            for name in {name for _, name in dropped}
        }
        starts_ns = self._pick_starts([*sample.starts_ns, 0])
        self._nesting = _Nesting(template, sources, starts_ns) if any(template.has_start) else None

    def fill(self, events: Events) -> TemplateSpans | None:
        durations_ns = self._pick([*events.durations_ns, 0])
        starts_ns = self._pick_starts([*events.starts_ns, 0])
        if self._nesting and not self._nesting.holds(starts_ns, durations_ns):
            return None
        counters = {
            name: list(self._pick_counters.get(name, self._pick)([*column, None]))
            for name, column in events.counters.items()
        }
        return TemplateSpans(self._template, starts_ns, durations_ns, counters)


class _Nesting:
    """The order of times that leaves a reader no other way to nest and sort the spans.

    Each span ends inside its parent, and begins after its previous sibling has both begun and
    ended. Of two equal spans, the parent came first. Spans that only group others, such as
    cores, begin in the same order among their siblings as they did in the sample.
    """

    def __init__(self, template: Template, sources: list[int], sample_ns: Sequence[int]) -> None:
        size, timed = len(template.ops), template.has_start
        first = list(range(size))  # the row whose start each has
        for row in reversed(range(size)):
            if (parent := template.parents[row]) >= 0 and not timed[parent]:
                first[parent] = first[row]
        measured = [timed[row] and template.has_duration[row] for row in range(size)]
        # Pairs of positions in the starts, the ends and the lengths, laid end to end.
        before, not_after = list[tuple[int, int]](), list[tuple[int, int]]()
        for parent, rows in template.children().items():
            beginnings = (first[row] for row in rows if timed[first[row]])
            before += pairwise(sorted(beginnings, key=sample_ns.__getitem__))
            if rows := [row for row in rows if measured[row]]:
                not_after += ((size + row, following) for row, following in pairwise(rows))
                if parent >= 0 and measured[parent]:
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


def _bind(spans: Iterable[Span], events: Events) -> _Binding | None:
    """None unless replaying these events gives back exactly these spans."""
    rows: list[tuple[Span, int]] = []
    leaf_parents = set()

    def visit(children: Iterable[Span], parent: int) -> None:
        if isinstance(children, Leaves) and children:
            leaf_parents.add(parent)
        for span in children:
            rows.append((span, parent))
            visit(span.children, len(rows) - 1)

    visit(spans, -1)
    if not rows or any(span.launcher for span, _ in rows):
        return None
    in_order, sources, dropped = count(), [], set()
    constants: list[Attributes | None] = []
    for row, (span, _) in enumerate(rows):
        source = (
            next(in_order) if span.event is None and span.duration_ns is not None else span.event
        )
        if source is not None and source >= len(events.durations_ns):
            return None
        sources.append(-1 if source is None else source)
        own = span.attributes or {}
        constants.append({k: v for k, v in own.items() if k not in events.counters} or None)
        for name, column in events.counters.items():
            if source is not None and name not in own and column[source] is not None:
                dropped.add((row, name))
    template = Template(
        [span.op for span, _ in rows],
        [parent for _, parent in rows],
        constants,
        [span.start_ns is not None for span, _ in rows],
        [span.duration_ns is not None for span, _ in rows],
        frozenset(leaf_parents),
    )
    binding = _Binding(template, sources, dropped, events)
    again = binding.fill(events)
    return binding if again and _contents(again) == _contents(spans) else None


def _contents(spans: Iterable[Span]) -> list[object]:
    return [
        (s.op, s.start_ns, s.duration_ns, repr(s.attributes or None), _contents(s.children))
        for s in spans
    ]
