"""`diff` and the gates compare like with like: each phase, and each input shape."""

import json

import pytest

from tests.analysis.support import command, comparisons, picked, summaries
from tests.support import onnxruntime
from tests.support.files import write_tree


def capture(*inferences):
    """Write a profile from each inference's tokens and microseconds."""
    events, now = [], 1000
    for tokens, micros in inferences:
        args = {"op_name": "MatMul", "input_type_shape": [{"float": [1, tokens, 8]}]}
        events.append(onnxruntime.event("fc_kernel_time", now, micros, "Node", **args))
        events.append(onnxruntime.event("model_run", now, micros))
        now += micros + 10
    return onnxruntime.profile(*events)


def generation(prefill_us, decode_us=1000, prompt=32):
    return capture((prompt, prefill_us), *[(1, decode_us)] * 19)


@pytest.fixture
def compared(tmp_path):
    def compare(base, new, *flags):
        write_tree(tmp_path, {"base": base, "new": new})
        return comparisons(tmp_path / "base", tmp_path / "new", "--fail-above", 5, *flags)

    return compare


@pytest.mark.parametrize(
    ("new", "outcomes"),
    [
        (generation(45_000, prompt=192), ["failed", "passed"]),
        (generation(9000, 1100), ["passed", "failed"]),
        (generation(10_000), ["inconclusive", "passed"]),
    ],
    ids=["prefill", "decode", "a lone prefill that is a little slower"],
)
def test_a_limit_applies_to_each_phase(compared, new, outcomes):
    found = compared(generation(9000), new)
    assert [(one["phase"], one["gates"][0]["outcome"]) for one in found] == [
        *zip(("prefill", "decode"), outcomes, strict=True)
    ]


def test_the_phases_are_shown_with_the_prompt_and_the_rate(tmp_path):
    write_tree(tmp_path, {"base": generation(9000), "new": generation(45_000, 2000, 192)})
    text = command("diff", tmp_path / "base", tmp_path / "new", columns=300).stdout
    prefill, _, decode = text.partition(": decode\n")
    assert ("first token" in prefill, "from 1x32x8 to 1x192x8" in prefill) == (True, True)
    assert ("from 1,000.0 to 500.0 tokens a second" in decode, "1x192" in decode) == (True, False)


def test_a_budget_applies_to_each_phase(tmp_path):
    [found] = summaries(write_tree(tmp_path, {"run": generation(9000)}), "--budget-ms", 5)
    assert picked(found["gates"], "phase", "outcome") == [
        ("prefill", "failed"),
        ("decode", "passed"),
    ]


def test_each_runs_prefill_is_tested_between_runs(tmp_path):
    for side, prefills in (("base", (9000, 9010, 9020)), ("new", (9900, 9910, 9920))):
        write_tree(tmp_path / side, {str(us): generation(us) for us in prefills})
    done = command(
        "diff", tmp_path / "base", tmp_path / "new", "--model=m", "--fail-above=5", "--json"
    )
    prefill, decode = json.loads(done.stdout)["comparisons"]
    assert (prefill["new"]["runs"], prefill["regression"], decode["regression"]) == (3, True, False)


def test_another_mix_of_the_same_inputs_is_no_change(compared):
    short, long = (16, 1000), (64, 4000)
    [found] = compared(capture(*[short] * 20, *[long] * 6), capture(*[short] * 6, *[long] * 20))
    assert (found["status"], found["change"], found["gates"][0]["outcome"]) == ("same", 0, "passed")
    assert picked(found["shapes"], "shape", "base_inferences", "new_inferences", "new_ns") == [
        ("1x16x8", 19, 5, 1_000_000),
        ("1x64x8", 6, 20, 4_000_000),
    ]


def test_a_slowdown_in_one_rare_shape_fails(compared):
    base, new = (capture(*[(16, 1000)] * 40, *[(64, us)] * 5) for us in (4000, 8000))
    [found] = compared(base, new)
    assert picked(found["gates"], "outcome", "shape", "value") == [("failed", "1x64x8", 1)]


def test_shapes_that_each_come_once_are_judged_together(compared):
    base, new = (capture(*((n, n * (us + n % 3)) for n in range(2, 32))) for us in (100, 110))
    [found] = compared(base, new)
    assert (found["regression"], found["change"]) == (True, pytest.approx(0.1, abs=0.002))


def test_a_gate_does_not_pass_on_the_few_inputs_that_both_sides_have(compared):
    [found] = compared(capture(*[(16, 1000)] * 9), capture(*[(16, 1000)] * 3, *[(64, 9000)] * 9))
    assert picked(found["gates"], "outcome", "reason") == [("inconclusive", "other-inputs")]
