"""Neuron 7's dialect, which has timestamps."""

from itertools import zip_longest

import pytest

from tests.support import neuron
from tests.support.neuron import LEVEL_1, LEVEL_2, LEVEL_3, LEVEL_4, START_US, timed_table

T = START_US


def test_tree_of_an_inference_on_two_cores(read):
    result = read(neuron.report((2000, 1600)))
    assert result.codes == []
    assert [root.tier for root in result.roots] == ["setup", "inference", "inference"]
    assert result.inferences[0].outline().splitlines() == [
        "inference: inference 0+2000",
        "  level: Bind 10+20",
        "  level: Transit Execute 40+120",
        "    level: Input Preprocess 60+80",
        "  level: Execute 170+1700",
        "    subgraph: MDLA_5_0 driver (~start) 170+1400",
        "      core: core0 driver (~start) 170+1400",
        "        core: core0 IP (~start) 170+1250",
        "      core: core1 driver (~start) 170+1000",
        "        core: core1 IP (~start) 170+850",
        "  level: Output Postprocess 1930+60",
    ]


def test_attributes(read):
    root = read(neuron.prefixed(neuron.report(), "I/neuron  (  77): ")).inferences[1]
    assert root.start == (T + 2200) * 1000
    assert root["npu.time_source"] == "capture"
    assert (root["npu.inference.index"], root["npu.inference.id"]) == (1, "1")
    assert root["process.pid"] == 77
    assert root["npu.neuron.set_inference_input_ns"] == 20_000
    assert root.one("MDLA_5_0 driver")["npu.neuron.ip_time_ns"] == 970_000
    core = root.one("core1 IP")
    assert (core["npu.device"], core["npu.subgraph.id"], core["npu.core.id"]) == (
        "MDLA_5_0",
        "1",
        1,
    )
    assert core["npu.neuron.recorded_unix_ns"] == (T + 3691) * 1000


def test_setup_ends_where_the_first_inference_starts(read):
    setup, first, _ = read(neuron.report()).roots
    assert (setup.duration, setup.end) == (1_200_000, first.start)
    assert setup["npu.timing"] == "derived"


def test_ip_time_nests_in_driver_time_on_a_single_core(read):
    text = (
        timed_table(LEVEL_1, 1, {"Inference": [(T, 900)]})
        + timed_table(LEVEL_2, 1, {"Execute - APUSys Device": [(T + 50, 800)]})
        + timed_table(LEVEL_3, 1, {"MDLA_5_0 - subgraph#1": [(T + 870, 600)]})
        + timed_table(LEVEL_4, 1, {"MDLA_5_0 - subgraph#1": [(T + 871, 450)]})
    )
    assert read(text).inferences[0].outline().splitlines()[2:] == [
        "    subgraph: MDLA_5_0 driver (~start) 50+600",
        "      subgraph: MDLA_5_0 IP (~start) 50+450",
    ]


def test_calls_join_by_time_when_inferences_have_different_numbers_of_them(read):
    inputs = [(T - 30, 1), (T - 20, 2), (T - 10, 4), (T + 990, 8)]
    executes = [(T + 10, 100), (T + 1010, 200), (T + 1300, 300), (T + 1700, 50)]
    drivers = [(T + 120, 90), (T + 1220, 190), (T + 1610, 290), (T + 1760, 40)]
    level_1 = {"Set Inference Input": inputs, "Inference": [(T, 900), (T + 1000, 900)]}
    result = read(
        timed_table(LEVEL_1, 2, level_1)
        + timed_table(LEVEL_2, 2, {"Execute - APUSys Device": executes})
        + timed_table(LEVEL_3, 2, {"MDLA_5_0 - subgraph#1": drivers})
    )
    first, second = result.roots
    assert [root["npu.neuron.set_inference_input_ns"] for root in result.roots] == [7000, 8000]
    assert first["npu.neuron.set_inference_input_calls"] == 3
    assert [len(root.children) for root in result.roots] == [1, 3]
    assert [step.children[0].duration for step in second.children] == [190_000, 290_000, 40_000]


def test_a_step_on_the_border_of_two_inferences_goes_by_its_number(read):
    result = read(
        timed_table(LEVEL_1, 2, {"Inference": [(T, 30), (T + 30, 30)]})
        + timed_table(LEVEL_2, 2, {"Transit Execute": [(T + 30, 0), (T + 55, 0)]})
    )
    assert result.codes == []  # nor is the -nan ratio a fault
    assert [root.one("Transit Execute").start - root.start for root in result.roots] == [
        30_000,
        25_000,
    ]


