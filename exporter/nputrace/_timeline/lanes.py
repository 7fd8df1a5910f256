"""Assign spans to tracks on which they nest strictly, as Perfetto drops any that do not."""

from dataclasses import dataclass, field

from nputrace._model import Tier, Trace

# Perfetto orders tracks by number. Inferences come first, whichever the capture has first.
_FIRST_NUMBER = {Tier.INFERENCE: 1, Tier.SETUP: 101, Tier.SUMMARY: 201}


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
        prefix = "" if tier is Tier.INFERENCE else f"{tier}: "
        assigned: list[Track] = []
        cursors_ns = list(starts)  # from where each row has room for a child on its own track
        for row, (op, parent) in enumerate(zip(tree.ops, tree.parents, strict=True)):
            start_ns, end_ns = starts[row], starts[row] + durations[row]
            above = assigned[parent] if row else None
            lane = prefix + op.lane if op.lane else above.lane if above else tier.value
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
        number = _FIRST_NUMBER[tier]
        while number in taken:
            number += 1
        self.tracks.append(Track(number, f"{lane} (overlap {busy})" if busy else lane, lane))
        return self.tracks[-1]
