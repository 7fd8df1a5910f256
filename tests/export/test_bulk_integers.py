"""Whole columns give the bytes that encoding each number alone does."""

from hypothesis import given
from hypothesis import strategies as st

from nputrace._export import protobuf
from nputrace._export.bulk_integers import varints
from nputrace._export.perfetto.packets import argument

#: Every length of varint, and both sides of each step to the next.
COUNTS = st.integers(0, 63).flatmap(lambda bits: st.sampled_from([2**bits - 1, 2**bits // 2]))
COUNTS |= st.integers(0, 2**63 - 1)
#: Once, or so often that the column takes several runs of lanes.
REPEATS = st.sampled_from([1, 16, 700])


@given(st.lists(COUNTS, max_size=5), REPEATS)
def test_varints(numbers, repeats):
    expected = [protobuf.varint(number) if number else b"" for number in numbers]
    assert varints(numbers * repeats) == expected * repeats


@given(st.lists(st.none() | COUNTS | st.sampled_from([-1, True, 1.0]), max_size=4), REPEATS)
def test_a_long_column_of_counts(cells, repeats):
    expected = [argument("a", cell) for cell in cells]
    assert protobuf.pair_columns(argument, {"a": cells * repeats}) == [expected * repeats]


def test_a_cached_column_is_not_taken_for_an_equal_one_of_another_type():
    for cell in (1, 1.0, True):
        assert protobuf.pair_columns(argument, {"a": [cell] * 20}) == [[argument("a", cell)] * 20]
