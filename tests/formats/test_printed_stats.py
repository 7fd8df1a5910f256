from decimal import Decimal

import pytest

from nputrace._formats.common.printed_stats import printed_stats
from nputrace._model.records import RawSpan, Tier, shared_op
from nputrace._timeline.nesting import unexplained_overruns
from nputrace._timeline.placement import place


def test_figures_become_nanoseconds():
    assert printed_stats("ms", count="50", minimum="1.5", maximum=2, stddev=Decimal("0.25")) == {
        "npu.inference.count": 50,
        "npu.duration.min_ns": 1_500_000,
        "npu.duration.max_ns": 2_000_000,
        "npu.duration.stddev_ns": 250_000,
    }


def test_what_is_unknown_is_absent():
    assert printed_stats("us", count="0", calls="", minimum="nan", maximum="-1") == {}


@pytest.mark.parametrize(
    ("measured", "parent_ns", "warned"),
    [(False, 9_996, []), (False, 9_988, [10]), (True, 9_998, []), (True, 9_996, [10])],
)
def test_rounding_explains_only_a_small_overrun(measured, parent_ns, warned):
    op = shared_op("op", Tier.OP)
    children = [RawSpan(op, 1000, 1000 * n if measured else None) for n in range(10)]
    root = RawSpan(shared_op("inference", Tier.INFERENCE), parent_ns, None, children)
    tree, _ = place(root)
    overruns = list(unexplained_overruns(tree, resolution_ns=1))
    assert (overruns, tree.attributes_of(10)) == (warned, {"npu.overruns_parent": True})
