import json

import pytest

from tests.analysis.support import command, picked, summary_of
from tests.daemon.test_arrival import assert_as_converted
from tests.support.ethosu import OPS, console, kit, layers_csv, runner, summary_csv
from tests.support.files import write_tree

OUTLINE = """inference: inference (estimated) 0+20
  subgraph: NPU (derived) 0+12
    op: Conv2D (estimated) 0+12
    op: Relu6 (estimated) 12+0
  subgraph: CPU (derived) 12+0
    op: Svdf (estimated) 12+0
  subgraph: NPU (derived) 12+8
    op: FullyConnected (estimated) 12+8"""
PAIR = {"net_per-layer.csv": layers_csv(), "net_summary_Board.csv": summary_csv()}


@pytest.mark.parametrize("total", [True, False])
def test_the_console_is_one_estimated_inference(read, total):
    result = read(console(total=total))
    assert (result.outlines(), result.codes) == ([OUTLINE], [])
    [root] = result.roots
    assert (root["npu.model"], root["npu.duration.basis"]) == ("net", "off_device")
    assert root.one("FullyConnected")["npu.op.name"] == "head/dense"


@pytest.mark.parametrize("name", PAIR)
def test_either_file_brings_the_other(read, tmp_path, name):
    write_tree(tmp_path, PAIR)
    result = read(PAIR[name], name)
    assert (result.outlines(), result.codes) == ([OUTLINE], [])


def test_a_directory_has_the_inference_once_and_a_stale_summary_apart(tmp_path):
    found = summary_of(tmp_path / "pair", PAIR)
    assert (found["inferences"], found["typical_ns"]) == (1, 20_000)
    write_tree(tmp_path / "more", PAIR | {"net_summary_A.csv": summary_csv(700, 100_000_000)})
    spans = command("convert", tmp_path / "more", "-o", "-", "--to", "chrome").stdout
    roots = [e for e in json.loads(spans)["traceEvents"] if "npu.format" in e.get("args", ())]
    assert sorted(root["dur"] for root in roots) == [7, 20]


@pytest.mark.parametrize("first", PAIR)
def test_the_daemon_ends_with_the_pair_whichever_comes_first(lab, receiver, first):
    for name in sorted(PAIR, key=first.__ne__):
        lab.write(name, PAIR[name])
        lab.pass_time(30, tick=3)
    assert_as_converted(lab, receiver)


def test_a_table_alone_has_no_clock(read):
    result = read(layers_csv())
    assert (result.roots[0].duration, result.codes) == (10_000, ["assumed-clock"])


def test_columns_are_found_by_name(read):
    rows = (line.split(",") for line in layers_csv().splitlines())
    header, _, rest = "".join(",".join(row[::-1]) + "\n" for row in rows).partition("\n")
    assert read(f"{header.upper()}\n{rest}", clock_mhz=500.0).outlines() == [OUTLINE]


def test_a_cut_table_is_a_fragment(read):
    result = read("".join(layers_csv().splitlines(keepends=True)[:-1]), clock_mhz=500.0)
    assert (result.roots[0]["npu.duration.basis"], result.codes) == ("fragment", ["cut-short"])


@pytest.mark.parametrize(
    ("text", "evidence"),
    [
        (console(), "Svdf"),
        (console(table=False), "type unknown"),
        (console(older=True, total=False) + "   CPU: Sin = wave (outputs [1])\n", "Sin"),
        (layers_csv(older=True), "type unknown, at least"),
    ],
)
def test_ops_on_the_cpu_are_the_first_finding(tmp_path, text, evidence):
    first = summary_of(tmp_path, {"vela.log": text})["findings"][0]
    assert (first["code"], first["time_ns"]) == ("fallback", None)
    assert picked(first["evidence"], "name", "time_ns", "calls") == [(evidence, None, 1)]


def test_an_op_that_waits_for_flash_is_memory_bound(tmp_path):
    findings = summary_of(tmp_path, {"vela.log": console()})["findings"]
    assert ("memory-bound", 8000) in picked(findings, "code", "time_ns")


def test_a_model_that_is_all_on_the_cpu_is_declined(read):
    [error] = read(console(OPS[2:3])).diagnostics
    assert "every operator on the CPU" in error.cause


def gates(directory, base, new, *flags):
    write_tree(directory, {"base.log": base, "new.log": new})
    result = command("diff", directory / "base.log", directory / "new.log", "--json", *flags)
    [comparison] = json.loads(result.stdout)["comparisons"]
    return picked(comparison["gates"], "outcome", "reason")


