"""`diff` and `summary` say what changed, and where in the network."""

import json
import random

import pytest

from nputrace._analysis.comparison.diff import compare
from nputrace._analysis.runs.modules import module_tree
from tests.analysis.support import command, comparisons, op, picked, profile, run_of, summaries
from tests.support import onnxruntime
from tests.support.files import write_tree


def encoder(lengths, quantised=False, provider=onnxruntime.CPU):
    """Two blocks, whose time grows with the input's length."""
    events, now = [], 1000
    for length in lengths:
        start = now
        for name in (f"/encoder/layer.{n}/{part}/MatMul" for n in "01" for part in ("attn", "ffn")):
            time = length * (3 if "ffn" in name else 1) // (1 + quantised)
            inputs = [{"float": [1, length, 8]}, *[{"int8": [8]}] * quantised]
            args = {"input_type_shape": inputs, "output_type_shape": inputs[:1]}
            args |= {"op_name": "MatMulInteger" if quantised else "MatMul"}
            args |= {"provider": provider if "ffn" in name else onnxruntime.CPU}
            name += "_quant" * quantised + "_kernel_time"
            events.append(onnxruntime.event(name, now, time, "Node", 7, **args))
            now += time
        events.append(onnxruntime.event("model_run", start, now - start, thread=7))
        now += 10
    return onnxruntime.profile(*events)


def sides(tmp_path, base, new):
    write_tree(tmp_path, {"base.json": base, "new.json": new})
    return tmp_path / "base.json", tmp_path / "new.json"


def test_a_summary_has_traits_set_up_and_modules(tmp_path):
    [found] = summaries(write_tree(tmp_path, {"run.json": encoder([100] * 3)}))
    traits = picked(found["breakdown"]["ops"], "device", "data_type", "shape")
    assert (set(traits), found["setup_ns"]) == ({("CPU", "float", "1x100x8")}, 907_000)
    assert picked(found["breakdown"]["modules"], "path", "blocks", "own_ns", "share") == [
        (["encoder/layer.{0-1}"], 2, 800_000, 1),
        (["encoder/layer.{0-1}", "ffn"], 1, 600_000, 0.75),
        (["encoder/layer.{0-1}", "attn"], 1, 200_000, 0.25),
    ]
    [each] = summaries(tmp_path, "--each-block")
    assert each["breakdown"]["modules"][2]["path"] == ["encoder", "layer.0", "ffn"]


def test_only_blocks_with_the_same_parts_are_summed():
    names = ["Conv:/net.0/conv/Conv", "[net.1/conv/Conv;net.1/act/Relu]:4", "/net.3/conv/Conv"]
    found = module_tree(
        [(name, None, [2]) for name in (*names, "/net.2/cv1/Add")] + [("Gelu", None, [1])], True
    )
    assert [(*module.path, *module.sums) for module in found] == [
        ("net.{0-1,3}/conv", 6),
        ("net.2/cv1", 2),
        ("(no module)", 1),
    ]
    assert not module_tree([("a/b", None, [1]), ("aten::add", None, [1])], True)


def test_a_quantised_op_is_the_same_row_and_says_how_it_differs(tmp_path):
    [found] = comparisons(*sides(tmp_path, encoder([100] * 3), encoder([100] * 3, True)))
    assert picked(found["ops"], "status") == [("faster",)] * 4
    [first, *_] = found["ops"]
    assert first["name"] == first["base_name"] + "_quant"
    assert picked(first["differences"], "name", "before", "after") == [
        ("type", "MatMul", "MatMulInteger"),
        ("data_type", "float", "float+int8"),
    ]
    assert (found["input"], found["modules"][1]["effect_ns"]) == (None, -300_000)


def test_a_longer_input_is_named_as_the_cause(tmp_path):
    paths = sides(tmp_path, encoder([100] * 3), encoder([400] * 3))
    printed = command("diff", *paths, columns=200).stdout
    assert "The likely cause: the input is longer, from 1x100x8 to 1x400x8, with 4 times" in printed
    assert "(1x100x8 to 1x400x8)" in printed


def test_outliers_with_a_longer_input_say_so(tmp_path):
    lengths = [100, 100, 100, 100, 500, 100, 100, 100, 100]
    [found] = summaries(write_tree(tmp_path, {"run.json": encoder(lengths)}))
    [finding] = found["findings"]
    assert "longer input" in finding["headline"]
    assert picked(finding["evidence"], "name", "time_ns")[-2:] == [
        ("with an input of 1x500x8", 4_000_000),
        ("with an input of 1x100x8", 800_000),
    ]
    assert picked(found["inputs"], "shape", "inferences") == [("1x100x8", 7), ("1x500x8", 1)]
    assert set(picked(found["breakdown"]["ops"], "shape")) == {(None,)}


