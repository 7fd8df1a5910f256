"""The files of one benchmark run give one answer, in whichever order they arrive."""

from itertools import permutations

import pytest

from nputrace._analysis.runs.summary import summarise
from tests.analysis.support import summaries
from tests.formats.test_openvino import SORTED
from tests.support import ethosu, openvino, tensorrt

TIMES = tensorrt.times([(10 + 3 * n, 10.25 + 3 * n, 12.25 + 3 * n) for n in range(25)])
FOLDERS = [
    {"times.json": TIMES, "layers.json": tensorrt.profile()},
    {
        "benchmark_detailed_counters_report.csv": openvino.csv(),
        "benchmark_report.csv": openvino.SUMMARY + "throughput;290\n",
        "benchmark_sorted_report.csv": SORTED,
    },
]
ORDERS = [order for files in FOLDERS for order in permutations(files.items())]


def standing(receiver):
    """The roots that no revision replaces."""
    roots = receiver.roots()
    replaced = {trace_id for root in roots for trace_id, _ in root.links}
    return [root for root in roots if root.trace_id not in replaced]


@pytest.mark.parametrize("order", ORDERS, ids=lambda order: " ".join(name for name, _ in order))
def test_the_history_and_the_backend_end_with_what_summary_gives(lab, receiver, order):
    for name, text in order:
        lab.write(name, text)
        lab.pass_time(30, tick=3)
    [expected] = summaries(lab.inbox)
    [capture] = lab.state.history.captures()
    [stored] = map(summarise, lab.state.history.capture_stats(capture.number))
    assert (capture.typical_ns, stored.basis) == (expected["typical_ns"], "end_to_end")
    assert len(stored.breakdown.ops) == len(expected["breakdown"]["ops"]) > 0
    roots = standing(receiver)
    assert sum(root.tier == "inference" for root in roots) == expected["inferences"]
    ops = [span for root in roots for span in root.walk() if span.tier == "op"]
    assert len(ops) == len(stored.breakdown.ops)


@pytest.mark.parametrize("cycles", [10_000, 999], ids=["of one run", "stale"])
def test_files_that_bear_on_each_other_are_not_read_for_ever(lab, cycles):
    lab.write("net_per-layer.csv", ethosu.layers_csv())
    lab.write("net_summary_default.csv", ethosu.summary_csv(cycles))
    lab.pass_time(30, tick=3)
    reads = lab.daemon._dispatcher.completed
    lab.pass_time(30, tick=3)
    assert lab.daemon._dispatcher.completed == reads <= 6
