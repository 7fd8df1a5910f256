"""The detail budget, and rebasing."""

import time

import pytest

from tests.support import neuron, xcore
from tests.support.armnn import simple_profile


@pytest.mark.parametrize(
    ("flags", "detailed"),
    [
        ((), range(10)),
        (("--detail-every", "4"), [0, 4, 8]),
        (("--detail-slower-than", "0.507"), [0, 8, 9]),
        (("--detail-every", "5", "--detail-slower-than", "0.508"), [0, 5, 9]),
        (("--detail-slower-than", "0"), range(10)),
    ],
)
def test_every_inference_keeps_its_root_and_the_chosen_keep_their_ops(convert, flags, detailed):
    found = convert({"a": simple_profile(10)}, *flags)
    assert [root.duration for root in found.roots] == [(500 + n) * 1000 for n in range(10)]
    with_ops = {span.trace_id for span in found.spans if span.tier == "op"}
    assert [n for n, root in enumerate(found.roots) if root.trace_id in with_ops] == [*detailed]
    left_out = sum(root.attributes.get("npu.spans_left_out", 0) for root in found.roots)
    assert len(found.spans) + left_out == 30
    assert (f"({left_out} more left out)" in found.messages) == bool(left_out)


def test_set_ups_and_failures_keep_their_detail_and_bare_roots_their_findings(convert):
    failed = xcore.block().partition("\nCumulative")[0]
    found = convert({"a": xcore.log() + failed}, "--detail-every", "100")
    assert ["npu.spans_left_out" in root.attributes for root in found.roots] == [
        *(False, False),
        *(False, True, False),
    ]
    assert found.inferences[1].events == found.inferences[0].events != []


def test_rebasing_ends_now_and_keeps_lengths_distances_and_the_real_time(convert):
    files = {"a.log": neuron.report()}
    plain, began_ns = convert(files), time.time_ns()
    moved = convert(files, "--rebase")
    assert began_ns <= max(span.end for span in moved.spans) <= time.time_ns()
    assert [span.duration for span in moved.spans] == [span.duration for span in plain.spans]
    pairs = list(zip(moved.inferences, plain.inferences, strict=True))
    assert len({new.start - old.start for new, old in pairs}) == 1
    assert all(new["npu.original_start_unix_ns"] == old.start for new, old in pairs)
    assert {root["npu.time_source"] for root in moved.roots} == {"rebased"}
