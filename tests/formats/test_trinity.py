import gzip
import json
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.processes import PROJECT, need
from tests.support.trinity import COUNTERS, INSTRUCTIONS, dump, kernel_log, one_trace, tvn

CLOCKS = {"npu_mhz": 500, "dsp_mhz": 500}
FIGURES = ["npu.cycles", *(f"npu.trinity.{name}_bytes" for name in COUNTERS)]


def node_cycles(result):
    return {
        op.name.split(" (")[0]: op["npu.cycles"] for op in result.of_tier("summary")[0].children
    }


@pytest.mark.parametrize("model", [tvn(), tvn(in_blocks=True), gzip.compress(tvn(), mtime=0)])
def test_the_worked_example(read, tmp_path, model):
    (tmp_path / "net.tvn").write_bytes(model)
    result = read(dump(model="/opt/models/net.tvn", start_unix_ns=1_794 * 10**15 + 1, **CLOCKS))
    assert result.codes == []
    assert result.outlines()[0].splitlines() == [
        "inference: inference 0+3",
        "  subgraph: model (derived) 0+2.902",
        "    core: NNA DMA (derived) 0+2.282",
        "      op: ADMA_IN 0+0.2",
        "      op: ADMA_OUT 2.18+0.102",
        "    core: NNA (derived) 0.18+2",
        "      op: CONV_I8 0.18+2",
        "    core: DSP (derived) 2.3+0.602",
        "      op: SOFTMAX_I8 2.3+0.602",
    ]
    root = result.roots[0]
    assert (root.start, root.resource["service.name"]) == (1_794 * 10**15 + 1, "net")
    assert root.one("CONV_I8")["npu.op.fused"] == ["conv1", "bias1", "relu1"]
    assert node_cycles(result) == {
        "conv1": 334,
        "bias1": 333,
        "relu1": 384,
        "softmax": 151,
        "Unclassified": 250,
    }


@given(
    st.lists(st.tuples(*[st.integers(0, 10**9)] * 5), min_size=1, max_size=6),
    st.lists(st.integers(0, 4), min_size=1, max_size=5),
    st.lists(st.lists(st.integers(0, 6), max_size=4), max_size=7),
)
def test_attribution_conserves_every_counter(read, tmp_path, figures, node_ids, owners):
    (tmp_path / "net.tvn").write_bytes(tvn([(n, f"n{n}") for n in node_ids], owners))
    rows = [("OP", 4, cycles, 0, counters) for cycles, *counters in figures]
    [nodes] = read(dump(rows, model="net.tvn")).of_tier("summary")
    totals = [sum(op.attributes.get(name, 0) for op in nodes.children) for name in FIGURES]
    assert totals == [sum(column) for column in zip(*figures, strict=True)]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (None, "is not beside"),
        (tvn()[:4120], "cut short"),
        (tvn()[:188] + bytes(4) + tvn()[192:], "without node tables"),
        (tvn()[:4108] + b"\xff" * 4 + tvn()[4112:], "unknown layout"),
        (tvn()[:188] + b"\xff" * 4 + tvn()[192:], "MiB of tables (to read them, set NPUTRACE_M"),
        (b"text", "no .tvn header"),
    ],
)
def test_an_unusable_model_costs_only_the_node_names(read, tmp_path, model, reason):
    if model:
        (tmp_path / "net.tvn").write_bytes(model)
    result = read(dump(model="net.tvn", **CLOCKS))
    assert (len(result.roots), result.codes) == (1, ["missing-detail"])
    assert reason in result.diagnostics[0].cause


def test_a_layer_level_dump_is_not_split_again(read, tmp_path):
    (tmp_path / "net.tvn").write_bytes(tvn())
    layers = [{"name": "conv1", "node_id": 0, "running_cycles": 333, "dram_read_bytes": -1}]
    [root] = read(dump(model="net.tvn", level="layer", layers=layers, **CLOCKS)).roots
    op = root.one("conv1")
    assert (op.duration, op["npu.timing"]) == (666, "estimated")
    assert "npu.trinity.dram_read_bytes" not in op.attributes


def test_a_member_of_ones_own_cannot_repeat_an_attribute(read):
    layers = [{"name": "A", "running_cycles": 3, "opcode": 4, "OPCODE": 9, "mine": 1}]
    op = read(dump(layers=layers)).roots[0].one("A")
    assert (op["npu.trinity.opcode"], op["npu.trinity.mine"]) == (4, 1)


def timings(result):
    return {
        op.name.split()[0]: op["npu.timing"] for op in result.roots[0].walk() if op.tier == "op"
    }


def test_what_is_measured_depends_on_the_clocks(read):
    unknown = read(dump())
    assert (unknown.codes, set(timings(unknown).values())) == (["assumed-clock"], {"estimated"})
    assert list(timings(read(dump(), clock_mhz=250)).values()) == ["measured"] * 3 + ["estimated"]
    # Which of two clocks do the starts count in? And these do not count from the request.
    late = [(*row[:3], row[3] + 10**6, row[4]) for row in INSTRUCTIONS]
    for text in (dump(npu_mhz=500, dsp_mhz=1000), dump(late, **CLOCKS)):
        assert set(timings(read(text)).values()) == {"placed"}
    assert read(dump(npu_mhz=500, dsp_mhz=1000)).roots[0].one("SOFTMAX_I8").duration == 301


