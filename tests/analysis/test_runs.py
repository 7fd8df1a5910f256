"""Readers say where a run begins and what its latency is, and `summary` keeps to that."""

import os

import pytest

from nputrace._config import Settings
from nputrace._formats import registry
from nputrace._input.source import open_file
from nputrace._model.diagnostics import Diagnostics
from tests.analysis.support import command, picked, summaries, summary_of
from tests.daemon.test_metrics import metered
from tests.support import chrome, litert, neuron, onnxruntime, openvino, qnn, rknn, tensorrt
from tests.support.files import write_tree

COUNTERS, REPORT = "benchmark_detailed_counters_report.csv", "benchmark_report.csv"
LAYERS = [("stem/Conv", 1.5), ("head/Gemm", 0.5)]


def of_log(directory, text, *flags):
    return summaries(write_tree(directory, {"run.log": text}), *flags)


def longer(factor):
    return [(name, ms * factor) for name, ms in LAYERS]


def frames(conv_us):
    layers = [("ConvRelu", "NPU", conv_us, *rknn.LAYERS[1][3:])]
    return "I RKNN: RKNN Runtime Information, librknnrt version: 2.3.0\n" + rknn.table(layers) * 2


def session(length):
    return onnxruntime.profile(
        *onnxruntime.run(length=length), *onnxruntime.run(9000, length=length)
    )


@pytest.mark.parametrize(
    ("text", "expected_us"),
    [
        (openvino.LATENCY + openvino.LATENCY.replace("1.55 ms", "40.00 ms"), [1550, 40_000]),
        (tensorrt.summary() + tensorrt.summary().replace("mean = 8 ", "mean = 9 "), [8000, 9000]),
        (tensorrt.profile(LAYERS, 900) + tensorrt.profile(longer(10), 100), [2000, 20_000]),
        (tensorrt.times() * 2, [2373.46] * 2),
        (litert.latency(3000) + litert.latency(246_000), [3000, 246_000]),
        (session(100) + session(700), [100, 700]),
        (frames(1000) + frames(5000), [1000, 5000]),
    ],
    ids=["openvino", "trtexec", "profiles", "times", "litert", "onnxruntime", "rknn"],
)
def test_each_run_of_a_file_has_its_own_figures(tmp_path, text, expected_us):
    found = of_log(tmp_path, text)
    assert [one["typical_ns"] / 1000 for one in found] == expected_us
    assert picked(found, "runs") == [(1,), (1,)]


@pytest.mark.parametrize(
    "text", [qnn.viewer_csv(3) * 2, neuron.report() * 2], ids=["qnn", "neuron"]
)
def test_reports_that_were_joined_are_separate_runs(tmp_path, text):
    first, second = of_log(tmp_path, text)
    assert first["latency"] == second["latency"]


def test_runs_that_are_combined_are_counted(tmp_path):
    [named] = of_log(tmp_path / "a", litert.latency(3000) * 7, "--model", "m")
    assert (named["runs"], named["printed"]["inferences"]) == (7, 7 * 180)
    words = command("summary", tmp_path / "a", "--model", "m").stdout
    assert "the mean of 7 reports over 1,260 inferences" in words
    assert "7 runs are combined" in words
    single = (neuron.report([2000], neuron.START_US + n * 10**7) for n in range(3))
    assert picked(of_log(tmp_path / "b", "".join(single)), "runs", "inferences") == [(3, 3)]


@pytest.mark.parametrize(
    ("ops", "with_latency", "ops_us", "latency_us"),
    [
        (openvino.printed(), openvino.printed() + openvino.LATENCY, 1262, 1550),
        (tensorrt.printed(LAYERS), tensorrt.summary() + tensorrt.printed(LAYERS), 2000, 8000),
        (litert.block(), litert.latency() + litert.REGULAR + litert.block(), 4040, 5500),
    ],
    ids=["openvino", "tensorrt", "litert"],
)
def test_the_sum_of_ops_stands_in_only_for_want_of_a_latency(
    tmp_path, ops, with_latency, ops_us, latency_us
):
    found = [*of_log(tmp_path / "a", ops), *of_log(tmp_path / "b", with_latency)]
    expected = [("ops", ops_us * 1000), ("end_to_end", latency_us * 1000)]
    assert picked(found, "basis", "typical_ns") == expected
    assert "from the ops alone" in command("summary", tmp_path / "a").stdout
    assert len(summaries(tmp_path, "--model", "m")) == 2


@pytest.mark.parametrize(
    ("text", "latency_us", "sum_us"),
    [
        (tensorrt.summary() + tensorrt.printed(longer(10)), 8000, 20_000),
        (openvino.printed(openvino.scaled(4)) + openvino.LATENCY, 1550, 5048),
    ],
    ids=["tensorrt", "openvino"],
)
def test_ops_of_a_separate_pass_have_shares_of_their_own_sum(tmp_path, text, latency_us, sum_us):
    [found] = of_log(tmp_path, text)
    ops, own = found["breakdown"], found["end_to_end"]
    assert (found["typical_ns"], own["time_ns"]) == (latency_us * 1000,) * 2
    assert ops["time_ns"] == sum_us * 1000
    assert sum(op["share"] for op in ops["ops"]) == pytest.approx(1)
    assert command("summary", "--strict", tmp_path).exit_code == 0


def test_a_separate_pass_leaves_the_keys_of_inferences_as_they_were(tmp_path):
    def keys(text):
        with open_file(write_tree(tmp_path, {"log": text}) / "log") as source:
            records = registry.read(source, Settings(), Diagnostics(""))
            return [record.key for record in records if record.index is not None]

    table = tensorrt.printed()
    assert keys((tensorrt.summary() + table) * 2) == keys(table * 2)


