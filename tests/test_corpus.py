"""Conformance with the corpus of other people's captures, which is kept outside the project."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from nputrace._formats.registry import FORMATS
from tests.benchmarks.workloads import ascend_table, xcore_log
from tests.consumers import perfetto
from tests.consumers.test_perfetto import spans_of
from tests.support.processes import CORPUS, invoke, nputrace
from tests.support.spans import decode

SHARED = CORPUS.parent


pytestmark = pytest.mark.corpus


@pytest.mark.slow
def test_every_capture_gives_its_expected_figures():
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, SHARED / "check.py", *FORMATS]
    done = subprocess.run(command, env={**os.environ, "PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_perfetto_holds_every_span_of_it(tmp_path):
    nputrace("convert", CORPUS, "-o", trace := tmp_path / "trace.json")
    [slices] = perfetto.query(trace, "select name, dur from slice")
    assert Counter(slices) == Counter((span.name, span.duration) for span in spans_of(CORPUS))


def test_no_capture_is_taken_for_another_format(read):
    table = (CORPUS / "expected.tsv").read_text().splitlines()
    for capture, name, *_ in [line.split("\t") for line in table if not line.startswith("#")][1:]:
        if (path := CORPUS / capture).is_file():
            assert {root["npu.format"] for root in read(path.read_bytes()).roots} <= {name}


def test_a_real_two_core_capture_is_read_without_a_warning(read):
    result = read((CORPUS / "neuron" / "real_neuron7_logcat_two_cores.txt").read_bytes())
    names = ("core0 driver", "core1 driver", "core0 IP", "core1 IP")
    sums_us = [sum(root.one(name).duration for root in result.inferences) // 1000 for name in names]
    assert (result.codes, sums_us) == ([], [14_784, 13_415, 13_153, 13_198])


def test_real_cycle_counts(read):
    roots = read((CORPUS / "neuron" / "real_neuron7_execution_result.json").read_bytes()).roots
    assert (len(roots), sum(root.one("flow")["npu.cycles"] for root in roots)) == (20, 102_982)


@pytest.mark.parametrize("name", ["2108_details_invalid", "2208_graph_trailing_comma"])
def test_arrays_that_the_real_writer_shifted(read, name):
    roots = read((CORPUS / "arm" / f"writer_armnn{name}.json").read_bytes()).inferences
    assert [root.one("Convolution2d").duration for root in roots] == [131_000, 101_000, 101_000]
    assert roots[0].one("Convolution2d")["npu.armnn.convolution_method"] == "GEMM"


@pytest.mark.parametrize(
    ("name", "first_op_ns"),
    [
        ("kineto_cuda_epoch_us.json", 1_707_417_525_509_905_000),
        ("kineto_rocm_base_time.json.gz", 1_739_836_029_603_248_675),
        ("torch2.13_cpu_no_steps_memory.json", 1_798_166_463_732_559_460),
    ],
)
def test_pytorchs_times_are_exact(read, name, first_op_ns):
    result = read((CORPUS / "chrome" / name).read_bytes())
    assert (device_ops(result.inferences[0])[0][0], result.codes) == (first_op_ns, [])


@pytest.mark.parametrize(
    ("name", "fallbacks"),
    [
        ("litert/imx8mp_ssd_vx_npu_cpu_fallback.log", ["TFLite_Detection_PostProcess"]),
        ("litert/excerpt_xnnpack_no_start.txt", []),
        ("onnxruntime/ort1.24.1_openvino_ep_cpu_fallback.json", ["Det"]),
        ("onnxruntime/ort1.32.0_loop_if.json", []),
        ("rknn/excerpt_v2_cpu_fallback.txt", ["Resize"]),
        ("rknn/v2_three_cores_uneven.txt", []),
        ("tensorrt/jetson_googlenet_dla.profile", ["prob"]),
        ("tensorrt/foreign_nodes.profile.json", []),
    ],
)
def test_real_fallbacks(read, name, fallbacks):
    spans = read((CORPUS / name).read_bytes()).inferences[0].walk()
    found = [span.name.split()[0] for span in spans if span.attributes.get("npu.op.fallback")]
    assert found == fallbacks


def test_real_summaries_of_qnn_and_openvino(read):
    [root] = read((CORPUS / "qnn" / "qhas_resnet50_trimmed.json").read_bytes()).roots
    cycles = sum(span["npu.cycles"] for span in root.walk() if span.tier == "op")
    assert (root.duration, root.one("HMX").duration, cycles) == (1_343_000, 1_132_000, 1_899_815)
    [root] = read((CORPUS / "openvino" / "py2026.5_detailed_counters.json").read_bytes()).roots
    assert (root.duration, len(root.children)) == (2_102_000, 9)


def device_ops(root):
    return sorted((span.start, span.duration) for span in root.walk() if span.tier == "op")


@pytest.mark.parametrize(
    ("table", "other"),
    [
        ("c4*/**/op_summary*", "c4*/**/msprof*.db"),
        ("c4*/**/op_summary*", "c4*/**/msprof*.json"),
        ("d1*/**/kernel_details.csv", "d1*/**/trace_view.json"),
        ("d2*/**/kernel_details.csv", "d2*/**/trace_view.json"),
    ],
)
def test_every_source_of_an_ascend_run_gives_the_tables_ops(read, table, other):
    results = [read(next((CORPUS / "ascend").glob(name)).read_bytes()) for name in (table, other)]
    for ours, theirs in zip(*(result.inferences for result in results), strict=True):
        for one, same in zip(device_ops(ours), device_ops(theirs), strict=True):
            assert abs(one[0] - same[0]) + abs(one[1] - same[1]) <= 2


@pytest.mark.parametrize(("capture", "links"), [("d1", 35), ("d2", 191), ("d4", 191), ("c4", 55)])
def test_every_real_kernel_is_linked_to_its_launch(capture, links):
    [path] = (CORPUS / "ascend").glob(f"{capture}*")
    spans = decode(invoke("convert", path, "--host-calls", "--to", "otlp-proto", "-o", "-").stdout)
    assert sum(bool(span.links) for span in spans if span.tier == "op") == links


@pytest.mark.parametrize(("name", "ours"), [("ascend", ascend_table), ("xcore", xcore_log)])
def test_the_benchmarks_use_the_reference_workloads(tmp_path, name, ours):
    command = [sys.executable, "-B", SHARED / "bench" / "workload.py", name, "3", tmp_path / name]
    subprocess.run(command, check=True)
    assert (tmp_path / name).read_text() == "".join(ours(3))
