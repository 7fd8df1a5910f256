"""The figures that the vendors' manuals give for their own captures."""

import pytest

from tests.analysis.support import command, comparisons, picked, summaries
from tests.support.processes import CORPUS

pytestmark = pytest.mark.corpus

TUNING = [
    CORPUS / "xcore" / f"manual_invoke_{name}.txt"
    for name in ("74ms", "summary_only_30ms", "summary_only_5_threads_8ms")
]


def ms(time_ns, digits=2):
    return round(time_ns / 1e6, digits)


def test_two_depthwise_convolutions_fell_back():
    [found] = summaries(TUNING[0])
    [finding] = found["findings"]
    [(name, calls, time_ns)] = picked(finding["evidence"], "name", "calls", "time_ns")
    assert (name, calls, ms(time_ns)) == ("OP_DEPTHWISE_CONV_2D", 2, 44.88)
    assert (ms(found["latency"]["median_ns"]), round(finding["share"], 2)) == (74.86, 0.6)
    assert "--xcore-conv-err-threshold" in finding["next_step"]
    assert "accuracy" in finding["next_step"]


def test_the_tuning_story():
    def story(base, new):
        [found] = comparisons(base, new)
        types = picked(found["op_types"], "name", "status", "new_calls", "base_ns", "new_ns")
        latencies = [ms(found[side]["typical_ns"]) for side in ("base", "new")]
        return latencies, [(*row[:3], *map(ms, row[3:])) for row in types]

    assert story(*TUNING[:2]) == (
        [74.86, 30.55],
        [
            ("OP_DEPTHWISE_CONV_2D", "vanished", 0, 44.88, 0),
            ("OP_XC_conv2d_v2", "slower", 29, 29.16, 29.72),
        ],
    )
    assert story(*TUNING[1:]) == ([30.55, 8.01], [("OP_XC_conv2d_v2", "faster", 29, 29.72, 7.18)])
    assert command("diff", TUNING[2], TUNING[1], "--fail-above", 5).exit_code == 3


def test_neurons_overheads_and_cores():
    [found] = summaries(CORPUS / "neuron" / "manual_levels_and_multicore.txt")
    assert {
        finding["code"]: [ms(one["time_ns"], 3) for one in finding["evidence"]]
        for finding in found["findings"]
    } == {"level-overhead": [0.521, 0.107], "unbalanced-cores": [0.374, 0.322]}


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("onnxruntime/ort1.24.1_openvino_ep_cpu_fallback.json", "execution provider"),
        ("arm/writer_armnn2402_graph_layer_names.json", "Arm NN"),
        ("ascend/constructed_c_graph_sliced", "AI CPU"),
    ],
)
def test_each_vendors_fallback_has_its_own_next_step(path, advice):
    [found] = summaries(CORPUS / path)
    assert advice in dict(picked(found["findings"], "code", "next_step"))["fallback"]


@pytest.mark.parametrize(
    "path",
    [
        *TUNING[1:],
        *("tensorrt/rtx3090_resnet_fp32.timing.json", "tensorrt/rtx3090_resnet_fp32.profile.json"),
        *("litert/old_mobilenet_times_called_zero.txt", "onnxruntime/ort1.32.0_loop_if.json"),
        *(
            "arm/real_armnn2008_cpuref_3inf.json",
            "arm/real_armnn2105_gpu_executenetwork_stdout.txt",
        ),
        "xcore/hostrun_v1.4.2_vww_2_invokes.txt",
    ],
)
def test_a_healthy_capture_has_no_finding(path):
    assert picked(summaries(CORPUS / path), "findings") == [([],)]


@pytest.mark.slow
def test_every_capture_is_summarised_within_its_latency():
    found = summaries(CORPUS)
    assert len(found) > 40
    for one in found:
        breakdown = one["breakdown"]
        unexplained = breakdown["unexplained_ns"] / max(breakdown["time_ns"], 1)
        assert sum(kind["share"] or 0 for kind in breakdown["op_types"]) + unexplained < 1.001, one
    done = command("diff", CORPUS, CORPUS, "--fail-above", 0, "--top", 1000, columns=80)
    assert "No change" in done.stdout
    assert "no counterpart" not in done.stderr
    assert not {"Slower:", "Faster:", "effect"} & set(done.stdout.split())


def test_an_npu_that_compiles_in_its_first_run_and_stalls_later():
    [found] = summaries(CORPUS / "litert" / "imx8mp_ssd_vx_npu_cpu_fallback.log")
    first = {one["code"]: ms(one["evidence"][0]["time_ns"]) for one in found["findings"]}
    assert first == {"slow-first": 8416.26, "outliers": 1752.11}
