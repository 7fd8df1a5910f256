"""Each operation against the same on sets of nanoseconds."""

from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nputrace._timeline.intervals import Cover, shared_ns, union

INTERVALS = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 12)), max_size=7).map(
    lambda pairs: ([start for start, _ in pairs], [start + length for start, length in pairs])
)


def instants(starts, ends):
    return {instant for pair in zip(starts, ends, strict=True) for instant in range(*pair)}


def assert_covers(cover, expected):
    assert instants(*cover) == expected
    assert cover.length_ns == len(expected)
    edges = [edge for pair in zip(*cover, strict=True) for edge in pair]
    assert edges == sorted(edges)


@given(INTERVALS)
def test_union(some):
    assert_covers(union(*some), instants(*some))


@given(INTERVALS, INTERVALS)
def test_without(some, others):
    expected = instants(*some) - instants(*others)
    assert_covers(union(*some).without(union(*others)), expected)
    assert union(*some).length_without_ns(union(*others)) == len(expected)


@given(INTERVALS, INTERVALS)
def test_absorb(some, others):
    cover = Cover(*(array("q", edges) for edges in union(*some)))
    cover.absorb(union(*others))
    assert_covers(cover, instants(*some) | instants(*others))


@given(INTERVALS)
def test_shares(some):
    ranges = list(map(range, *some))
    expected = [sum(1 / sum(n in other for other in ranges) for n in one) for one in ranges]
    assert shared_ns(*some) == pytest.approx(expected)
