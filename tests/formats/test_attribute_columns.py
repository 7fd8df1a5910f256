import pytest

from nputrace._formats.common.attribute_columns import as_columns
from nputrace._model.records import RawSpan, Tier, shared_op


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ([{"b": 2}, {"a": 1, "b": 0.5}, {}], ["a", "b"]),
        ([{"a": 1, "b": 2}, {"b": 3, "a": 4}], []),
        ([{f"name{n}": n} for n in range(100)], []),
        ([], []),
    ],
    ids=["some absent", "two orders", "too many names", "no rows"],
)
def test_every_span_keeps_its_attributes_in_their_order(rows, columns):
    ops = [RawSpan(shared_op("op", Tier.OP), 5, attributes=row) for row in rows]
    tree = as_columns([RawSpan(shared_op("core", Tier.CORE), None, children=ops)])
    [core] = tree
    assert (list(tree.counters), core.attributes) == (columns, None)
    kept = [list((span.attributes or {}).items()) for span in core.children]
    assert kept == [list(row.items()) for row in rows]
