import pytest
from hypothesis import given

from nputrace._analysis.inference.breakdown import Inference
from nputrace._analysis.reports.breakdown import breakdown_tables
from nputrace._analysis.runs.summary import summarise
from nputrace._model.records import Record, Schedule, Tier, Timing
from nputrace._model.units import Unit
from tests.analysis.support import (
    op,
    picked,
    profiles,
    run_of,
    summaries,
    summary,
    summary_of,
    xcore_log,
)
from tests.support import ascend, neuron, trinity, xcore
from tests.support.files import write_tree
from tests.support.trees import inference, span, trees

MODEL = [("XC_pad", 100), ("XC_conv2d_v2", 900)]


def own_and_share(rows):
    return {row.name: (row.own_ns, pytest.approx(row.share)) for row in rows}


def test_percentiles_are_times_that_were_measured_and_leave_out_the_warm_up():
    found = summary(inference(900), *(inference(1000 + n) for n in range(100, 0, -1)))
    latency = found.latency
    assert (found.inferences, found.warm_up_ns, latency.inferences) == (101, [900], 100)
    assert (latency.min_ns, latency.p90_ns, latency.p99_ns) == (1001, 1090, 1099)
    assert (latency.median_ns, latency.max_ns, latency.stdev_ns) == (1050, 1100, 29)


@pytest.mark.parametrize(
    ("latencies", "warm_up"),
    [
        ([50], []),
        ([11, 10, 10], []),
        ([50, 10], [50]),
        ([130, 60, 25], [130]),
        ([10, 10, 10, 10, 10], [10]),
        ([90, 40, 20, 10, 11, 10, 10, 11, 10], [90, 40, 20]),
    ],
)
def test_warm_up(latencies, warm_up):
    found = summary(*(run_of(op("a", latency)) for latency in latencies))
    steady = latencies[len(warm_up) :]
    assert found.warm_up_ns == warm_up
    assert found.breakdown.ops[0].own_ns == round(sum(steady) / len(steady))


def test_each_loading_of_a_model_has_its_own_warm_up():
    load, run = span(5, tier=Tier.SETUP), [inference(50), inference(10), inference(10)]
    assert summary(load, *run, load, *run).warm_up_ns == [50, 50]


def test_a_loop_and_its_body_are_not_counted_twice():
    body = [op("Add", 20), op("Add", 20), op("Mul", 30)]
    found = summary(run_of(op("Loop", 100, None, op("executor", 90, None, *body, type=None))))
    expected = {"Add": (40, 0.4), "Loop": (30, 0.3), "Mul": (30, 0.3)}
    assert own_and_share(found.breakdown.ops) == own_and_share(found.breakdown.op_types) == expected
    assert found.breakdown.ops[0].calls == 2


def test_parallel_ops_keep_their_times_and_divide_the_latency():
    found = summary(inference(100, 0, op("a", 80, 0), op("b", 40, 40))).breakdown
    assert own_and_share(found.ops) == {"a": (80, 0.6), "b": (40, 0.2)}
    assert found.unexplained_ns == 20


def test_queued_kernels_count_for_their_op_and_not_for_the_wait():
    kernel = span(80, name="gemm", lane="gpu", schedule=Schedule.QUEUED)
    wait = span(90, 10, name="wait", tier=Tier.LEVEL)
    found = summary(inference(100, 0, op("Conv", 10, 0, kernel), wait)).breakdown
    assert own_and_share(found.ops) == {"Conv": (80, 0.8)}
    assert [(level.time_ns, level.own_ns) for level in found.levels] == [(90, 20)]


def test_ops_that_outlast_their_inference_are_scaled_to_it():
    found = summary(inference(100, None, op("a", 150), op("b", 50)))
    assert own_and_share(found.breakdown.ops) == {"a": (150, 0.75), "b": (50, 0.25)}
    assert any("scaled" in note for note in found.notes)


def test_ops_of_one_name_are_told_apart_by_position():
    found = summary(*[run_of(op("Conv", 10), op("Add", 5), op("Conv", 30))] * 2).breakdown
    assert [(one.name, one.place, one.own_ns) for one in found.ops] == [
        ("Conv", "#2", 30),
        ("Conv", "#1", 10),
        ("Add", None, 5),
    ]


@pytest.mark.slow
@given(trees())
def test_no_tree_gives_more_than_its_latency(root):
    found = summary(root).breakdown
    shares = sum(one.share for one in found.ops)
    assert shares == pytest.approx(sum(one.share for one in found.op_types))
    assert shares <= 1 + 1e-9
    assert all(0 <= one.share * found.time_ns <= one.own_ns + 1e-6 for one in found.ops)