def test_an_estimate_passes_no_gate(tmp_path):
    flags = "--fail-above", "5", "--budget-ms", "1"
    assert gates(tmp_path, console(), console(), *flags) == [("inconclusive", "unmeasured")] * 2
    over = gates(tmp_path, console(), console(), "--budget-ms", "0.001")
    assert over == [("failed", "unmeasured")]


def test_an_estimate_is_not_compared_with_a_measurement(tmp_path):
    outcomes = gates(tmp_path, console(), kit(), "--fail-above", "5", "--clock-mhz", "500")
    assert outcomes == [("unavailable", "no-latency")]


def test_an_assumed_clock_is_not_compared_with_a_known_one(tmp_path):
    outcomes = gates(tmp_path, layers_csv(), console(), "--fail-above", "5")
    assert outcomes == [("unavailable", "no-latency")]


def test_a_finding_is_not_gone_because_the_table_is(tmp_path):
    write_tree(tmp_path, {"base.log": console(), "new.log": console(table=False)})
    printed = command("diff", tmp_path / "base.log", tmp_path / "new.log").stdout
    assert "Neither side ran on the device" in printed
    assert "are gone" not in printed


@pytest.mark.parametrize("older", [False, True])
def test_a_new_op_on_the_cpu_fails_its_gate(tmp_path, older):
    base, new = (console(ops, older) for ops in (OPS[:2] + OPS[3:], OPS))
    assert gates(tmp_path, base, new, "--fail-on-fallback") == [("failed", None)]
    assert gates(tmp_path, new, new, "--fail-on-fallback") == [("passed", None)]


@pytest.mark.parametrize(
    ("text", "cycles", "count"),
    [
        (kit(), 400_000, 3),
        (kit().replace(": 400000 cycles", " cycles: 400000"), 400_000, 3),
        ("Number of samples: 2\nNPU TOTAL cycles: 800000/ 400000 / 390000 / 410000\n", 400_000, 2),
        (runner(), 450_000, 2),
    ],
)
def test_counters_give_the_mean_of_their_inferences(read, text, cycles, count):
    roots = read(text * 2, clock_mhz=500.0).roots
    figures = [(r.duration, r["npu.inference.count"], r["npu.timing"]) for r in roots]
    assert figures == [(cycles * 2, count, "averaged")] * 2


def test_a_mean_at_an_assumed_clock_is_still_a_mean(tmp_path):
    found = summary_of(tmp_path, {"uart.log": runner()})
    assert (found["kind"], found["timing"], found["latency"]) == ("averaged", "estimated", None)


@pytest.mark.parametrize("line", ["NPU TOTAL: 3 cores", "The accelerator clock is 500 MHz"])
def test_lookalikes_are_not_claimed(read, line):
    assert read(f"{line}\n").codes == ["unknown-format"]


TFLITE = {"Conv2D": "CONV_2D", "FullyConnected": "FULLY_CONNECTED"}
OLDER_OPS = [(TFLITE.get(op[0], op[0]), *op[1:]) for op in OPS]
DECLINED = "Info: SVDF '' is a CPU only op\n"


@pytest.mark.parametrize(
    ("older", "outcomes"),
    [
        (DECLINED + console(OLDER_OPS, older=True), ["passed", "passed"]),
        (console(OLDER_OPS, older=True), ["passed", "passed"]),
        (layers_csv(OLDER_OPS, older=True), ["passed", "unavailable"]),
        (layers_csv(OLDER_OPS[:2] + OLDER_OPS[3:], older=True), ["unavailable", "unavailable"]),
    ],
    ids=["named", "counted", "between subgraphs", "unseen"],
)
def test_the_other_table_is_no_new_fallback(tmp_path, older, outcomes):
    pairs = (older, console()), (console(), older)
    assert [gates(tmp_path, *pair, "--fail-on-fallback")[0][0] for pair in pairs] == outcomes


def test_the_older_console_has_the_current_types_and_names_the_cpus_ops(read, tmp_path):
    older = DECLINED + console(OLDER_OPS, older=True)
    first, second = read(older * 2).roots
    assert list(first["npu.untimed_fallbacks"]) == list(second["npu.untimed_fallbacks"]) == ["Svdf"]
    assert first.one("FullyConnected")["npu.ethosu.original_operator"] == "FULLY_CONNECTED"
    one_more = console([*OPS, ("Sin", "Passthrough", "CPU", 0, 0, "wave")])
    assert gates(tmp_path, older, one_more, "--fail-on-fallback") == [("failed", None)]


def test_a_model_that_no_longer_needs_the_cpu_passes_the_gate(tmp_path):
    all_on_the_npu = console(OPS[:2] + OPS[3:])
    assert gates(tmp_path, console(), all_on_the_npu, "--fail-on-fallback") == [("passed", None)]