def test_a_lost_accelerator_is_the_headline_and_no_good_news(tmp_path):
    accelerated = encoder([100] * 3, provider="QNNExecutionProvider")
    paths = sides(tmp_path, accelerated, encoder([100] * 3))
    done = command("diff", *paths, "--fail-on-fallback", columns=300)
    assert done.stdout.splitlines()[2].startswith("An accelerator is lost: nothing runs on QNN")
    assert (done.exit_code, "gone" in done.stdout) == (3, False)
    assert done.stdout.count("(QNN to CPU") == 2
    assert comparisons(*paths[::-1])[0]["lost_devices"] == []


def test_an_op_that_changed_device_is_shown_beyond_the_top_rows(tmp_path):
    paths = sides(tmp_path, encoder([100], provider="QNNExecutionProvider"), encoder([100]))
    assert "QNN to CPU" in command("diff", *paths, "--top", 1).stdout.split("Ops ")[1]


def test_changed_sidecar_attributes_are_listed_as_text(tmp_path):
    paths = sides(tmp_path, encoder([100]), encoder([100]))
    for path, about in zip(paths, ({"driver": 7}, {"driver": "<b>8", "fw": "x"}), strict=True):
        sidecar = {"attributes": about | {"commit": "9fc"}}
        path.with_suffix(".nputrace.json").write_text(json.dumps(sidecar))
    [found] = comparisons(*paths)
    changed = picked(found["attributes"], "name", "before", "after")
    assert changed == [("driver", "7", "<b>8"), ("fw", None, "x")]
    assert "`driver` changed from `7` to `<b>8`." in command("diff", *paths, "--markdown").stdout


@pytest.mark.parametrize(
    "renamed", ["a/Conv_quant", "a/Conv_token_12", "a/Conv_output_0_nchwc", "a/Conv/BiasFusion/"]
)
def test_what_optimisers_add_to_a_name_is_ignored(renamed):
    base = profile(run_of(op("a/Conv", 100), op("b/Conv", 50)))
    new = profile(run_of(op("a/Conv_output_0_Quantize", 9), op(renamed, 60), op("b/Conv", 50)))
    rows = [(row.base_name, row.status, row.effect_ns) for row in compare(base, new).ops]
    assert rows == [("a/Conv", "faster", -40), (None, "appeared", 9)]


def test_rows_explain_a_noisy_change_and_the_remainder_makes_up_the_rest():
    chance = random.Random(3)

    def side(large, small):
        def inference(n):
            noise = op("idle", chance.randint(900, 1100))
            return run_of(op("large", large[n % len(large)]), op("small", small), noise)

        return profile(*map(inference, range(7)))

    found = compare(side([10_000], 300), side([10_000, 12_000, 60_000], 360))
    assert [(row.name, row.uncertain) for row in found.ops] == [("large", True), ("small", False)]
    explained_ns = sum(row.effect_ns for row in found.ops)
    assert explained_ns + found.remainders_ns["ops"] == found.mean_change_ns
    assert abs(found.remainders_ns["ops"]) < 100


@pytest.mark.parametrize(
    ("op_type", "shapes"),
    [("Conv", [[1, 3, 8, 8], [16, 3, 3, 3], [16]]), ("Gather", [[9000, 64], [1, 3, 8, 8]])],
)
def test_the_first_ops_weights_are_not_the_models_input(tmp_path, op_type, shapes):
    args = {"op_name": op_type, "input_type_shape": [{"float": shape} for shape in shapes]}
    events = [
        onnxruntime.event("first_kernel_time", 1000, 50, "Node", 7, **args),
        onnxruntime.event("model_run", 1000, 50, thread=7),
    ]
    [found] = summaries(write_tree(tmp_path, {"run.json": onnxruntime.profile(*events)}))
    assert picked(found["inputs"], "shape") == [("1x3x8x8",)]


def test_tags_that_need_several_lines_stay_indented(tmp_path):
    paths = sides(tmp_path, encoder([100] * 3), encoder([200] * 3, True))
    lines = command("diff", *paths, columns=70).stdout.partition("\nOps ")[2].splitlines()[1:]
    assert len(lines) >= 12
    assert all(line.startswith(("/encoder", "  ")) for line in lines)
