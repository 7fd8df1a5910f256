"""What `summary`, `diff` and the spans say with a model file."""

import json

import pytest

import nputrace
from nputrace._analysis.runs.stats import RunStats
from nputrace._analysis.runs.summary import summarise
from nputrace._config import Settings
from nputrace._config.roots import Root
from nputrace._pipeline.runs import read_runs
from tests.graph import models
from tests.graph.captures import ORT_OPS, command, openvino_report, ops_of, ort_profile, summary
from tests.graph.models import BLOCK_MACS, STEM_MACS
from tests.support import tensorrt

STEM, FIRST, SECOND, POOL, REORDER = (name for name, _, _ in ORT_OPS)


@pytest.fixture
def resnet(tmp_path):
    return models.residual_network().save(tmp_path / "model.onnx")


@pytest.fixture
def capture(tmp_path):
    (tmp_path / "run.json").write_text(ort_profile())
    return tmp_path / "run.json"


def test_without_peaks_an_op_is_held_against_the_best_of_its_kind(resnet):
    ops = ops_of(resnet, ort_profile())
    assert ops[SECOND].gmacs == BLOCK_MACS / 400_000
    assert (ops[FIRST].efficiency, ops[FIRST].saving_ns) == (pytest.approx(1), 0)
    assert (ops[SECOND].efficiency, ops[SECOND].saving_ns) == (pytest.approx(0.5), 200_000)
    assert (ops[POOL].efficiency, ops[SECOND].bound) == (None, None)


def test_with_peaks_it_is_held_against_the_roofline(resnet):
    ops = ops_of(resnet, ort_profile(), peak_gmacs=100, peak_gbps=10)
    assert ops[STEM].bytes == 4 * (3 * 1024 + 16 * 27 + 16 * 1024)
    assert (ops[STEM].bound, ops[STEM].efficiency) == ("memory", ops[STEM].bytes / 10 / 100_000)
    assert (ops[FIRST].bound, ops[FIRST].saving_ns) == ("compute", round(2e5 - BLOCK_MACS / 100))
    assert ops_of(resnet, ort_profile(), peak_gmacs=100)[STEM].bound is None


def test_modules_come_from_the_layers(resnet):
    breakdown = summary(resnet, ort_profile()).breakdown
    modules = {module.path: (module.macs, module.gmacs) for module in breakdown.modules}
    assert modules[("stem",)] == (STEM_MACS, STEM_MACS / 100_000)
    assert modules[("block.0/conv{1-2}",)] == (2 * BLOCK_MACS, 2 * BLOCK_MACS / 600_000)


