"""Sets of time intervals, for adding up time without counting any of it twice."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, MutableSequence, Sequence
from itertools import accumulate, chain, compress, repeat
from operator import gt, sub, truediv
from typing import NamedTuple


class Cover(NamedTuple):
    """Intervals that do not overlap, in rising order."""

    starts_ns: MutableSequence[int]
    ends_ns: MutableSequence[int]

    @property
    def length_ns(self) -> int:
        return sum(self.ends_ns) - sum(self.starts_ns)

    def without(self, other: "Cover") -> "Cover":
        left = Cover([], [])
        for start_ns, end_ns in zip(*self, strict=True):
            cuts = other._reaching(start_ns, end_ns)
            starts_ns, ends_ns = [start_ns, *cuts.ends_ns], [*cuts.starts_ns, end_ns]
            lasting = list(map(gt, ends_ns, starts_ns))
            left.starts_ns.extend(compress(starts_ns, lasting))
            left.ends_ns.extend(compress(ends_ns, lasting))
        return left

    def length_without_ns(self, other: "Cover") -> int:
        """Return the duration of `without(other)`, without building its pieces."""
        if len(self.starts_ns) * 16 > len(other.starts_ns):  # then one sort beats a search for each
            return union(*map(chain, self, other)).length_ns - other.length_ns
        length_ns = self.length_ns
        for start_ns, end_ns in zip(*self, strict=True):
            if (cuts := other._reaching(start_ns, end_ns)).starts_ns:
                before_ns, after_ns = start_ns - cuts.starts_ns[0], cuts.ends_ns[-1] - end_ns
                length_ns -= cuts.length_ns - max(before_ns, 0) - max(after_ns, 0)
        return length_ns

    def _reaching(self, start_ns: int, end_ns: int) -> "Cover":
        inside = slice(bisect_right(self.ends_ns, start_ns), bisect_left(self.starts_ns, end_ns))
        return Cover(self.starts_ns[inside], self.ends_ns[inside])

    def absorb(self, other: "Cover") -> None:
        """Add another cover to this one in place.

        The cost depends only on the intervals near it.
        """
        if other.starts_ns:
            first = bisect_left(self.ends_ns, other.starts_ns[0])
            near = slice(first, bisect_right(self.starts_ns, other.ends_ns[-1]))
            both = union(*map(chain, (self.starts_ns[near], self.ends_ns[near]), other))
            self.starts_ns[near], self.ends_ns[near] = (array("q", edges) for edges in both)


def union(starts_ns: Iterable[int], ends_ns: Iterable[int]) -> Cover:
    # Which end belongs to which start makes no difference to what is covered.
    starts, ends = sorted(starts_ns), sorted(ends_ns)
    apart = list(map(gt, starts[1:], ends))
    return Cover([*starts[:1], *compress(starts[1:], apart)], [*compress(ends, apart), *ends[-1:]])


def covered_ns(
    starts_ns: Iterable[int], ends_ns: Iterable[int], from_ns: int = -(2**63), to_ns: int = 2**63
) -> int:
    """Return how much of the time between two instants lies in at least one of the intervals."""
    total_ns = 0
    for start_ns, end_ns in zip(sorted(starts_ns), sorted(ends_ns), strict=True):
        if end_ns > to_ns:
            end_ns = to_ns
        if start_ns < end_ns > from_ns:
            total_ns += end_ns - (start_ns if start_ns > from_ns else from_ns)
            from_ns = end_ns
    return total_ns


def shared_ns(starts_ns: Sequence[int], ends_ns: Sequence[int]) -> list[float]:
    """Return each interval's share of the time.

    Every instant is divided equally among the intervals that hold it.
    """
    edges = sorted([*zip(starts_ns, repeat(1)), *zip(ends_ns, repeat(-1))])
    instants_ns = [instant_ns for instant_ns, _ in edges]
    holders = (max(count, 1) for count in accumulate(step for _, step in edges))
    portions_ns = map(truediv, map(sub, instants_ns[1:], instants_ns), holders)
    until = dict(zip(instants_ns, accumulate(portions_ns, initial=0.0), strict=False))
    return list(map(sub, map(until.__getitem__, ends_ns), map(until.__getitem__, starts_ns)))
