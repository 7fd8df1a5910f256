import pytest

from tests.support import neuron
from tests.support.rknn import (
    FREQUENCIES,
    LAYERS,
    csv,
    first_generation,
    ranking,
    table,
    table_of_1x,
)

OUTLINE = """inference: inference 0+2400
  subgraph: CPU (derived) 0+5
    op: InputOperator (~start) 0+5
  subgraph: NPU (derived) 5+1470
    core: cores 0+1+2 (derived) 5+1400
      op: ConvRelu (~start) 5+1400
    core: core 0 (derived) 1405+70
      op: Add (~start) 1405+70
    op: Reshape (~start) 1475+0
  subgraph: CPU (derived) 1475+925
    op: Resize (~start) 1475+900
    op: OutputOperator (~start) 2375+25"""
LOGGER = "D RKNN: [12:52:02.805] "
CONVERSION = neuron.prefixed(table_of_1x([(*row[:2], 0, *row[3:]) for row in LAYERS], 0), LOGGER)


@pytest.mark.parametrize("layout", [table, table_of_1x, csv])
def test_every_layout_gives_a_frame_for_each_table(read, layout):
    result = read(layout() * 2)
    assert (result.outlines(), result.codes) == ([OUTLINE] * 2, [])
    ops = [span for span in result.roots[0].walk() if span.tier == "op"]
    assert [op.attributes.get("npu.op.fallback") for op in ops] == [None, *[False] * 3, True, None]
    names = ("npu_cycles", "core1_workload_percent", "rw_kb", "output_shape")
    assert [ops[1][f"npu.rknn.{name}"] for name in names] == [22, 30, 96, "(1,8,4,4)"]
    assert (ops[1]["npu.op.name"], "npu.op.name" in ops[2].attributes) == ("Conv:/stem/Conv", False)


def test_a_csv_that_a_spreadsheet_saved(read):
    saved = csv().replace(",", ";").replace(".", ",").replace(";1400;", ";1.400;")
    assert read(saved).outlines() == [OUTLINE]
    saved = csv().replace("96.00", '"3,096.50"').replace(",1400,21.50", ",1400.0,21")
    result = read("".join(reversed(saved.splitlines(True))))
    assert (result.outlines(), result.codes) == ([OUTLINE], [])
    assert result.roots[0].one("ConvRelu")["npu.rknn.rw_kb"] == 3096.5


def test_a_chip_with_one_core_and_a_column_that_is_new(read):
    text = table([(*row[:4], "", row[5]) for row in LAYERS]).replace("WorkLoad(0/1/2)", "Sparse(%)")
    [root] = read(text).roots
    assert [op["npu.rknn.rw_kb"] for op in root.one("NPU").children] == [96] * 3


def test_the_frames_of_two_threads_are_kept_apart(read):
    ours, theirs = (
        neuron.prefixed(table(), f"11-14 16:31:58.793  91  {thread} D RKNN    : [16:31:58.793] ")
        for thread in (91, 92)
    )
    pairs = zip(ours.splitlines(True), theirs.splitlines(True), strict=True)
    assert read("".join(a + b for a, b in pairs)).outlines() == [OUTLINE] * 2


def test_a_conversions_table_is_declined_unless_a_measured_one_follows(read):
    untimed = table().replace("Time(us)  Mac", "Mac")
    assert read(CONVERSION).codes == read(untimed).codes == ["no-inference"]
    result = read(CONVERSION + neuron.prefixed(table(), LOGGER))
    assert (result.outlines(), result.codes) == ([OUTLINE], [])


def test_a_total_alone_is_one_averaged_inference(read):
    [root] = read(f"{FREQUENCIES}Total Time(us): 17000\nFPS: 58.82\n").roots
    assert (root.outline(), root["npu.rknn.npu_frequencies"]) == (
        "inference: inference (averaged) 0+17000",
        [900_000_000],
    )
    assert read(f"{FREQUENCIES}Total Time(us): 170").codes == ["cut-short"]
    unclosed = CONVERSION.rpartition("Total Op")[0] + "\n Performance\nTotal Time(us): 17000\n"
    assert [root.duration for root in read(unclosed).roots] == [17_000_000]
    assert read("Total Time(us): 17000\n").codes == ["unknown-format"]


