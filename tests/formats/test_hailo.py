import pytest

from tests.analysis.support import picked, summary_of
from tests.support.hailo import benchmark, csv, run, run2, run2_json


def figures(result):
    return [(root["npu.model"], root.duration) for root in result.roots]


@pytest.mark.parametrize(
    ("text", "duration_ns", "basis"),
    [
        (benchmark(), 15_251_200, "ops"),
        (benchmark(summary=False), 15_250_000, "ops"),
        (run(), 11_000_000, "end_to_end"),
        (run2(), 8_500_000, "ops"),
        (csv(), 15_250_000, "ops"),
        (run2_json(), 11_000_000, "end_to_end"),
    ],
)
def test_each_result_is_one_averaged_inference(read, text, duration_ns, basis):
    result = read(text * 2)
    assert (figures(result), result.codes) == ([("net", duration_ns)] * 2, [])
    root = result.roots[0]
    assert (root["npu.timing"], root["npu.duration.basis"]) == ("averaged", basis)
    assert "someone" not in str(root.attributes)


def test_a_summarys_groups_take_their_names_from_the_progress_lines(read):
    result = read(benchmark(names=("auto_group_0/faces", "plates/plates")))
    assert figures(result) == [("faces", 15_251_200), ("plates", 16_251_200)]


def test_the_throughput_is_the_tools_own(tmp_path):
    found = summary_of(tmp_path, {"run.log": benchmark()})
    assert (found["inferences_per_second"], found["printed"]["inferences"]) == (230.512, 700)


def test_the_hosts_part_is_a_finding(tmp_path):
    findings = summary_of(tmp_path, {"run.log": run()})["findings"]
    assert picked(findings, "code", "time_ns") == [("level-overhead", 2_500_000)]


def test_frames_per_second_are_no_latency(read):
    [error] = read(benchmark().partition("Measuring HW")[0]).diagnostics
    assert "--measure-latency" in error.remedy


def test_a_running_mean_is_no_result(read):
    result = read(benchmark().rpartition("Network net/net: 100%")[0])
    assert (bool(result.roots[0].error), result.codes) == (True, ["cut-short"])


@pytest.mark.parametrize("line", ["camera0: fps: 29.97", "HW latency: 80 ns", "hw_latency,b\n1,2"])
def test_lookalikes_are_not_claimed(read, line):
    assert read(f"{line}\n").codes == ["unknown-format"]
