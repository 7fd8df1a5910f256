"""Whole columns give the bytes that encoding each number alone does."""

from hypothesis import given
from hypothesis import strategies as st

from nputrace._export import protobuf
from nputrace._export.perfetto.packets import argument

#: Every length of varint, and both sides of each step to the next.
COUNTS = st.integers(0, 63).flatmap(lambda bits: st.sampled_from([2**bits - 1, 2**bits // 2]))
COUNTS |= st.integers(0, 2**63 - 1)
#: Once, so often that the column is encoded at once, and too often for it to be cached.
REPEATS = st.sampled_from([1, 16, 700])
INTEGERS = COUNTS | COUNTS.map(lambda number: -number - 1) | st.sampled_from([True, 1.0])
TEXTS = st.sampled_from(["", "a", "é" * 60, "x" * 127, "x" * 128, "x" * 20_000])


@given(st.one_of(st.lists(st.none() | cells, max_size=4) for cells in (INTEGERS, TEXTS)), REPEATS)
def test_a_long_column(cells, repeats):
    expected = [argument("a", cell) for cell in cells]
    assert protobuf.pair_columns(argument, {"a": cells * repeats}) == [expected * repeats]


def test_a_cached_column_is_not_taken_for_an_equal_one_of_another_type():
    for cell in (1, 1.0, True):
        assert protobuf.pair_columns(argument, {"a": [cell] * 20}) == [[argument("a", cell)] * 20]
