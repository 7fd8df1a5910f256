"""Whole columns give the bytes that encoding each number alone does."""

from hypothesis import given
from hypothesis import strategies as st

from nputrace._export import protobuf
from nputrace._export.bulk_integers import varints
from nputrace._export.otlp.span_heads import span_head, span_heads
from nputrace._export.perfetto.packets import argument
from nputrace._model.records import Tier, shared_op
from nputrace._model.shapes import shared_shape
from nputrace._model.traces import Trace
from nputrace._model.trees import Tree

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


@given(
    st.lists(st.tuples(st.integers(-(10**16), 10**16), st.integers(0, 10**16)), max_size=5),
    REPEATS,
    st.integers(1, 2**62),
)
def test_span_heads_also_of_spans_that_start_before_their_root(times, repeats, first_id):
    times, unix_ns = [(0, 1), *times * repeats], 18 * 10**17
    parents = [(row - 1) // 2 for row in range(len(times))]
    shape = shared_shape([shared_op("op", Tier.OP)] * len(times), parents)
    tree = Tree(shape, *zip(*times, strict=True))
    trace = Trace(tree, unix_ns, bytes(range(16)), first_id, (), "", "", "")
    rows = zip(tree.parents, tree.starts_ns, tree.durations_ns, strict=True)
    expected = [
        span_head(trace.trace_id, first_id + row, first_id + up, unix_ns + at, unix_ns + at + ns)
        for row, (up, at, ns) in enumerate(rows)
    ]
    assert span_heads(trace) == expected[1:]
