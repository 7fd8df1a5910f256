"""Span trees built by hand or by Hypothesis, with times in nanoseconds."""

from hypothesis import strategies as st

from nputrace._config import Settings
from nputrace._export.otlp.encoder import OtlpEncoder
from nputrace._model.diagnostics import Diagnostics
from nputrace._model.records import INNER_TIERS, RawSpan, Record, Schedule, Tier, shared_op
from nputrace._timeline.traces import Origin, traces
from tests.support.spans import roots_of

END_NS = 1_795_000_000 * 10**9
ORIGIN = Origin("stream", "capture", END_NS)


def span(duration, start=None, *children, name="a", tier=Tier.OP, attributes=None, **op):
    return RawSpan(shared_op(name, tier, **op), duration, start, children, attributes)


def inference(duration, start=None, *children):
    return span(duration, start, *children, name="inference", tier=Tier.INFERENCE)


def traces_of(*items, origin=ORIGIN, **settings):
    records = [i if isinstance(i, Record) else Record(i, str(n)) for n, i in enumerate(items)]
    for record in records:
        record.format = "test"
    return list(traces(records, origin, Settings(**settings), Diagnostics("capture")))


def encoded(encoder, placed):
    return [*(batch for trace in placed for batch in encoder.add(trace)), *encoder.flush()]


def received(placed):
    return roots_of(b"".join(batch.body for batch in encoded(OtlpEncoder(), placed)))


_INT64 = st.integers(-(2**63), 2**63 - 1)
DOUBLES = st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.one_of(
    st.text(max_size=200),
    st.booleans(),
    _INT64,
    DOUBLES,
    st.lists(_INT64, min_size=1, max_size=3).map(tuple),
    st.lists(st.text(max_size=5), min_size=1, max_size=3).map(tuple),
)
TIMES = st.none() | st.integers(0, 60)
# Strategies are made only once, since checking a new one takes far longer than drawing from it.
_COUNTS = st.integers(0, 3)
_NAMES, _LANES = st.text(min_size=1, max_size=4), st.sampled_from([None, None, "x", "y"])
_SCHEDULES = st.sampled_from(Schedule)
_ATTRIBUTES = st.dictionaries(st.sampled_from("pqr"), VALUES, max_size=2)


def _children(draw, tiers, depth):
    children = []
    for _ in range(draw(_COUNTS) if depth else 0):
        below = tiers[draw(st.integers(0, len(tiers) - 1)) :]
        child = span(
            draw(TIMES),
            draw(TIMES),
            *_children(draw, below, depth - 1),
            name=draw(_NAMES),
            tier=below[0],
            lane=draw(_LANES),
            schedule=draw(_SCHEDULES),
            attributes=draw(_ATTRIBUTES),
        )
        children.append(child)
    return children


@st.composite
def trees(draw):
    """Any tree that a reader may give, however its times contradict each other."""
    return inference(draw(TIMES), draw(TIMES), *_children(draw, INNER_TIERS, 3))