def test_levels_and_cores(tmp_path):
    found = summary_of(tmp_path, {"run.log": neuron.report([2000] * 2)})["breakdown"]
    assert picked(found["levels"], "path", "time_ns", "own_ns")[3:6] == [
        (["Execute"], 1_700_000, 300_000),
        (["Execute", "MDLA_5_0 driver #1"], 1_400_000, 150_000),
        (["Execute", "MDLA_5_0 driver #1", "cores"], 1_250_000, 1_250_000),
    ]
    cores = [("MDLA_5_0 core0", 1_250_000), ("MDLA_5_0 core1", 850_000)]
    assert picked(found["cores"], "name", "time_ns") == cores
    own_ns = sum(level["own_ns"] for level in found["levels"])
    assert (found["unexplained_ns"], own_ns) == (100_000, 1_900_000)


@pytest.mark.parametrize("flag", ["--full-hierarchy", "--host-calls"])
def test_flags_that_add_spans_change_no_figure(tmp_path, flag):
    files = {"n.log": neuron.report(), "x.log": xcore.log(), "a/t.json": ascend.timeline([0, 1])}
    write_tree(tmp_path, files)
    assert summaries(tmp_path, flag) == summaries(tmp_path)


def test_totals_by_type_stand_in_for_rows_that_are_missing(tmp_path):
    found = summary_of(tmp_path, {"run.log": xcore.block(listed=xcore.NODES[:1])})
    breakdown = found["breakdown"]
    assert picked(breakdown["ops"], "name", "place") == [("OP_XC_pad", "node 0")]
    assert picked(breakdown["op_types"], "own_ns", "timing")[0] == (520_000, "averaged")
    assert (breakdown["unexplained_ns"], found["findings"][0]["time_ns"]) == (0, 301_000)


def test_an_average_has_no_percentiles(tmp_path):
    report = neuron.summary(neuron.LEVEL_1, [("Inference", 34_000, 17)], 17)
    found = summary_of(tmp_path, {"run.log": report})
    assert (found["kind"], found["latency"]) == ("averaged", None)
    assert picked([found["breakdown"]], "inferences", "time_ns") == [(17, 2_000_000)]


def test_the_profilers_averages_are_used_when_it_lists_only_some_inferences(tmp_path):
    rows = {"Inference": [(1000, None, 0), "...", (1200, None, 9)]}
    report = neuron.summary(neuron.LEVEL_1, [("Inference", 15_000, 10)], 10)
    found = summary_of(tmp_path, {"run.log": report + neuron.breakdown(neuron.LEVEL_1, 10, rows)})
    assert picked([found["latency"]], "inferences", "median_ns") == [(2, 1_100_000)]
    breakdown = picked([found["breakdown"]], "inferences", "time_ns", "timing")
    assert breakdown == [(10, 1_500_000, "averaged")]


def test_an_unmarked_capture_has_no_latency_until_it_is_split(tmp_path):
    found = summary_of(tmp_path, {"op_summary_0.csv": ascend.op_summary((0, 1, 2))})
    assert (found["kind"], found["latency"]) == ("synthetic", None)
    assert picked(found["breakdown"]["ops"], "name", "calls")[0] == ("stem/conv", 3)
    [split] = summaries(tmp_path, "--split-on", "Conv2D")
    assert split["latency"]["median_ns"] == 199_500


def test_inferences_without_ops_do_not_dilute_those_with_them(tmp_path):
    files = {
        "op_summary_0.csv": ascend.op_summary([0]),
        "step_trace_0.csv": ascend.step_trace(range(8)),
    }
    found = summary_of(tmp_path, files)
    assert (found["inferences"], found["breakdown"]["inferences"]) == (8, 1)
    assert found["breakdown"]["ops"][0]["own_ns"] == 120_500


