"""The dialect of MediaTek's manual, which has only durations, and its per-op layouts."""

from tests.support import neuron
from tests.support.neuron import LEVEL_1, breakdown, summary
from tests.support.trees import END_NS

DEVICE = "APUSys Device Status (LEVEL 2)"
DRIVER = "APUSys Driver Execution Time (LEVEL 3)"
IP = "APUSys IP Time (LEVEL 4)"


def listed(title, steps):
    """A summary and a full breakdown of two inferences."""
    totals = [(name, sum(row[0] for row in rows), len(rows)) for name, rows in steps.items()]
    return summary(title, totals, 2) + breakdown(title, 2, steps)


def test_steps_run_in_order_whatever_the_order_of_sections(read):
    steps = {
        "Output Postprocess": [(5, 0, 0), (6, 0, 1)],
        "Execute On Device": [(900, 0, 0), (800, 0, 1)],
        "Input Preprocess": [(10, 0, 0), (11, 0, 1)],
    }
    drivers = {
        "EDMA_3_0 - subgraph#0-0": [(50, 0, 0), (40, 0, 1)],
        "MDLA_3_0 - subgraph#0-1": [(500, 0, 0), (400, 0, 1)],
    }
    result = read(listed(DRIVER, drivers) + neuron.untimed_report() + listed(DEVICE, steps))
    assert result.codes == []
    assert result.outlines()[1].splitlines() == [
        "inference: inference 0+1600",
        "  level: Input Preprocess (~start) 0+11",
        "  level: Execute On Device (~start) 11+800",
        "    subgraph: EDMA_3_0 driver (~start) 11+40",
        "    subgraph: MDLA_3_0 driver (~start) 51+400",
        "  level: Output Postprocess (~start) 811+6",
    ]
    assert [root["npu.timing"] for root in result.roots] == ["placed", "placed"]
    assert result.roots[1].end == END_NS


def test_each_graph_keeps_its_own_subgraphs(read):
    steps = {"Execute On Device": [(500, 0, 0), (510, 0, 1), (300, 1, 0), (310, 1, 1)]}
    drivers = {
        "MDLA - subgraph#0-0": [(400, 0, 0), (410, 0, 1)],
        "MVPU - subgraph#1-0": [(200, 1, 0), (210, 1, 1)],
    }
    root = read(neuron.untimed_report() + listed(DEVICE, steps) + listed(DRIVER, drivers)).roots[1]
    assert root.outline().splitlines()[1:] == [
        "  level: Execute On Device (~start) 0+510",
        "    subgraph: MDLA driver (~start) 0+410",
        "  level: Execute On Device (~start) 510+310",
        "    subgraph: MVPU driver (~start) 510+210",
    ]


def test_an_index_that_counts_calls_is_not_taken_for_the_inferences(read):
    outputs = [(time, None, index) for index, time in enumerate([1, 2, 4, 8, 16, 32])]
    steps = {"Set Inference Output": outputs, "Inference": [(900, None, 0), (800, None, 1)]}
    roots = read(listed(LEVEL_1, steps)).roots
    assert [root["npu.neuron.set_inference_output_ns"] for root in roots] == [7000, 56_000]


def test_calls_that_cannot_be_shared_out_go_to_the_summary(read):
    steps = {"Execute On Device": [(100, 0, 0), (200, 0, 1), (300, 0, 2)]}
    result = read(neuron.untimed_report() + listed(DEVICE, steps))
    assert result.codes == ["inconsistent"]
    assert [root.children for root in result.inferences] == [[], []]
    assert result.of_tier("summary")[0].one("Execute On Device").duration == 300_000


def test_elided_inferences_are_not_invented(read):
    rows = [(1400, None, 0), "...", (1100, None, 19)]
    result = read(
        summary(LEVEL_1, [("Read Compiled Network", 700, 0), ("Inference", 24_000, 20)], 20)
        + breakdown(LEVEL_1, 20, {"Inference": rows})
        + summary(DEVICE, [("Execute On Device", 20_000, 20)], 20)
    )
    assert result.codes == []
    assert result.outlines() == [
        "setup: setup 0+700\n  level: Read Compiled Network (~start) 0+700",
        "inference: inference 0+1400",
        "inference: inference 0+1100",
        "summary: summary (averaged) 0+1200\n  level: Execute On Device (averaged) 0+1000",
    ]
    assert [root["npu.inference.id"] for root in result.inferences] == ["0", "19"]
    step = result.roots[-1].children[0]
    assert (step["npu.calls"], step["npu.neuron.total_ns"]) == (20, 20_000_000)


def test_summaries_alone_give_one_averaged_inference(read):
    [root] = read(summary(LEVEL_1, [("Inference", 9000, 3)], 3)).roots
    assert root.outline() == "inference: inference (averaged) 0+3000"
    assert root["npu.inference.count"] == 3


def test_a_child_that_outlasts_its_parent_keeps_its_length(read):
    steps = {"Execute On Device": [(7000, 0, 0), (800, 0, 1)]}
    result = read(neuron.untimed_report() + listed(DEVICE, steps))
    assert result.codes == ["overrun"]
    assert result.outlines()[0].endswith("Execute On Device (~start) 0+7000 overruns")


