import pytest
from hypothesis import given
from hypothesis import strategies as st

from nputrace._analysis.comparison.diff import compare
from nputrace._analysis.comparison.run_matching import comparable
from nputrace._analysis.reports.blocks import Paragraph, ReportTable
from nputrace._analysis.reports.diff import diff_view
from nputrace._analysis.runs.gates import Gates
from nputrace._model.records import Tier
from tests.analysis.support import (
    command,
    comparisons,
    op,
    picked,
    profile,
    profiles,
    run_of,
    xcore_log,
)
from tests.support import neuron, xcore
from tests.support.files import write_tree
from tests.support.trees import inference, span


def changes(base, new):
    found = compare(profile(run_of(*base)), profile(run_of(*new))).ops
    return [(one.name, one.place, one.status, one.effect_ns) for one in found]


def test_changes_are_ordered_by_their_effect():
    base = [op("a", 100), op("b", 500), op("c", 70), op("d", 330)]
    new = [op("a", 150), op("b", 200), op("e", 90), op("d", 330)]
    assert changes(base, new) == [
        ("b", None, "faster", -300),
        ("e", None, "appeared", 90),
        ("c", None, "vanished", -70),
        ("a", None, "slower", 50),
    ]


def test_an_insertion_does_not_shift_the_ops_of_one_name():
    base = [op("Pad", 5), op("Conv", 100), op("Add", 5), op("Conv", 200), op("Mul", 5)]
    assert changes(base, [op("Conv", 40), *base]) == [("Conv", "#1", "appeared", 40)]


def test_an_op_that_moved_is_still_the_same_op():
    a, b, c = op("a", 100), op("b", 200), op("c", 300)
    assert changes([a, b, c], [op("c", 350), a, b]) == [("c", None, "slower", 50)]


def test_ops_that_were_only_numbered_anew_are_matched_by_type():
    def reduces(run, *lengths):
        return [op(f"reduce_{run}_{n}", one, type="Reduce") for n, one in enumerate(lengths)]

    assert changes(reduces(1, 10, 20), reduces(2, 10, 50)) == [("reduce_2_1", None, "slower", 30)]
    statuses = [status for *_, status, _ in changes(reduces(1, 10, 20), reduces(2, 50))]
    assert statuses == ["appeared", "vanished", "vanished"]


@pytest.mark.parametrize("name", ["conv", "conv+relu"])
def test_fusion_and_its_undoing(name):
    apart = [op("conv", 300), op("relu", 100), op("pool", 50)]
    fused = [op(name, 320, fused=("conv", "relu")), op("pool", 50)]
    assert changes(apart, fused) == [(name, None, "fused", -80)]
    assert changes(fused, apart) == [(name, None, "split", 80)]
    [change] = compare(profile(run_of(*apart)), profile(run_of(*fused))).ops
    assert (change.members, change.base_ns) == (["conv", "relu"], 400)


def test_a_fusion_under_a_new_name_is_one_even_if_it_took_in_one_op():
    base = [op("conv", 300), op("pool", 50)]
    new = [op("conv+bias", 280, fused=("conv", "bias")), op("pool", 50)]
    assert changes(base, new) == [("conv+bias", None, "fused", -20)]


NAMES = st.sampled_from("abcd")
FUSED = st.none() | st.lists(NAMES, min_size=1, max_size=3).map(tuple)
OPS = st.lists(st.builds(op, NAMES, st.integers(1, 9), fused=FUSED), min_size=1, max_size=6)


@pytest.mark.slow
@given(OPS, OPS)
def test_the_effects_add_up_to_the_change(base, new):
    total = sum(one.duration_ns for one in new) - sum(one.duration_ns for one in base)
    assert sum(effect for *_, effect in changes(base, new)) == total


def test_a_slower_op_that_hides_behind_another_has_little_effect():
    def side(length):
        return profile(inference(1000, 0, op("long", 1000, 0), op("short", length, 0)))

    found = compare(side(100), side(300))
    [change] = found.ops
    assert (found.status, change.status, change.new_ns - change.base_ns) == ("same", "slower", 200)
    assert change.effect_ns == 100


def test_one_inference_gives_no_interval_and_is_gated_as_it_stands():
    one, many = profile(inference(1100)), profile(*[inference(1000)] * 9)
    found = compare(many, one, Gates({"typical": 5}))
    assert (found.status, found.interval, found.regression) == ("slower", None, True)
    assert not compare(many, one, Gates({"typical": 10})).regression
    assert not compare(one, many, Gates({"typical": 0})).regression


