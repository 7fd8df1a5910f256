"""Spans given as columns come out exactly as the same spans given one by one."""

import json
from array import array

from hypothesis import given, settings
from hypothesis import strategies as st

from nputrace._model.records import RawSpan, Tier, shared_op
from nputrace._model.trees import leaves
from tests.export.test_chrome import document
from tests.support.trees import DOUBLES, TIMES, VALUES, inference, received, traces_of


def _tables_of(count):
    def column(values):
        return st.lists(values, min_size=count, max_size=count)

    lanes = st.sampled_from([None, None, "x"])
    ops = st.builds(shared_op, st.sampled_from("ab%"), st.just(Tier.OP), lane=lanes)
    counters = column(st.none() | VALUES) | column(DOUBLES).map(lambda found: array("d", found))
    return st.builds(
        leaves,
        column(ops),
        column(st.integers(0, 30)),
        st.none() | column(st.integers(0, 60)),
        st.dictionaries(st.sampled_from("pq%"), counters, max_size=3),
    )


TABLES = st.one_of([_tables_of(count) for count in range(1, 6)])


def exported(tree, **options):
    spans = [span for root in received(traces_of(tree), **options) for span in root.walk()]
    otlp = [
        (s.span_id, s.parent_id, s.name, s.start, s.end, repr(sorted(s.attributes.items())))
        for s in spans
    ]
    return otlp, json.loads(document(traces_of(tree)))


@settings(max_examples=300)
@given(TIMES, TIMES, st.lists(st.tuples(TIMES, TIMES, TABLES), min_size=1, max_size=2))
def test_both_encoders_treat_columns_as_spans(duration, start, cores):
    def tree(given_as):
        op = shared_op("core", Tier.CORE)
        return inference(
            duration, start, *(RawSpan(op, d, s, given_as(ops)) for d, s, ops in cores)
        )

    assert exported(tree(lambda columns: columns)) == exported(tree(list))