def test_the_reports_of_one_benchmark_app_run_give_one_answer(tmp_path):
    files = {COUNTERS: openvino.csv(), REPORT: openvino.SUMMARY}
    found = summary_of(tmp_path, files | {"benchmark_sorted_report.csv": openvino.csv()})
    assert (found["typical_ns"], len(found["breakdown"]["ops"])) == (3_410_000, 2)
    alone = [*summaries(tmp_path / COUNTERS), *summaries(tmp_path / REPORT)]
    assert picked(alone, "basis", "typical_ns") == [("ops", 1_262_000), ("end_to_end", 3_410_000)]


def test_the_exports_of_one_trtexec_run_give_one_answer(tmp_path):
    found = summary_of(tmp_path, {"a.json": tensorrt.profile(LAYERS), "b.json": tensorrt.times()})
    assert (found["typical_ns"], found["breakdown"]["time_ns"]) == (2_373_460, 2_000_000)
    assert picked(summaries(tmp_path / "a.json"), "typical_ns") == [(2_000_000,)]
    assert summaries(tmp_path / "b.json")[0]["breakdown"]["ops"] == []


def test_exports_that_may_be_of_different_runs_stay_apart(tmp_path):
    write_tree(tmp_path, {"a.json": tensorrt.profile(), "b.json": tensorrt.times()})
    write_tree(tmp_path, {"c.json": tensorrt.profile()})
    assert len(summaries(tmp_path)) == 3
    (tmp_path / "c.json").unlink()
    os.utime(tmp_path / "a.json", (1.7e9, 1.7e9))
    assert len(summaries(tmp_path)) == 2


def test_running_averages_are_known_as_trtexecs(read):
    line = "Average on 10 runs - GPU latency: 3.5 ms - Host latency: 4 ms (enqueue 1 ms)"
    [refusal] = read(tensorrt.logged(line)).diagnostics
    assert ("trtexec" in refusal.cause, "performance summary" in refusal.remedy) == (True, True)
    assert read(tensorrt.logged(line) + tensorrt.summary()).codes == []


def test_a_device_needs_no_brackets(tmp_path):
    [found] = of_log(tmp_path, openvino.LATENCY.replace("['NPU']", "NPU.4000"))
    assert found["devices"] == ["NPU.4000"]


def launching_steps():
    events = []
    for n, (start, length) in enumerate([(0, 900), *((900 + 200 * n, 200) for n in range(5))]):
        events += [
            chrome.event(f"ProfilerStep#{n}", start, length, "user_annotation"),
            chrome.event("cudaLaunchKernel", start + 9, 5, "cuda_runtime", correlation=n + 1),
            chrome.event("gemm", 20 + 8000 * n, 8000, "kernel", (0, 7), correlation=n + 1),
        ]
    return chrome.trace(*events)


def test_a_step_that_only_launches_work_is_no_latency(tmp_path):
    found = summary_of(tmp_path, {"trace.json": launching_steps()})
    figures = [found[name] for name in ("basis", "typical_ns", "latency", "findings")]
    assert figures == ["launch", None, None, []]
    assert picked(found["breakdown"]["cores"], "time_ns", "share") == [(8_000_000, None)]
    assert command("summary", tmp_path, "--budget-ms", 1).exit_code == 1


def test_launch_times_stay_out_of_the_latency_metric(lab):
    points = metered(lab)
    lab.write("launches.json", launching_steps())
    lab.write("waits.json", chrome.trace())
    lab.pass_time()
    assert sum(point.count for point in points("npu.inference.duration").values()) == 2


def test_totals_of_uncounted_runs_follow_the_latency_as_totals(tmp_path):
    rows = [("CONV_2D", 0.8, 900, "[Builtin]:0"), ("ADD", 0.1, 900, "[Builtin]:1")]
    [found] = of_log(tmp_path, litert.latency() + litert.block(rows))
    ops = found["breakdown"]
    assert (found["typical_ns"], ops["is_total"], ops["time_ns"]) == (5_500_000, True, 810_000_000)


def test_work_between_steps_is_no_set_up(tmp_path):
    steps = [event for n in range(6) for event in chrome.step(n + 1, 1000 + 5000 * n)]
    strays = [chrome.event("aten::zeros", 900 + 5000 * n, 50) for n in range(6)]
    found = summary_of(tmp_path, {"trace.json": chrome.trace(*steps, *strays)})
    assert (found["setup_ns"], len(found["warm_up_ns"])) == (50_000, 1)


def test_unloading_is_no_set_up(tmp_path):
    sections = {"Init": 2000, "Finalize": 7000, "De-Init": 500}
    text = "".join(f"{name} Stats:\n    NetRun:  {us} us\n" for name, us in sections.items())
    text += "Execute Stats (Average):\nGraph 0 (wren):\n    NetRun:  300 us\n"
    assert picked(of_log(tmp_path, text), "setup_ns", "typical_ns") == [(9_000_000, 300_000)]


@pytest.mark.parametrize(
    "label", ["Peak memory footprint", "Memory footprint delta from the start of the tool"]
)
def test_litert_gives_its_whole_initialisation_and_its_peak_memory(tmp_path, label):
    before = litert.latency() + f"{label} (MB): init=2.5 overall=40.5\n"
    text = litert.log().replace("Profiling Info for B", before + "Profiling Info for B")
    found = picked(of_log(tmp_path, text), "setup_ns", "peak_memory_bytes")
    assert found == [(31_000_000, 40.5 * 2**20)]