@pytest.mark.parametrize("by_stream", [False, True])
def test_an_inference_in_parts_gives_what_it_gives_whole(tmp_path, monkeypatch, by_stream):
    rows = ascend.op_rows(range(1400))
    twins = [row | {"Stream ID": 6, "Op Name": f"twin/{row['Op Name']}"} for row in rows]
    table = (
        rows + twins if by_stream else [r for pair in zip(rows, twins, strict=True) for r in pair]
    )
    whole = summary_of(tmp_path, {"op_summary_0.csv": ascend.table(table)})
    monkeypatch.setattr("nputrace._formats.ascend.records._PART_OPS", 100)
    parts = []
    monkeypatch.setattr(Inference, "add_part", noting(Inference.add_part, parts))
    [divided] = summaries(tmp_path)
    assert len(parts) > 1
    for name in ("time_ns", "unexplained_ns", "levels", "cores"):
        assert divided["breakdown"][name] == whole["breakdown"][name]
    for ours, theirs in zip(divided["breakdown"]["ops"], whole["breakdown"]["ops"], strict=True):
        assert ours == theirs | {"share": pytest.approx(theirs["share"], rel=0.01)}
    assert divided["findings"][0] == whole["findings"][0]


def noting(function, calls):
    return lambda *arguments: calls.append(arguments) or function(*arguments)


def test_trinitys_nodes_have_cycles_and_traffic(tmp_path):
    dump = trinity.dump(model="m.tvn", npu_mhz=500)
    files = {"m.tvn": trinity.tvn(), "1.json": dump, "2.json": dump}
    found = summary_of(tmp_path, files)
    assert (found["inferences"], found["captures"]) == (2, ["1.json", "2.json"])
    members = "name", "cycles", "time_ns", "dram_write_bytes", "sram_read_bytes"
    assert picked(found["breakdown"]["nodes"], *members)[:2] == [
        ("relu1", 384, 768, 320, 533),
        ("conv1", 334, 668, 0, 214),
    ]


def test_estimates_are_marked():
    found = summary(inference(10, None, op("a", 5, timing=Timing.ESTIMATED), op("b", 4)))
    assert [one.timing for one in found.breakdown.ops] == ["estimated", "placed"]


def test_a_failed_inference_is_counted_apart():
    broken = Record(run_of(op("a", 1)), "broken", error="it failed")
    found = summary(run_of(op("a", 10), op("b", 10)), broken)
    assert (found.inferences, found.failed, found.latency.min_ns) == (1, 1, 20)
    alone = summary(broken)
    assert (alone.kind, alone.latency) == ("failed", None)


def test_a_failure_of_another_model_is_not_counted_against_this_one():
    broken = Record(run_of(op("other", 1)), "broken", error="it failed")
    found = profiles(run_of(op("a", 10)), broken)
    assert [(one.kind, one.failed) for one in found] == [("listed", 0), ("failed", 0)]


def test_two_models_in_one_log_are_kept_apart():
    small, large = run_of(op("a", 10), op("b", 10)), run_of(op("c", 500), op("d", 500))
    found = map(summarise, profiles(*[small, large] * 3))
    assert [(one.inferences, one.latency.median_ns) for one in found] == [(3, 20), (3, 1000)]


@pytest.mark.parametrize(
    ("format", "ours", "theirs", "models"),
    [
        ("chrome", "abcx", "abcy", 1),
        ("onnxruntime", "abcdefghijklmnopqrstx", "abcdefghijklmnopqrsty", 2),
        ("armnn", "abcdef", "abcdefgh", 2),
        ("armnn", "abcdefghij", "abcdefghi", 1),
        ("rknn", "abcdef", "abc", 1),
    ],
)
def test_other_ops_make_another_model_unless_a_branch_or_a_lost_row_explains_them(
    format, ours, theirs, models
):
    roots = (run_of(*(op(name, 10) for name in names)) for names in (ours, theirs) * 2)
    assert len(profiles(*roots, format=format)) == models


def test_captures_are_pooled_only_when_the_model_is_named(tmp_path):
    write_tree(tmp_path, dict.fromkeys(["a/run.log", "b/run.log"], xcore_log(MODEL, MODEL)))
    assert [one["inferences"] for one in summaries(tmp_path)] == [2, 2]
    assert len(summaries(tmp_path / "a" / "run.log", tmp_path / "b" / "run.log")) == 2
    assert [one["inferences"] for one in summaries(tmp_path, "--model", "m")] == [4]


def test_modules_of_estimated_ops_are_marked():
    ops = (op(f"/{block}/{name}", 50, timing=Timing.ESTIMATED) for block in "ab" for name in "xy")
    tables = breakdown_tables(summary(run_of(*ops)).breakdown, Unit.for_latency(200), 10)
    assert next(tables).title == "Modules (estimated)"


def test_a_change_too_small_to_print_is_not_a_signed_zero():
    unit = Unit.for_latency(29e6)
    printed = [unit(time_ns, signed=True) for time_ns in (-4000, 4000, -6000)]
    assert printed == ["<0.01 ms", "<0.01 ms", "-0.01 ms"]