def test_a_slow_first_inference_is_no_regression():
    steady = [inference(1000 + n % 3) for n in range(9)]
    assert compare(profile(*steady), profile(inference(9000), *steady)).status == "same"


def test_an_empty_last_step_is_neither_pooled_nor_compared():
    steps = profiles(run_of(op("a", 900)), inference(5), format="chrome")
    assert [list(one.latencies_ns) for one in steps] == [[900], [5]]
    assert comparable(steps) == steps[:1]


def test_ops_are_compared_by_type_where_a_side_has_only_that(tmp_path):
    nodes = [(0, "XC_conv2d_v2", 500), (1, "XC_conv2d_v2", 600)]
    write_tree(tmp_path, {"a": xcore.block(), "b": xcore.block(nodes, listed=[])})
    [found] = comparisons(tmp_path / "a", tmp_path / "b")
    assert found["ops"] is None
    assert picked(found["op_types"], "name", "status", "base_calls", "new_calls") == [
        ("OP_XC_conv2d_v2", "faster", 1, 2),
        ("OP_DEPTHWISE_CONV_2D", "vanished", 1, 0),
        ("OP_XC_pad", "vanished", 1, 0),
    ]


def test_a_capture_without_ops_is_compared_by_its_levels(tmp_path):
    write_tree(tmp_path, {"a": neuron.report([2000] * 3), "b": neuron.report([3000] * 3)})
    [found] = comparisons(tmp_path / "a", tmp_path / "b")
    assert picked(found["levels"], "name", "effect_ns") == [
        ("Execute > MDLA_5_0 driver #1 > cores", 700_000),
        ("Execute", 300_000),
    ]


def test_directories_are_paired_by_path_or_pooled_by_model(tmp_path):
    def log(ticks):
        return xcore_log(*[[("XC_pad", ticks)]] * 2)

    files = {"a/x.log": log(100), "a/y.log": log(500), "b/x.log": log(110), "b/y.log": log(400)}
    sides = write_tree(tmp_path, files) / "a", tmp_path / "b"
    assert picked(comparisons(*sides), "status") == [("slower",), ("faster",)]
    [pooled] = comparisons(*sides, "--model", "m")
    assert pooled["base"]["inferences"] == 4


def test_a_fused_conv_that_is_named_after_its_relu_is_matched_with_the_quantised_conv():
    base = profile(run_of(op("/b/relu/Relu_output_0_nchwc", 90, type="Conv")))
    conv, relu = (
        op("/b/conv/Conv_quant", 40, type="ConvInteger"),
        op("/b/relu/Relu", 9, type="Relu"),
    )
    rows = compare(base, profile(run_of(conv, relu))).ops
    assert [(row.type, row.base_ns, row.new_ns) for row in rows] == [
        ("ConvInteger", 90, 40),
        ("Relu", 0, 9),
    ]


def test_models_of_one_log_are_numbered_and_one_that_is_missing_is_named(tmp_path):
    def log(*ticks):
        return xcore_log(*([(f"op{n}", time)] for n, time in enumerate(ticks)))

    write_tree(tmp_path, {"base": log(100, 200, 300), "new": log(100, 400)})
    text = command("diff", tmp_path / "base", tmp_path / "new", "--markdown").stdout
    assert text.index("`new #2` (slower)") < text.index("`new #1`")
    assert "only the base has it: `base`." in text
    text = command("summary", tmp_path / "base").stdout
    assert text.index("base #3") < text.index("base #2") < text.index("base #1")


@pytest.mark.parametrize("suffix", ["", "/MatMulAddFusion/"])
def test_a_bias_add_is_not_paired_with_the_layer_that_was_fused_under_its_name(suffix):
    base = [op("fc/MatMul", 90, type="MatMul"), op("fc/Add", 5, type="Add")]
    new = [op(f"fc/Add{suffix}", 80, type="FullyConnected")]
    statuses = ["vanished", "appeared", "vanished"]
    assert [status for *_, status, _ in changes(base, new)] == statuses
    assert [status for *_, status, _ in changes(new, base)] == ["appeared", "vanished", "appeared"]


def shown(base, new, gates=None, top=10):
    """Return the blocks of a comparison, and all the text of its paragraphs."""
    blocks = list(diff_view(compare(base, new, gates), top))
    lines = (line for b in blocks if isinstance(b, Paragraph) for line in (b.words, *b.details))
    return {b.title: b for b in blocks if isinstance(b, ReportTable)}, "\n".join(
        map("".join, lines)
    )