def test_a_dynamo_exports_modules_are_in_its_metadata_and_weights(tmp_path):
    model = models.OnnxModel(x=(1, 4))
    weights = model.constant([[1] * 4] * 4, "float32", name="blocks.0.fc.weight")
    model.node("Tanh_1", model.node("MatMul_0", "x", weights))
    scopes = "['', 'blocks', 'blocks.0', 'blocks.0.act', 'tanh']"
    model.nodes[1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    ops = [("MatMul_0", "MatMul", 9), ("Tanh_1", "Tanh", 1)]
    breakdown = summary(model.save(tmp_path / "model"), ort_profile(ops)).breakdown
    assert [op.layers for op in breakdown.ops] == [["MatMul_0"], ["Tanh_1"]]
    assert [(module.path[-1], module.macs) for module in breakdown.modules] == [
        ("blocks.0", 16),
        ("fc", 16),
        ("act", 0),
    ]


def test_a_partition_is_an_op_of_the_module_that_holds_all_its_products(resnet, capture, tmp_path):
    partition = "{ForeignNode[/block.0/conv1/Conv.../block.0/act2/Relu]}"
    rows = [("/stem/Conv + /stem/Relu", 1), (partition, 2), ("/pool/GlobalAveragePool", 1)]
    breakdown = summary(resnet, tensorrt.profile(rows)).breakdown
    assert (breakdown.modules[0].path, breakdown.modules[0].macs) == (("block.0",), 2 * BLOCK_MACS)
    [found] = nputrace.diff(capture, tmp_path / "capture", graph=resnet).comparisons
    row = found.ops[0]
    assert (row.name, row.base_ns, row.new_ns) == ("/block.0/conv1 to conv2", 600_000, 2_000_000)


def test_the_report_says_how_much_time_it_leaves_out(resnet, capture):
    capture.write_text(ort_profile([*ORT_OPS, ("my/kernel", "Custom", 285)]))
    text = " ".join(command("summary", capture, "--graph", resnet).stdout.split())
    assert "Work in model.onnx: 5.16 M multiply-accumulates, at 5.16 GMAC/s." in text
    assert "Ops with 71.0% of the ops' time have their layers." in text
    assert "Copies that the runtime added, which run no layer, take 0.5% (0.005 ms)." in text
    assert "Ops that match no layer take 28.5% (0.285 ms)." in text
    assert "compared with the best of its kind in this run" in text


@pytest.mark.parametrize(("slow", "is_found"), [("/odd/Conv", True), ("/c1/Conv", False)])
def test_an_op_that_is_far_less_efficient_than_its_like(tmp_path, slow, is_found):
    """A slow op with a quick twin is no fault of the model."""
    model, x = models.OnnxModel(x=(1, 32, 16, 16)), "x"
    for n in range(4):
        x = model.conv(f"/c{n}", x, 32, 32)
    model.conv("/odd", x, 32, 30)
    ops = [(node.name, "Conv", 400 if node.name == slow else 100) for node in model.nodes]
    findings = summary(model.save(tmp_path / "model"), ort_profile(*[ops] * 4)).findings
    assert [finding.code for finding in findings] == ["inefficient-ops"] * is_found
    for finding in findings:
        assert finding.time_ns == 400_000 - 100_000 * 30 / 32
        assert finding.evidence[0].name == "/odd/Conv"
        assert finding.evidence[0].note == (
            "5.53 GMAC/s against 23.6; 30 output channels, where the others have multiples of 32"
        )


def test_a_diffs_rows_are_the_groups_that_both_sides_keep_whole(resnet, capture, tmp_path):
    (other := tmp_path / "counters.csv").write_text(openvino_report())
    [found] = nputrace.diff(capture, other, graph=resnet).comparisons
    rows = {row.name: (len(row.layers), row.base_ns, row.new_ns) for row in found.ops if row.layers}
    assert rows == {
        "/stem/Conv": (2, 100_000, 50_000),
        "/block.0/conv1/Conv": (2, 200_000, 150_000),
        "/block.0/conv2/Conv": (3, 400_000, 190_000),
        "/pool/GlobalAveragePool": (1, 10_000, 10_000),
    }
    assert sum(row.effect_ns for row in found.ops) == found.mean_change_ns == 420_000 - 715_000


def test_a_graph_changes_no_time_and_no_id(resnet, capture):
    plain, joined = nputrace.table(capture), nputrace.table(capture, graph=resnet)
    before, after = (list(map(json.loads, table.pop("attributes"))) for table in (plain, joined))
    assert plain == joined
    assert all(old.items() <= new.items() for old, new in zip(before, after, strict=True))
    assert sum(new.get("npu.op.macs", 0) for new in after) == 4 * (STEM_MACS + 2 * BLOCK_MACS)


def test_a_converted_trace_and_stored_figures_keep_the_work(resnet, capture, tmp_path):
    [direct] = nputrace.summary(capture, graph=resnet)
    command("convert", capture, "--graph", resnet, "-o", tmp_path / "trace.json")
    assert nputrace.summary(tmp_path / "trace.json")[0].breakdown == direct.breakdown
    [run] = read_runs(str(capture), Settings(graph=resnet), print, is_diff=False, jobs=1)
    assert summarise(RunStats.from_bytes(run.to_bytes())).breakdown == direct.breakdown


def test_a_sidecar_names_the_model_and_the_peaks(resnet, capture):
    sidecar = {"graph": resnet.name, "peak_gmacs": 100, "peak_gbps": 10}
    capture.with_name("run.nputrace.json").write_text(json.dumps(sidecar))
    work = nputrace.summary(capture, peak_gbps=20)[0].breakdown.work
    assert (work.graph, work.peak_gmacs, work.peak_gbps) == ("model.onnx", 100, 20)


def test_a_damaged_model_is_an_error_in_a_command(resnet, capture):
    resnet.write_bytes(resnet.read_bytes()[:500])
    done = command("summary", capture, "--graph", resnet)
    assert done.exit_code == 1
    assert "error: the model file model.onnx is damaged or cut short" in done.stderr


@pytest.mark.parametrize(
    ("named", "warning"),
    [
        ("model.onnx", None),
        ("run.json", "is neither an ONNX nor a TFLite model"),
        ("../model.onnx", None),
        ("link.onnx", None),
    ],
)
def test_the_daemon_exports_the_capture_whatever_its_model_file_is(
    lab, receiver, resnet, caplog, named, warning
):
    lab.restart(root=Root(lab.inbox, Settings(watched_tree=lab.inbox)))
    (lab.inbox / "model.onnx").write_bytes(resnet.read_bytes())
    (lab.inbox / "link.onnx").symlink_to(resnet)
    lab.write("run.nputrace.json", json.dumps({"graph": named}))
    lab.write("run.json", ort_profile())
    lab.pass_time()
    counted = [root.attributes.get("npu.macs") for root in receiver.inferences()]
    assert counted == [STEM_MACS + 2 * BLOCK_MACS if named == "model.onnx" else None] * 4
    assert warning in caplog.text if warning else "[graph]" not in caplog.text


def test_the_report_draws_the_roofline(resnet, capture):
    peaks = "--peak-gmacs", 100, "--peak-gbps", 10
    page = command("summary", capture, "--graph", resnet, *peaks, "--html").stdout
    chart = page.partition('aria-label="Roofline"')[2].partition("</figure>")[0]
    assert chart.count('class="dot"') == 3
    assert chart.count('class="typical"') == 2
    assert (
        "/block.0/conv1/Conv: 200.00 µs, 11.8 GMAC/s, 16.8 MACs a byte, 11.8% of its limit" in chart
    )
