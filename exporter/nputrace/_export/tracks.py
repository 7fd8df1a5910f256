"""Assign spans to tracks on which they nest strictly, as Perfetto drops any that do not."""

from dataclasses import dataclass, field
from itertools import count, repeat
from operator import attrgetter
from typing import NamedTuple

from nputrace._model.records import Tier, Timing
from nputrace._model.templates import Picker, Template, once_per_template, picker
from nputrace._model.traces import Trace, Tree

# Perfetto orders tracks by number. Inferences come first, whichever the capture has first.
_FIRST_NUMBER = {Tier.INFERENCE: 1, Tier.SETUP: 101, Tier.SUMMARY: 201}
# A narrow slice has no room for the mark in its name, so its track carries one too.
_MARKS = {
    Timing.PLACED: " (starts inferred)",
    Timing.AVERAGED: " (averaged)",
    Timing.ESTIMATED: " (estimated)",
}
_lane_of = attrgetter("lane")


@dataclass(slots=True)
class Track:
    number: int
    name: str
    lane: str
    free_from_ns: int = 0


@dataclass(slots=True)
class Tracks:
    """The tracks of one capture. A lane has one, and more only where its spans overlap."""

    tracks: list[Track] = field(default_factory=list)

    def assign(self, trace: Trace) -> list[Track]:
        """The track of each row."""
        tree, tier = trace.tree, trace.tier
        starts, durations = tree.starts_ns, tree.durations_ns
        assigned: list[Track] = []
        if tree.template and (plan := _plan(tree.template, tier)):
            for row, lane in plan.heads:
                start_ns = trace.start_unix_ns + starts[row]
                assigned.append(track := self._free_track(lane, tier, start_ns))
                track.free_from_ns = start_ns + durations[row]
            return list(plan.spread(assigned))
        cursors_ns = list(starts)  # from where each row has room for a child on its own track
        while (row := len(assigned)) < len(starts):
            parent = tree.parents[row]
            if (end := tree.in_order.get(row)) and not any(map(_lane_of, tree.ops[row:end])):
                assigned += repeat(assigned[parent], end - row)
                continue
            start_ns, end_ns = starts[row], starts[row] + durations[row]
            above = assigned[parent] if row else None
            lane = _lane(tree, row, tier, above.lane if above else None)
            if (
                above
                and above.lane == lane
                and cursors_ns[parent] <= start_ns
                and end_ns <= starts[parent] + durations[parent]
            ):
                cursors_ns[parent] = end_ns
                assigned.append(above)
            else:
                track = self._free_track(lane, tier, trace.start_unix_ns + start_ns)
                track.free_from_ns = trace.start_unix_ns + end_ns
                assigned.append(track)
        return assigned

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


class _Plan(NamedTuple):
    #: The rows that cannot go on their parent's track, with their lanes.
    heads: list[tuple[int, str]]
    #: From their tracks to those of all rows.
    spread: Picker


@once_per_template
def _plan(template: Template, tier: Tier) -> _Plan | None:
    """None if only the times can tell which children fit on their parent's track."""
    heads, head_of, taken = list[tuple[int, str]](), list[int](), set()
    for row, parent in enumerate(template.parents):
        above = heads[head_of[parent]][1] if row else None
        if (lane := _lane(template, row, tier, above)) != above:
            head_of.append(len(heads))
            heads.append((row, lane))
        elif parent in taken and parent in template.overlapping:
            return None
        else:
            head_of.append(head_of[parent])
            taken.add(parent)
    return _Plan(heads, picker(head_of))


def _lane(tree: Tree | Template, row: int, tier: Tier, above: str | None) -> str:
    if lane := tree.ops[row].lane:
        return lane + (_mark(tree, row) if tier is Tier.INFERENCE else f" ({tier})")
    return above or ("inferences" if tier is Tier.INFERENCE else tier.value) + _mark(tree, row)


def _mark(tree: Tree | Template, row: int) -> str:
    """A derived span is as certain as the first one in it that is not."""
    while tree.ops[row].timing is Timing.DERIVED and tree.parents[row + 1 : row + 2] == [row]:
        row += 1
    return _MARKS.get(tree.ops[row].timing, "")
