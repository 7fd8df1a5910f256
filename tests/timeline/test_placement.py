"""The placer's shortcuts give what placing every span one by one does."""

from hypothesis import given, settings
from hypothesis import strategies as st

from nputrace._model.records import Schedule
from nputrace._timeline.placement import place
from tests.support.trees import inference, span, trees


def first_start(node):
    if node.start_ns is not None:
        return node.start_ns
    apart = Schedule.ASIDE, Schedule.OWN_CLOCK
    starts = [first_start(child) for child in node.children if child.op.schedule not in apart]
    return min((start for start in starts if start is not None), default=None)


def one_by_one(node, start, origin, queues):
    """Return the start and the end of a span and of each below it, depth first."""
    if (known := first_start(node)) is not None:
        start = known - origin
    rows, cursor, ends = [], start, [start]
    for child in node.children:
        schedule, lane = child.op.schedule, child.op.lane
        if schedule is Schedule.QUEUED:
            inner = one_by_one(child, max(start, queues.get(lane, start)), origin, queues)
            queues[lane] = inner[0][1]
        elif schedule is Schedule.OWN_CLOCK:
            own = first_start(child)
            inner = one_by_one(child, start, origin if own is None else own - start, queues)
        else:
            at = start if schedule is Schedule.PARALLEL else cursor
            inner = one_by_one(child, at, origin, queues)
            cursor = max(cursor, inner[0][1])
        rows += inner
        ends += [] if schedule is Schedule.ASIDE else [inner[0][1]]
    return [(start, max(ends) if node.duration_ns is None else start + node.duration_ns), *rows]


def grouped(inner):
    durations = st.sampled_from([None, None, None, 40])
    return st.builds(
        lambda ns, spans: span(ns, None, *spans), durations, st.lists(inner, max_size=4)
    )


#: Trees without starts, in which most parents take their durations from their children.
SEQUENCES = st.lists(st.recursive(st.integers(0, 9).map(span), grouped, max_leaves=8), max_size=4)


@settings(max_examples=300)
@given(trees() | SEQUENCES.map(lambda spans: inference(None, None, *spans)))
def test_times_overlaps_and_overruns(root):
    tree, clock_start = place(root)
    rows = one_by_one(root, 0, clock_start or 0, {})
    assert clock_start == first_start(root)
    assert [(at, at + ns) for at, ns in zip(tree.starts_ns, tree.durations_ns, strict=True)] == rows
    assert tree.overruns == {
        row
        for row, up in enumerate(tree.parents)
        if row and not rows[up][0] <= rows[row][0] <= rows[row][1] <= rows[up][1]
    }
    assert tree.overlapping == {
        parent
        for parent, children in tree.shape.children.items()
        if any(rows[a][1] > rows[b][0] for a in children for b in children if a < b)
    }
