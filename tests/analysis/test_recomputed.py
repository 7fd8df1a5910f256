"""Every figure of `summary --json` is a plain statistic of the rows of `nputrace.table()`."""

import json

import pandas as pd
import pytest

import nputrace
from tests.analysis.support import summaries
from tests.support import litert, openvino, tensorrt
from tests.support.files import write_tree
from tests.support.samples import SAMPLES

CAPTURES = {name: sample(12) for name, sample in SAMPLES.items()} | {
    "tensorrt latency": {"run.log": (tensorrt.summary() + tensorrt.printed()) * 2},
    "tensorrt folder": {"a.json": tensorrt.profile(), "b.json": tensorrt.times()},
    "openvino latency": {"run.log": openvino.printed() + openvino.LATENCY},
    "litert latency": {"run.log": litert.latency() + litert.REGULAR + litert.block()},
}


def runs_of(directory):
    """Return the spans of each run. Those of a set-up or summary go with the inference before."""
    spans = pd.DataFrame(nputrace.table(directory))
    spans["about"] = spans.attributes.map(json.loads)
    begins = spans.about.map(lambda about: about.get("npu.run.start") == "first")
    runs = (run for _, run in spans.groupby(begins.cumsum()))
    return [run for run in runs if (run.root_tier == "inference").any()]


def with_operator_types(spans):
    """Return the op rows. One without a type of its own counts for the op that it is in."""
    ops, types = spans[spans.tier == "op"], {}
    for op in ops.itertuples():
        outer = types.get((op.trace_id, op.parent), op.name)
        types[op.trace_id, op.span] = outer if pd.isna(op.op_type) else op.op_type
    return ops.assign(type=list(types.values()))


def check_latency(found, durations_ns):
    trimmed = int(len(durations_ns) * 0.2) if len(durations_ns) >= 9 else 0
    middle = durations_ns.sort_values().iloc[trimmed : len(durations_ns) - trimmed]
    assert found["typical_ns"] == pytest.approx(middle.mean(), abs=1)
    if found["kind"] != "listed":
        return
    ranks = durations_ns.rank(method="max", pct=True)
    expected = {
        "inferences": len(durations_ns),
        "median_ns": durations_ns.median(),
        "p90_ns": durations_ns[ranks >= 0.9].min(),
        "p99_ns": durations_ns[ranks >= 0.99].min(),
        "min_ns": durations_ns.min(),
        "max_ns": durations_ns.max(),
        "mean_ns": durations_ns.mean(),
        "stdev_ns": durations_ns.std() if len(durations_ns) > 1 else None,
    }
    assert found["latency"] == pytest.approx(expected, abs=0.51)


def busy_ns(ops):
    """Return the time in which any of the ops ran."""
    ops = ops.sort_values(["trace_id", "start_unix_ns"])
    starts = ops.start_unix_ns - ops.start_unix_ns.min()
    reached = (starts + ops.duration_ns).groupby(ops.trace_id).cummax()
    before = reached.groupby(ops.trace_id).shift(fill_value=0)
    return (reached - before.clip(lower=starts)).sum()


def check_breakdown(breakdown, spans):
    roots, ops = spans[spans.span == 0], with_operator_types(spans)
    assert breakdown["time_ns"] == pytest.approx(roots.duration_ns.mean(), abs=1)
    self_ns = ops.groupby("type").own_ns.sum()
    types = {row["name"]: row for row in breakdown["op_types"]}
    means_ns = {name: row["own_ns"] for name, row in types.items()}
    assert means_ns == pytest.approx(dict(self_ns / len(roots)), abs=1)
    shares, all_ns = {name: row["share"] for name, row in types.items()}, roots.duration_ns.sum()
    assert sum(shares.values()) == pytest.approx(min(busy_ns(ops) / all_ns, 1))
    if busy_ns(ops) == self_ns.sum() <= all_ns:  # otherwise ops divide the time that they share
        assert shares == pytest.approx(dict(self_ns / all_ns))
    if breakdown["ops"]:
        listed_ns = sum(row["own_ns"] for row in breakdown["ops"])
        assert listed_ns == pytest.approx(self_ns.sum() / len(roots), abs=len(breakdown["ops"]))
    levels_ns = spans[spans.tier == "level"].groupby("name").duration_ns.sum() / len(roots)
    for level in breakdown["levels"]:
        if (name := level["path"][-1]) in levels_ns:
            alike = (row for row in breakdown["levels"] if row["path"][-1] == name)
            assert sum(row["time_ns"] for row in alike) == pytest.approx(levels_ns[name], abs=2)


@pytest.mark.parametrize("name", CAPTURES)
def test_the_figures_of_a_summary_follow_from_the_table(tmp_path, name):
    write_tree(tmp_path, CAPTURES[name])
    for found, spans in zip(summaries(tmp_path), runs_of(tmp_path), strict=True):
        roots = spans[(spans.span == 0) & (spans.tier == "inference")]
        warm_up = len(found["warm_up_ns"])
        assert found["inferences"] == len(roots)
        assert found["warm_up_ns"] == list(roots.duration_ns.iloc[:warm_up])
        assert {found["basis"]} == {about["npu.duration.basis"] for about in roots.about}
        steady = roots.iloc[warm_up:]
        check_latency(found, steady.duration_ns)
        own = spans[spans.trace_id.isin(steady.trace_id)]
        check_breakdown(found["end_to_end"] or found["breakdown"], own)
        if found["end_to_end"]:
            check_breakdown(found["breakdown"], spans[spans.root_tier == "summary"])