def test_a_lost_inference_row_gives_its_steps_to_no_other(read):
    lines = neuron.report((2000, 1600, 1800)).splitlines(keepends=True)
    result = read("".join(x for x in lines if not x.endswith("#1,      1.600, Inference\n")))
    assert result.codes == ["cut-short"]
    assert [(root.duration, len(list(root.walk()))) for root in result.inferences] == [
        (2_000_000, 11),
        (1_800_000, 11),
    ]
    assert result.of_tier("summary")[0]["npu.inference.count"] == 3


def test_reports_in_a_row(read):
    result = read(neuron.report((2000,)) + neuron.report((1600, 1700), start=T + 10**6))
    assert [root.tier for root in result.roots].count("setup") == 2
    assert [root["npu.inference.index"] for root in result.inferences] == [0, 1, 2]
    assert [root["npu.inference.id"] for root in result.inferences] == ["0", "0", "1"]


def test_interleaved_processes_are_kept_apart(read):
    logs = [
        neuron.prefixed(neuron.report(lengths), f"09-21 14:13:20.014 {pid:5} {pid:5} I neuron  : ")
        for pid, lengths in ((11, (2000, 1600)), (12, (3000,)))
    ]
    pairs = zip_longest(*(log.splitlines(keepends=True) for log in logs), fillvalue="")
    result = read("".join(a + b for a, b in pairs))
    assert result.codes == []
    found = [(root["process.pid"], root.one("Execute").duration) for root in result.inferences]
    assert found == [(11, 1_700_000), (11, 1_300_000), (12, 2_700_000)]


def test_a_board_without_a_clock_gets_the_time_of_the_file(read):
    first, second = read(neuron.report(start=86_000_000), modified_ns=2 * 10**18).inferences
    assert first["npu.time_source"] == "file_time"
    assert (second.start - first.start, second.end) == (2_200_000, 2 * 10**18)


def test_a_cut_before_the_inference_history_gives_one_averaged_inference(read):
    text = neuron.report()
    text = text[: text.index("#1,")]
    result = read(text)
    [warning] = result.diagnostics
    assert (warning.code, warning.line) == ("cut-short", text.count("\n") + 1)
    assert "middle of a row" in warning.cause
    [root] = result.inferences
    assert (root["npu.timing"], root.duration) == ("averaged", 1_800_000)


@pytest.mark.parametrize(
    "last", ["0.850, MDLA_5_0 core1 - subgr", "#1,      1.600, Inference\n"[:-4]]
)
def test_a_cut_description_makes_no_span(read, last):
    text = neuron.report()
    result = read(text[: text.index(last) + len(last)])
    assert result.codes == ["cut-short"]
    found = {s.attributes.get("npu.neuron.description") for r in result.roots for s in r.walk()}
    assert all(f", {description}\n" in text for description in found - {None})


@pytest.mark.parametrize("offset", [-60, 0, 12])
def test_a_cut_between_two_tables_is_noticed(read, offset):
    text = neuron.report()
    result = read(text[: text.index(LEVEL_2) + offset])
    assert (result.codes, len(result.inferences)) == (["cut-short"], 2)


def test_a_damaged_row_is_named(read):
    text = neuron.report().replace("#1,      1.300, Execute", "#1,      1.3?0, Execute")
    result = read(text)
    line = text[: text.index("1.3?0")].count("\n") + 1
    assert [(d.code, d.line) for d in result.diagnostics] == [("damaged", line)]
    assert not result.inferences[1].named("Execute")


def test_a_log_that_starts_inside_a_table_says_so(read):
    text = neuron.report()
    result = read(text[text.index("Set Inference Input: average") :])
    assert "damaged" in result.codes
    assert [root["npu.timing"] for root in result.inferences] == ["averaged"]


def test_set_up_alone_says_that_nothing_ran(read):
    result = read(neuron.INITIAL_STATUS)
    assert (result.codes, [root.tier for root in result.roots]) == (["no-inference"], ["setup"])


def test_another_programs_summary_is_not_a_report(read):
    assert read("Nightly build - Summary\n1.5, 2, 3, passed\n").codes == ["unknown-format"]
    assert read(f"Tests - Summary\n{neuron.report()}Tests - Summary\n").codes == []