@pytest.mark.parametrize("tab", ["\t", "\\x09", "#011", "    "])
def test_a_kernel_log_is_laid_end_to_end(read, tmp_path, tab):
    (tmp_path / "only.tvn").write_bytes(tvn())
    result = read(kernel_log(tab=tab))
    ops = [span for span in result.roots[0].walk() if span.tier == "op"]
    assert [(op.start - ops[0].start, op.duration) for op in ops] == [
        (0, 100),
        (100, 1000),
        (1100, 51),
        (1151, 301),
    ]
    assert [ops[1][name] for name in FIGURES] == [1000, 0, 0, 641, 320]
    assert node_cycles(result)["Unclassified"] == 250


def test_two_devices_and_other_drivers_in_one_log(read):
    logs = kernel_log().splitlines(), kernel_log(total=1600, device="b.triv2").splitlines()
    text = "".join(f"{a}\n{b}\nusb 1-1: cycles: 7\n" for a, b in zip(*logs, strict=True))
    result = read(text, clock_mhz=1000)
    assert ([root.duration for root in result.roots], result.codes) == ([1500, 1600], [])
    assert read("Total cycles: 5\nsome Total ops: 3\n").codes == ["unknown-format"]


@pytest.mark.parametrize("stamp", ["", "[   12.000345] "])
def test_a_profile_is_read_the_same_whether_or_not_another_follows_it(read, stamp):
    def figures(root):
        return [(op.duration, op.attributes) for core in root.children for op in core.children]

    text = kernel_log().replace("exec_seq: 1", "cycles: x")
    text = "".join(stamp + line for line in text.splitlines(keepends=True))
    alone, followed = read(text, clock_mhz=1000), read(text + kernel_log(), clock_mhz=1000)
    assert figures(followed.roots[0]) == figures(alone.roots[0])
    line = text[: text.index("cycles: x")].count("\n") + 1
    assert [(d.code, d.line) for d in followed.diagnostics] == [("damaged", line)]


def test_two_devices_whose_names_differ_only_like_times_are_read_apart(read):
    first, second = (kernel_log(device=f"0000:0{n}:00.0").splitlines(True) for n in (1, 2))
    text = "".join([*first[:2], *second[:2], *first[2:], *second[2:], *first])
    result = read(text, clock_mhz=1000)
    assert ([bool(root.error) for root in result.roots], result.codes) == ([False] * 3, [])


@pytest.mark.parametrize("kept", [slice(None, 12), slice(8, None)])
def test_a_log_that_lacks_instructions_is_not_attributed(read, tmp_path, kept):
    (tmp_path / "only.tvn").write_bytes(tvn())
    result = read("".join(kernel_log().splitlines(keepends=True)[kept]), clock_mhz=1000)
    [root] = result.roots
    assert (bool(root.error), result.codes) == (True, ["cut-short"])


def test_the_toolchains_trace(read):
    [root] = read(one_trace()).roots
    assert root.outline().splitlines() == [
        "inference: inference 0+50.5",
        "  core: CPU Operators (derived) 0+10.25",
        "    op: LOAD 0+10.25",
        "  core: NPU Operators (derived) 10.5+40",
        "    op: CONV 10.5+40",
    ]
    assert root.one("CONV")["npu.op.fused"] == ["conv", "a, b"]


@pytest.mark.parametrize(
    ("name", "content", "code", "advice"),
    [
        ("ne_profile.7.rec", b"\2\0\4\0" * 9, "unsupported", "nputrace_trinity.h"),
        ("train.rec", b"\2\0\4\0" * 9, "binary", "nputrace_trinity.h"),
        ("renamed", tvn(), "companion", "beside it"),
        ("a.json", dump(version=2), "unsupported", "upgrade"),
        ("a.json", dump(level="op"), "damaged", "docs/formats/trinity.md"),
        ("a.json", dump()[:200], "cut-short", "copy it again"),
    ],
)
def test_what_is_declined_says_the_way_out(read, name, content, code, advice):
    [error] = read(content, name).diagnostics
    assert (error.code, error.severity, advice in error.remedy) == (code, "error", True)


STORED = PROJECT / "tests" / "fixtures" / "dump_v1.trinity.json"


def test_a_stored_version_1_dump(read):
    [root] = read(STORED.read_bytes()).roots
    assert (root.start, root.duration, root["npu.inference.id"]) == (1_794 * 10**15, 2000, "7")
    assert [op.duration for op in root.walk() if op.tier == "op"] == [400, 1200]


@pytest.mark.parametrize("language", [("-xc", "-std=c99"), ("-xc++", "-std=c++11")])
def test_the_c_header_writes_that_dump(tmp_path, language):
    need(shutil.which("g++"), "gcc and g++", "install build-essential")
    flags = ["-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror", "-fsanitize=undefined"]
    source, program = PROJECT / "tests" / "fixtures" / "trinity_application.c", tmp_path / ".app"
    include = f"-I{PROJECT / 'deploy' / 'trinity'}"
    subprocess.run(["gcc", *language, *flags, include, source, "-o", program], check=True)
    subprocess.run([program, path := tmp_path / "run.trinity.json"], check=True)
    written = json.loads(path.read_text())
    assert written == json.loads(STORED.read_text())
    assert [layer["name"] for layer in written["layers"]] == ['a"b\\\n', "FILLS_IT"]
    assert subprocess.run([program, tmp_path / "missing" / "x"]).returncode == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == [".app", "run.trinity.json"]


def test_a_damaged_instruction_is_counted_and_gives_no_counter_to_another(read):
    result = read(kernel_log().replace("opcode: 20", "opcode: NaN"), clock_mhz=1000)
    assert result.codes == ["damaged", "cut-short"]
    assert result.roots[0].one("ADMA_IN")["npu.trinity.sram_write_bytes"] == 640