def test_the_first_toolkit_wraps_its_names(read):
    [root] = read(first_generation()).roots
    assert [(op["npu.op.type"], op["npu.op.name"], op.duration) for op in root.children] == [
        ("DEPTH_WISE_CONV", "detector/backbone/block_1/depthwise/Relu6_3_2", 310_000),
        ("SOFTMAX", "softmax_9", 42_000),
    ]


def test_a_lost_row_leaves_the_printed_total(read):
    result = read(table().replace(" 900 ", " 9#0 "))
    assert (result.roots[0].duration, result.codes) == (2_400_000, ["damaged", "inconsistent"])
    assert read("".join(csv().splitlines(True)[::5])).codes == ["inconsistent"]
    assert read(table().partition("1    Input")[0]).codes == ["cut-short"]


@pytest.mark.parametrize("layout", [table, csv])
def test_a_table_that_stops_early_has_error_status(read, layout):
    result = read(layout().partition("00")[0] if layout is csv else layout().partition("Add")[0])
    assert (bool(result.roots[0].error), result.codes) == (True, ["cut-short"])


TOTAL = "Total Operator Elapsed Per Frame Time(us): 9000\n"


@pytest.mark.parametrize("total", ["", TOTAL])
@pytest.mark.parametrize("release", [1, 2])
def test_a_ranking_without_its_layer_table_is_a_frame(read, total, release):
    result = read((total + ranking(release)) * 2)
    assert ([root.duration for root in result.roots], result.codes) == ([9_000_000] * 2, [])
    names = ("npu.op.type", "npu.op.fallback", "npu.calls")
    assert [(op.duration, *map(op.attributes.get, names)) for op in result.roots[0].children] == [
        (6_000_000, "ConvRelu", False, 12),
        (2_000_000, "Transpose", True, None),
        (950_000, "Transpose", False, None),
        (50_000, "InputOperator", None, 1),
    ]


@pytest.mark.parametrize("layout", [table_of_1x, csv])
def test_a_ranking_after_its_layer_table_adds_nothing(read, layout):
    assert read((layout() + ranking(1)) * 2).outlines() == [OUTLINE] * 2


def test_pasted_totals(read):
    assert [root.duration for root in read(TOTAL * 2).roots] == [9_000_000] * 2
    assert read("Total Time(us): 17000\nFPS: 58.82\n").roots[0].duration == 17_000_000
    assert read("Total Time(us): 17000\nFPS: 30.00\n").codes == ["unknown-format"]


def test_a_cut_or_damaged_ranking(read):
    assert read(ranking().partition("Input")[0]).roots[0].error
    assert read(ranking().replace("  950  ", "  9#0  ")).codes == ["damaged"]


def test_rows_pasted_without_their_header(read):
    result = read("".join(table().splitlines(True)[5:]))
    assert (result.outlines(), result.codes) == ([OUTLINE], [])


@pytest.mark.parametrize("release", [1, 2])
def test_the_ranking_stands_for_rows_that_were_left_out(read, release):
    rows = [("InputOperator", "CPU", 50, *LAYERS[0][3:]), LAYERS[1]]
    abridged = table_of_1x(rows).replace("\nTotal", "\n...\nTotal").replace("1450", "9000")
    result = read((abridged + ranking(release)) * 2)
    assert [root.duration for root in result.roots] == [9_000_000] * 2
    assert result.codes == ["inconsistent"]
    subgraphs = result.roots[1].children
    assert [(s.name, s.duration) for s in subgraphs] == [
        ("CPU (derived)", 50_000),
        ("NPU (derived)", 1_400_000),
        ("NPU (derived)", 5_550_000),
        ("CPU (derived)", 2_000_000),
    ]
    totals = (op for subgraph in subgraphs[2:] for op in subgraph.children)
    assert [(s.name, s.duration, s.attributes.get("npu.calls")) for s in totals] == [
        ("ConvRelu (averaged)", 4_600_000, 11),
        ("Transpose (averaged)", 950_000, None),
        ("Transpose (averaged)", 2_000_000, None),
    ]


def test_a_figure_with_an_exponent_costs_no_name(read):
    op = read(csv().replace("96.00", "9.65E+01")).roots[0].one("ConvRelu")
    assert (op["npu.op.name"], op["npu.rknn.rw_kb"]) == ("Conv:/stem/Conv", 96.5)


def test_figures_after_a_whole_ranking_are_no_damaged_rows(read):
    assert read(ranking(1) + "[Relu] relu1  0.999967  0.999967\n").codes == []
