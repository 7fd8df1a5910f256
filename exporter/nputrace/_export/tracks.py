"""Assign spans to tracks on which they nest strictly, as Perfetto drops any that do not."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from nputrace._model.columns import Picker, picker
from nputrace._model.records import Tier, Timing
from nputrace._model.shapes import Shape, memoised
from nputrace._model.traces import PlacedTrace
from nputrace._model.trees import Tree

# Perfetto orders tracks by number. Inferences come first, whichever the capture has first.
_FIRST_NUMBER = {Tier.INFERENCE: 1, Tier.SETUP: 101, Tier.SUMMARY: 201}
# A narrow slice has no room for the mark in its name, so its track carries one too.
_MARKS = {
    Timing.PLACED: " (starts inferred)",
    Timing.AVERAGED: " (averaged)",
    Timing.ESTIMATED: " (estimated)",
}


@dataclass(slots=True)
class Track:
    number: int
    name: str
    lane: str
    free_from_ns: int = 0


@dataclass(slots=True)
class Tracks:
    """The tracks of one capture. Each lane has one track, and more only where its spans overlap."""

    tracks: list[Track] = field(default_factory=list)

    def assign(self, trace: PlacedTrace) -> Sequence[Track]:
        """Return the track of each row."""
        tree, tier = trace.tree, trace.tier
        lanes, heads, spread = _lanes(tree.shape, tier)
        if misfits := _misfits(tree, lanes):
            heads = sorted([*heads, *misfits])
            spread = _spread(tree.shape, heads)
        tracks = []
        for row in heads:
            start_ns = trace.start_unix_ns + tree.starts_ns[row]
            tracks.append(track := self._free_track(lanes[row], tier, start_ns))
            track.free_from_ns = start_ns + tree.durations_ns[row]
        return spread(tracks)

    def _free_track(self, lane: str, tier: Tier, start_ns: int) -> Track:
        busy = 0
        for track in self.tracks:
            if track.lane == lane:
                if track.free_from_ns <= start_ns:
                    return track
                busy += 1
        taken = {track.number for track in self.tracks}
        number = next(n for n in count(_FIRST_NUMBER[tier]) if n not in taken)
        self.tracks.append(Track(number, f"overlap {busy}: {lane}" if busy else lane, lane))
        return self.tracks[-1]


class _Lanes(NamedTuple):
    by_row: list[str]
    #: The rows that cannot go on their parent's track, since they have another lane.
    heads: list[int]
    #: Picks the track of every row from the tracks of those.
    spread: Picker


@memoised
def _lanes(shape: Shape, tier: Tier) -> _Lanes:
    lanes: list[str] = []
    for row, (op, parent) in enumerate(zip(shape.ops, shape.parents, strict=True)):
        if op.lane:
            lanes.append(op.lane + (_mark(shape, row) if tier is Tier.INFERENCE else f" ({tier})"))
        elif row:
            lanes.append(lanes[parent])
        else:
            lanes.append(("inferences" if tier is Tier.INFERENCE else tier.value) + _mark(shape, 0))
    heads = [row for row, up in enumerate(shape.parents) if not row or lanes[row] != lanes[up]]
    return _Lanes(lanes, heads, _spread(shape, heads))


def _spread(shape: Shape, heads: list[int]) -> Picker:
    """Return a function that takes the tracks of the rows in `heads`, and gives every row's track.

    A row that is not in `heads` gets the track of its nearest ancestor that is.
    """
    numbers, head_of = {row: number for number, row in enumerate(heads)}, list[int]()
    for row, parent in enumerate(shape.parents):
        head_of.append(numbers[row] if row in numbers else head_of[parent])
    return picker(head_of)


def _misfits(tree: Tree, lanes: list[str]) -> list[int]:
    """Return the rows that cannot be drawn on their parent's track, although they share its lane.

    Such a row overlaps a sibling, or reaches outside its parent.
    """
    starts_ns, durations_ns, misfits = tree.starts_ns, tree.durations_ns, []
    for parent in tree.irregular:
        free_ns, end_ns = starts_ns[parent], starts_ns[parent] + durations_ns[parent]
        for row in tree.shape.children[parent]:
            if lanes[row] != lanes[parent]:
                continue
            if free_ns <= starts_ns[row] and starts_ns[row] + durations_ns[row] <= end_ns:
                free_ns = starts_ns[row] + durations_ns[row]
            else:
                misfits.append(row)
    return misfits


def _mark(shape: Shape, row: int) -> str:
    """Return the suffix of a track's name that says its times are inferred, or "" if measured.

    A span that only covers its children takes the suffix of its first child.
    """
    while shape.ops[row].timing is Timing.DERIVED and row in shape.children:
        row += 1
    return _MARKS.get(shape.ops[row].timing, "")