def test_sides_of_other_runtimes_and_other_ops_say_so_and_list_no_ops():
    base = profile(run_of(op("a", 5, type="Conv"), op("b", 9, type="Pad")), format="rknn")
    new = profile(run_of(op("c", 7, type="Gemm"), op("d", 4, type="Pool")), format="xcore")
    tables, text = shown(base, new)
    assert "different runtimes, rknn and xcore" in text
    assert ("share no ops" in text, list(tables)) == (True, ["Op types"])
    assert "share no ops" not in shown(base, base)[1]


def steady(count, a=1000, b=1000, c=1000):
    return profile(*(run_of(op("a", a + n % 3), op("b", b), op("c", c)) for n in range(count)))


@pytest.mark.parametrize(
    ("count", "percentiles"), [(10, []), (11, ["p90"]), (100, ["p90"]), (101, ["p90", "p99"])]
)
def test_a_percentile_that_is_only_the_maximum_is_left_out(count, percentiles):
    tables, _ = shown(steady(count), steady(count))
    assert tables["Latency"].headers == ["inferences", "typical", "best case", *percentiles]


def test_one_row_is_a_sentence_and_several_have_their_best_times():
    tables, text = shown(steady(7), steady(7, a=2000))
    assert list(tables) == ["Latency"]
    assert "a went from 1,001 ns to 2,001 ns, and at best from 1,000 ns to 2,000 ns" in text
    tables, _ = shown(steady(7), steady(7, a=2000, b=1500))
    assert tables["Ops"].headers == ["base", "new", "base best", "new best", "effect"]


def test_a_slowdown_of_every_op_points_to_the_machine():
    assert "points to the machine" in shown(steady(7), steady(7, 1300, 1300, 1300))[1]


def timed(basis, latency_ns, conv_ns=2000):
    root = inference(latency_ns, None, op("conv", conv_ns))
    root.attributes = {"npu.duration.basis": basis}
    return root


@pytest.mark.parametrize(
    ("before", "after", "has_rows"),
    [
        ("ops", "end_to_end", True),
        ("end_to_end", "ops", True),
        ("launch", "launch", True),
        ("end_to_end", "fragment", False),
    ],
)
def test_times_of_different_kinds_are_not_compared(before, after, has_rows):
    base, new = profile(timed(before, 9000)), profile(timed(after, 3000, 3000))
    found = compare(base, new, Gates({"typical": 5}))
    assert (found.status, found.change, found.interval, found.levels) == ("same", None, None, [])
    assert (found.gates[0].outcome, found.gates[0].reason) == ("unavailable", "no-latency")
    assert [row.effect_ns for row in found.ops or ()] == [1000] * has_rows
    assert shown(base, new)[1].startswith("Not comparable")


def test_a_fragment_beside_whole_inferences_is_not_compared():
    runs = profiles(timed("fragment", 2000), timed("ops", 5000), timed("ops", 5000))
    assert [run.basis for run in comparable(runs)] == ["ops"]


def test_a_whole_capture_can_fail_a_limit_but_not_pass_it():
    def whole(length_ns):
        root = inference(length_ns)
        root.attributes = {"npu.inference.synthetic": True}
        return profile(root)

    gates = [compare(whole(100), whole(ns), Gates({"typical": 5})).gates[0] for ns in (50, 200)]
    assert [gate.outcome for gate in gates] == ["inconclusive", "failed"]


def test_ops_do_not_vanish_when_only_their_profile_is_missing():
    found = compare(profile(inference(900, None, op("conv", 800))), profile(inference(1000)))
    assert (found.status, found.levels, found.op_types, found.ops) == ("slower", [], [], None)


def test_ops_of_a_separate_pass_leave_no_remainder_of_the_latency():
    def side(conv_ns):
        run, layers = profile(inference(1000)), profile(run_of(op("a", conv_ns), op("b", conv_ns)))
        run.add_separate_pass(layers.totals, is_total=False)
        return run

    tables, text = shown(side(400), side(4000))
    assert ([row.name for row in tables["Ops"].rows], "separate pass" in text) == (["a", "b"], True)


def test_a_latency_beside_a_separate_pass_is_not_unattributed():
    level = span(900, None, op("a", 800), name="execute", tier=Tier.LEVEL)
    new = profile(inference(500))
    new.add_separate_pass(profile(run_of(op("a", 400))).totals, is_total=False)
    assert compare(profile(inference(1000, None, level)), new).levels == []