def test_a_total_that_disagrees_with_its_rows_is_reported(read):
    result = read(
        neuron.untimed_report().replace("3.600, 100.0%, 2, 1.800", "9.600, 100.0%, 2, 1.800")
    )
    assert result.codes == ["inconsistent"]


def test_equal_reports_are_different_inferences(read):
    roots = read(neuron.untimed_report() * 2).roots
    assert len({root.trace_id for root in roots}) == 4


def test_unknown_columns_and_devices_are_kept(read):
    text = summary("GPU Status (LEVEL 2)", [("Run Shader", 500, 1)], 1)
    text = text.replace("=ExeTimes=,", "=Power mW=, =ExeTimes=,").replace("%, 1,", "%, 250, 1,")
    step = read(text).roots[0].one("Run Shader")
    assert (step.tier, step["npu.neuron.power_m_w"]) == ("level", 250)


def per_op_mdla15():
    places = ["subgraph#1 location#0#1: CONV_2D + RELU", "subgraph#1 location#4: SOFTMAX"]
    calls = [(f"Execute On Device ({p})", t, 1) for p, t in zip(places, (900, 700), strict=True)]
    whole = ("Execute On Device (subgraph#0)", 300, 1)
    text = summary(
        DEVICE, [("Input Preprocess", 20, 1), whole, *calls, ("Output Postprocess", 9, 1)], 1
    )
    for title, times in ((DRIVER, (100, 500, 300)), (IP, (80, 400, 200))):
        names = ["EDMA - subgraph#0", *(f"MDLA - {place}" for place in places)]
        text += summary(title, [(n, t, 1) for n, t in zip(names, times, strict=True)], 1)
    return text


def per_op_mdla30():
    fused = "MDLA - subgraph#0-1 location#0#1: CONV_2D+MAX_POOL_2D"
    tables = [
        [(fused, 40, 1), ("MDLA - subgraph#0-1 location#6: CONCATENATION", 30, 2)],
        [(fused, 90, 1)],
    ]
    return "".join(
        summary(f"MDLA Core-{core} Per-OP Profiling Report", rows, 1)
        for core, rows in enumerate(tables)
    )


def test_three_measurements_of_one_op_nest(read):
    [root] = read(per_op_mdla15()).roots
    assert root.outline().splitlines() == [
        "inference: inference 0+1929",
        "  level: Input Preprocess (~start) 0+20",
        "  subgraph: EDMA call (~start) 20+300",
        "    subgraph: EDMA driver (~start) 20+100",
        "      subgraph: EDMA IP (~start) 20+80",
        "  subgraph: MDLA (derived) 320+1600",
        "    op: CONV_2D+RELU (~start) 320+900",
        "      op: driver (~start) 320+500",
        "        op: IP (~start) 320+400",
        "    op: SOFTMAX (~start) 1220+700",
        "      op: driver (~start) 1220+300",
        "        op: IP (~start) 1220+200",
        "  level: Output Postprocess (~start) 1920+9",
    ]
    fused = root.one("CONV_2D+RELU")
    assert (fused["npu.op.fused"], fused["npu.neuron.locations"]) == (["CONV_2D", "RELU"], [0, 1])


def test_per_op_cores_run_side_by_side(read):
    [root] = read(per_op_mdla30()).roots
    assert root.outline().splitlines() == [
        "inference: inference 0+90",
        "  subgraph: MDLA (derived) 0+90",
        "    core: core0 (~start) 0+70",
        "      op: CONV_2D+MAX_POOL_2D (~start) 0+40",
        "      op: CONCATENATION (averaged) 40+30",
        "    core: core1 (~start) 0+90",
        "      op: CONV_2D+MAX_POOL_2D (~start) 0+90",
    ]


def test_per_op_tables_join_the_single_inference_of_their_report(read):
    cores = [("MDLA_3_0 core0 - subgraph#0-1", 120, 1), ("MDLA_3_0 core1 - subgraph#0-1", 110, 1)]
    [root] = read(
        neuron.untimed_report((500,))
        + summary(DEVICE, [("Execute On Device", 400, 1)], 1)
        + summary(DRIVER, [("MDLA_3_0 - subgraph#0-1", 150, 1)], 1)
        + summary("MDLA_3_0 MultiCore Overview (IP Time)", cores, 1, total=False)
        + per_op_mdla30()
    ).roots
    assert root.outline().splitlines()[1:5] == [
        "  level: Execute On Device (~start) 0+400",
        "    subgraph: MDLA_3_0 driver (~start) 0+150",
        "      core: core0 IP (~start) 0+120",
        "        op: CONV_2D+MAX_POOL_2D (~start) 0+40",
    ]
    assert root.one("core0 IP")["npu.neuron.op_total_ns"] == 70_000


def test_runs_that_repeat_no_title_are_still_told_apart(read):
    parts = [neuron.untimed_report(), per_op_mdla30(), per_op_mdla15()]
    separately = [outline for part in parts for outline in read(part).outlines()]
    assert read("".join(parts)).outlines() == separately
