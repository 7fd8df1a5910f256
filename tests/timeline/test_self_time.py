from hypothesis import given, settings
from hypothesis import strategies as st

from nputrace._model.records import RawSpan, Tier, shared_op
from nputrace._timeline.placement import place
from nputrace._timeline.self_time import self_times_ns
from tests.support.trees import TIMES, inference, span, trees
from tests.timeline.test_leaves import TABLES


def by_counting_nanoseconds(tree):
    pairs = zip(tree.starts_ns, tree.durations_ns, strict=True)
    instants = [set(range(start, start + duration)) for start, duration in pairs]
    return [
        len(own.difference(*(instants[n] for n, up in enumerate(tree.parents) if up == row)))
        for row, own in enumerate(instants)
    ]


@st.composite
def trees_with_leaves(draw):
    cores = draw(st.lists(st.tuples(TIMES, TIMES, TABLES), min_size=1, max_size=3))
    op = shared_op("core", Tier.CORE)
    return inference(draw(TIMES), draw(TIMES), *(RawSpan(op, *core) for core in cores))


def test_overlapping_children_count_once_and_only_inside_their_parent():
    tree, *_ = place(inference(100, 0, span(30, 10, span(5, 12)), span(30, 20), span(50, 90)))
    assert self_times_ns(tree) == [50, 25, 5, 30, 50]


@settings(max_examples=300)
@given(trees() | trees_with_leaves())
def test_it_is_the_nanoseconds_that_no_child_has(root):
    tree, *_ = place(root)
    assert self_times_ns(tree) == by_counting_nanoseconds(tree)
